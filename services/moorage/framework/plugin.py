"""What a plugin is. docs/plugins.md is the guide; `moorage.extend` is the stable import path."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from moorage.cluster.arrays import Ints, Mask
from moorage.cluster.changes import Change, Event
from moorage.cluster.node_set import NodeSet
from moorage.cluster.state import Cluster
from moorage.config.model import Point
from moorage.framework.obstacles import Code, Obstacle
from moorage.objects.meta import Object
from moorage.objects.resource_claims import ClaimAllocation
from moorage.objects.shape import PodInfo, PodShape

if TYPE_CHECKING:
    from moorage.framework.cycle_state import CycleState
    from moorage.framework.diagnosis import Diagnosis, PostFilterResult, PreemptionCandidate

MAX_SCORE = 100

ClassKeys = Sequence[NDArray[Any]]
"""Arrays of integers or booleans. Nodes are in one class if they agree in all of them."""


class Unschedulable(Exception):
    """Raised by a plugin to turn a pod away from all nodes, with the reason as its text."""


class Arguments(Struct, frozen=True, kw_only=True, rename="camel", forbid_unknown_fields=True):
    """A plugin's `pluginConfig` arguments. Raise ValueError in `__post_init__` to refuse them."""


class Refusal(NamedTuple):
    reason: str
    nodes: Mask
    resolvable: Mask | bool
    """Whether evicting pods from the node could help."""

    def among(self, nodes: Mask) -> "Refusal":
        return self._replace(nodes=nodes)


class Insufficient(Refusal):
    """A refusal for lack of one resource."""

    resource: str

    @classmethod
    def of(cls, resource: str, nodes: Mask, resolvable: Mask | bool) -> "Insufficient":
        refusal = cls(f"Insufficient {resource}", nodes, resolvable)
        refusal.resource = resource
        return refusal

    def among(self, nodes: Mask) -> Refusal:
        return self.of(self.resource, nodes, self.resolvable)


class Explained(Refusal):
    """A refusal, which no eviction mends, that can say more about any one of its nodes."""

    details: Callable[[int], list[str]]
    """Takes a position. Valid until the cluster changes."""

    @classmethod
    def of(cls, reason: str, nodes: Mask, details: Callable[[int], list[str]]) -> Self:
        refusal = cls(reason, nodes, False)
        refusal.details = details
        return refusal

    def among(self, nodes: Mask) -> Refusal:
        return self.of(self.reason, nodes, self.details)


class Fault(Explained):
    """The nodes on which a plugin met an error. It counts only where earlier filters pass."""


class Uniform(NamedTuple):
    """What `pre_score` returns when every node gets the same score."""

    score: int


class Plugin:
    """A plugin takes part at the extension points whose methods it overrides.

    Each service has one instance a profile. The `state` of a call is what `pre_filter` or
    `pre_score` returned, and it serves all pods of one shape in one batch: it may hold tallies,
    which stay true, but no counts read from them.
    """

    Args: ClassVar[type[Arguments]] = Arguments
    node_local: ClassVar[bool] = False
    """Whether a node's verdict and score follow from that node and its pods alone."""
    reusable: ClassVar[bool] = False
    """Whether its states ignore the amounts of requests, or else are the pod itself."""
    wakes_on: ClassVar[frozenset[Event]] = frozenset(Event)
    """The changes that can help a pod that this plugin rejected."""
    reason: ClassVar[str] = ""
    resolvable: ClassVar[bool] = False
    also_at: ClassVar[frozenset[Point]] = frozenset()
    """Points at which a profile may name the plugin, although it has no method there."""
    is_outside: ClassVar[bool] = False
    """Whether it comes from another package, so that nothing is known of what it reads."""

    def __init__(self, args: Any, cluster: Cluster) -> None:
        self.args = args
        self.cluster = cluster

    def can_reuse(self, pod: PodShape) -> bool:
        """If so, pods that differ only in amounts share its states, in later batches too."""
        return self.reusable

    def pre_enqueue(self, pod: PodShape) -> None:
        """Raise Unschedulable to keep the pod in the gated queue."""

    def pre_filter(self, pod: PodShape) -> Any:
        """The state for `filter`, or None to skip it. May raise Unschedulable."""
        return pod

    def narrow(self, state: Any) -> Iterable[str] | None:
        """The names of the only nodes that are worth filtering, if the pod says so."""
        return None

    def needs(self, pod: PodShape) -> Mapping[str, int]:
        """The amounts that a node must have free, if `filter` asks for that and nothing else."""
        return {}

    def filter(self, state: Any, nodes: NodeSet) -> Mask:
        """The nodes that pass."""
        raise NotImplementedError

    def refusals(self, state: Any, nodes: NodeSet) -> Iterable[Refusal]:
        """Why nodes fail `filter`. Only called when a person will read the answer."""
        reason = self.reason or f"node(s) were rejected by {type(self).__name__}"
        return [Refusal(reason, ~self.filter(state, nodes), self.resolvable)]

    def obstacles(self, pod: PodShape, state: Any, nodes: NodeSet) -> Iterable[Obstacle]:
        """For `explain`: each rule by itself. Together they refuse the nodes that `filter` does."""
        for refusal in self.refusals(state, nodes):
            details = refusal.details if isinstance(refusal, Explained) else None
            yield Obstacle(Code.OTHER, refusal.reason or "an error", refusal.nodes, details=details)

    def filter_classes(self, state: Any, nodes: NodeSet) -> ClassKeys | None:
        """None if a worker can run `filter`; else keys to nodes that get the same verdict."""
        return None if self.node_local else [np.arange(nodes.size)]

    def choice_matters(self, pod: PodShape, state: Any) -> bool:
        """Whether the node that one replica takes can change how many of the others pass."""
        return not self.node_local

    def limit_replicas(self, pod: PodShape, state: Any, counts: Ints, wanted: int) -> Ints:
        """Lowers how many replicas each row could hold, if `wanted` of them are to be placed."""
        return counts

    def count_replicas(self, state: Any, nodes: NodeSet, gone: Ints | None) -> Ints:
        """At most how many replicas each node holds, without the pods in the slots that are gone.

        For a plugin that hands out what it filters by, it takes the place of `filter` in counts.
        """
        raise NotImplementedError

    def post_filter(
        self, pod: PodInfo, cycle_state: "CycleState", diagnosis: "Diagnosis"
    ) -> "PostFilterResult | None":
        """Called for a pod that fits nowhere."""
        return None

    def at_best(self, pod: PodInfo, nodes: NodeSet) -> NodeSet | None:
        """Those nodes as `post_filter` could leave them, to tell if a parked pod has a chance."""
        return None

    def free_up(self, pod: PodInfo, lacking: Mapping[str, int]) -> "PreemptionCandidate | None":
        """Finds victims anywhere that hold these amounts, for a PodGroup's `minResources`."""
        return None

    def pre_score(self, pod: PodShape) -> Any:
        """The state for `score`, a Uniform, or None to skip it."""
        return pod

    def score(self, state: Any, nodes: NodeSet, feasible: Mask) -> Ints:
        """From 0 to 100 for the feasible nodes, normalised if need be; anything for the rest."""
        raise NotImplementedError

    def score_classes(self, state: Any, nodes: NodeSet) -> ClassKeys | None:
        """None if a worker can run `score`; else keys to nodes that get the same score."""
        return None if self.node_local else [np.arange(nodes.size)]

    def classes_hold(self, state: Any) -> bool:
        """Asked of the coordinator's copy: False if a worker could not know the right classes."""
        return True

    def assume(self, pod: PodInfo, node: str) -> Sequence[Object] | None:
        """Returns the objects that change with a placement. May raise Unschedulable.

        Trials call it too, so unlike `reserve` it must have no side effects.
        """
        return None

    def allocate_devices(self, pod: PodInfo, node: str) -> tuple[ClaimAllocation, ...]:
        """What the pod is to hold with its node. It is called only if `pre_filter` gave a state."""
        return ()

    def reserve(self, pod: PodInfo, node: str) -> None:
        """Called once all pods of a unit have their nodes. May raise Unschedulable."""

    def unreserve(self, pod: PodInfo, node: str) -> None:
        """Called whenever a placement that reached `reserve` is undone."""

    def waits(self, pod: PodInfo) -> bool:
        """False lets a pod skip `permit` and `pre_bind`, and so be bound at once."""
        return True

    async def permit(self, pod: PodInfo, node: str) -> None:
        """Return to let a reserved pod go on, or raise Unschedulable."""

    async def pre_bind(self, pod: PodInfo, node: str) -> None:
        """Prepares the node for a reserved pod. May raise Unschedulable."""

    async def post_bind(self, pod: PodInfo, node: str) -> None:
        """Told of a binding, at most once."""

    def hint(self, pod: PodShape, change: Change) -> bool:
        """False if a change that is in `wakes_on` cannot help this pod after all."""
        return True

    @classmethod
    def overrides(cls, method: str) -> bool:
        return getattr(cls, method) is not getattr(Plugin, method)

    @classmethod
    def points(cls) -> frozenset[Point]:
        return cls.also_at | {point for method, point in _POINTS if cls.overrides(method)}


_POINTS = (
    ("pre_enqueue", Point.PRE_ENQUEUE),
    ("pre_filter", Point.PRE_FILTER),
    ("filter", Point.FILTER),
    ("post_filter", Point.POST_FILTER),
    ("pre_score", Point.PRE_SCORE),
    ("score", Point.SCORE),
    ("assume", Point.RESERVE),
    ("allocate_devices", Point.RESERVE),
    ("reserve", Point.RESERVE),
    ("unreserve", Point.RESERVE),
    ("permit", Point.PERMIT),
    ("pre_bind", Point.PRE_BIND),
    ("post_bind", Point.POST_BIND),
)


def only_first(refusals: Iterable[Refusal]) -> list[Refusal]:
    """Leaves each node with the first of its reasons."""
    kept: list[Refusal] = []
    refused: Mask | None = None
    for refusal in refusals:
        nodes = refusal.nodes if refused is None else refusal.nodes & ~refused
        refused = nodes if refused is None else refused | nodes
        kept.append(refusal._replace(nodes=nodes))
    return kept
