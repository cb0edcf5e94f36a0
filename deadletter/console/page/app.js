import * as api from "./api.js";
import { $, age, ago, ask, counted, notify, number } from "./dom.js";
import * as view from "./view.js";

let depths = null; // the latest answer about the queues
let queue = ""; // the one that is open
let shown = null; // what the page shows of it: {filter, offset, found, index}
let changing = false; // a replay or discard is proposed or under way, and nothing may displace it

// refreshDepths touches no message. Only a person's action looks into a queue.
async function refreshDepths() {
  try {
    const answer = await api.queues();
    if (api.busy() && depths) return; // letters that a task holds are not counted
    const same = JSON.stringify(answer.queues) === JSON.stringify(depths?.queues);
    depths = answer;
    if (!same) view.showQueues(depths, queue, openQueue); // a row replaced during a click would miss it
    view.showStatus(depths.broker);
  } catch {
    view.showBroker("The console's server cannot be reached", true);
  }
}

function searchFilter() {
  const text = $("text").value.trim();
  const filter = !text ? {} : $("field").value === "id" ? { ids: [text] } : { [$("field").value]: text };
  if ($("age").value) filter.since = new Date(Date.now() - $("age").value * 60_000).toISOString();
  return filter;
}

function openQueue(name) {
  if (changing) return;
  queue = name;
  shown = null;
  history.replaceState(null, "", `#${encodeURIComponent(name)}`);
  $("search").reset();
  $("queue").textContent = name;
  $("looked").textContent = "";
  $("top").hidden = false;
  view.showQueues(depths, queue, openQueue);
  view.showEmpty("", "");
  look({});
}

async function look(filter, { offset = 0, index = 0, keepNotice = false } = {}) {
  if (changing || !queue) return;
  if (!keepNotice) notify("");
  const { result: found, error, replaced } = await api.task("look", "Reading", { queue, filter, offset });
  if (replaced) return;
  if (!found) {
    if (error) notify([keepNotice && $("notice").textContent, error].filter(Boolean).join("\n"), true);
    if (!shown) view.showEmpty("Not read yet", "Choose “Look again” to read this queue.");
    return;
  }
  // What was chosen may have been replayed or discarded since.
  if (!found.letters.length && offset > 0) return look(filter, { keepNotice });
  if (!found.letters.length && filter.group && found.summary.letters) return look({ ...filter, group: undefined }, { keepNotice });

  const narrowed = Object.keys(filter).some((name) => name !== "group");
  shown = found.letters.length ? { filter, offset, found } : null;
  $("looked").replaceChildren(`${counted(found.summary.letters, narrowed ? "matching letter" : "letter")} · read `, ago(new Date().toISOString()));
  if (shown) {
    view.showCauses(found, filter, (group) => look({ ...filter, group: group || undefined }));
    openLetter(Math.min(index, found.letters.length - 1));
  } else if (narrowed) {
    view.showEmpty("Nothing matches", "Try other words or a longer time. An id or a type must match in full.");
  } else {
    view.showEmpty("No dead letters", "Messages that fail for good will wait here until you replay or discard them.");
  }
  await refreshDepths();
}

function openLetter(index) {
  if (!shown?.found.letters[index]) return;
  const inList = $("letters").contains(document.activeElement);
  shown.index = index;
  view.showLetters(shown.found, shown.offset, index, openLetter);
  const [list, row] = [$("letters"), $("letters").children[index]];
  if (inList) row.focus({ preventScroll: true });
  const top = row.offsetTop - list.offsetTop; // only the list scrolls, not the page around it
  list.scrollTop = Math.max(Math.min(list.scrollTop, top), top + row.offsetHeight - list.clientHeight);
}

function turnPage(step) {
  if (shown) look(shown.filter, { offset: Math.max(0, shown.offset + step * shown.found.pageSize) });
}

// change replays or discards the open letter, or else all that are listed.
async function change(verb, one) {
  if (!shown || api.busy()) return;
  const { filter, found, offset, index } = shown;
  const letter = found.letters[index];
  const count = one ? 1 : found.selected;
  const replay = verb === "replay";
  changing = true; // from the question on, as a new address would open another queue behind it
  const agreed = await ask({
    title: `${replay ? "Replay" : "Discard"} ${counted(count, "letter")}?`,
    subject: one ? letter.id : found.summary.groups.find((g) => g.id === filter.group)?.cause,
    text: !replay ? `This deletes from ${queue} for good. It cannot be undone.`
      : one ? `It goes back to ${letter.queue}, with fresh attempts.` : "Each goes back to the queue it failed in, with fresh attempts.",
    yes: replay ? "Replay" : "Discard for good",
    danger: !replay,
    pace: replay && count > 1,
  });
  changing = agreed;
  if (!agreed) return;

  notify("");
  const request = { queue, filter: { ...(one ? { ids: [letter.ref] } : filter), limit: count }, rate: Number($("rate").value) };
  const { result = {}, error, stopped, declined } = await api.task(verb, replay ? "Replaying" : "Discarding", request);
  changing = false;
  if (declined) return;

  const done = result.replayed ?? result.discarded ?? 0;
  const stayed = Object.entries(result.stayed ?? {});
  const absent = error || stopped ? 0 : count - done - stayed.reduce((sum, [, n]) => sum + n, 0);
  notify([
    stopped ? "Stopped. The rest are still in the queue." : (done || !error) && `${replay ? "Replayed" : "Discarded"} ${counted(done, "letter")}.`,
    ...stayed.map(([reason, n]) => `${number(n)} stayed: ${reason}.`),
    absent > 0 && `${number(absent)} had already left the queue.`,
    error,
  ].filter(Boolean).join("\n"), Boolean(error || stayed.length));
  if (done || !error) await look(filter, { ...(one && { offset, index }), keepNotice: true });
}

const lookAgain = () => look({ ...searchFilter(), group: shown?.filter.group });
$("search").onsubmit = (event) => {
  event.preventDefault();
  $("text").blur(); // so that the shortcuts work again
  lookAgain();
};
$("age").onchange = lookAgain;
$("stop").onclick = api.stop;
$("earlier").onclick = () => turnPage(-1);
$("later").onclick = () => turnPage(1);
$("replay-one").onclick = () => change("replay", true);
$("discard-one").onclick = () => change("discard", true);
$("replay-group").onclick = () => change("replay", false);
$("discard-group").onclick = () => change("discard", false);
$("show-keys").onclick = () => $("keys").showModal();

const press = (id) => () => $(id).click();
const enter = (id) => () => $(id).querySelector("[tabindex='0']")?.focus();
const shortcuts = {
  j: () => openLetter(shown?.index + 1), k: () => openLetter(shown?.index - 1),
  n: press("later"), p: press("earlier"), c: enter("groups"), q: enter("dead-queues"),
  r: press("replay-one"), d: press("discard-one"), R: press("replay-group"), D: press("discard-group"),
  l: lookAgain, "/": () => $("text").select(), "?": press("show-keys"),
};

document.onkeydown = (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
  const { key, target } = event;
  if (target.matches("input, select")) {
    if (key === "Escape") target.blur();
  } else if (target.dataset.key !== undefined && (key === "ArrowDown" || key === "ArrowUp")) {
    event.preventDefault();
    const row = key === "ArrowDown" ? target.nextElementSibling : target.previousElementSibling;
    row?.focus();
    if (row?.parentElement.id === "letters") row.click(); // it is already here, so this costs no look
  } else if (Object.hasOwn(shortcuts, key)) {
    event.preventDefault();
    if (!event.repeat || "jk".includes(key)) shortcuts[key]();
  }
};

window.onbeforeunload = (event) => {
  if (changing) event.preventDefault();
};

function openFirst() {
  const dead = depths.queues.filter((q) => q.dead);
  const first = dead.find((q) => `#${encodeURIComponent(q.name)}` === location.hash) ?? dead.find((q) => q.messages) ?? dead[0];
  if (first) openQueue(first.name);
  else view.showEmpty("No dead-letter queues", "None of this topology's queues keeps its failed messages.");
}
window.onhashchange = () => depths && openFirst();

for (;;) {
  if (!depths || (!document.hidden && !api.busy())) await refreshDepths();
  if (depths && !queue) openFirst();
  document.querySelectorAll("time").forEach(age);
  await new Promise((resolve) => setTimeout(resolve, 5000));
}
