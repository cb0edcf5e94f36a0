import { $, ago, choice, counted, el, fill, number, when } from "./dom.js";

const span = (className, text) => el("span", { className, title: className.includes("cut") ? text : "" }, text);

export function showQueues({ queues }, current, open) {
  const depth = (q) => span(q.problem || (q.dead && q.messages) ? "badge bad" : "badge", q.problem ?? number(q.messages));
  const dead = queues.filter((q) => q.dead);
  const work = queues.filter((q) => !q.dead);
  fill($("dead-queues"), dead.map((q) => choice("queue", q.name, q.name === current, () => open(q.name), span("", q.name), depth(q))));
  fill($("work-queues"), work.map((q) => el("div", { className: "queue" }, span("", q.name), depth(q),
    !q.problem && (q.consumers ? span("soft", counted(q.consumers, "consumer")) : span(q.messages ? "soft bad" : "soft", "no consumer")))));
  $("work-title").hidden = !work.length;

  const waiting = dead.reduce((sum, q) => sum + q.messages, 0);
  document.title = waiting ? `(${number(waiting)}) Dead letters` : "Dead letters";
}

export function showStatus(broker) {
  if (!broker.connected) showBroker("Not connected to the broker", true);
  else if (broker.blocked) showBroker(`The broker is blocking publishers: ${broker.blocked}`, true);
  else showBroker(broker.address ? `RabbitMQ ${broker.version} at ${broker.address}` : "Connected");
}

export function showBroker(text, bad = false) {
  Object.assign($("broker"), { textContent: text, className: bad ? "bad" : "" });
}

export function showEmpty(title, text) {
  $("found").hidden = true;
  $("empty").hidden = !title;
  $("empty-title").textContent = title;
  $("empty-text").textContent = text;
}

export function showCauses({ summary, selected }, filter, open) {
  const current = filter.group ?? "";
  $("empty").hidden = true;
  $("found").hidden = false;
  const manyOrigins = summary.groups.some((g) => g.queue !== summary.groups[0].queue || !g.queue);
  const row = (g) => {
    const bar = span("bar", "");
    bar.style.setProperty("--share", `${(100 * g.count) / summary.letters}%`);
    return choice("group", g.id, g.id === current, () => open(g.id), el("b", {}, number(g.count)), bar, span(g.id ? "cut mono" : "cut", g.cause),
      span("soft origin", manyOrigins && g.id ? (g.queue ? `from ${g.queue.slice(0, 40)}` : "origin unknown") : ""), ago(g.last));
  };
  const rows = [{ id: "", count: summary.letters, cause: "All causes" }, ...summary.groups].map(row);
  if (summary.ungrouped) rows.push(el("p", { className: "soft" }, `${counted(summary.ungrouped, "more letter")} have other causes. Search to find them.`));
  fill($("groups"), rows);
  $("causes-title").textContent = summary.ungrouped ? `Over ${counted(summary.groups.length, "cause")}` : counted(summary.groups.length, "cause");
  const which = selected === 1 ? "this one" : `${Object.values(filter).some(Boolean) ? "these" : "all"} ${number(selected)}`;
  $("replay-group").textContent = `Replay ${which}`;
  $("discard-group").textContent = `Discard ${which}`;
}

export function showLetters({ letters, selected }, offset, current, open) {
  fill($("letters"), letters.map((l, i) => choice("row", String(i), i === current, () => open(i),
    span("cut mono", l.id || "(no id)"), ago(l.failedAt), span("cut soft", [l.type, l.cause.slice(0, 200)].filter(Boolean).join(" · ")))));
  const whole = letters.length === selected;
  $("range").textContent = whole ? counted(selected, "letter") : `${number(offset + 1)}–${number(offset + letters.length)} of ${number(selected)}`;
  $("pager").hidden = whole;
  $("earlier").disabled = offset === 0;
  $("later").disabled = offset + letters.length >= selected;
  showLetter(letters[current]);
}

function showLetter(l) {
  const part = (className, title, ...content) => el("div", { className }, el("h3", {}, title), ...content);
  const pairs = (className, rows) => el("dl", { className }, ...rows.flatMap(([name, value]) => [el("dt", {}, name), el("dd", { className: "mono" }, value)]));
  const facts = [["Failed", l.failedAt && when(l.failedAt)], ["Type", l.type], ...l.facts].filter(([, value]) => value);
  $("letter-id").textContent = l.id || "(no id)";
  Object.assign($("replay-one"), { disabled: !l.queue, title: l.queue ? "" : "Its headers do not say which queue it came from" });
  $("detail").replaceChildren(...[
    el("pre", { className: "wide cause" }, l.cause),
    part("", "Message", pairs("", facts)),
    part("", `Body · ${counted(l.size, "byte")}`, el("pre", { id: "body" }, l.body || "(empty)"),
      l.omitted > 0 && el("p", { className: "soft" }, `${counted(l.omitted, "more byte")} not shown; “warren dlq export” has them all.`)),
    l.stack && part("wide", "Stack", el("pre", {}, l.stack)),
    l.headers.length > 0 && part("wide", "Headers", pairs("mono", l.headers)),
  ].filter(Boolean));
}
