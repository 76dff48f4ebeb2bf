"""The pods of each node side by side, so that preemption need not look at all pods."""

from typing import TYPE_CHECKING

import numpy as np

from moorage.cluster.arrays import Ids, Ints
from moorage.cluster.assigned_pods import GANG, NO_ROW, PRIORITY, ROW, START
from moorage.cluster.gangs import NO_GANG
from moorage.cluster.kernel import kernel

if TYPE_CHECKING:
    from moorage.cluster.state import Cluster

NO_PRIORITY = 2**62
FEW = 4
"""How many of a node's largest or latest pods are told apart."""
FIRST_AMOUNT = 1 + FEW
_MOST_RESOURCES = 16

Few = tuple[int, int, int, int]
"""The largest first."""


class PodsByRow:
    """It is made at the first preemption. `Cluster.pods_by_row` brings it up to date."""

    def __init__(self, cluster: "Cluster") -> None:
        self.changed: set[int] = set()
        """The rows whose pods have changed since."""
        self._cluster = cluster
        self._build([])

    def refresh(self, resources: list[str]) -> None:
        """Afterwards `resources` has an index for each of these."""
        cluster = self._cluster
        if new := [each for each in resources if each not in self.resources]:
            is_crowded = len(self.resources) + len(new) > _MOST_RESOURCES
            self._build(resources if is_crowded else [*self.resources, *new])
        elif not self.changed:
            return
        elif (
            len(self.changed) > len(self.counts) // 8 + 8
            or len(self.counts) < cluster.nodes.capacity
            or self.amounts.shape[1] < len(cluster.assigned_pods.in_slot)
            or not self._update()
        ):
            self._build(list(self.resources))

    def below(self, rows: Ints, priority: int) -> Ints:
        """The slots of the pods of lower priority on these rows, row by row."""
        return _below(self.slots, self.counts, self._cluster.assigned_pods.slots, rows, priority)

    def _build(self, resources: list[str]) -> None:
        table, size = self._cluster.assigned_pods.slots, self._cluster.nodes.capacity
        used = np.flatnonzero(table[:, ROW] != NO_ROW)
        used = used[np.argsort(table[used, ROW], kind="stable")]
        rows = table[used, ROW]
        self.resources = {name: at for at, name in enumerate(resources)}
        self.counts: Ints = np.bincount(rows, minlength=size)
        width = int(self.counts.max(initial=0))
        self.slots: Ids = np.zeros((size, width + width // 4 + 4), np.int32)
        self.slots[rows, np.arange(len(used)) - np.searchsorted(rows, rows)] = used
        self.amounts: Ints = np.zeros((len(resources), len(table) + len(table) // 4 + 64), np.int64)
        """By resource and slot."""
        self.lowest: Ints = np.zeros((FIRST_AMOUNT + len(resources), size), np.int64)
        """Of each row's pods of the lowest priority: that priority, their `latest_starts`, and the
        most that one of them holds of each resource.
        """
        self._sum_up(np.arange(size), used)

    def _update(self) -> bool:
        """False if a row has outgrown the table."""
        cluster, used = self._cluster, []
        for row in self.changed:
            node = cluster.nodes.objects[row]
            slots = [pod.slot for pod in cluster.pods_on(node.key).values()] if node else []
            if len(slots) > self.slots.shape[1]:
                return False
            self.slots[row, : len(slots)], self.counts[row] = slots, len(slots)
            used += slots
        self._sum_up(np.fromiter(self.changed, np.int64), np.array(used, np.int64))
        return True

    def _sum_up(self, rows: Ints, used: Ints) -> None:
        pods = self._cluster.assigned_pods
        for resource, at in self.resources.items():
            self.amounts[at, used] = pods.held(used, resource)
        _sum_up(self.lowest, self.slots, self.counts, self.amounts, pods.slots, rows)
        self.changed.clear()


@kernel("int32[:, ::1], Ints, int64[:, ::1], Ints, int64")
def _below(by_row: Ids, counts: Ints, table: Ints, rows: Ints, priority: int) -> Ints:
    found, size = np.empty(counts[rows].sum(), np.int64), 0
    for row in rows:
        for slot in by_row[row, : counts[row]]:
            if table[slot, PRIORITY] < priority:
                found[size] = slot
                size += 1
    return found[:size]


@kernel()
def keep_largest(few: Few, value: int) -> Few:
    first, second, third, fourth = few
    return (
        max(first, value),
        max(second, min(first, value)),
        max(third, min(second, value)),
        max(fourth, min(third, value)),
    )


@kernel()
def latest_starts(slots: Ids, table: Ints, top: int) -> Few:
    """How late the most important victim can have started, if 1, 2, 3 or more have priority `top`.

    That is the one that started first. A gang can come before it, and then only the latest start
    of all is a limit.
    """
    latest, has_gangs = -NO_PRIORITY, False
    starts = latest, latest, latest, latest
    for slot in slots:
        if table[slot, PRIORITY] == top:
            starts = keep_largest(starts, table[slot, START])
        if table[slot, PRIORITY] <= top:
            latest = max(latest, table[slot, START])
            has_gangs |= table[slot, GANG] != NO_GANG
    return (latest, latest, latest, latest) if has_gangs else starts


@kernel("int64[:, ::1], int32[:, ::1], Ints, int64[:, ::1], int64[:, ::1], Ints")
def _sum_up(
    lowest: Ints, by_row: Ids, counts: Ints, amounts: Ints, table: Ints, rows: Ints
) -> None:
    for row in rows:
        slots, priority = by_row[row, : counts[row]], NO_PRIORITY
        for slot in slots:
            priority = min(priority, table[slot, PRIORITY])
        lowest[0, row], starts = priority, latest_starts(slots, table, priority)
        for at in range(FEW):
            lowest[1 + at, row] = starts[at]
        for at in range(len(amounts)):
            most = 0
            for slot in slots:
                most = max(most, amounts[at, slot] if table[slot, PRIORITY] == priority else 0)
            lowest[FIRST_AMOUNT + at, row] = most
