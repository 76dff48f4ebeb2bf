"""Nodes as they would be without some of their pods, for preemption."""

from collections.abc import Sequence

import numpy as np

from moorage.cluster.arrays import Ids, Ints, Mask
from moorage.cluster.assigned_pods import DEMAND, GANG, GROUP, ROW, AssignedPod
from moorage.cluster.gangs import NO_GANG, GangTotals
from moorage.cluster.interned import MISSING
from moorage.cluster.kernel import kernel
from moorage.cluster.node_set import NodeSet
from moorage.cluster.resources import UNKNOWN
from moorage.cluster.state import Cluster
from moorage.cluster.tally import DomainCounts, Tally


class WithoutLowerPods(NodeSet):
    """The given rows that have pods which a preemptor may evict, at first without all such pods.

    Each position is a world of its own, in which only that node has lost pods. The pods are
    numbered by their place in `slots`.
    """

    __slots__ = (
        "_allocatable",
        "_demands",
        "_gone_by_tally",
        "_lines",
        "_requested",
        "_version",
        "fields",
        "gangs",
        "gone",
        "is_shielded",
        "places",
        "slots",
    )

    def __init__(self, cluster: Cluster, rows: Ints, priority: int, gang: int = NO_GANG) -> None:
        """A preemptor spares its own gang. If it is in a queue, it spares all that are in one."""
        table = cluster.assigned_pods.slots
        self.slots: Ints = cluster.pods_by_row([]).below(np.sort(rows), priority)
        self.gangs: GangTotals | None = None
        """Set if any of the pods is in a gang."""
        self.is_shielded = False
        """Whether a pod was left out because it would take one of higher priority with it."""
        if cluster.gangs and np.count_nonzero(gangs := table[self.slots, GANG]):
            totals = self.gangs = cluster.gangs.totals(table)
            is_queued = cluster.gangs.is_queued
            spared = ((gangs == gang) & (gang != NO_GANG)) | (is_queued[gangs] & is_queued[gang])
            shielded = (totals.top_priority[gangs] >= priority) & (totals.surplus[gangs] == 0)
            self.is_shielded = bool(np.count_nonzero(shielded & ~spared))
            self.slots = self.slots[~(spared | shielded)]
        self.fields: Ints = table.take(self.slots, axis=0)
        affected, places = _runs(self.fields)
        super().__init__(cluster, affected)
        self.places: Ints = places
        """The position of each pod's node."""
        self.gone: Mask = np.ones(len(self.slots), np.bool_)
        self._read_resources()
        self._gone_by_tally: dict[Tally, tuple[Mask, Ids]] = {}

    def assigned(self, pod: int) -> AssignedPod:
        return self.cluster.assigned_pods.at(int(self.slots[pod]))

    def counted_by(self, tally: Tally) -> Mask:
        """Which of the pods the tally counts."""
        return np.isin(self.fields[:, GROUP], list(tally.group_ids))

    def set_gone(self, pods: Ints, gone: bool) -> None:
        """Takes pods away or brings them back."""
        sign = 1 if gone else -1
        self.gone[pods] = gone
        _take_away(self._requested, self._lines, self._demands, self.places, pods, sign)
        for counted, gone_by_node in self._gone_by_tally.values():
            np.add.at(gone_by_node, self.places[pods], sign * counted[pods].astype(np.int32))

    def resources(self) -> tuple[Ints, Ints, Ints | None]:
        if self._version != self.cluster.resources.version:
            self._read_resources()
        return self._allocatable, self._requested, None

    def count(self, tally: Tally) -> Ids:
        return super().count(tally) - self._gone_of(tally)

    def domain_count(self, counts: DomainCounts) -> Ints:
        return super().domain_count(counts) - self._gone_from(counts)

    def gone_from(self, counted: Sequence[Tally | DomainCounts]) -> Ids:
        lines = [self._gone_of(c) if isinstance(c, Tally) else self._gone_from(c) for c in counted]
        return np.array(lines, np.int32)

    def _read_resources(self) -> None:
        """It is called again if a resource has been given a line since."""
        table, pods, rows = self.cluster.resources, self.cluster.assigned_pods, self.rows
        assert rows is not None
        self._version = table.version
        self._allocatable: Ints = table.allocatable.take(rows, axis=1)
        self._requested: Ints = table.requested.take(rows, axis=1)
        others = {
            line: pods.held(self.slots, resource)
            for resource, line in table.line_of.items()
            if line > UNKNOWN and table.is_held(resource)
        }
        self._lines = np.array([*range(UNKNOWN), *others], np.int64)
        self._demands = np.column_stack([self.fields[:, DEMAND:], *others.values()])
        gone = np.flatnonzero(self.gone)
        _take_away(self._requested, self._lines, self._demands, self.places, gone, 1)

    def _gone_of(self, tally: Tally) -> Ids:
        if tally not in self._gone_by_tally:
            counted = self.counted_by(tally)
            gone = np.bincount(self.places[counted & self.gone], minlength=self.size)
            self._gone_by_tally[tally] = counted, gone.astype(np.int32)
        return self._gone_by_tally[tally][1]

    def _gone_from(self, counts: DomainCounts) -> Ints:
        gone = self._gone_of(counts.tally).astype(np.int64)
        gone[self.take(counts.counted) == MISSING] = 0
        return gone


@kernel("int64[:, ::1]")
def _runs(fields: Ints) -> tuple[Ints, Ints]:
    """The distinct rows of pods that are sorted by row, and each pod's place among them."""
    rows, places, count = np.empty(len(fields), np.int64), np.empty(len(fields), np.int64), 0
    for pod in range(len(fields)):
        if not count or rows[count - 1] != fields[pod, ROW]:
            rows[count] = fields[pod, ROW]
            count += 1
        places[pod] = count - 1
    return rows[:count], places


@kernel("int64[:, ::1], Ints, int64[:, ::1], Ints, Ints, int64")
def _take_away(
    requested: Ints, lines: Ints, demands: Ints, places: Ints, pods: Ints, sign: int
) -> None:
    for pod in pods:
        for at in range(len(lines)):
            requested[lines[at], places[pod]] -= sign * demands[pod, at]
