from collections.abc import Iterator

from moorage.cluster.arrays import Mask
from moorage.cluster.changes import Event
from moorage.cluster.node_set import NodeSet
from moorage.framework.compiled import operations
from moorage.framework.compiled.operations import Operation
from moorage.framework.compiled.program import CompiledFilter
from moorage.framework.obstacles import Code, Obstacle
from moorage.objects.rules import Taint
from moorage.objects.shape import PodShape

CORDON = Taint(key="node.kubernetes.io/unschedulable", effect="NoSchedule")


class NodeUnschedulable(CompiledFilter):
    """Keeps pods off cordoned nodes, unless they tolerate the cordon."""

    node_local = True
    reusable = True
    reason = "node(s) were unschedulable"
    wakes_on = frozenset([Event.NODE_ADDED, Event.NODE_TAINTS_CHANGED])

    def pre_filter(self, pod: PodShape) -> Mask | None:
        uncordoned = self.cluster.nodes.derived("uncordoned", self._uncordoned)
        if uncordoned is None or any(t.tolerates(CORDON) for t in pod.tolerations):
            return None
        return uncordoned

    def filter_operations(self, state: Mask) -> list[Operation]:
        return [operations.among(state)]

    def obstacles(self, pod: PodShape, state: Mask, nodes: NodeSet) -> Iterator[Obstacle]:
        yield Obstacle(Code.CORDONED, None, ~self.filter(state, nodes))

    def _uncordoned(self) -> Mask | None:
        cordoned = self.cluster.nodes.cordoned
        return ~cordoned if cordoned.any() else None
