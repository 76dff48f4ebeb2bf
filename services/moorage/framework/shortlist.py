"""A worker's half of a cycle: the few nodes of its shard that could win each pod of a batch.

docs/architecture.md says why these lists are enough for an exact result.
"""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from moorage.cluster.arrays import Ids, Mask
from moorage.cluster.node_set import NodeSet
from moorage.framework.batch import announced
from moorage.framework.cycle_state import CycleState
from moorage.framework.outcomes import own_error
from moorage.framework.profiles import PluginError, Profiles
from moorage.framework.ranking import Ranking
from moorage.framework.sampling import Sampler
from moorage.framework.stopwatch import EXAMINED, FEASIBLE, Times
from moorage.objects.shape import PodInfo, PodShape

log = logging.getLogger(__name__)

# A pass over a shard empties the processor's caches, so pods are prepared several at a time.
_PREPARED_AHEAD = 32


@dataclass
class Shortlist:
    nodes: Sequence[str]
    """The nodes listed for each pod in turn."""
    ends: Ids
    """For each pod, where its part of `nodes` ends."""
    rests: Ids
    """For each listed node, how many feasible nodes of its class were still unlisted."""
    errors: dict[int, str] = field(default_factory=dict)
    """By a pod's position: why it could not be judged."""


def shortlist(pods: Sequence[PodInfo], profiles: Profiles, sampler: Sampler) -> Shortlist:
    cluster, stopwatch = profiles.cluster, profiles.stopwatch
    lister = _Lister(profiles, sampler, dict(Counter([pod.shape for pod in pods])))
    entries, ends, errors = lister.entries, [], {}
    with announced(cluster, [pod.shape for pod in pods]):
        for start in range(0, len(pods), _PREPARED_AHEAD):
            turns = []
            for position, pod in enumerate(pods[start : start + _PREPARED_AHEAD], start):
                times, cycle_state = stopwatch.next_pod(), None
                try:
                    cycle_state = lister.cycle_state_of(pod.shape, times)
                except Exception as error:
                    errors[position] = _message_for(pod, error)
                turns.append((position, cycle_state, times))
            for position, cycle_state, times in turns:
                stopwatch.resume(times)
                try:
                    if cycle_state and not cycle_state.rejection:
                        lister.list_for(cycle_state, times)
                except Exception as error:
                    errors[position] = _message_for(pods[position], error)
                ends.append(len(entries) // 2)
        stopwatch.stop()
    names, rests = cluster.nodes.names, np.array(entries[1::2], np.int32)
    return Shortlist([names[row] for row in entries[::2]], np.array(ends, np.int32), rests, errors)


def _message_for(pod: PodInfo, error: Exception) -> str:
    """Listing changes nothing in the shard, so the other pods can go on even after a bug."""
    if isinstance(error, PluginError):
        return str(error)
    log.error("pod %r could not be judged", pod.key, exc_info=error)
    return own_error(error)


class _Lister:
    """Keeps a state or a ranking only while a later pod needs it, so that its memory is reused."""

    def __init__(self, profiles: Profiles, sampler: Sampler, to_come: dict[PodShape, int]) -> None:
        self.entries: list[int] = []
        """Each listed row, and then the rest of its class."""
        self._profiles = profiles
        self._cluster = profiles.cluster
        self._sampler = sampler
        self._shard = NodeSet(self._cluster)
        self._shard_size = len(self._cluster.nodes)
        self._listed: Mask = np.zeros(self._shard.size, np.bool_)
        self._to_come = to_come
        self._cycle_states: dict[PodShape, CycleState] = {}
        self._rankings: dict[PodShape, Ranking] = {}

    def cycle_state_of(self, pod: PodShape, times: Times) -> CycleState | None:
        """With PreFilter and PreScore done. None for a pod without a profile."""
        cycle_state = self._cycle_states.get(pod)
        if cycle_state is None and (pipeline := self._profiles.pipeline(pod.profile)):
            cycle_state = CycleState(pod, pipeline, self._cluster, times)
            if not cycle_state.rejection:
                cycle_state.pre_score(times)
            if self._to_come[pod] > 1:
                self._cycle_states[pod] = cycle_state
        return cycle_state

    def list_for(self, cycle_state: CycleState, times: Times) -> None:
        pod = cycle_state.pod
        to_come = self._to_come[pod] = self._to_come[pod] - 1
        ranking = self._rankings.pop(pod, None)
        if ranking is None:
            wanted = (
                None
                if cycle_state.named or pod.levels
                else self._sampler.part(cycle_state.pipeline.profile.sampling)
            )
            if wanted is not None:
                self._list_sample(cycle_state, wanted, times)
                return
            ranking = self._rank_all(cycle_state, times)
        ranking.list_best(self._listed, self.entries)
        if to_come:
            self._rankings[pod] = ranking

    def _rank_all(self, cycle_state: CycleState, times: Times) -> Ranking:
        nodes = NodeSet(self._cluster, cycle_state.named[1]) if cycle_state.named else self._shard
        (feasible, totals, count), keys = cycle_state.judge_shard(nodes, times)
        times[EXAMINED] += nodes.size if cycle_state.named else self._shard_size
        times[FEASIBLE] += count
        # To choose domains for a gang, the coordinator needs every node that passes.
        if cycle_state.named or cycle_state.pod.levels:
            keys.append(np.arange(nodes.size))
        return Ranking(nodes, feasible, totals, keys if count else ())

    def _list_sample(self, cycle_state: CycleState, wanted: int, times: Times) -> None:
        if not wanted:
            return

        def passes(window: NodeSet) -> Mask:
            times[EXAMINED] += window.size
            return cycle_state.filter_shard(window, times)

        nodes = self._sampler.draw(self._cluster, wanted, passes)
        (feasible, totals, count), keys = cycle_state.judge_shard(nodes, times, are_feasible=True)
        times[FEASIBLE] += count
        ranking, before = Ranking(nodes, feasible, totals, keys), len(self.entries)
        ranking.list_best(self._listed, self.entries)
        # If all of the sample is listed, earlier pods may still have left room on it.
        if len(self.entries) == before:
            ranking.list_best(np.zeros_like(self._listed), self.entries)
