import numpy as np

from moorage.cluster.arrays import Mask
from moorage.cluster.changes import Event
from moorage.framework.compiled import operations
from moorage.framework.compiled.operations import Operation
from moorage.framework.compiled.program import CompiledFilter
from moorage.objects.shape import PodShape


class NodeDeclaredFeatures(CompiledFilter):
    """Keeps a pod off nodes whose kubelet has not declared the features that its spec needs."""

    node_local = True
    reusable = True
    reason = "node(s) didn't match Pod's required features"
    wakes_on = frozenset([Event.NODE_ADDED, Event.NODE_FEATURES_CHANGED])

    def pre_filter(self, pod: PodShape) -> Mask | None:
        if not pod.features:
            return None
        nodes, needed = self.cluster.nodes, set(pod.features)

        def declaring() -> Mask:
            declared = (node.status.declared_features if node else () for node in nodes.objects)
            return np.fromiter(map(needed.issubset, declared), np.bool_)

        return nodes.derived(("declaring", pod.features), declaring)

    def filter_operations(self, state: Mask) -> list[Operation]:
        return [operations.among(state)]
