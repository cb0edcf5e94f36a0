import { askAboutList, narrowTo } from "../actions.js";
import * as api from "../api.js";
import { mayActOnList, state } from "../state.js";
import { Ago, Choice, counted, html, isolated, number } from "./common.js";

export function Causes({ subject, total, matching, selected, groups, groupCount }) {
  const { queue, cause = "" } = state.address;
  const listed = groups.filter((g) => g.count);
  const unlisted = matching - listed.reduce((sum, g) => sum + g.count, 0);
  const manyOrigins = groups.some((g) => g.queue !== groups[0].queue || !g.queue);
  const narrowed = subject.search || subject.cause || subject.since || subject.until;
  const which = selected === 1 ? "this one" : `${narrowed ? "these" : "all"} ${number(selected)}`;
  const disabled = !mayActOnList();
  return html`
    <section id="causes" class="card" aria-labelledby="causes-title">
      <header>
        <h2 id="causes-title">${counted(groupCount, "cause")}${subject.covered < total && " so far"}</h2>
        <div class="actions">
          ${!state.overview.readOnly && html`
            <button id="replay-list" class="primary" disabled=${disabled} onClick=${() => askAboutList("replay")}>Replay ${which}</button>
            <button id="discard-list" class="danger" disabled=${disabled} onClick=${() => askAboutList("discard")}>Discard ${which}</button>`}
          <a id="export" class="button" download href=${disabled ? undefined : api.url("export", { queue, ...subject })}>Export</a>
        </div>
      </header>
      <div id="groups" class="list">
        <${Choice} kind="group" current=${!cause} stop=${!groups.some((g) => g.id === cause)} onClick=${() => narrowTo({ cause: "" })}>
          <b>${number(matching)}</b><span class="share all" /><span class="cut">All causes</span>
        <//>
        ${groups.map((g) => html`
          <${Choice} key=${g.id} kind="group" current=${g.id === cause} onClick=${() => narrowTo({ cause: g.id })}>
            <b>${number(g.count)}</b>
            <span class="share" style=${{ "--share": `${(100 * g.count) / matching}%` }} />
            <span class="cut mono" title=${g.cause}>${isolated(g.cause)}</span>
            <span class="soft cut origin">${manyOrigins && (g.queue ? `from ${g.queue}` : "origin unknown")}</span>
            <${Ago} time=${g.last} />
          <//>`)}
        ${unlisted > 0 && html`<p class="soft">${counted(unlisted, "more letter")} in ${counted(groupCount - listed.length, "rarer cause")}. Search to find them.</p>`}
      </div>
    </section>`;
}
