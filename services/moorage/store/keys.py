"""The names of a cluster's keys, after its prefix. The Lua functions know them too."""

from enum import StrEnum
from functools import cached_property

FORMAT = 1
"""Rises whenever an older release could misread what is stored."""

META = "meta"
LOG = "log"
LEADER = "leader"
LEADING_BRIDGE = "bridge"
TOUCHED = "touched"
"""The objects whose latest change the leader may not have seen, scored by its revision.

A pod's change counts for its node, unless it can only have freed room there.
"""

# Hashes by a pod's key.
MANIFESTS = "manifests"
RECORDS = "records"
BINDINGS = "bindings"
HISTORIES = "histories"
POD_TABLES = (MANIFESTS, RECORDS, BINDINGS, HISTORIES)

ASSUMPTIONS = "assumptions"
"""What reserved pods have changed, for the leader to change back if they are not bound."""

TOMBSTONES = "tombstones"
"""Deleted nodes and controllers whose pods the coordinator has yet to remove, by `Kind/key`."""


def objects(kind: str) -> str:
    return f"objects:{kind}"


def table_of(kind: str) -> str:
    """A hash with one field for each object of any kind."""
    return RECORDS if kind == "Pod" else objects(kind)


class PodQueue(StrEnum):
    """Sorted sets of tickets. A pod that has no node yet and is not finished is in exactly one."""

    ACTIVE = "active"
    """Scored by minus the priority."""
    BACKOFF = "backoff"
    """Scored by when the backoff ends."""
    ERRORED = "errored"
    """A second backoff queue, which only stores of the first release have. A leader empties it."""
    UNSCHEDULABLE = "unschedulable"
    GATED = "gated"
    HELD = "held"
    """Gated by a plugin rather than by `schedulingGates`, so the coordinator wakes it."""
    ADMISSION = "admission"
    """Pods of gangs and of Kueue's queues, which the leader offers to the workers unit by unit."""
    INFLIGHT = "inflight"
    RESERVED = "reserved"
    HANDED = "handed"
    """Reserved until a bridge says whether the cluster has bound them, whoever leads by then."""

    @cached_property
    def key(self) -> str:
        return f"queue:{self}"

    @property
    def shown_as(self) -> "PodQueue":
        if self in (PodQueue.HELD, PodQueue.ADMISSION):
            return PodQueue.GATED
        if self is PodQueue.HANDED:
            return PodQueue.RESERVED
        return PodQueue.BACKOFF if self is PodQueue.ERRORED else self
