// All that the page knows is in state. Only update changes it, and the page is drawn from it alone.

import { query } from "./api.js";

export const state = {
  address: readAddress(), // what the person is looking at: {queue, search, cause, within, since, until, offset, letter}
  place: null, // of the open letter in the queue, which tells apart letters with the same content

  overview: null, // the broker, the queues and the tasks
  result: null, // the causes and letters that the address selects, or {refusal}
  letter: null, // the open letter, or {refusal}
  trouble: "", // why the server does not answer

  question: null, // a replay or discard that awaits confirmation
  notice: "", // why the person's last action failed
  dismissed: sessionStorage.getItem("dismissed")?.split(",") ?? [], // ids of finished tasks
  showKeys: false,
};

let draw = () => {};
export const onUpdate = (f) => (draw = f);

export function update(changes) {
  Object.assign(state, changes);
  draw();
}

// An address is written as #billing.dlq?search=4711&letter=ref:0123456789abcdef.
export function readAddress() {
  const [, queue, params] = location.hash.match(/^#?([^?]*)\??(.*)$/);
  return { ...Object.fromEntries(new URLSearchParams(params)), queue: new URLSearchParams(`q=${queue}`).get("q") };
}

export const writeAddress = ({ queue, ...params }) => `#${encodeURIComponent(queue)}?${query(params)}`.replace(/\?$/, "");

export const deadQueues = () => state.overview?.queues.filter((q) => q.dead) ?? [];
export const openQueue = () => deadQueues().find((q) => q.name === state.address.queue);
export const isActive = (task) => Boolean(task) && !task.endedAt;

// listAddress is the part of the address that decides which letters are listed.
export const listAddress = () => writeAddress({ ...state.address, letter: "" });

// listIsCurrent is false while the list on the page is still that of an earlier address.
export const listIsCurrent = () => state.result?.address === listAddress();

export const rows = () => state.result?.letters ?? [];
export const openRef = () => state.address.letter || rows()[0]?.ref;

export function openRow() {
  const same = rows().filter((row) => row.ref === openRef());
  return same.find((row) => row.place === state.place) ?? same[0];
}

export const mayActOnList = () => listIsCurrent() && state.result.selected > 0 && state.result.subject.covered === state.result.total;
export const mayActOnLetter = () => listIsCurrent() && state.letter?.ref === openRef() && !state.letter?.refusal;
