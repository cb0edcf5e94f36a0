// The keyboard shortcuts.

import { askAboutLetter, askAboutList, lookAgain, search, stepLetter, turnPage } from "./actions.js";
import { update } from "./state.js";

const focusList = (id) => document.querySelector(`#${id} [tabindex="0"]`)?.focus();

export const shortcuts = [
  { does: "Next and previous letter", keys: { j: () => stepLetter(1), k: () => stepLetter(-1) }, repeats: true },
  { does: "Next and previous page", keys: { n: () => turnPage(1), p: () => turnPage(-1) } },
  { does: "Go to the causes, or the queues; then use the arrows", keys: { c: () => focusList("groups"), q: () => focusList("dead-queues") } },
  { does: "Replay or discard this letter", keys: { r: () => askAboutLetter("replay"), d: () => askAboutLetter("discard") } },
  { does: "Edit this letter and replay it", keys: { e: () => askAboutLetter("replay", { edit: true }) } },
  { does: "Replay or discard all that are listed", keys: { R: () => askAboutList("replay"), D: () => askAboutList("discard") } },
  { does: "Search; Escape clears it", keys: { "/": () => document.getElementById("search")?.select() } },
  { does: "Look again", keys: { l: () => lookAgain() } },
  { does: "Show these shortcuts", keys: { "?": () => update({ showKeys: true }) } },
];

export function onKeyDown(event) {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing || document.querySelector("dialog[open]")) return;
  if (target.matches("input, select")) {
    if (key === "Escape" && target.id === "search") search("");
    if (key === "Escape" || key === "Enter") target.blur(); // so that the shortcuts work again
    return;
  }
  if (target.matches(".choice") && (key === "ArrowDown" || key === "ArrowUp")) {
    event.preventDefault();
    const row = key === "ArrowDown" ? target.nextElementSibling : target.previousElementSibling;
    row?.focus();
    if (row?.matches("#letters > *")) row.click();
    return;
  }
  const shortcut = shortcuts.find(({ keys }) => Object.hasOwn(keys, key));
  if (!shortcut) return;
  event.preventDefault();
  if (shortcut.repeats || !event.repeat) shortcut.keys[key]();
}
