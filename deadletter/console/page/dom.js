// Everything on the page is built here, from text nodes alone.

export const $ = (id) => document.getElementById(id);

export function el(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

export const number = (n) => n.toLocaleString("en");
export const counted = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;
export const when = (time) => new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "long" });

const relative = new Intl.RelativeTimeFormat("en", { style: "short" });

export function ago(time) {
  return age(el("time", { className: "soft", dateTime: time ?? "", title: time ? when(time) : "" }));
}

// age brings a time element's text up to date.
export function age(node) {
  if (!node.dateTime) return node;
  const seconds = (Date.parse(node.dateTime) - Date.now()) / 1000;
  const [unit, length] = [["day", 86400], ["hour", 3600], ["minute", 60]].find(([, n]) => Math.abs(seconds) >= n) ?? [];
  node.textContent = unit ? relative.format(Math.trunc(seconds / length), unit) : "just now";
  return node;
}

// choice returns a row of a list. A list is one stop for Tab; arrows move within it.
export function choice(className, key, current, onclick, ...children) {
  const node = el("button", { className, onclick, tabIndex: current ? 0 : -1, ariaCurrent: String(current) }, ...children);
  node.dataset.key = key;
  return node;
}

// fill replaces a list's rows, and keeps the focus on the row that had it.
export function fill(list, rows) {
  const key = list.contains(document.activeElement) ? document.activeElement.dataset.key : undefined;
  list.replaceChildren(...rows);
  const current = rows.find((row) => row.tabIndex === 0) ?? rows[0];
  if (current?.tagName === "BUTTON") current.tabIndex = 0;
  if (key !== undefined) (rows.find((row) => row.dataset.key === key) ?? current)?.focus({ preventScroll: true });
}

export function notify(text, bad = false) {
  Object.assign($("notice"), { textContent: text, hidden: !text, className: bad ? "notice bad" : "notice" });
}

// ask resolves to whether the person agreed. Enter agrees only to what is not dangerous.
export function ask({ title, subject = "", text, yes, danger = false, pace = false }) {
  $("ask-title").textContent = title;
  $("ask-text").textContent = text;
  Object.assign($("ask-subject"), { textContent: subject, hidden: !subject });
  Object.assign($("yes"), { textContent: yes, className: danger ? "danger" : "primary" });
  $("ask-pace").hidden = !pace;
  $("ask").showModal();
  $(danger ? "no" : "yes").focus();
  // The close event comes late, so it may be that of the question before.
  return new Promise((resolve) => Object.assign($("ask"), {
    onsubmit: (event) => resolve(event.submitter.value === "yes"),
    oncancel: () => resolve(false),
    onclose: () => void ($("ask").open || resolve(false)),
  }));
}
