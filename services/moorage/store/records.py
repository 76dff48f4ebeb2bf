"""What the store holds besides manifests, and what its log says. All of it is JSON.

Arrays stand for structs, so a field may be added only at the end and with a default.
"""

from collections.abc import Callable
from typing import Literal

import msgspec
from msgspec import Raw, Struct

from moorage.objects.gangs import Membership
from moorage.objects.jobs import Place
from moorage.objects.resource_claims import ClaimAllocation
from moorage.objects.shape import PodInfo, PodShape, decode_shape
from moorage.objects.suspension import Additions

MAX_MOVES = 12

UNSCHEDULABLE, GATED, ERROR = "Unschedulable", "SchedulingGated", "SchedulerError"


class _Record(Struct, array_like=True, omit_defaults=True, gc=False):
    pass


class Ownership(_Record):
    """What a pod's controller needs to know of it."""

    owner: str
    revision: str
    pinned: str
    terminating: bool
    place: Place | None = None


class PodRecord(_Record):
    """A pod in the compact form that services schedule by."""

    key: str
    uid: str
    ticket: str
    """Its member in a queue: `order|priority|key`."""
    created: float
    shape: Raw
    has_terms: bool = False
    started: int | None = None
    finished: str = ""
    """The phase, once it is Succeeded or Failed."""
    ownership: Ownership | None = None
    trace: str = ""
    """Its request to be traced, as telemetry/forcing.py has it."""
    gang: Membership | None = None
    is_gated: bool = False
    has_claims: bool = False
    """Whether it has resource claims."""

    def info(
        self,
        gang: int = 0,
        devices: tuple[ClaimAllocation, ...] = (),
        shape: PodShape | None = None,
    ) -> PodInfo:
        """`shape` is its own, if the caller has decoded that already."""
        shape = shape or decode_shape(bytes(self.shape))
        return PodInfo(self.key, self.uid, shape, self.started, gang, devices)


class Binding(_Record):
    node: str
    order: int
    time: float
    reserved: bool = False
    trace_id: str = ""
    bind_request: str = ""
    """The one that a reserved pod waits for."""
    is_victim: bool = False
    """A bridge is to delete it, so it counts on its node but no longer in its gang."""
    devices: tuple[ClaimAllocation, ...] = ()


class QueueMove(_Record):
    time: float
    to: str
    cause: str


class History(_Record):
    """A pod's attempts. One that is bound at its first has none."""

    attempts: int = 0
    errors: int = 0
    """How many of the latest attempts, in a row, ended in an error."""
    reason: str = ""
    message: str = ""
    rejected_by: tuple[str, ...] = ()
    wakes_on: tuple[str, ...] = ()
    backoff_end: float = 0.0
    moves: tuple[QueueMove, ...] = ()
    trace_id: str = ""
    """Of the last attempt, if it was traced."""
    additions: Additions | None = None
    """For a real cluster's pod that lacks only a node: what its flavors ask of that node."""

    def after_failure(
        self, is_error: bool, now: float, backoff: Callable[[int], float]
    ) -> "History":
        """Counts a failed attempt, and starts the backoff for that many."""
        attempts, errors = self.attempts + 1, self.errors + 1 if is_error else 0
        end = now + backoff(errors or attempts)
        return msgspec.structs.replace(self, attempts=attempts, errors=errors, backoff_end=end)

    def moved(self, time: float, to: str, cause: str) -> "History":
        return msgspec.structs.replace(
            self, moves=(*self.moves, QueueMove(time, to, cause))[-MAX_MOVES:]
        )


class StoredObject(_Record):
    """Any object but a pod."""

    order: int
    """Where a controller's pods stand in line."""
    manifest: Raw
    trace: str = ""
    """The request to be traced that a controller's pods get."""


class Assumption(_Record):
    """The objects that a reserved pod has changed, which change back unless it is bound."""

    pod: str
    order: int
    """That of the pod's binding."""
    objects: list[tuple[str, Raw, Raw]]
    """Each one's kind, and its manifests before and after."""
    victims: list[tuple[str, str]]
    """Keys and UIDs. What a budget has spent on one that is gone stays spent."""


class ObjectChange(_Record, tag="object"):
    kind: str
    key: str
    stored: StoredObject | None
    """None if it was deleted."""


class PodChange(_Record, tag="pod"):
    """A pod's whole state after something happened to it."""

    what: Literal["stored", "placed", "failed", "deleted", "preempted", "lost"]
    record: PodRecord
    binding: Binding | None = None
    """For a pod that is gone, the one that it had."""
    reason: str = ""
    message: str = ""
    preemptor: str = ""
    replaced: bool = False
    retry_at: float = 0.0
    """When its backoff ends, if it must serve it."""
    additions: Additions | None = None

    @property
    def is_gone(self) -> bool:
        return self.what in ("deleted", "preempted", "lost")


LogChange = ObjectChange | PodChange


def history_of(record: PodRecord, stored: History | None) -> History:
    return stored or History(moves=(QueueMove(record.created, "active", "PodAdd"),))


def ticket_of(order: str, priority: int, key: str) -> str:
    # A double cannot hold both priority and order, so the order leads the member instead.
    return f"{order}|{priority}|{key}"


def order_of(sequence: int, ordinal: int = 0) -> str:
    return f"{sequence:016}.{ordinal:06}"


def read_ticket(ticket: str) -> tuple[str, int, str]:
    order, priority, key = ticket.split("|", 2)
    return order, int(priority), key


encode = msgspec.json.Encoder().encode
decode_record = msgspec.json.Decoder(PodRecord).decode
decode_records = msgspec.json.Decoder(list[PodRecord]).decode
decode_binding = msgspec.json.Decoder(Binding).decode
decode_bindings = msgspec.json.Decoder(list[Binding | None]).decode
decode_history = msgspec.json.Decoder(History).decode
decode_histories = msgspec.json.Decoder(list[History | None]).decode
decode_assumption = msgspec.json.Decoder(Assumption).decode
decode_stored = msgspec.json.Decoder(StoredObject).decode
decode_changes = msgspec.json.Decoder(list[LogChange]).decode
