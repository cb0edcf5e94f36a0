import { cancel, confirm } from "../actions.js";
import { shortcuts } from "../keys.js";
import { state, update } from "../state.js";
import { Pairs, between, counted, html } from "./common.js";

// A dialog is open for as long as it is drawn.
const show = (dialog) => void (dialog && !dialog.open && dialog.showModal());

const paces = { 0: "As fast as possible", 1000: "1,000 a second", 100: "100 a second", 10: "10 a second", 1: "1 a second" };

// Question asks before a replay or discard. Enter agrees only to what is not dangerous.
export function Question({ action, queue, letters, letter, subject, group, draft, risk, error }) {
  const replay = action === "replay";
  const careful = !replay || Boolean(risk);
  const about = [
    ["Queue", queue],
    ["Letter", letter && (letter.id || letter.ref)],
    ["Cause", group?.cause],
    ["Search", subject?.search?.trim()],
    ["Failed", between(subject?.since, subject?.until)],
  ].filter(([, value]) => value);
  const submit = (event) => {
    event.preventDefault();
    const { rate, to, body, headers } = event.target.elements;
    const changed = (box) => (box && box.value !== box.defaultValue.replace(/\r\n?/g, "\n") ? box.value : undefined);
    confirm({ rate: Number(rate?.value ?? 0), to: to?.value.trim(), edit: { body: changed(body), headers: changed(headers) } });
  };
  return html`
    <dialog id="ask" class=${draft ? "roomy" : ""} ref=${show} onClose=${cancel} aria-labelledby="ask-title">
      <form onSubmit=${submit}>
        <h2 id="ask-title">${draft ? "Edit and replay" : replay ? "Replay" : "Discard"} ${counted(letters, "letter")}?</h2>
        <${Pairs} class="about" rows=${about} />
        ${draft && html`<${Editor} ...${draft} />`}
        ${replay && html`<${Destination} letter=${letter} />`}
        ${replay && letters > 1 && html`
          <label>Pace<select name="rate">${Object.entries(paces).map(([rate, label]) => html`<option value=${rate}>${label}</option>`)}</select></label>`}
        <p>${!replay ? "This deletes for good. It cannot be undone."
          : draft ? "The copy is marked as edited. The original is removed only once the broker has the copy."
          : "A letter gets fresh attempts, and is removed only once the broker has its copy."}</p>
        ${risk && html`<p class="notice bad">${risk}</p>`}
        ${error && html`<p id="ask-error" class="notice bad" role="alert">${error}</p>`}
        <div class="actions">
          <button id="no" type="button" autofocus=${careful} onClick=${cancel}>Cancel</button>
          <button id="yes" class=${replay ? "primary" : "danger"} autofocus=${!careful && !draft}>${replay ? "Replay" : "Discard for good"}</button>
        </div>
      </form>
    </dialog>`;
}

const Editor = ({ form, body, headers }) => html`
  ${form ? html`
    <label>${form === "hex" ? "Body, in hexadecimal" : "Body"}<textarea name="body" rows="10" spellcheck=${false} defaultValue=${body} /></label>`
  : html`<p class="soft">The body is too large to edit here.</p>`}
  <label>Headers<textarea name="headers" rows="4" spellcheck=${false} defaultValue=${headers} /></label>`;

function Destination({ letter }) {
  const work = state.overview.queues.filter((q) => !q.dead);
  const required = Boolean(letter) && !letter.origin;
  const usual = required ? "Its origin is unknown: name a queue" : letter ? `${letter.origin}, where it failed` : "The queue that each failed in";
  return html`
    <label>Send to${work.length ? html`
      <select name="to" required=${required}><option value="">${usual}</option>${work.map((q) => html`<option value=${q.name}>${q.name}</option>`)}</select>`
    : html`<input name="to" required=${required} placeholder=${usual} autocomplete="off" spellcheck=${false} />`}</label>`;
}

export const Keys = () => html`
  <dialog id="keys" ref=${show} onClose=${() => update({ showKeys: false })} aria-labelledby="keys-title">
    <form method="dialog">
      <h2 id="keys-title">Keyboard shortcuts</h2>
      <dl>${shortcuts.map(({ keys, does }) => html`<dt>${Object.keys(keys).map((key) => html`<kbd>${key}</kbd>`)}</dt><dd>${does}</dd>`)}</dl>
      <div class="actions"><button>Close</button></div>
    </form>
  </dialog>`;
