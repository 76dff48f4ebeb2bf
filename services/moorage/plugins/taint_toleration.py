from moorage.cluster.arrays import Ids, Ints, Mask
from moorage.cluster.changes import Event
from moorage.cluster.node_set import NodeSet
from moorage.cluster.nodes import NodeTable
from moorage.framework.plugin import MAX_SCORE, ClassKeys, Plugin, Uniform
from moorage.framework.ranking import share_of_highest
from moorage.objects.rules import Toleration
from moorage.objects.shape import PodShape

_HARD, _SOFT = ("NoSchedule", "NoExecute"), ("PreferNoSchedule",)
_BEST = Uniform(MAX_SCORE)


class TaintToleration(Plugin):
    """Keeps pods off nodes whose taints they do not tolerate, or away from them if soft."""

    node_local = True
    reusable = True
    reason = "node(s) had untolerated taint(s)"
    wakes_on = frozenset([Event.NODE_ADDED, Event.NODE_TAINTS_CHANGED])

    def pre_filter(self, pod: PodShape) -> Ids | None:
        return untolerated(self.cluster.nodes, pod.tolerations)

    def filter(self, state: Ids, nodes: NodeSet) -> Mask:
        passes: Mask = nodes.take(state) == 0
        return passes

    def pre_score(self, pod: PodShape) -> Ids | Uniform:
        counts = untolerated(self.cluster.nodes, pod.tolerations, _SOFT)
        return _BEST if counts is None else counts

    def score(self, state: Ids, nodes: NodeSet, feasible: Mask) -> Ints:
        return share_of_highest(nodes.take(state), feasible, True)

    def score_classes(self, state: Ids, nodes: NodeSet) -> ClassKeys:
        return [nodes.take(state)]


def untolerated(
    nodes: NodeTable, tolerations: tuple[Toleration, ...], effects: tuple[str, ...] = _HARD
) -> Ids | None:
    """How many such taints each node has, or None if no node has any."""
    if not nodes.taints.rows_with_value:
        return None

    def count() -> Ids | None:
        counts = nodes.taints.map(
            lambda taints: sum(
                taint.effect in effects and not any(t.tolerates(taint) for t in tolerations)
                for taint in taints
            )
        )
        return counts if counts.any() else None

    return nodes.derived(("untolerated", effects, tolerations), count)
