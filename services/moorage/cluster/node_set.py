"""The nodes that one plugin call judges: a shard, a shortlist, or all of them."""

from collections.abc import Sequence

import numpy as np

from moorage.cluster.arrays import Column, Ids, Ints, Mask
from moorage.cluster.kernel import kernel
from moorage.cluster.state import Cluster
from moorage.cluster.tally import DomainCounts, Tally
from moorage.objects.node import Node


class NodeSet:
    """Arrays that a plugin gets from here, and those it returns, have a value for each position.

    Whatever depends on the pods on a node must be read through this class, because preemption
    asks the same plugins about nodes from which pods are only supposed to be gone.
    """

    __slots__ = ("cluster", "rows", "size")

    def __init__(self, cluster: Cluster, rows: Ints | None = None) -> None:
        self.cluster = cluster
        self.rows = rows
        """The row at each position. None means every row, even those whose node was deleted."""
        self.size = len(cluster.nodes.objects) if rows is None else len(rows)

    def take(self, column: Column) -> Column:
        """The values of a column that is indexed by row. Do not change them in place."""
        values: Column = column[: self.size] if self.rows is None else column.take(self.rows)  # type: ignore[assignment]
        return values

    def present(self) -> Mask:
        """A new mask of the positions that have a node."""
        if self.rows is None:
            return self.cluster.nodes.present[: self.size].copy()
        return self.cluster.nodes.present.take(self.rows)

    def row(self, position: int) -> int:
        return position if self.rows is None else self.rows.item(position)

    def rows_at(self, positions: Ints) -> Ints:
        return positions if self.rows is None else self.rows.take(positions)

    def node(self, position: int) -> Node | None:
        return self.cluster.nodes.objects[self.row(position)]

    def stand_for(self) -> Ids | None:
        """For how many more of the cluster's nodes each of the last positions stands, if any do."""
        return None

    def resources(self) -> tuple[Ints, Ints, Ints | None]:
        """For a kernel: allocatable and requested by line, and the rows to read them at."""
        table = self.cluster.resources
        return table.allocatable, table.requested, self.rows

    def count(self, tally: Tally) -> Ids:
        """The tally's pods on each node."""
        return self.take(tally.by_node)

    def domain_count(self, counts: DomainCounts) -> Ints:
        """The tally's pods in each node's domain, and 0 for a node without the label."""
        if self.rows is None:
            return _look_up(counts.sums, counts.label.ids[: self.size])
        return _look_up_rows(counts.sums, counts.label.ids, self.rows)

    def gone_from(self, counted: Sequence[Tally | DomainCounts]) -> Ids | None:
        """A line for each of these: the pods that each node is supposed to have lost, if any."""
        return None


# NumPy's `take` would first copy the 32-bit indices to wider ones.
@kernel("Ints, Ids")
def _look_up(values: Ints, ids: Ids) -> Ints:
    found = np.empty(len(ids), np.int64)
    for i in range(len(ids)):
        found[i] = values[ids[i]]
    return found


@kernel("Ints, Ids, Ints")
def _look_up_rows(values: Ints, ids: Ids, rows: Ints) -> Ints:
    found = np.empty(len(rows), np.int64)
    for i in range(len(rows)):
        found[i] = values[ids[rows[i]]]
    return found
