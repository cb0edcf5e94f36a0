import { deadQueues, openQueue, state, update } from "../state.js";
import { go } from "../sync.js";
import { Choice, counted, html, number } from "./common.js";

export function Queues() {
  const { overview, address } = state;
  const work = overview?.queues.filter((q) => !q.dead) ?? [];
  return html`
    <nav aria-label="Queues">
      <p class="brand"><img src="icon.svg" alt="" width="24" height="24" /> Warren ${overview?.readOnly && html`<span class="tag">read-only</span>`}</p>
      <h2>Dead letters</h2>
      <div id="dead-queues">${deadQueues().map((q, i) => html`
        <${Choice} key=${q.name} kind="queue" current=${q.name === address.queue} stop=${openQueue() ? q === openQueue() : i === 0}
          onClick=${() => go({ queue: q.name })}>
          <span>${q.name}</span><${Depth} ...${q} />
          ${q.growth > 0 && html`<span class="soft bad" title="Within the last five minutes">▲ growing: ${number(q.growth)} more</span>`}
          ${(q.depth === "kept" || q.depth === "atLeast") && html`<span class="soft">someone is reading it</span>`}
        <//>`)}
      </div>
      ${work.length > 0 && html`<h2 class="work">Work queues</h2>`}
      <div id="work-queues" class="work">${work.map((q) => html`
        <div key=${q.name} class="queue"><span>${q.name}</span><${Depth} ...${q} />${q.depth === "exact" && html`<${Consumers} ...${q} />`}</div>`)}
      </div>
      <footer>
        <p id="broker">${overview?.broker.connected && describe(overview.broker)}</p>
        <button class="plain" onClick=${() => update({ showKeys: true })}>Keyboard shortcuts <kbd>?</kbd></button>
      </footer>
    </nav>`;
}

const describe = ({ version, address }) => (address ? `RabbitMQ ${version} at ${address}` : "Connected");

function Depth({ depth, dead, messages }) {
  const text = { "": "?", missing: "missing", atLeast: `${number(messages)}+` }[depth] ?? number(messages);
  return html`<span class=${depth === "missing" || (dead && messages) ? "badge bad" : "badge"}>${text}</span>`;
}

const Consumers = ({ consumers, messages }) => html`
  <span class=${messages && !consumers ? "soft bad" : "soft"}>${consumers ? counted(consumers, "consumer") : "no consumer"}</span>`;
