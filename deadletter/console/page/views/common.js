// What the views share. Whatever is put into an html template becomes text, never markup.

import htm from "../lib/htm.js";
import { h } from "../lib/preact.js";
import { state } from "../state.js";

export const html = htm.bind(h);

export const number = (n) => n.toLocaleString("en");
export const counted = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;

const exact = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "long" });
const brief = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
const relative = new Intl.RelativeTimeFormat("en", { style: "short" });

export const when = (time) => exact.format(new Date(time));

export function between(since, until) {
  const [from, to] = [since, until].map(Date.parse);
  if (from <= to) return brief.formatRange(from, to);
  return [from && `since ${brief.format(from)}`, to && `until ${brief.format(to)}`].filter(Boolean).join(" ");
}

// Ago goes by the server's clock, as the viewer's may be wrong.
export function Ago({ time, prefix = "" }) {
  if (!time) return html`<time />`;
  const seconds = (Date.parse(time) - Date.parse(state.overview.now)) / 1000;
  const [unit, length] = [["day", 86400], ["hour", 3600], ["minute", 60]].find(([, n]) => Math.abs(seconds) >= n) ?? [];
  const text = unit ? relative.format(Math.trunc(seconds / length), unit) : "just now";
  return html`<time datetime=${time} title=${when(time)}>${prefix}${text}</time>`;
}

// Choice is a row of a list. A list is one stop for Tab, and the arrows move within it.
export const Choice = ({ kind, current, stop = current, children, ...rest }) => html`
  <button class="choice ${kind}" aria-current=${current} tabindex=${stop ? 0 : -1} ...${rest}>${children}</button>`;

export const Pairs = ({ rows, ...rest }) => html`
  <dl ...${rest}>${rows.map(([name, value]) => html`<dt>${name}</dt><dd class="mono">${isolated(value)}</dd>`)}</dl>`;

const rightToLeft = /[\p{sc=Hebrew}\p{sc=Arabic}\p{sc=Syriac}\p{sc=Thaana}\p{sc=Nko}\p{sc=Adlam}]/u;

// isolated keeps each quoted string of right-to-left text to itself. A browser would
// otherwise swap neighbouring strings, and the numbers and commas between them.
export function isolated(text) {
  if (!rightToLeft.test(text)) return text;
  const parts = [""];
  text.split(/("(?:[^"\\\n]|\\.)*")/).forEach((part, i) => {
    if (i % 2 === 0 || !rightToLeft.test(part)) parts[parts.length - 1] += part;
    else parts.push(`${parts.pop()}"`, html`<bdi>${part.slice(1, -1)}</bdi>`, '"');
  });
  return parts;
}
