"""What each node offers and what its pods hold, as exact integers.

Kernels read a table with a line for each resource. Pods, CPU and memory always have one. Nodes and
pods may name any number of others, so each of those is kept sparsely until its line is asked for.
"""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from moorage.cluster.arrays import Ints, grown
from moorage.objects.node import Node
from moorage.objects.quantity import MOST, amount
from moorage.objects.shape import PodShape

PODS, CPU, MEMORY = 0, 1, 2
SCORED_CPU, SCORED_MEMORY = 3, 4
"""Requests as scoring counts them, with a default for each one that is missing."""
UNKNOWN = 5
"""Stands for any resource that no node offers and no pod holds, so it is always 0."""
BASIC_LINES = {"pods": PODS, "cpu": CPU, "memory": MEMORY}

_LINES_KEPT = 64
"""From one batch to the next."""
_CROWDED = 256

_ByRow = dict[str, dict[int, int]]
"""Amounts other than 0, by resource and row."""


class OtherRequests(dict[str, int]):
    """A pod's requests besides CPU and memory. It is a key, so never change one."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(tuple(self.items()))


class ResourceTable:
    def __init__(self, capacity: int) -> None:
        self.line_of = dict(BASIC_LINES)
        """Only the lines that have been asked for."""
        self.version = 0
        """Rises when lines come or go, which outdates a copy of the table."""
        self.allocatable: Ints = np.zeros((UNKNOWN + 1, capacity), np.int64)
        self.requested: Ints = np.zeros_like(self.allocatable)
        self.largest = 0
        """The most that any node has ever offered of any resource."""
        self._offered: _ByRow = {}
        self._held: _ByRow = {}

    @property
    def is_crowded(self) -> bool:
        """Whether so many lines have been asked for since the last sweep that more should wait."""
        return len(self.line_of) > _CROWDED

    def line(self, resource: str) -> int:
        """It may replace `allocatable` and `requested`, so call it before reading them."""
        line = self.line_of.get(resource)
        if line is None:
            is_known = resource in self._offered or resource in self._held
            return self._add_line(resource) if is_known else UNKNOWN
        return line

    def all_lines(self) -> dict[str, int]:
        """Gives every resource a line, as `line` does. A service should ask for fewer."""
        return {name: self.line(name) for name in (*BASIC_LINES, *self._offered, *self._held)}

    def offered(self, resource: str) -> Ints:
        """By row."""
        line = self.line(resource)
        offered: Ints = self.allocatable[line]
        return offered

    def others(self) -> Iterator[tuple[str, dict[int, int], dict[int, int]]]:
        """Each resource but the basic ones, with what is offered and held by row, if not 0."""
        for resource in self._offered | self._held:
            yield resource, self._offered.get(resource, {}), self._held.get(resource, {})

    def other_amounts(self, resource: str, row: int) -> tuple[int, int]:
        """What is offered and held of a resource that is not basic, without making a line."""
        return self._offered.get(resource, {}).get(row, 0), self._held.get(resource, {}).get(row, 0)

    def is_held(self, resource: str) -> bool:
        return resource in BASIC_LINES or resource in self._held

    def set_allocatable(self, row: int, old: Node | None, new: Node | None) -> None:
        for resource in old.status.allocatable if old else ():
            self._offer(resource, row, 0)
        for resource, text in new.status.allocatable.items() if new else ():
            self._offer(resource, row, offered := amount(resource, text))
            self.largest = max(self.largest, offered)

    def hold(self, requests: OtherRequests, row: int, pods: int) -> None:
        """Counts a pod's requests onto a node, or with -1, off it."""
        for resource, requested in requests.items():
            total = self._held.get(resource, {}).get(row, 0) + pods * requested
            _put(self._held, resource, row, total)
            if resource in self.line_of:
                # Pods that arrive on a node can overfill it without limit.
                self.requested[self.line_of[resource], row] = min(total, MOST)

    def grow(self, capacity: int) -> None:
        self.allocatable = grown(self.allocatable, capacity)
        self.requested = grown(self.requested, capacity)

    def sweep(self) -> bool:
        """Drops all lines but the basic ones, if there are many. Says whether it did."""
        if len(self.line_of) <= _LINES_KEPT:
            return False
        self.line_of, self.version = dict(BASIC_LINES), self.version + 1
        self.allocatable = self.allocatable[: UNKNOWN + 1].copy()
        self.requested = self.requested[: UNKNOWN + 1].copy()
        return True

    def _offer(self, resource: str, row: int, offered: int) -> None:
        if resource in self.line_of:
            self.allocatable[self.line_of[resource], row] = offered
        if resource not in BASIC_LINES:
            _put(self._offered, resource, row, offered)

    def _add_line(self, resource: str) -> int:
        line = self.line_of[resource] = UNKNOWN + 1 + len(self.line_of) - len(BASIC_LINES)
        self.version += 1
        if line == len(self.allocatable):
            lines = line + max(line - UNKNOWN - 1, 1)
            self.allocatable = _with_lines(self.allocatable, lines)
            self.requested = _with_lines(self.requested, lines)
        for table, known in ((self.allocatable, self._offered), (self.requested, self._held)):
            by_row = known.get(resource, {})
            table[line, list(by_row)] = [min(each, MOST) for each in by_row.values()]
        return line


@lru_cache(maxsize=4096)
def other_requests(shape: PodShape) -> OtherRequests:
    return OtherRequests({name: n for name, n in shape.requests.items() if name not in BASIC_LINES})


def _with_lines(table: Ints, lines: int) -> Ints:
    """Unlike `np.pad`, it does not touch the new lines' memory."""
    longer = np.zeros((lines, table.shape[1]), np.int64)
    longer[: len(table)] = table
    return longer


def _put(amounts: _ByRow, resource: str, row: int, value: int) -> None:
    if value:
        amounts.setdefault(resource, {})[row] = value
    elif (by_row := amounts.get(resource)) and by_row.pop(row, 0) and not by_row:
        del amounts[resource]
