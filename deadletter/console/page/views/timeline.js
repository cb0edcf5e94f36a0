import { narrowTo } from "../actions.js";
import { Ago, between, counted, html, number } from "./common.js";

// Timeline shows failures over time. Choosing a bar narrows the list to its time.
export function Timeline({ start, seconds, counts }) {
  const at = (second) => new Date(Date.parse(start) + second * 1000).toISOString().replace(".000", "");
  const peak = Math.max(...counts);
  const bar = (count, i) => {
    const [since, until] = [at(i * seconds), at((i + 1) * seconds - 1)];
    const label = `${counted(count, "letter")}, ${between(since, until)}`;
    return html`<button class="bar" tabindex="-1" title=${label} aria-label=${label} disabled=${!count}
      style=${{ "--share": `${(100 * count) / peak}%` }} onClick=${() => narrowTo({ since, until, within: "" })} />`;
  };
  return html`
    <section id="timeline" class="card" aria-labelledby="timeline-title">
      <header>
        <h2 id="timeline-title">Failures over time</h2>
        ${peak > 0 && html`<span class="soft">peak ${number(peak)} in ${length(seconds)}</span>`}
      </header>
      ${peak > 0 ? html`
        <div class="bars">${counts.map(bar)}</div>
        <p class="axis"><${Ago} time=${start} /><${Ago} time=${at((counts.length - 1) * seconds)} /></p>`
      : html`<p class="axis soft">No time is known for these letters.</p>`}
    </section>`;
}

function length(seconds) {
  const [unit, size] = [["d", 86400], ["h", 3600], ["min", 60], ["s", 1]].find(([, n]) => seconds >= n);
  return `${seconds / size} ${unit}`;
}
