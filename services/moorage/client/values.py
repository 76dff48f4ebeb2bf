"""The plain values that the client takes and returns."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

Manifest = Mapping[str, Any] | str
"""A Kubernetes object, or its JSON text."""

Action = Literal["created", "configured", "unchanged"]


class Value(Struct, frozen=True, rename="camel"):
    """The base of the client's values. In JSON, its fields are spelt as Kubernetes spells them."""


class Reference(Value, frozen=True):
    """Names one object. An empty namespace means "default" for a kind that has namespaces."""

    kind: str
    name: str
    namespace: str = ""


class Queued(Value, frozen=True):
    """The pod waits for an attempt."""


class Device(Value, frozen=True):
    """As in a ResourceClaim's `status.allocation.devices.results`."""

    claim: str | None
    """The entry of the pod's `spec.resourceClaims`, or None for an extended resource."""
    request: str
    driver: str
    pool: str
    device: str


class Bound(Value, frozen=True):
    node: str


class Pending(Value, frozen=True):
    """The pod cannot be placed now, and is tried again when that may have changed."""

    reason: str
    message: str


class Evicted(Value, frozen=True):
    """The pod is gone from its node, and no longer exists."""

    node: str
    preemptor: str | None
    """The "namespace/name" of the pod that took its room; None if its node was deleted."""
    replaced: bool
    """Whether a controller makes another pod in its place."""


class Deleted(Value, frozen=True):
    """The pod was deleted, by a client or by its controller."""


class Finished(Value, frozen=True):
    """The pod succeeded or failed."""


PodState = Queued | Bound | Pending | Evicted | Deleted | Finished


class PodEvent(Value, frozen=True):
    namespace: str
    name: str
    uid: str
    state: PodState


class Applied(Value, frozen=True):
    kind: str
    namespace: str
    name: str
    uid: str
    action: Action
    state: PodState | None
    """None for anything but a pod."""


class ApplyResult(Value, frozen=True):
    objects: list[Applied]
    revision: int
    """A watch from here misses no outcome that `objects` does not already show."""
    warnings: list[str]


class Listing(Value, frozen=True):
    objects: list[dict[str, Any]]
    """In the order of namespace, then name."""
    revision: int
    """A watch from here misses no change."""


class NodeVerdict(Value, frozen=True):
    name: str
    feasible: bool
    plugin: str | None
    """The first plugin that refused the node."""
    reasons: list[str]
    scores: dict[str, int]
    """Each plugin's normalised score times its weight."""
    total: int


class Preemption(Value, frozen=True):
    node: str
    victims: list[str]


class Cause(Value, frozen=True):
    """One rule that one node fails. scheduler.proto lists the codes and what the amounts are."""

    plugin: str
    code: str
    subject: str
    wanted: int
    found: int
    pods: list[str]
    text: str


class NearNode(Value, frozen=True):
    name: str
    causes: list[Cause]


class FailedRule(Value, frozen=True):
    plugin: str
    code: str
    subject: str
    nodes: int
    only: int
    """How many of those nodes fail nothing else."""
    text: str


class Change(Value, frozen=True):
    action: str
    subject: str
    old: int
    new: int
    text: str


class Fix(Value, frozen=True):
    """Changes that have been tried, and that place the pod or its gang if all are made."""

    changes: list[Change]
    nodes: list[str]
    victims: list[str]


class Outlook(Value, frozen=True):
    """Whether a pod, or the gang that it waits in, would be placed now, and what would help."""

    gang: str | None
    workload: str | None
    flavors: list[str]
    needed: int
    fitting: int
    domain: str | None
    nodes: list[str]
    """Where it would go. Empty if it would wait."""
    victims: list[str]
    held_back: str | None
    """What keeps it waiting whatever the nodes, such as quota."""
    message: str | None
    rules: list[FailedRule]
    nearest: list[NearNode]
    fixes: list[Fix]
    cut_short: bool
    sample: int | None
    """How many of the nodes that pass its profile scores, if not all."""
    quota_victims: list[str]
    """The pods that it would preempt for quota, which the fixes and nodes take to be gone."""


class Explanation(Value, frozen=True):
    """All but `outlook` is about the pod by itself, without its gang and its queue."""

    namespace: str
    name: str
    node: str | None
    message: str | None
    """Why the pod would get no node as things stand."""
    nodes: list[NodeVerdict]
    preemption: Preemption | None
    devices: list[Device] = []
    """Those that it would get on its node."""
    outlook: Outlook | None = None
    """None from a server that is too old to give one."""


class NodeUsage(Value, frozen=True):
    """Amounts by resource: CPU in thousandths of a core, the rest in whole units."""

    name: str
    allocatable: dict[str, int]
    requested: dict[str, int]
    devices: dict[str, int] = {}
    """By driver, how many devices only this node reaches."""
    devices_in_use: dict[str, int] = {}


class StuckController(Value, frozen=True):
    """A controller that lacks pods of its present template, and can do nothing about it for now."""

    controller: Reference
    reason: str
    """FailedCreate, RolloutHangs or RolloutHeld."""
    message: str


class Move(Value, frozen=True):
    time: datetime
    to: str
    cause: str


class PodProgress(Value, frozen=True):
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


class Queue(Value, frozen=True):
    name: str
    size: int
    pods: list[PodProgress]
    """The head of the queue."""
