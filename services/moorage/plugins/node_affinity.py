from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from moorage.cluster.arrays import Ids, Mask
from moorage.cluster.changes import Event
from moorage.cluster.node_set import NodeSet
from moorage.framework.compiled import operations
from moorage.framework.compiled.operations import Operation
from moorage.framework.compiled.program import CompiledFilter, CompiledScore
from moorage.framework.obstacles import Code, Obstacle
from moorage.framework.plugin import (
    Arguments,
    ClassKeys,
    Refusal,
    Unschedulable,
    only_first,
)
from moorage.objects import rules
from moorage.objects.shape import PodShape
from moorage.plugins.node_selectors import labelled, matching, required_by, required_rule, selected

MISMATCH = "node(s) didn't match Pod's node affinity/selector"
ENFORCED = "node(s) didn't match scheduler-enforced node affinity"
CONFLICT = "pod affinity terms conflict"


class NodeAffinityArgs(Arguments, frozen=True, kw_only=True):
    added_affinity: rules.NodeAffinity | None = None


class _Required(NamedTuple):
    masks: dict[str, Mask]
    """By the reason for which each refuses a node."""
    names: set[str] | None


class NodeAffinity(CompiledFilter, CompiledScore):
    """Matches a pod's node selector and node affinity, and its profile's, against node labels."""

    Args = NodeAffinityArgs
    args: NodeAffinityArgs
    node_local = True
    reusable = True
    wakes_on = frozenset([Event.NODE_ADDED, Event.NODE_RELABELLED])

    def pre_filter(self, pod: PodShape) -> _Required | None:
        nodes, added, masks = self.cluster.nodes, self.args.added_affinity, {}
        if added and added.required:
            masks[ENFORCED] = selected(nodes, added.required)
        if required_rule(pod):
            masks[MISMATCH] = required_by(nodes, pod)
        if not masks:
            return None
        required = pod.node_affinity.required if pod.node_affinity else None
        names = _only_names(required) if required else None
        if names is not None and not names:
            raise Unschedulable(CONFLICT)
        return _Required(masks, names)

    def narrow(self, state: _Required) -> set[str] | None:
        return state.names

    def filter_operations(self, state: _Required) -> list[Operation]:
        return list(map(operations.among, state.masks.values()))

    def refusals(self, state: _Required, nodes: NodeSet) -> Iterable[Refusal]:
        return only_first(
            Refusal(reason, ~nodes.take(mask), False) for reason, mask in state.masks.items()
        )

    def obstacles(self, pod: PodShape, state: _Required, nodes: NodeSet) -> Iterator[Obstacle]:
        if ENFORCED in state.masks:
            yield Obstacle(Code.OTHER, ENFORCED, ~nodes.take(state.masks[ENFORCED]))
        for key, value in pod.node_selector.items():
            refused = ~nodes.take(labelled(self.cluster.nodes, key, value))
            yield Obstacle(Code.NODE_SELECTOR, (key, value), refused, label=key)
        if pod.node_affinity and pod.node_affinity.required:
            yield from _of_nearest_terms(pod.node_affinity.required, nodes)

    def pre_score(self, pod: PodShape) -> Ids | None:
        own, added = pod.node_affinity, self.args.added_affinity
        preferred = (own.preferred if own else ()) + (added.preferred if added else ())
        if not preferred:
            return None
        nodes = self.cluster.nodes

        def add_up() -> Ids:
            weights = np.zeros(nodes.capacity, np.int32)
            for term in preferred:
                weights[matching(nodes, term.preference)] += term.weight
            return weights

        return nodes.derived(("preferred", preferred), add_up)

    def score_operation(self, state: Ids) -> Operation:
        return operations.share_of_highest(state)

    def score_classes(self, state: Ids, nodes: NodeSet) -> ClassKeys:
        return [nodes.take(state)]


def _of_nearest_terms(selector: rules.NodeSelector, nodes: NodeSet) -> Iterator[Obstacle]:
    """Any one term would do, so each node answers to the term that it misses by least."""
    fewest = np.full(nodes.size, np.inf)
    refused: dict[rules.NodeSelectorTerm, Mask] = {}
    for term in selector.node_selector_terms:
        parts = [rules.NodeSelectorTerm(match_expressions=(e,)) for e in term.match_expressions]
        parts += [rules.NodeSelectorTerm(match_fields=(field,)) for field in term.match_fields]
        misses = {part: ~nodes.take(matching(nodes.cluster.nodes, part)) for part in parts}
        count = np.sum(list(misses.values()), axis=0) if misses else fewest
        is_nearer, fewest = count < fewest, np.minimum(count, fewest)
        for part in refused | misses:
            refused[part] = np.where(is_nearer, misses.get(part, False), refused.get(part, False))
    for part, mask in refused.items():
        (requirement,) = part.match_expressions or part.match_fields
        label = requirement.key if part.match_expressions else ""
        yield Obstacle(Code.NODE_AFFINITY, requirement, mask, label=label)
    yield Obstacle(Code.OTHER, f"{MISMATCH}, whose terms are empty", np.isinf(fewest))


def _only_names(selector: rules.NodeSelector) -> set[str] | None:
    """The nodes that the terms name, as a DaemonSet's do, or None if a term names none."""
    names: set[str] = set()
    for term in selector.node_selector_terms:
        lists = [set(field.values) for field in term.match_fields if field.operator == "In"]
        if not lists:
            return None
        names |= set.intersection(*lists)
    return names if selector.node_selector_terms else None
