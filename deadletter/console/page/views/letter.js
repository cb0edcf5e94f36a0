import { askAboutLetter, closeLetter } from "../actions.js";
import * as api from "../api.js";
import { mayActOnLetter, openRef, state } from "../state.js";
import { Pairs, counted, html, isolated, when } from "./common.js";

export function Letter() {
  const letter = openRef() && state.letter;
  const found = letter && !letter.refusal;
  const disabled = !mayActOnLetter();
  return html`
    <section id="letter" class="card" aria-labelledby="letter-id">
      <header>
        <button id="back" onClick=${() => closeLetter()}>‹ List</button>
        <h2 id="letter-id" class="mono cut">${found && (letter.id || "(no id)")}</h2>
        ${found && !state.overview.readOnly && html`
          <div class="actions">
            <button id="replay-one" disabled=${disabled} onClick=${() => askAboutLetter("replay")}>Replay</button>
            <button id="edit-one" disabled=${disabled} onClick=${() => askAboutLetter("replay", { edit: true })}>Edit and replay</button>
            <button id="discard-one" class="danger" disabled=${disabled} onClick=${() => askAboutLetter("discard")}>Discard</button>
          </div>`}
      </header>
      ${letter && html`<div id="detail" key=${letter.ref} tabindex="0">${found ? detailOf(letter) : html`<p class="wide soft">${letter.refusal}</p>`}</div>`}
    </section>`;
}

// A body may be megabytes, so each letter is laid out once and not at every poll.
const details = new WeakMap();

function detailOf(letter) {
  if (!details.has(letter)) details.set(letter, html`<${Detail} ...${{ letter }} />`);
  return details.get(letter);
}

function Detail({ letter: { ref, cause, failedAt, publishedAt, facts, body, size, stack, headers } }) {
  const times = [["Failed", failedAt], ["Published", publishedAt]].filter(([, time]) => time).map(([name, time]) => [name, when(time)]);
  return html`
    <pre class="wide cause text">${isolated(cause)}</pre>
    <div class=${body.form === "hex" ? "wide" : ""}>
      <h3>Body · ${counted(size, "byte")} <a id="download" download href=${api.url("body", { queue: state.address.queue, letter: ref })}>Download</a></h3>
      ${body.note && html`<p class="soft">${body.note}</p>`}
      <pre id="body" class=${body.form}>${isolated(body.text) || "(empty)"}</pre>
      ${body.omitted > 0 && html`<p class="soft">${counted(body.omitted, "more byte")} not shown. The download has them all.</p>`}
    </div>
    <div><h3>Message</h3><${Pairs} id="facts" rows=${[...times, ...facts]} /></div>
    ${stack && html`<div class="wide"><h3>Stack</h3><pre class="text">${isolated(stack)}</pre></div>`}
    ${headers.length > 0 && html`<div class="wide"><h3>Headers</h3><${Pairs} class="mono" rows=${headers} /></div>`}`;
}
