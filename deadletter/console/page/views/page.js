import { clearFilters, lookAgain, narrowTo, search } from "../actions.js";
import { deadQueues, isActive, listIsCurrent, openQueue, state } from "../state.js";
import { Causes } from "./causes.js";
import { Ago, between, counted, html, number } from "./common.js";
import { Keys, Question } from "./dialogs.js";
import { Letter } from "./letter.js";
import { Letters } from "./letters.js";
import { Notices } from "./notices.js";
import { Queues } from "./queues.js";
import { Timeline } from "./timeline.js";

export function Page() {
  const queue = openQueue();
  return html`
    <${Queues} />
    <main class=${state.address.letter ? "letter-open" : ""}>
      ${queue && html`<${Top} queue=${queue} />`}
      <${Notices} queue=${queue} />
      ${state.overview && html`<${Content} queue=${queue} />`}
    </main>
    ${state.question && html`<${Question} key=${state.question.id} ...${state.question} />`}
    ${state.showKeys && html`<${Keys} />`}`;
}

const recent = { 15: "Last 15 minutes", 60: "Last hour", 1440: "Last day", 10080: "Last week" };

function Top({ queue: { name, snapshot, look } }) {
  const { search: text = "", within = "", since, until } = state.address;
  const custom = since || until ? between(since, until) : within && !recent[within] && `Last ${within} minutes`;
  return html`
    <header id="top">
      <div>
        <h1 id="queue">${name}</h1>
        <p id="looked">${snapshot && html`${counted(snapshot.letters, "letter")} · <${Ago} prefix="read " time=${snapshot.taken} />`}</p>
      </div>
      <search>
        <input id="search" type="search" placeholder="Search bodies, headers, ids and causes" aria-label="Search"
          autocomplete="off" spellcheck=${false} dir="auto" value=${text} onInput=${(event) => search(event.target.value)} />
        <select id="within" aria-label="Time of failure" value=${custom ? "custom" : within}
          onChange=${(event) => narrowTo({ within: event.target.value, since: "", until: "" })}>
          <option value="">Any time</option>
          ${Object.entries(recent).map(([minutes, label]) => html`<option value=${minutes}>${label}</option>`)}
          ${custom && html`<option value="custom">${custom}</option>`}
        </select>
        <button id="look" disabled=${isActive(look)} onClick=${() => lookAgain()}>Look again</button>
      </search>
    </header>`;
}

const Empty = ({ title, children }) => html`
  <div id="empty"><img src="icon.svg" alt="" width="48" height="48" /><h2>${title}</h2>${children}</div>`;

function Content({ queue }) {
  const { address, result } = state;
  const showAll = html`<button id="clear" onClick=${clearFilters}>Show all letters</button>`;
  if (!deadQueues().length) return html`<${Empty} title="No dead-letter queues">None of this topology's queues keeps its failed messages.<//>`;
  if (!queue) return address.queue && html`<${Empty} title="Unknown queue">“${address.queue}” is not one of this console's dead-letter queues.<//>`;

  const { snapshot, look } = queue;
  if (!snapshot?.letters) {
    if (!look || isActive(look)) return null;
    if (!snapshot || snapshot.unread) return html`<${Empty} title="Not read yet">Choose “Look again” to read this queue.<//>`;
    if (queue.messages) return html`<${Empty} title="${counted(queue.messages, "letter")} not read yet">Choose “Look again” to see them.<//>`;
    return html`<${Empty} title="No dead letters">Messages that fail for good will wait here until you replay or discard them.<//>`;
  }
  if (!result) return null;
  if (result.refusal) return html`<${Empty} title="Nothing to show">${result.refusal}${showAll}<//>`;
  if (!result.matching) {
    if (result.subject.covered < result.total || isActive(look) || !listIsCurrent()) {
      return html`<${Empty} title="Searching…">Nothing matches in the first ${number(result.subject.covered)} letters.<//>`;
    }
    return html`<${Empty} title="Nothing matches">Try fewer words or a longer time.${showAll}<//>`;
  }
  return html`
    <div id="found" aria-busy=${!listIsCurrent()}>
      <div id="summary"><${Causes} ...${result} /><${Timeline} ...${result.timeline} /></div>
      <${Letters} ...${result} />
      <${Letter} />
    </div>`;
}
