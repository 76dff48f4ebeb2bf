"""Nodes as they would be without some of their pods, for preemption."""

import numpy as np

from moorage.cluster.arrays import Ids, Ints, Mask
from moorage.cluster.interned import MISSING
from moorage.cluster.node_set import NodeSet
from moorage.cluster.residents import DEMAND, GROUP, NO_ROW, PRIORITY, ROW, Resident
from moorage.cluster.state import Cluster
from moorage.cluster.tally import DomainCounts, Tally


class WithoutLowerPods(NodeSet):
    """Of the given rows, those with pods below a priority, and at first without all such pods.

    Each position is a world of its own, in which only that node has lost pods. The pods are
    numbered by their place in `slots`.
    """

    __slots__ = (
        "_allocatable",
        "_demands",
        "_gone_by_tally",
        "_requested",
        "fields",
        "gone",
        "places",
        "slots",
    )

    def __init__(self, cluster: Cluster, rows: Ints, priority: int) -> None:
        table = cluster.residents.slots
        # The extra place at the end is where the row of an empty slot points.
        wanted = np.zeros(cluster.nodes.capacity + 1, np.bool_)
        wanted[rows] = True
        wanted[NO_ROW] = False
        self.slots: Ints = np.flatnonzero((table[:, PRIORITY] < priority) & wanted[table[:, ROW]])
        self.fields: Ints = table.take(self.slots, axis=0)
        has_pods = np.bincount(self.fields[:, ROW]) > 0
        affected, places = np.flatnonzero(has_pods), (np.cumsum(has_pods) - 1)[self.fields[:, ROW]]
        super().__init__(cluster, affected)
        self.places: Ints = places
        """The position of each pod's node."""
        self.gone: Mask = np.ones(len(self.slots), np.bool_)
        self._allocatable = cluster.resources.allocatable.take(affected, axis=1)
        self._requested = cluster.resources.requested.take(affected, axis=1)
        demands = zip(self._requested, self.fields[:, DEMAND:].T.copy(), strict=True)
        # By line, since NumPy is several times slower with an index into two dimensions.
        self._demands = [(requested, demand) for requested, demand in demands if demand.any()]
        for requested, demand in self._demands:
            np.subtract.at(requested, places, demand)
        self._gone_by_tally: dict[Tally, tuple[Mask, Ids]] = {}

    def resident(self, pod: int) -> Resident:
        resident = self.cluster.residents.in_slot[int(self.slots[pod])]
        assert resident is not None
        return resident

    def counted_by(self, tally: Tally) -> Mask:
        """Which of the pods the tally counts."""
        return np.isin(self.fields[:, GROUP], list(tally.group_ids))

    def set_gone(self, pods: Ints, gone: bool) -> None:
        """Takes pods away or brings them back, at most one a node."""
        sign, places = (1 if gone else -1), self.places[pods]
        self.gone[pods] = gone
        for requested, demand in self._demands:
            requested[places] -= sign * demand[pods]
        for counted, gone_by_node in self._gone_by_tally.values():
            gone_by_node[places] += sign * counted[pods]

    def resources(self) -> tuple[Ints, Ints, Ints | None]:
        return self._allocatable, self._requested, None

    def count(self, tally: Tally) -> Ids:
        return super().count(tally) - self._gone_of(tally)

    def domain_count(self, counts: DomainCounts) -> Ints:
        return super().domain_count(counts) - self._gone_from(counts)

    def cluster_count(self, counts: DomainCounts) -> Ints | int:
        return super().cluster_count(counts) - self._gone_from(counts)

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
