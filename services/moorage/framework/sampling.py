"""A shard's part in looking at only some of the nodes."""

from collections.abc import Callable

import numpy as np

from moorage.cluster.arrays import Ints, Mask
from moorage.cluster.node_set import NodeSet
from moorage.cluster.state import Cluster
from moorage.config.model import Sampling


class Sampler:
    """Each search starts where the last one stopped, so that all nodes get their turn."""

    def __init__(self, shard: int, shards: int) -> None:
        self._shard = shard
        self._shards = shards
        self._cluster_size = 0
        self._turn = 0
        self._offset = 0
        self._ring: Ints = np.empty(0, np.int64)

    def begin(self, cluster_size: int, turn: int) -> None:
        """Starts a batch. Every shard must be given the same numbers."""
        self._cluster_size, self._turn = cluster_size, turn

    def part(self, sampling: Sampling) -> int | None:
        """How many feasible nodes this shard must find for the next pod, or None for all."""
        wanted = sampling.nodes_to_find(self._cluster_size)
        if wanted >= self._cluster_size:
            return None
        # The shards take turns at what does not divide, so the parts add up to the count.
        each, left_over = divmod(wanted, self._shards)
        self._turn += 1
        return each + ((self._shard + self._turn) % self._shards < left_over)

    def draw(self, cluster: Cluster, wanted: int, passes: Callable[[NodeSet], Mask]) -> NodeSet:
        """The next nodes that pass, found in ever larger windows."""
        size = len(cluster.nodes.objects)
        if len(self._ring) != 2 * size:
            self._ring = np.tile(np.arange(size), 2)
        found, seen, width = [self._ring[:0]], 0, wanted
        while wanted and seen < size:
            window = self._ring[self._offset + seen : self._offset + min(seen + width, size)]
            passed = window[passes(NodeSet(cluster, window))][:wanted]
            found.append(passed)
            wanted, seen, width = wanted - len(passed), seen + len(window), 4 * width + 16
        rows = np.concatenate(found)
        if len(rows):
            self._offset = (int(rows[-1]) + 1) % size
        return NodeSet(cluster, rows)
