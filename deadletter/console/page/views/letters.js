import { openLetter, turnPage } from "../actions.js";
import { openRow } from "../state.js";
import { Ago, Choice, counted, html, isolated, number } from "./common.js";

export function Letters({ letters, selected, offset }) {
  const paged = letters.length < selected;
  const open = openRow();
  return html`
    <section id="messages" class="card" aria-labelledby="range">
      <header>
        <h2 id="range">${paged ? `${number(offset + 1)}–${number(offset + letters.length)} of ${number(selected)}` : counted(selected, "letter")}</h2>
        ${paged && html`
          <div class="actions">
            <button id="newer" aria-label="Newer letters" disabled=${offset === 0} onClick=${() => turnPage(-1)}>‹</button>
            <button id="older" aria-label="Older letters" disabled=${offset + letters.length >= selected} onClick=${() => turnPage(1)}>›</button>
          </div>`}
      </header>
      <div id="letters" class="list">
        ${letters.map((row) => html`
          <${Choice} key=${row.place} kind="row" current=${row === open} stop=${row === (open ?? letters[0])} onClick=${() => openLetter(row)}>
            <span class="cut mono">${row.id || "(no id)"}</span>
            <${Ago} time=${row.failedAt} prefix=${row.undated ? "published " : ""} />
            <span class="cut soft">${row.type && `${row.type} · `}<bdi>${isolated(row.cause)}</bdi></span>
          <//>`)}
        ${!selected && html`<p class="soft">No letter here has this cause.</p>`}
      </div>
    </section>`;
}
