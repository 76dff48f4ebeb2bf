// The Waiting view: pods and jobs, grouped by reason.

import { h } from "./dom.js";
import { age, count, isLive, number, sentence } from "./format.js";
import { badge, empty, heading, link, table, tile, waiterLink } from "./parts.js";
import { changed, queryOf } from "./route.js";

const CAUSES = {
  "No room": "No node has enough free",
  "No matching node": "Labels or taints rule out every node",
  "No quota": "Their queue has too little left",
  "In line": "Others go first",
  "Held back": "Their job cannot start yet",
  Gated: "Behind gates, or left to another scheduler",
  Error: "Their last attempt failed",
};
const ALWAYS_SHOWN = ["No room", "No quota", "In line"];

export const request = ({ q, all, cause }) => `waiting?${queryOf({ q, all, cause })}`;

export function view(data, { q, all, cause }) {
  if (!data.pods && !data.jobs) {
    return [heading("Waiting"), empty("Nothing is waiting", "Every pod has a node, and every job its quota.")];
  }
  const oninput = (event) => location.replace(changed({ q: event.target.value || null }));
  const filter = h("input", { type: "search", placeholder: "Name, namespace or reason", value: q ?? "", oninput });
  const causes = Object.keys(CAUSES).filter((each) => data.causes[each] || ALWAYS_SHOWN.includes(each));
  const others = data.reasons - data.groups.length;
  return [
    heading("Waiting", `${count(data.pods, "pod")}${data.jobs ? `, counting those of ${count(data.jobs, "job")}` : ""}`, h("label", "Filter", filter)),
    h(".tiles", causes.map((each) => tile({
      label: each,
      value: [number(data.causes[each] ?? 0), h("small", data.causes[each] === 1 ? " pod" : " pods")],
      note: CAUSES[each],
      href: changed({ cause: cause === each ? null : each }),
      isOn: cause === each,
    }))),
    data.groups.map((each) => group(each, each.id === all)),
    !data.groups.length && empty("Nothing matches", h("a", { href: changed({ q: null, cause: null }) }, "Show all that waits")),
    others > 0 && h("p.faint", `${count(others, "rarer reason")} not shown. Filter to find them.`),
  ];
}

function members({ pods, jobs }) {
  return [jobs > 0 && count(jobs, "job"), pods > 0 && count(pods, "pod")].filter(Boolean).join(" · ");
}

function group(data, isUnfolded) {
  const columns = [
    ["Name", (each) => [waiterLink(each), each.kind !== "Pod" && h("span.kind", each.kind), each.eviction && h("span.kind", { title: each.eviction }, "evicted")], "first"],
    ["Asks for", (each) => [each.pods > 1 && count(each.pods, "pod"), ...each.asks].filter(Boolean).join(", ") || "–", "faint"],
    [data.members.some((each) => each.queue) ? "Queue" : "", (each) => each.queue ? [link("queue", each.queue), h("span.faint", each.position ? ` #${each.position}` : "")] : "", "queue"],
    ["Priority", (each) => number(each.priority), "figure narrow"],
    isLive() && ["Waited", (each) => age(each.since), "figure narrow"],
  ];
  const hidden = data.count - data.members.length;
  return h(
    "section.card.reason",
    { key: data.id },
    h("header", badge(data.cause), message(data.message, { isExample: !data.alike }), h("b.amount", members(data))),
    table(columns, data.members, (each) => `${each.kind} ${each.name}`),
    (hidden > 0 || isUnfolded) && h("footer",
      h("a", { href: changed({ all: isUnfolded ? null : data.id }) }, isUnfolded ? "Show fewer" : hidden < 500 ? `Show ${number(hidden)} more` : "Show more"),
      isUnfolded && hidden > 0 && h("span.faint", ` Filter to find the other ${number(hidden)}.`)),
  );
}

/** The scheduler's own words under a headline. Only in full do they say what preemption found. */
export function message(text, { isExample = false, inFull = false } = {}) {
  const [filters, preemption] = text.split(" preemption: ");
  const [, lead, rest] = /^(.*?): (.*)$/s.exec(filters) ?? [null, filters, ""];
  const commonest = /^0\/\d+ nodes are available$/.test(lead) && commonestReason(rest);
  const detail = commonest ? filters : rest;
  return h(
    ".message",
    h("h2", commonest || sentence(lead)),
    detail && h("p", isExample && "For example, ", detail),
    inFull && preemption && h("p.faint", `Preemption: ${preemption}`),
  );
}

function commonestReason(reasons) {
  const counted = [...reasons.matchAll(/(?:^|, )(\d+) (.*?)(?=, \d+ |\. |\.?$)/g)];
  if (!counted.length) return "";
  const [, nodes, reason] = counted.reduce((most, each) => (+each[1] > +most[1] ? each : most));
  const many = count(+nodes, "node");
  return reason.startsWith("node(s) ") ? reason.replace("node(s)", many) : `${sentence(reason)} on ${many}`;
}
