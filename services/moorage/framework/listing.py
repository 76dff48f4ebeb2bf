"""All shards' shortlists as one, in the coordinator's rows."""

from collections.abc import Sequence

import numpy as np

from moorage.cluster.arrays import Ids, Ints, Mask
from moorage.cluster.node_set import NodeSet
from moorage.cluster.state import Cluster
from moorage.framework.shortlist import Shortlist


class _Listed(NodeSet):
    """Ends with one pod's own nodes, each of which stands for the unlisted rest of its class."""

    __slots__ = ("rests",)
    rests: Ids

    def population(self, chosen: Mask) -> int:
        own = chosen[self.size - len(self.rests) :]
        return super().population(chosen) + int(self.rests.dot(own))


class _Copied(_Listed):
    """Reads resources from a copy without gaps, which kernels go through three times as fast."""

    __slots__ = ("copy",)
    copy: tuple[Ints, Ints, None]

    def resources(self) -> tuple[Ints, Ints, Ints | None]:
        return self.copy


class Listing:
    def __init__(self, shortlists: Sequence[Shortlist], cluster: Cluster) -> None:
        self._cluster = cluster
        self.errors = {at: error for shard in shortlists for at, error in shard.errors.items()}
        known = cluster.nodes.rows
        rows = np.array([known[name] for shard in shortlists for name in shard.nodes], np.int64)
        counts = [np.diff(shard.ends, prepend=0) for shard in shortlists]
        turns = np.concatenate([np.repeat(np.arange(len(count)), count) for count in counts])
        by_turn = np.argsort(turns, kind="stable")
        self._rows = rows[by_turn]
        self._rests = np.concatenate([shard.rests for shard in shortlists])[by_turn]
        ends = np.concatenate([[0], np.cumsum(np.sum(counts, axis=0))])
        self._ends: list[int] = ends.tolist()

        # A sample may repeat a node that is listed already.
        firsts = np.sort(np.unique(self._rows, return_index=True)[1])
        self._distinct = self._rows[firsts]
        self._distinct_ends: list[int] = np.searchsorted(firsts, ends).tolist()
        self._position_of = {row: at for at, row in enumerate(self._distinct.tolist())}
        self._listed = _Copied(cluster, self._distinct)
        self._listed.copy = self._copy_resources()

    def __len__(self) -> int:
        return len(self._distinct)

    def up_to(self, turn: int) -> NodeSet:
        """The nodes listed for this pod or an earlier one. Valid until the next call."""
        nodes, end = self._listed, self._distinct_ends[turn + 1]
        nodes.rows, nodes.size = self._distinct[:end], end
        nodes.rests = self._rests[self._ends[turn] : self._ends[turn + 1]]
        return nodes

    def own(self, turn: int) -> NodeSet:
        """The nodes listed for this pod."""
        start, end = self._ends[turn], self._ends[turn + 1]
        nodes = _Listed(self._cluster, self._rows[start:end])
        nodes.rests = self._rests[start:end]
        return nodes

    def refresh(self, node: str) -> None:
        """Call it whenever the pods on a node have changed."""
        row, requested = self._cluster.nodes.rows[node], self._cluster.resources.requested
        if len(requested) != len(copy := self._listed.copy[1]):
            self._listed.copy = self._copy_resources()
        elif (position := self._position_of.get(row)) is not None:
            copy[:, position] = requested[:, row]

    def _copy_resources(self) -> tuple[Ints, Ints, None]:
        table, rows = self._cluster.resources, self._distinct
        return table.allocatable.take(rows, axis=1), table.requested.take(rows, axis=1), None
