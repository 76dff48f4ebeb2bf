import numpy as np

from moorage.cluster.arrays import Ints, Mask
from moorage.cluster.node_set import NodeSet
from moorage.framework.plugin import Arguments, Plugin
from moorage.objects.shape import PodShape
from moorage.plugins.node_resources import scoring


class NodeResourcesBalancedAllocationArgs(Arguments, frozen=True, kw_only=True):
    resources: tuple[scoring.ResourceWeight, ...] = scoring.CPU_AND_MEMORY

    def __post_init__(self) -> None:
        if len({resource.name for resource in self.resources}) < len(self.resources):
            raise ValueError("a resource is listed twice")
        if any(resource.weight > 1 for resource in self.resources):
            raise ValueError("each resource's weight must be 1")


class NodeResourcesBalancedAllocation(Plugin):
    """Favours nodes whose resources would be about equally full with the pod on them."""

    Args = NodeResourcesBalancedAllocationArgs
    args: NodeResourcesBalancedAllocationArgs
    node_local = True

    def pre_score(self, pod: PodShape) -> Ints | None:
        resources = self.args.resources or scoring.CPU_AND_MEMORY
        for resource in resources:
            if resource.name in pod.requests:
                return scoring.asks_of(pod, resources, self.cluster.resources, with_defaults=False)
        # Pods that request nothing would all pile onto the best balanced node.
        return None

    def score(self, state: Ints, nodes: NodeSet, feasible: Mask) -> Ints:
        scores = np.empty(nodes.size, np.int64)
        scoring.balance_scores(*nodes.resources(), scores, state)
        return scores
