"""The names of a cluster's keys, after its prefix. The Lua functions know them too."""

from enum import StrEnum
from functools import cached_property

FORMAT = 1
"""Rises whenever an older release could misread what is stored."""

META = "meta"
LOG = "log"
LEADER = "leader"
TOUCHED = "touched"
"""The nodes and other objects that changed since the last take, scored by revision."""

# Hashes by a pod's key.
MANIFESTS = "manifests"
RECORDS = "records"
BINDINGS = "bindings"
HISTORIES = "histories"
POD_TABLES = (MANIFESTS, RECORDS, BINDINGS, HISTORIES)

TOMBSTONES = "tombstones"
"""Deleted nodes and controllers whose pods the coordinator has yet to remove, by `Kind/key`."""


def objects(kind: str) -> str:
    return f"objects:{kind}"


def table_of(kind: str) -> str:
    """A hash with one field for each object of any kind."""
    return RECORDS if kind == "Pod" else objects(kind)


class Queue(StrEnum):
    """Sorted sets of tickets. A pod that has no node yet and is not finished is in exactly one."""

    ACTIVE = "active"
    """Scored by minus the priority."""
    BACKOFF = "backoff"
    ERRORED = "errored"
    """Both scored by when the backoff ends. An idle scheduler takes from the first one early."""
    UNSCHEDULABLE = "unschedulable"
    GATED = "gated"
    HELD = "held"
    """Gated by a plugin rather than by `schedulingGates`, so the coordinator wakes it."""
    ADMISSION = "admission"
    """Pods of gangs and of Kueue's queues, which the coordinator binds without a take."""
    INFLIGHT = "inflight"
    RESERVED = "reserved"
    HANDED = "handed"
    """Reserved until a bridge says whether the cluster has bound them, whoever leads by then."""

    @cached_property
    def key(self) -> str:
        return f"queue:{self}"

    @property
    def shown_as(self) -> "Queue":
        if self in (Queue.HELD, Queue.ADMISSION):
            return Queue.GATED
        if self is Queue.HANDED:
            return Queue.RESERVED
        return Queue.BACKOFF if self is Queue.ERRORED else self
