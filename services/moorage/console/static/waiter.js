// One pod or job: why it waits, when it may start, and what would help.

import { ask } from "./client.js";
import { h, redraw } from "./dom.js";
import { age, ago, count, isLive, number, sentence, until } from "./format.js";
import { badge, facts, joined, link, section, table, waiterLink } from "./parts.js";
import { changed, current, queryOf } from "./route.js";
import { message } from "./waiting.js";

const NEAREST_SHOWN = 4;
const ESTIMATE_MS = 10000;

let estimate = {};

export function panel(data) {
  const { standing, progress, outlook, waits } = data;
  const start = standing ? waits && estimateOf(standing.name) : { start: data.hold?.start || null };
  return {
    kind: data.kind,
    name: data.name,
    badges: [badge(data.state)],
    content: [
      data.message && h(".callout", message(data.message, { inFull: true })),
      facts(
        ["Node", data.node && link("node", data.node)],
        ["Evicted", data.eviction],
        ["Place in line", place(data)],
        ["Expected start", waits && when(start)],
        ["Waited", waits && isLive() && age(data.since)],
        ["Queue", standing?.clusterQueue && link("queue", standing.clusterQueue)],
        ["Priority", data.priority != null && number(data.priority)],
        ["Part of", data.job && link("job", data.job, data.job.slice(data.job.indexOf("/") + 1))],
        ["Asks for", data.asks?.join(", ")],
        ["Flavors", standing?.flavors.join(", ")],
      ),
      waits && timing(start, standing?.heldNodes ?? data.hold?.nodes ?? []),
      standing && quota(standing),
      outlook && room(outlook, data),
      data.members?.length > 0 && pods(data),
      progress && isLive() && history(progress, data),
    ],
  };
}

function place({ standing, place: among }) {
  if (standing?.position) return `${number(standing.position)} of ${number(standing.waiting)} in its queue`;
  return among && `${number(among[0])} of ${count(among[1], "pod")}, by priority and age`;
}

/** The latest estimate, or null at first. It can take seconds, so the panel does not wait for it. */
function estimateOf(name) {
  if (estimate.name !== name) estimate = { name, found: null, due: 0 };
  const own = estimate;
  if (Date.now() >= own.due) {
    own.due = Infinity;
    ask(`start?${queryOf({ name })}`).then(({ data }) => {
      Object.assign(own, { found: data ?? own.found, due: Date.now() + ESTIMATE_MS });
      redraw();
    });
  }
  return own.found;
}

function when(found) {
  if (!found) return h("span.faint", "Working it out…");
  if (found.start == null) return "Unknown";
  const moment = new Date(found.start * 1000).toLocaleString("en-GB", { weekday: "short", hour: "2-digit", minute: "2-digit" });
  return [sentence(until(found.start)), isLive() && h("span.faint", ` · ${moment}`)];
}

function timing(found, heldNodes) {
  const work = (subject) => {
    const [kind, name] = subject.split(" ");
    return waiterLink({ kind, name });
  };
  const others = found?.waitsFor?.length > 0 && joined(found.waitsFor.slice(0, 3).map(work));
  const parts = [
    found?.whyUnknown && h("p", sentence(found.whyUnknown), others && [", such as ", others], "."),
    found?.start != null && others && h("p", "It starts after the end of ", others, found.waitsFor.length > 3 && " and others", "."),
    heldNodes.length > 0 && h("p", "Room is held for it on ", listOf("node", heldNodes), "."),
    found?.start != null && found.assumption && h("p.faint", `This assumes that ${found.assumption}.`),
  ];
  return parts.some(Boolean) && section("When it starts", parts);
}

function quota({ blockedBy, backfill, shortages, victims }) {
  const workload = (key) => link("job", `Workload/${key}`, key);
  const lacking = [
    ["Resource", (each) => [each.resource || "–", h("span.kind", each.flavor), h(".faint", sentence(each.reason))]],
    ...[["Needs", "requested"], ["Free", "free"], ["Short by", "missing"]].map(
      ([title, name]) => [title, (each) => (each.resource ? each[name] : "–"), "figure"]),
  ];
  const parts = [
    blockedBy && h("p", "It is behind ", workload(blockedBy), backfill ? `, in a queue with ${backfill} backfill.` : ", in a StrictFIFO queue."),
    shortages.length > 0 && table(lacking, shortages, (each) => `${each.podSet} ${each.flavor} ${each.resource}`),
    victims.length > 0 && h("p", "It has enough if it preempts ", joined(victims.map(workload)), "."),
  ];
  return parts.some(Boolean) && section("Quota", parts);
}

function listOf(kind, names) {
  const rest = names.length > 4 ? names.length - 3 : 0;
  const shown = names.slice(0, names.length - rest).map((name) => link(kind, name));
  return [joined(shown), rest > 0 && ` and ${number(rest)} more`];
}

function goesTo({ nodes, victims }) {
  return [listOf("node", [...new Set(nodes)]), victims.length > 0 && [", by preempting ", listOf("pod", victims)], "."];
}

function room(outlook, { message: said, standing }) {
  if (!outlook.heldBack) return outlook.nodeCount > 0 && [fixes(outlook), verdicts(outlook)];
  const isSaid = said?.includes(outlook.heldBack) || standing?.blockedBy || standing?.shortages.length;
  const reason = isSaid ? "" : `${sentence(outlook.heldBack)}. `;
  return section("Nodes", h("p.faint", reason, "No node is asked while it is held back like this."));
}

function fixes(outlook) {
  if (outlook.nodes.length) {
    return section("Room", h("p", "It would now go to ", goesTo(outlook)));
  }
  const fix = (each) => h("li", h("b", sentence(each.changes.join(", and "))), h("p.faint", "It then goes to ", goesTo(each)));
  return section(
    outlook.fixes.length > 1 ? "Smallest fixes" : "Smallest fix",
    outlook.quotaVictims.length > 0 && h("p.faint", "What follows is after preempting ", listOf("pod", outlook.quotaVictims), " for its quota. A fix that asks for less may spare some of those."),
    outlook.fixes.length ? h("ol.fixes", outlook.fixes.map(fix)) : h("p.faint", "No small change was found that would place it."),
    outlook.isCutShort && h("p.faint", "The search was cut short, so there may be others."),
  );
}

function verdicts(outlook) {
  const { nearest, rules, fitting, needed, domain } = outlook;
  const { on } = current().params;
  const verdict = (node) => h(
    "li",
    { key: node.name },
    link("node", node.name),
    h("", node.causes.length ? node.causes.map((cause) => h("p", cause)) : h("p.fits", "passes every filter")),
  );
  const onsubmit = (event) => {
    event.preventDefault();
    location.replace(changed({ on: event.target.elements.node.value.trim() || null }));
  };
  const columns = [
    ["Rule", (rule) => sentence(rule.text)],
    ["Nodes", (rule) => number(rule.nodes), "figure"],
    ["Only this", (rule) => number(rule.only), "figure"],
  ];
  const where = domain ? ` in ${domain}, which has the most room` : "";
  return [
    section(
      on || !nearest.length ? "A node's verdict" : "Nearest nodes",
      needed > 1 && !outlook.nodes.length && h("p.faint", `${number(fitting)} of its ${number(needed)} pods fit${where}. This is what stops the next.`),
      h("ul.verdicts", nearest.slice(0, NEAREST_SHOWN).map(verdict)),
      nearest.length > NEAREST_SHOWN && h("details.fold",
        h("summary", `The next ${count(nearest.length - NEAREST_SHOWN, "node")}`),
        h("ul.verdicts", nearest.slice(NEAREST_SHOWN).map(verdict))),
      outlook.unknownNode && h("p.bad", `There is no node ${outlook.unknownNode}.`),
      h("form.ask", { onsubmit }, h("input", { name: "node", type: "search", value: on ?? "", placeholder: "Ask any node by name", "aria-label": "Node to ask" })),
    ),
    rules.length > 0 && section("In the way", table(columns, rules, (rule) => rule.text)),
  ];
}

function pods({ members, podCount }) {
  const columns = [
    ["Pod", (pod) => link("pod", pod.name)],
    ["Node", (pod) => (pod.node ? link("node", pod.node) : h("span.faint", pod.finished || "None yet"))],
  ];
  return section("Pods", h(
    "details.fold",
    h("summary", count(podCount, "pod")),
    table(columns, members),
    podCount > members.length && h("p.faint", `And ${number(podCount - members.length)} more.`),
  ));
}

function history(progress, data) {
  const moves = [
    ["When", (move) => ago(move.at), "faint narrow"],
    ["To", (move) => move.to],
    ["Cause", (move) => move.cause, "faint"],
  ];
  const trace = progress.traceUrl
    ? h("a", { href: progress.traceUrl, target: "_blank", rel: "noreferrer" }, "Open its last attempt in Jaeger")
    : progress.traceId
      ? h("code", progress.traceId)
      : h("span.faint", "Its last attempt was not traced. Apply it with ", h("code", "--trace"), " to a cluster that exports traces.");
  return [
    section(
      "Recent moves",
      data.kind !== "Pod" && h("p.faint", "Of ", link("pod", progress.pod)),
      progress.moves.length ? table(moves, progress.moves, (move) => `${move.at} ${move.to}`) : h("p.faint", "None."),
      progress.wakesOn.length > 0 && h("p.faint", `It is tried again on ${progress.wakesOn.join(", ")}.`),
    ),
    section("Trace", h("p", trace)),
  ];
}
