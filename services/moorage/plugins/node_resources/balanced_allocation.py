from moorage.framework.compiled import operations
from moorage.framework.compiled.operations import Operation
from moorage.framework.compiled.program import CompiledScore
from moorage.framework.plugin import Arguments
from moorage.objects.shape import PodShape
from moorage.plugins.node_resources import scoring


class NodeResourcesBalancedAllocationArgs(Arguments, frozen=True, kw_only=True):
    resources: tuple[scoring.ResourceWeight, ...] = scoring.CPU_AND_MEMORY

    def __post_init__(self) -> None:
        if len({resource.name for resource in self.resources}) < len(self.resources):
            raise ValueError("a resource is listed twice")
        if any(resource.weight > 1 for resource in self.resources):
            raise ValueError("each resource's weight must be 1")


class NodeResourcesBalancedAllocation(CompiledScore):
    """Favours nodes whose resources would be about equally full with the pod on them."""

    Args = NodeResourcesBalancedAllocationArgs
    args: NodeResourcesBalancedAllocationArgs
    node_local = True
    reusable = True

    def pre_score(self, pod: PodShape) -> PodShape | None:
        # Pods that request nothing would all pile onto the best balanced node.
        return pod if any(each.name in pod.requests for each in self._resources) else None

    def score_operation(self, state: PodShape) -> Operation:
        table = self.cluster.resources
        return operations.balance(scoring.asks_of(state, self._resources, table, False))

    @property
    def _resources(self) -> tuple[scoring.ResourceWeight, ...]:
        return self.args.resources or scoring.CPU_AND_MEMORY
