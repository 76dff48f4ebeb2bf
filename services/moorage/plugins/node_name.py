from collections.abc import Iterator

from moorage.cluster.arrays import Mask
from moorage.cluster.changes import Event
from moorage.cluster.node_set import NodeSet
from moorage.framework.compiled import operations
from moorage.framework.compiled.operations import Operation
from moorage.framework.compiled.program import CompiledFilter
from moorage.framework.obstacles import Code, Obstacle
from moorage.objects.shape import PodShape
from moorage.plugins.node_selectors import named


class NodeName(CompiledFilter):
    """Keeps a pod that names its node on that node. Only `explain` meets such a pod."""

    node_local = True
    reusable = True
    reason = "node(s) didn't match the requested node name"
    wakes_on = frozenset([Event.NODE_ADDED])

    def pre_filter(self, pod: PodShape) -> Mask | None:
        return named(self.cluster.nodes, [pod.node_name]) if pod.node_name else None

    def filter_operations(self, state: Mask) -> list[Operation]:
        return [operations.among(state)]

    def obstacles(self, pod: PodShape, state: Mask, nodes: NodeSet) -> Iterator[Obstacle]:
        yield Obstacle(Code.NODE_NAME, pod.node_name, ~self.filter(state, nodes))
