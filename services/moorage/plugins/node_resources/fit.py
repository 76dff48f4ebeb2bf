from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from moorage.cluster.arrays import Ints
from moorage.cluster.changes import Event
from moorage.cluster.node_set import NodeSet
from moorage.cluster.resources import PODS
from moorage.cluster.state import Cluster
from moorage.framework.compiled import operations, resources
from moorage.framework.compiled.operations import Operation
from moorage.framework.compiled.program import CompiledFilter, CompiledScore, passing
from moorage.framework.obstacles import Code, Obstacle
from moorage.framework.plugin import MAX_SCORE, Arguments, Insufficient, Refusal
from moorage.objects.resources import is_extended
from moorage.objects.shape import PodShape
from moorage.plugins.node_resources import scoring

_STRATEGIES = {
    "LeastAllocated": resources.LEAST_ALLOCATED,
    "MostAllocated": resources.MOST_ALLOCATED,
    "RequestedToCapacityRatio": resources.BY_SHAPE,
}
_MAX_SHAPE_SCORE = 10
_MANY_RESOURCES = 16
_ONE_MORE_POD = operations.fit(PODS, operations.ONE)


class ShapePoint(Arguments, frozen=True, kw_only=True):
    utilization: Annotated[int, Meta(ge=0, le=100)] = 0
    score: Annotated[int, Meta(ge=0, le=_MAX_SHAPE_SCORE)] = 0


class RatioShape(Arguments, frozen=True, kw_only=True):
    shape: Annotated[tuple[ShapePoint, ...], Meta(min_length=1)]

    def __post_init__(self) -> None:
        if any(a.utilization >= b.utilization for a, b in pairwise(self.shape)):
            raise ValueError("the shape's points must be in order of rising utilization")

    def score_at(self, utilization: int) -> int:
        points = [(p.utilization, p.score * MAX_SCORE // _MAX_SHAPE_SCORE) for p in self.shape]
        for (left, low), (right, high) in pairwise(points):
            if left < utilization <= right:
                return low + int((high - low) * (utilization - left) / (right - left))
        return points[0 if utilization <= points[0][0] else -1][1]


class ScoringStrategy(Arguments, frozen=True, kw_only=True):
    type: Literal["LeastAllocated", "MostAllocated", "RequestedToCapacityRatio"] = "LeastAllocated"
    resources: tuple[scoring.ResourceWeight, ...] = scoring.CPU_AND_MEMORY
    requested_to_capacity_ratio: RatioShape | None = None

    def __post_init__(self) -> None:
        if self.type == "RequestedToCapacityRatio" and not self.requested_to_capacity_ratio:
            raise ValueError("this type needs requestedToCapacityRatio.shape")


class NodeResourcesFitArgs(Arguments, frozen=True, kw_only=True):
    ignored_resources: tuple[str, ...] = ()
    ignored_resource_groups: tuple[str, ...] = ()
    scoring_strategy: ScoringStrategy = ScoringStrategy()

    def __post_init__(self) -> None:
        if any("/" in group for group in self.ignored_resource_groups):
            raise ValueError('a name in ignoredResourceGroups is the part before the "/"')

    def ignores(self, resource: str) -> bool:
        return is_extended(resource) and (
            resource in self.ignored_resources
            or resource.partition("/")[0] in self.ignored_resource_groups
        )


class NodeResourcesFit(CompiledFilter, CompiledScore):
    """Keeps a pod off nodes that lack room for it, and scores the others by how full they are."""

    Args = NodeResourcesFitArgs
    args: NodeResourcesFitArgs
    node_local = True
    reusable = True
    wakes_on = frozenset(
        [Event.NODE_ADDED, Event.NODE_ALLOCATABLE_CHANGED, Event.POD_DELETED, Event.POD_SCALED_DOWN]
    )

    def __init__(self, args: NodeResourcesFitArgs, cluster: Cluster) -> None:
        super().__init__(args, cluster)
        strategy, ratio = args.scoring_strategy, args.scoring_strategy.requested_to_capacity_ratio
        self._strategy = _STRATEGIES[strategy.type]
        self._resources = strategy.resources or scoring.CPU_AND_MEMORY
        by_percent = [ratio.score_at(percent) for percent in range(101)] if ratio else []
        self._by_percent = np.array(by_percent, np.int64)

    def pre_filter(self, pod: PodShape) -> PodShape:
        if len(pod.requests) > _MANY_RESOURCES and self.cluster.resources.is_crowded:
            raise OverflowError(
                "this batch asks for too many different resources; it will be retried"
            )
        for resource in pod.requests:
            self.cluster.resources.line(resource)
        return pod

    def needs(self, pod: PodShape) -> Mapping[str, int]:
        extended = self.cluster.devices.extended
        return {"pods": 1} | {
            name: n
            for name, n in pod.requests.items()
            if not (self.args.ignores(name) or name in extended)
        }

    def filter_operations(self, state: PodShape) -> list[Operation]:
        return [check for _, _, check in self._checks(state)]

    def refusals(self, state: PodShape, nodes: NodeSet) -> Iterator[Refusal]:
        for resource, wanted, check in self._checks(state):
            lacks = ~passing([check], nodes, state)
            if check is _ONE_MORE_POD:
                yield Refusal("Too many pods", lacks, True)
            else:
                yield Insufficient.of(resource, lacks, self._offered(resource, nodes) >= wanted)

    def obstacles(self, pod: PodShape, state: PodShape, nodes: NodeSet) -> Iterator[Obstacle]:
        table = self.cluster.resources
        for resource, wanted, check in self._checks(state):
            offered, lacks = self._offered(resource, nodes), ~passing([check], nodes, state)
            free = offered - nodes.take(table.requested[table.line(resource)])
            yield Obstacle(Code.INSUFFICIENT, resource, lacks, wanted, free)

    def pre_score(self, pod: PodShape) -> PodShape:
        return pod

    def score_operation(self, state: PodShape) -> Operation:
        table = self.cluster.resources
        asks = scoring.asks_of(state, self._resources, table, with_defaults=True)
        in_floats = table.largest < resources.EXACT_IN_FLOATS
        return operations.allocation(asks, self._strategy, self._by_percent, in_floats)

    def _checks(self, pod: PodShape) -> Iterator[tuple[str, int, Operation]]:
        """A DeviceClass meets an extended resource on the nodes that do not offer it themselves."""
        yield "pods", 1, _ONE_MORE_POD
        table, extended = self.cluster.resources, self.cluster.devices.extended
        for at, (resource, wanted) in enumerate(pod.requests.items(), operations.FIRST_REQUEST):
            if not self.args.ignores(resource):
                yield (
                    resource,
                    wanted,
                    operations.fit(table.line(resource), at, resource in extended),
                )

    def _offered(self, resource: str, nodes: NodeSet) -> Ints:
        line = self.cluster.resources.line(resource)
        allocatable, _, rows = nodes.resources()
        return allocatable[line, : nodes.size] if rows is None else allocatable[line, rows]
