from collections import Counter
from collections.abc import Iterator

import numpy as np

from moorage.cluster.arrays import Ids
from moorage.cluster.changes import Event
from moorage.cluster.node_set import NodeSet
from moorage.cluster.nodes import NodeTable
from moorage.framework.compiled import operations
from moorage.framework.compiled.operations import Operation
from moorage.framework.compiled.program import CompiledFilter, CompiledScore
from moorage.framework.obstacles import Code, Obstacle
from moorage.framework.plugin import MAX_SCORE, ClassKeys, Uniform
from moorage.objects.rules import Taint, Toleration
from moorage.objects.shape import PodShape

_HARD, _SOFT = ("NoSchedule", "NoExecute"), ("PreferNoSchedule",)
_BEST = Uniform(MAX_SCORE)
_MOST_OBSTACLES = 32
"""Each node may have a taint of its own, so only the commonest are obstacles by themselves."""


class TaintToleration(CompiledFilter, CompiledScore):
    """Keeps pods off nodes whose taints they do not tolerate, or away from them if soft."""

    node_local = True
    reusable = True
    reason = "node(s) had untolerated taint(s)"
    wakes_on = frozenset([Event.NODE_ADDED, Event.NODE_TAINTS_CHANGED])

    def pre_filter(self, pod: PodShape) -> Ids | None:
        return untolerated(self.cluster.nodes, pod.tolerations)

    def filter_operations(self, state: Ids) -> list[Operation]:
        return [operations.zero_in(state)]

    def obstacles(self, pod: PodShape, state: Ids, nodes: NodeSet) -> Iterator[Obstacle]:
        column = self.cluster.nodes.taints
        ids, left = nodes.take(column.ids), nodes.take(state).copy()
        sizes, counts = np.bincount(ids, minlength=column.id_limit), Counter[Taint]()
        for taints, number in column.id_of.items():
            for taint in _not_tolerated(taints, pod.tolerations):
                counts[taint] += int(sizes[number])
        commonest = dict(counts.most_common(_MOST_OBSTACLES))
        for taint in commonest:
            tainted = nodes.take(column.among(tuple(s for s in column.id_of if taint in s)))
            left -= tainted
            yield Obstacle(Code.TAINT, taint, tainted)

        def rare(position: int) -> list[str]:
            taints = _not_tolerated(column.get(nodes.row(position)) or (), pod.tolerations)
            return [str(taint) for taint in taints if taint not in commonest]

        yield Obstacle(Code.OTHER, self.reason, left > 0, details=rare)

    def pre_score(self, pod: PodShape) -> Ids | Uniform:
        counts = untolerated(self.cluster.nodes, pod.tolerations, _SOFT)
        return _BEST if counts is None else counts

    def score_operation(self, state: Ids) -> Operation:
        return operations.share_of_highest(state, reverse=True)

    def score_classes(self, state: Ids, nodes: NodeSet) -> ClassKeys:
        return [nodes.take(state)]


def untolerated(
    nodes: NodeTable, tolerations: tuple[Toleration, ...], effects: tuple[str, ...] = _HARD
) -> Ids | None:
    """How many such taints each node has, or None if no node has any."""
    if not nodes.taints.rows_with_value:
        return None

    def count() -> Ids | None:
        counts = nodes.taints.map(lambda taints: len(_not_tolerated(taints, tolerations, effects)))
        return counts if counts.any() else None

    return nodes.derived(("untolerated", effects, tolerations), count)


def _not_tolerated(
    taints: tuple[Taint, ...], tolerations: tuple[Toleration, ...], effects: tuple[str, ...] = _HARD
) -> list[Taint]:
    return [
        taint
        for taint in taints
        if taint.effect in effects and not any(t.tolerates(taint) for t in tolerations)
    ]
