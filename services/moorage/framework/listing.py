"""All shards' shortlists as one, in the coordinator's rows.

docs/architecture.md says why a pod's best node is among the candidates that it gets here.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain

import numpy as np

from moorage.cluster.arrays import Ids, Ints
from moorage.cluster.kernel import kernel
from moorage.cluster.node_set import NodeSet
from moorage.cluster.state import Cluster
from moorage.framework.shortlist import Shortlist
from moorage.objects.shape import PodShape


class Candidates(NodeSet):
    """Listed nodes. The last are the pod's own, and each stands for the rest of its class."""

    __slots__ = ("is_miscounted", "rests")

    def __init__(self, cluster: Cluster, rows: Ints, rests: Ids | None) -> None:
        super().__init__(cluster, rows)
        self.rests = rests
        """None for a pod that comes out of turn, since later lists have taken from the rests."""
        self.is_miscounted = False
        """Set once a plugin has asked for a count that is not known. Its scores are then void."""

    def stand_for(self) -> Ids | None:
        self.is_miscounted = self.rests is None
        return self.rests


class _Copied(Candidates):
    """Reads resources from a copy without gaps, which kernels go through three times as fast."""

    __slots__ = ("_copy", "_of", "_version")

    def __init__(self, cluster: Cluster, rows: Ints) -> None:
        """It starts with none of those rows. The caller makes ever more of them its own."""
        super().__init__(cluster, rows[:0], None)
        self._of, self._version = rows, -1

    def resources(self) -> tuple[Ints, Ints, Ints | None]:
        table = self.cluster.resources
        if self._version != table.version:
            self._version, rows = table.version, self._of
            self._copy = (
                table.allocatable.take(rows, axis=1),
                table.requested.take(rows, axis=1),
                None,
            )
        return self._copy

    def refresh(self, position: int, row: int) -> None:
        table = self.cluster.resources
        if self._version == table.version:
            _copy_column(self._copy[1], position, table.requested, row)


class MergedShortlists:
    """Workers list nodes in turns, one for each pod. Any pod of the same shape can use a turn."""

    def __init__(
        self, shapes: Sequence[PodShape], shortlists: Sequence[Shortlist], cluster: Cluster
    ) -> None:
        self._cluster = cluster
        self.errors = {shapes[at]: text for each in shortlists for at, text in each.errors.items()}
        self.turns: defaultdict[PodShape, list[int]] = defaultdict(list)
        """Those that have not been used, the next one last."""
        for turn in range(len(shapes) - 1, -1, -1):
            self.turns[shapes[turn]].append(turn)
        self.shapes = frozenset(self.turns)
        known = cluster.nodes.rows
        names = chain.from_iterable(shard.nodes for shard in shortlists)
        rows = np.fromiter(map(known.__getitem__, names), np.int64)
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
        self._latest_turn = -1
        self._touched: set[int] = set()
        """The rows whose pods have changed since the workers judged them."""
        self._outside: list[int] = []
        """Those of them that had not been listed yet."""

    def __len__(self) -> int:
        return len(self._distinct)

    def candidates(self, shape: PodShape, is_sampled: bool) -> Candidates | None:
        """Uses up a turn. None if no turn can answer for the shape. Valid until the next call."""
        turns, nodes = self.turns[shape], self._listed
        while turns:
            turn = turns.pop()
            start, end = self._ends[turn], self._ends[turn + 1]
            is_in_turn = turn > self._latest_turn and not self._outside
            if turn > self._latest_turn:
                self._latest_turn, nodes.size = turn, self._distinct_ends[turn + 1]
                nodes.rows = self._distinct[: nodes.size]
            if is_sampled:
                return Candidates(self._cluster, self._rows[start:end], self._rests[start:end])
            if is_in_turn:
                nodes.rests = self._rests[start:end]
                return nodes
            if self._touched.isdisjoint(self._rows[start:end].tolist()):
                rows = np.concatenate([self._distinct[: nodes.size], self._outside])
                return Candidates(self._cluster, rows.astype(np.int64), None)
        return None

    def touch(self, node: str) -> None:
        """Call it whenever the pods on a node have changed."""
        if (row := self._cluster.nodes.rows.get(node)) is None:
            return
        position = self._position_of.get(row)
        if (position is None or position >= self._listed.size) and row not in self._touched:
            self._outside.append(row)
        self._touched.add(row)
        if position is not None:
            self._listed.refresh(position, row)


@kernel("int64[:, ::1], int64, int64[:, ::1], int64")
def _copy_column(target: Ints, position: int, source: Ints, row: int) -> None:
    for line in range(len(source)):
        target[line, position] = source[line, row]
