// The pieces that several views use.

import { h } from "./dom.js";
import { percent } from "./format.js";
import { opened, opening } from "./route.js";

const TONES = {
  "No room": "bad",
  "No matching node": "bad",
  Error: "bad",
  Failed: "bad",
  "No quota": "warn",
  Waiting: "warn",
  Evicted: "warn",
  "In line": "info",
  Reserved: "info",
  Admitted: "good",
  Bound: "good",
  Running: "good",
};

export const badge = (text, tone = TONES[text]) => h("span.badge", { class: tone }, text);

export function isOpen(kind, name) {
  return opened().join(":") === `${kind}:${name}`;
}

/** A link that opens something. A namespace is shown more faintly than the name. */
export function link(kind, name, text = name) {
  const [, namespace, rest] = /^([^/]+\/)?(.*)$/s.exec(text);
  const props = { href: opening(kind, name), "aria-current": isOpen(kind, name) && "true" };
  return h("a.name", props, namespace && h("span.faint", namespace), rest);
}

export function waiterLink({ kind, name }) {
  return kind === "Pod" ? link("pod", name) : link("job", `${kind}/${name}`, name);
}

export function heading(title, summary, ...controls) {
  return h("header.heading", h("", h("h1", title), h("p", summary)), h(".controls", controls));
}

/** A figure with its name. With `href`, it switches something on and off. */
export function tile({ label, value, note, share, tone, href, isOn, title }) {
  return h(
    href ? "a.tile" : ".tile",
    { key: label, href, title, class: tone, "aria-current": isOn && "true" },
    h("span.label", label),
    h("strong", value),
    share != null && bar(share),
    h("span.note", note),
  );
}

export function bar(share, borrowed = 0) {
  const vars = { own: Math.min(share, 1), borrowed };
  const parts = [h("i.own"), h("i.borrowed")];
  return h("span.bar", { vars, class: share > 1 && "over", "aria-hidden": "true" }, parts);
}

export function meter({ resource, used, total, share }) {
  const figures = [`${used} of ${total}`, h("span.faint", ` · ${percent(share)}`)];
  return h(".meter", { key: resource }, h("span", resource), h("span", figures), bar(share));
}

/** Each column is a title, a function that gives a row's cell, and perhaps a class. */
export function table(columns, rows, keyOf = (row) => row.name) {
  const shown = columns.filter(Boolean);
  const titles = shown.map(([title, , kind]) => h("th", { class: kind, scope: "col" }, title));
  const cells = (row) => shown.map(([, cell, kind]) => h("td", { class: kind }, cell(row)));
  const body = rows.map((row) => h("tr", { key: keyOf(row) }, cells(row)));
  return h("table", h("thead", h("tr", titles)), h("tbody", body));
}

/** Pairs of a name and a value. Those without a value are left out. */
export function facts(...pairs) {
  const shown = pairs.filter(([, value]) => value || value === 0);
  return h("dl.facts", shown.map(([name, value]) => h("", { key: name }, h("dt", name), h("dd", value))));
}

export function section(title, ...content) {
  return h("section.part", { key: title }, h("h3", title), content);
}

export function card(title, note, ...content) {
  const top = h("header", h("h2", title), h("span.faint", note));
  return h("section.card", { key: title }, top, content);
}

export function empty(title, ...advice) {
  return h(".empty", h("h2", title), h("p", advice));
}

export function joined(parts, separator = ", ") {
  return parts.flatMap((part, index) => (index ? [separator, part] : [part]));
}
