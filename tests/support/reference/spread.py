"""PodTopologySpread."""

import math
from collections import Counter

import msgspec
from msgspec.structs import replace

from moorage.objects.meta import LabelSelector, LabelSelectorRequirement
from moorage.objects.rules import TopologySpreadConstraint
from tests.support.reference import matching
from tests.support.reference.world import HOSTNAME, Refused

_SKEWED = "node(s) didn't match pod topology spread constraints"
_SYSTEM_DEFAULTS = [
    {"topologyKey": key, "maxSkew": skew, "whenUnsatisfiable": "ScheduleAnyway"}
    for key, skew in ((HOSTNAME, 3), ("topology.kubernetes.io/zone", 5))
]


def filter_spread(pod, world, args):
    rules = _constraints(pod, world, args, "DoNotSchedule")
    labelled = [node for node in world.nodes.values() if _has_keys(node, rules)]
    counts = [_by_domain(rule, pod, world, labelled) for rule in rules]

    def check(node):
        for rule, by_domain in zip(rules, counts, strict=True):
            if rule.topology_key not in node.labels:
                return Refused([f"{_SKEWED} (missing required label)"])
            least = min(by_domain.values()) if len(by_domain) >= (rule.min_domains or 1) else 0
            itself = matching.selects(rule.label_selector, pod.labels)
            if by_domain[node.labels[rule.topology_key]] + itself - least > rule.max_skew:
                return Refused([_SKEWED], resolvable=True)
        return None

    return check


def score_spread(pod, world, args, nodes):
    rules = _constraints(pod, world, args, "ScheduleAnyway")
    if not rules:
        return [0] * len(nodes)
    by_system = not pod.spec.topology_spread_constraints and args.get("defaultingType") != "List"
    labelled = {node for node in world.nodes.values() if by_system or _has_keys(node, rules)}
    scored = [node for node in nodes if node in labelled]
    crowding = dict.fromkeys(scored, 0.0)
    for rule in rules:
        key, by_domain = rule.topology_key, _by_domain(rule, pod, world, labelled)
        size = len(scored if key == HOSTNAME else {node.labels.get(key) for node in scored})
        for node in scored:
            if key in node.labels:
                on_node = _count(rule, pod, world, node)
                pods = on_node if key == HOSTNAME else by_domain[node.labels[key]]
                crowding[node] += pods * math.log(size + 2) + (rule.max_skew - 1)
    raw = {node: math.floor(value + 0.5) for node, value in crowding.items()}
    least, most = min(raw.values(), default=0), max(raw.values(), default=0)
    scores = {node: 100 * (most + least - raw[node]) // most if most else 100 for node in raw}
    return [scores.get(node, 0) for node in nodes]


def _constraints(pod, world, args, action):
    rules = pod.spec.topology_spread_constraints
    if not rules and not matching.is_empty(selector := _default_selector(pod, world)):
        is_listed = args.get("defaultingType") == "List"
        written = args.get("defaultConstraints", []) if is_listed else _SYSTEM_DEFAULTS
        defaults = msgspec.convert(written, list[TopologySpreadConstraint])
        rules = [replace(rule, label_selector=selector) for rule in defaults]
    return [rule for rule in rules if rule.when_unsatisfiable == action]


def _default_selector(pod, world):
    labels, expressions = {}, ()
    for service in world.in_namespace("Service", pod.namespace):
        if matching.has_all(service.spec.selector, pod.labels):
            labels |= service.spec.selector
    for reference in pod.meta.owner_references:
        owner = world.objects[reference.kind].get(f"{pod.namespace}/{reference.name}")
        if owner and reference.controller and reference.kind == "ReplicationController":
            labels |= owner.spec.selector
        elif owner and reference.controller and reference.kind in ("ReplicaSet", "StatefulSet"):
            expressions = owner.spec.selector.match_expressions + tuple(
                LabelSelectorRequirement(key=key, operator="In", values=(value,))
                for key, value in owner.spec.selector.match_labels.items()
            )
    return LabelSelector(match_labels=labels, match_expressions=expressions)


def _has_keys(node, rules):
    return all(rule.topology_key in node.labels for rule in rules)


def _by_domain(rule, pod, world, nodes):
    counts = Counter()
    for node in nodes:
        if rule.node_affinity_policy != "Ignore" and not matching.wants_node(pod, node):
            continue
        if rule.node_taints_policy == "Honor" and matching.untolerated(pod, node):
            continue
        counts[node.labels.get(rule.topology_key)] += _count(rule, pod, world, node)
    return counts


def _count(rule, pod, world, node):
    if matching.is_empty(rule.label_selector):
        return 0
    return sum(
        other.namespace == pod.namespace
        and not other.meta.deletion_timestamp
        and matching.selects(rule.label_selector, other.labels)
        for other in world.pods_on(node)
    )
