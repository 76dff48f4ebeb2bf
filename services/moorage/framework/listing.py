"""All shards' shortlists as one, in the coordinator's rows."""

from collections.abc import Sequence

import numpy as np

from moorage.cluster.node_set import NodeSet
from moorage.cluster.state import Cluster
from moorage.framework.shortlist import Shortlist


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
        self._positions = np.arange(len(self._rows))

    def __len__(self) -> int:
        return len(self._distinct)

    def up_to(self, turn: int) -> NodeSet:
        """The nodes listed for this pod or an earlier one."""
        start, end = self._distinct_ends[turn], self._distinct_ends[turn + 1]
        nodes = NodeSet(self._cluster, self._distinct[:end])
        rests = self._rests[self._ends[turn] : self._ends[turn + 1]]
        nodes.unlisted = self._positions[start:end], rests
        return nodes

    def own(self, turn: int) -> NodeSet:
        """The nodes listed for this pod."""
        start, end = self._ends[turn], self._ends[turn + 1]
        nodes = NodeSet(self._cluster, self._rows[start:end])
        nodes.unlisted = self._positions[: end - start], self._rests[start:end]
        return nodes
