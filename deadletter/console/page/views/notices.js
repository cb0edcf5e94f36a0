// What stands above the letters: trouble, the state of the look, and the tasks.

import { dismiss, lookAgain, stop } from "../actions.js";
import { isActive, state } from "../state.js";
import { Ago, counted, html, number } from "./common.js";

const finishedShown = 2, finishedShownFor = 3600_000;

export function Notices({ queue }) {
  const { overview, trouble, notice, dismissed } = state;
  const tasks = overview?.tasks ?? [];
  const isRecent = (task) => Date.parse(overview.now) - Date.parse(task.endedAt) < finishedShownFor;
  const finished = tasks.filter(isRecent).sort((a, b) => Date.parse(b.endedAt) - Date.parse(a.endedAt))
    .slice(0, finishedShown).filter((task) => !dismissed.includes(task.id));
  const warning = trouble || (overview && brokerTrouble(overview.broker));
  return html`
    <div id="notices" role="status">
      ${warning && html`<p id="trouble" class="notice bad">${warning}</p>`}
      ${notice && notice !== warning && html`<p id="notice" class="notice bad">${notice}</p>`}
      ${queue && html`<${Look} ...${queue} />`}
      ${tasks.filter(isActive).map((task) => html`<${Running} key=${task.id} task=${task} />`)}
      ${finished.map((task) => html`<${Finished} key=${task.id} task=${task} />`)}
    </div>`;
}

function brokerTrouble({ connected, blocked }) {
  if (!connected) return "The broker cannot be reached. You can still search the letters that were read, but the counts may be out of date.";
  return blocked && `The broker has an alarm (${blocked}) and takes no messages, so a replay must wait.`;
}

function Look({ look, snapshot }) {
  if (isActive(look)) return html`<${Running} task=${look} />`;
  const { arrived = 0, unread = 0 } = snapshot ?? {};
  const failure = look && look.state !== "done" && [
    ...look.outcome,
    unread > 0 && `${counted(unread, "letter")} further back in the queue ${unread === 1 ? "was" : "were"} not read.`,
  ].filter(Boolean).join(" ");
  const change = arrived > 0 ? `${counted(arrived, "letter")} ${arrived === 1 ? "has" : "have"} arrived since this look.`
    : `The queue has ${number(-arrived)} fewer than at this look.`;
  return html`
    ${failure && html`
      <div id="look-failed" class="notice bad">
        <p><b>${look.state === "risky" ? "A look could harm this queue." : "The last look did not finish."}</b> ${failure}</p>
        ${look.state === "risky" && !state.overview.readOnly && html`<button id="accept-risk" class="danger" onClick=${() => lookAgain(true)}>Go ahead once</button>`}
      </div>`}
    ${arrived !== 0 && html`<div id="arrived" class="notice"><p>${change}</p><button onClick=${() => lookAgain()}>Look again</button></div>`}`;
}

const doing = { look: "Reading", replay: "Replaying", discard: "Discarding" };
const by = (task) => (task.user ? ` · ${task.user}` : "");

function Running({ task }) {
  const [done, total] = task.action === "look" ? [task.read, task.total] : [task.done, task.chosen];
  const searching = task.action !== "look" && task.total > task.chosen && `${Math.floor((100 * task.read) / task.total)}% of the queue checked`;
  return html`
    <div class="notice running ${task.action}">
      <p>
        <b>${task.state === "stopping" ? "Stopping" : doing[task.action]}${total > 0 && `: ${number(done)} of ${number(total)}`}</b>
        ${" "}<span class="soft">${task.queue}${by(task)}${(task.delay || searching) && ` · ${task.delay || searching}`}</span>
      </p>
      <progress aria-label="Progress" value=${done} max=${total || 1} />
      <button class="stop" disabled=${task.state === "stopping"} onClick=${() => stop(task)}>Stop</button>
    </div>`;
}

const Finished = ({ task }) => html`
  <div class="notice finished ${task.whole ? "" : "bad"}">
    <p>${task.outcome.join(" ")} <span class="soft">${task.queue}${by(task)} · <${Ago} time=${task.endedAt} /></span></p>
    <button class="plain" aria-label="Dismiss" onClick=${() => dismiss(task)}>✕</button>
  </div>`;
