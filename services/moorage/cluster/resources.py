"""What each node offers and what its pods hold: exact integers, with a line for each resource."""

import numpy as np

from moorage.cluster.arrays import Ints, grown
from moorage.objects.node import Node
from moorage.objects.quantity import amount
from moorage.objects.shape import PodShape

PODS, CPU, MEMORY = 0, 1, 2
SCORED_CPU, SCORED_MEMORY = 3, 4
"""Requests as scoring counts them, with a default for each one that is missing."""
UNKNOWN = 5
"""Stands for any resource that no node offers and no pod holds, so it is always 0."""

_SPARE_LINES = 8


class ResourceTable:
    def __init__(self, capacity: int) -> None:
        self.lines = {"pods": PODS, "cpu": CPU, "memory": MEMORY}
        self.allocatable: Ints = np.zeros((UNKNOWN + 1, capacity), np.int64)
        self.requested: Ints = np.zeros_like(self.allocatable)
        self.largest = 0
        """The most that any node has ever offered of any resource."""
        self._latest: tuple[PodShape | None, Ints] = None, self.requested[0]
        self._lines_in_use = len(self.allocatable)

    def line(self, resource: str) -> int:
        return self.lines.get(resource, UNKNOWN)

    def set_allocatable(self, row: int, node: Node | None) -> None:
        self.allocatable[:, row] = 0
        for resource, text in node.status.allocatable.items() if node else ():
            line, offered = self._ensure_line(resource), amount(resource, text)
            self.allocatable[line, row] = offered
            self.largest = max(self.largest, offered)

    def demand(self, shape: PodShape) -> Ints:
        """Pairs of a line and the amount that such a pod holds there, in one flat array."""
        if shape is self._latest[0]:
            return self._latest[1]
        cpu, memory = shape.held_for_scoring
        pairs = [PODS, 1, SCORED_CPU, cpu, SCORED_MEMORY, memory]
        for resource, requested in shape.requests.items():
            pairs += (self._ensure_line(resource), requested)
        self._latest = shape, np.array(pairs, np.int64)
        return self._latest[1]

    def grow(self, capacity: int) -> None:
        self.allocatable = grown(self.allocatable, capacity)
        self.requested = grown(self.requested, capacity)

    def sweep(self) -> Ints | None:
        """Drops the resources that nothing offers or holds, once there may be many of them.

        If it does, lines get new numbers, and it returns the old number of each.
        """
        if len(self.allocatable) < self._lines_in_use + max(_SPARE_LINES, self._lines_in_use // 2):
            return None
        is_kept = np.count_nonzero(self.allocatable | self.requested, axis=1) > 0
        is_kept[: UNKNOWN + 1] = True
        kept, numbers = np.flatnonzero(is_kept), (np.cumsum(is_kept) - 1).tolist()
        self.lines = {name: numbers[line] for name, line in self.lines.items() if is_kept[line]}
        self.allocatable, self.requested = self.allocatable[kept], self.requested[kept]
        self._latest, self._lines_in_use = (None, self.requested[0]), len(kept)
        return kept

    def _ensure_line(self, resource: str) -> int:
        line = self.lines.get(resource)
        if line is None:
            line = self.lines[resource] = len(self.allocatable)
            self.allocatable = np.pad(self.allocatable, ((0, 1), (0, 0)))
            self.requested = np.pad(self.requested, ((0, 1), (0, 0)))
        return line
