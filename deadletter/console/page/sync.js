// Keeps the state in step with the server and the address.

import * as api from "./api.js";
import { deadQueues, isActive, listAddress, openQueue, openRef, readAddress, state, update, writeAddress } from "./state.js";

const busyPoll = 400, idlePoll = 2000;

// go changes the address. It resolves once the page shows what the address names.
export function go(address, { replace = false } = {}) {
  const hash = writeAddress(address);
  if (hash !== location.hash) history[replace ? "replaceState" : "pushState"](null, "", hash);
  return followAddress();
}

export function followAddress() {
  const address = readAddress();
  update({ address, notice: "", ...(address.queue !== state.address.queue && { result: null, letter: null }) });
  return load();
}

let loading = null;

// load fetches what is out of date, one request at a time, so answers cannot cross.
function load() {
  loading ??= (async () => {
    try {
      while (await loadNext());
    } catch (error) {
      update(error instanceof api.Refusal ? { notice: error.message } : { trouble: error.message });
    }
    loading = null;
  })();
  return loading;
}

let opened = ""; // the queue that this page last asked for a look at

// loadNext makes the most urgent request, and resolves to false if none is needed.
async function loadNext() {
  const queue = openQueue();
  if (!queue) return false;
  const { snapshot } = queue;
  if (opened !== queue.name) {
    await api.post("looks", { queue: queue.name, again: snapshot?.letters === 0 });
    opened = queue.name;
    await loadOverview();
    return true;
  }
  if (!snapshot) return false;

  const version = `${snapshot.id} ${snapshot.letters}`;
  const { result, letter } = state;
  const listIsStale = result?.address !== listAddress() || result.version !== version;
  const letterIsStale = openRef() && (letter?.ref !== openRef() || (letter.version !== version && (letter.refusal || !isListed(letter))));
  if (listIsStale) await loadResult(version);
  else if (letterIsStale) await loadLetter(version);
  else if (result.total > result.subject?.covered) await loadResult(version); // a search has more to do
  else return false;
  return true;
}

const isListed = (letter) => state.result.letters?.some((row) => row.ref === letter.ref);

async function getOrRefusal(path, params) {
  try {
    return await api.get(path, params);
  } catch (error) {
    if (error instanceof api.Refusal) return { refusal: error.message };
    throw error;
  }
}

async function loadResult(version) {
  const { within, ...params } = state.address;
  const address = listAddress();
  if (within > 0) params.since = new Date(Date.parse(state.overview.now) - Math.min(within, 1e7) * 60_000).toISOString();
  const result = await getOrRefusal("letters", params);
  if (result.subject) result.subject.covered ??= 0;
  if (params.queue === state.address.queue) update({ result: { ...result, address, version } });
}

async function loadLetter(version) {
  const ref = openRef();
  const letter = await getOrRefusal("letter", { queue: state.address.queue, letter: ref });
  update({ letter: { ...letter, ref, version } });
}

let timer;
let asked = 0;

async function loadOverview() {
  const mine = ++asked;
  const overview = await api.get("queues", { queue: state.address.queue });
  if (mine !== asked) return; // a later request has overtaken it
  update({ overview, trouble: "" });
  schedulePoll();
}

function schedulePoll() {
  const { overview, trouble } = state;
  const busy = !trouble && (!overview?.counted || overview.tasks.some(isActive) || isActive(openQueue()?.look));
  clearTimeout(timer);
  timer = setTimeout(() => document.hidden || poll(), busy ? busyPoll : idlePoll);
}

// poll asks how the queues and tasks are, now and from then on while the page is in view.
export async function poll() {
  try {
    await loadOverview();
  } catch (error) {
    update({ trouble: error.message });
    schedulePoll();
    return;
  }
  const first = deadQueues().find((q) => q.messages) ?? deadQueues()[0];
  const settled = state.overview?.counted || first?.messages;
  await (!state.address.queue && first && settled ? go({ queue: first.name }, { replace: true }) : load());
}
