// Starts the page. The state is in state.js, what changes it in sync.js and actions.js, and what draws it in views/.

import { onKeyDown } from "./keys.js";
import { render } from "./lib/preact.js";
import { deadQueues, onUpdate, openRow } from "./state.js";
import { followAddress, poll } from "./sync.js";
import { html, number } from "./views/common.js";
import { Page } from "./views/page.js";

let revealed = null; // the place of the letter whose row was last scrolled into view

onUpdate(() => {
  render(html`<${Page} />`, document.getElementById("app"));
  const waiting = deadQueues().reduce((sum, q) => sum + q.messages, 0);
  document.title = waiting ? `(${number(waiting)}) Dead letters` : "Dead letters";
  if (revealed !== openRow()?.place) {
    revealed = openRow()?.place;
    revealOpenRow();
  }
});

// revealOpenRow scrolls only the list, not the page around it.
function revealOpenRow() {
  const row = document.querySelector("#letters > [aria-current=true]");
  if (!row) return;
  const list = row.parentElement;
  list.scrollTop = Math.max(Math.min(list.scrollTop, row.offsetTop), row.offsetTop + row.offsetHeight - list.clientHeight);
  if (list.contains(document.activeElement)) row.focus({ preventScroll: true });
}

addEventListener("keydown", onKeyDown);
addEventListener("popstate", followAddress);
addEventListener("visibilitychange", () => document.hidden || poll());
poll();
