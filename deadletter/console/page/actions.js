// What a person can do.

import * as api from "./api.js";
import { mayActOnLetter, mayActOnList, openRef, openRow, rows, state, update } from "./state.js";
import { go, poll } from "./sync.js";

// On a narrow screen a letter covers the list.
const narrow = matchMedia("(max-width: 52rem)");

// attempt makes requests, says why if one fails, and shows what has come of them.
async function attempt(requests) {
  try {
    update({ notice: "" });
    await requests();
  } catch (error) {
    update({ notice: error.message });
  }
  await poll();
}

export const narrowTo = (changes, options) => go({ ...state.address, offset: 0, letter: "", ...changes }, options);

// Typing one search is one step for Back.
export const search = (text) => narrowTo({ search: text, cause: "" }, { replace: Boolean(state.address.search && text) });
export const clearFilters = () => go({ queue: state.address.queue });

export const lookAgain = (acceptRisk = false) => attempt(() => api.post("looks", { queue: state.address.queue, again: true, acceptRisk }));
export const stop = (task) => attempt(() => api.post(`tasks/${task.id}/stop`));

export function dismiss(task) {
  update({ dismissed: [...state.dismissed.slice(-50), task.id] });
  sessionStorage.setItem("dismissed", state.dismissed);
}

export function openLetter(row, options) {
  update({ place: row.place });
  return go({ ...state.address, offset: state.result.offset, letter: row.ref }, options);
}

export const closeLetter = (options) => go({ ...state.address, letter: "" }, options);

// turnPage resolves to whether there was such a page.
export async function turnPage(step) {
  const { offset, pageSize, selected } = state.result ?? {};
  const next = offset + step * pageSize;
  if (!(next >= 0 && next < selected)) return false;
  await narrowTo({ offset: next });
  return true;
}

export async function stepLetter(step) {
  let row = rows()[rows().indexOf(openRow()) + step];
  if (!row && (await turnPage(step))) row = rows().at(step > 0 ? 0 : -1);
  if (row) await openLetter(row, { replace: Boolean(state.address.letter) });
}

// askAboutList proposes a replay or discard. The server fixes its letters then and
// there, so nothing that happens while the question is open can add to them.
export function askAboutList(action) {
  if (state.overview?.readOnly || !mayActOnList()) return;
  const { address, result } = state;
  const group = result.groups.find((g) => g.id === address.cause);
  return attempt(async () => {
    const proposal = await api.post("tasks", { action, queue: address.queue, ...result.subject });
    update({ question: { ...proposal, action, queue: address.queue, subject: result.subject, group } });
  });
}

export function askAboutLetter(action, { edit = false } = {}) {
  if (state.overview?.readOnly || !openRef() || !mayActOnLetter()) return;
  const { address: { queue }, letter } = state;
  return attempt(async () => {
    const draft = edit && (await api.get("draft", { queue, letter: letter.ref }));
    const proposal = await api.post("tasks", { action, queue, letter: letter.ref });
    update({ question: { ...proposal, action, queue, letter, draft } });
  });
}

export const cancel = () => update({ question: null });

// confirm may be repeated after an error: the server starts a task only once.
export async function confirm(choices) {
  const { question } = state;
  try {
    await api.post(`tasks/${question.id}/start`, choices);
  } catch (error) {
    if (state.question?.id === question.id) update({ question: { ...question, error: error.message } });
    return;
  }
  if (state.question?.id !== question.id) return;
  update({ question: null });
  if (question.queue === state.address.queue) moveOnFrom(question.letter);
  await poll();
}

// moveOnFrom leaves a letter that is about to go, for its neighbour or for the list.
function moveOnFrom(letter) {
  const at = rows().indexOf(openRow());
  const next = letter && !narrow.matches && (rows()[at + 1] ?? rows()[at - 1]);
  if (next) openLetter(next, { replace: true });
  else closeLetter({ replace: true });
}
