"""The plain values that the client takes and returns."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

Manifest = Mapping[str, Any] | str
"""A Kubernetes object, or its JSON text."""

Action = Literal["created", "configured", "unchanged"]


@dataclass(frozen=True, slots=True)
class Reference:
    """Names one object. An empty namespace means "default" for a kind that has namespaces."""

    kind: str
    name: str
    namespace: str = ""


@dataclass(frozen=True, slots=True)
class Queued:
    """The pod waits for an attempt."""


@dataclass(frozen=True, slots=True)
class Bound:
    node: str


@dataclass(frozen=True, slots=True)
class Pending:
    """The pod cannot be placed now, and is tried again when that may have changed."""

    reason: str
    message: str


@dataclass(frozen=True, slots=True)
class Evicted:
    """The pod is gone from its node, and no longer exists."""

    node: str
    preemptor: str | None
    """The "namespace/name" of the pod that took its room; None if its node was deleted."""
    replaced: bool
    """Whether a controller makes another pod in its place."""


@dataclass(frozen=True, slots=True)
class Deleted:
    """The pod was deleted, by a client or by its controller."""


@dataclass(frozen=True, slots=True)
class Finished:
    """The pod succeeded or failed."""


PodState = Queued | Bound | Pending | Evicted | Deleted | Finished


@dataclass(frozen=True, slots=True)
class PodEvent:
    namespace: str
    name: str
    uid: str
    state: PodState


@dataclass(frozen=True, slots=True)
class Applied:
    kind: str
    namespace: str
    name: str
    uid: str
    action: Action
    state: PodState | None
    """None for anything but a pod."""


@dataclass(frozen=True, slots=True)
class ApplyResult:
    objects: list[Applied]
    revision: int
    """A watch from here misses no outcome that `objects` does not already show."""
    warnings: list[str]


@dataclass(frozen=True, slots=True)
class Listing:
    objects: list[dict[str, Any]]
    """In the order of namespace, then name."""
    revision: int
    """A watch from here misses no change."""


@dataclass(frozen=True, slots=True)
class NodeVerdict:
    name: str
    feasible: bool
    plugin: str | None
    """The first plugin that refused the node."""
    reasons: list[str]
    scores: dict[str, int]
    """Each plugin's normalised score times its weight."""
    total: int


@dataclass(frozen=True, slots=True)
class Preemption:
    node: str
    victims: list[str]


@dataclass(frozen=True, slots=True)
class Explanation:
    namespace: str
    name: str
    node: str | None
    message: str | None
    """Why the pod would get no node as things stand."""
    nodes: list[NodeVerdict]
    preemption: Preemption | None


@dataclass(frozen=True, slots=True)
class NodeUsage:
    """Amounts by resource: CPU in thousandths of a core, the rest in whole units."""

    name: str
    allocatable: dict[str, int]
    requested: dict[str, int]


@dataclass(frozen=True, slots=True)
class Move:
    time: datetime
    to: str
    cause: str


@dataclass(frozen=True, slots=True)
class PodProgress:
    namespace: str
    name: str
    queue: str | None
    """None once the pod is bound or finished."""
    position: int
    priority: int
    attempts: int
    pending: Pending | None
    rejected_by: list[str]
    wakes_on: list[str]
    next_try: datetime | None
    moves: list[Move]
    trace_id: str | None = None
    """Of its last attempt, if that cycle was traced."""
    trace_url: str | None = None


@dataclass(frozen=True, slots=True)
class Queue:
    name: str
    size: int
    pods: list[PodProgress]
    """The head of the queue."""
