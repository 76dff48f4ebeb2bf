"""A worker's half of a cycle: the few nodes of its shard that could win each pod of a batch.

docs/architecture.md says why these lists are enough for an exact result.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from moorage.cluster.arrays import Ids, Ints, Mask
from moorage.cluster.node_set import NodeSet
from moorage.framework.batch import announced
from moorage.framework.judge import Judge
from moorage.framework.preparation import Prepared
from moorage.framework.profiles import PluginError, Profiles
from moorage.framework.ranking import list_best, number_classes
from moorage.framework.sampling import Sampler
from moorage.framework.stopwatch import EXAMINED, FEASIBLE, Times, clock
from moorage.objects.shape import PodInfo, PodShape

_NO_ENTRIES: Ints = np.empty((0, 2), np.int64)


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


class _Ranking(NamedTuple):
    nodes: NodeSet
    totals: Ints
    classes: Ids
    class_count: int


def shortlist(pods: Sequence[PodInfo], profiles: Profiles, sampler: Sampler) -> Shortlist:
    cluster = profiles.cluster
    lister = _Lister(profiles, sampler, Counter(pod.shape for pod in pods))
    parts, errors = [], {}
    with announced(cluster, pods):
        for position, pod in enumerate(pods):
            try:
                parts.append(lister.list_for(pod.shape, profiles.stopwatch.next_pod()))
            except PluginError as error:
                parts.append(_NO_ENTRIES)
                errors[position] = str(error)
        profiles.stopwatch.stop()
    rows, rests = np.concatenate([_NO_ENTRIES, *parts]).T
    ends = np.cumsum([len(part) for part in parts], dtype=np.int32)
    names = cluster.nodes.names
    return Shortlist([names[row] for row in rows.tolist()], ends, rests.astype(np.int32), errors)


class _Lister:
    def __init__(self, profiles: Profiles, sampler: Sampler, to_come: Counter[PodShape]) -> None:
        self._profiles = profiles
        self._cluster = profiles.cluster
        self._sampler = sampler
        self._shard = NodeSet(self._cluster)
        self._listed: Mask = np.zeros(self._shard.size, np.bool_)
        self._to_come = to_come
        self._judges: dict[PodShape, Judge] = {}
        self._rankings: dict[PodShape, _Ranking] = {}

    def list_for(self, pod: PodShape, times: Times) -> Ints:
        ranking = self._rankings.get(pod)
        if ranking is None:
            pipeline = self._profiles.pipeline(pod.profile)
            if pipeline is None:
                return _NO_ENTRIES
            judge = self._judges.get(pod)
            if judge is None:
                judge = self._judges[pod] = Judge(pod, pipeline, self._cluster, times)
            if judge.veto:
                return _NO_ENTRIES
            wanted = None if judge.named else self._sampler.part(pipeline.profile.sampling)
            if wanted is not None:
                return self._list_sample(judge, wanted, times)
            ranking = self._rankings[pod] = self._rank_all(judge, times)
        # A ranking is as large as the shard, so it is kept only while a pod still needs it.
        self._to_come[pod] -= 1
        if not self._to_come[pod]:
            del self._rankings[pod]
        return list_best(*ranking, self._listed)

    def _rank_all(self, judge: Judge, times: Times) -> _Ranking:
        nodes = NodeSet(self._cluster, judge.named[1]) if judge.named else self._shard
        local, keys = _divide(judge.filters, "filter_classes", nodes, times)
        times[EXAMINED] += nodes.size if judge.named else len(self._cluster.nodes)
        if judge.named:
            keys.append(np.arange(nodes.size))
        return _rank(judge, nodes, judge.filter(nodes, times, local), keys, times)

    def _list_sample(self, judge: Judge, wanted: int, times: Times) -> Ints:
        if not wanted:
            return _NO_ENTRIES

        def passes(window: NodeSet) -> Mask:
            times[EXAMINED] += window.size
            local, _ = _divide(judge.filters, "filter_classes", window, times)
            return judge.filter(window, times, local)

        nodes = self._sampler.draw(self._cluster, wanted, passes)
        _, keys = _divide(judge.filters, "filter_classes", nodes, times)
        ranking = _rank(judge, nodes, nodes.present(), keys, times)
        entries = list_best(*ranking, self._listed)
        # If all of the sample is listed, earlier pods may still have left room on it.
        return entries if len(entries) else list_best(*ranking, np.zeros_like(self._listed))


def _rank(
    judge: Judge, nodes: NodeSet, feasible: Mask, keys: list[NDArray[Any]], times: Times
) -> _Ranking:
    times[FEASIBLE] += int(np.count_nonzero(feasible))
    local, score_keys = _divide(judge.scorers(times), "score_classes", nodes, times)
    totals = judge.totals(nodes, feasible, times, local)
    return _Ranking(nodes, totals, *number_classes(keys + score_keys, feasible))


def _divide(
    stages: list[Prepared], method: str, nodes: NodeSet, times: Times
) -> tuple[list[Prepared], list[NDArray[Any]]]:
    """The stages that a worker can run, and the class keys of those that it cannot."""
    local, keys = [], []
    for prepared in stages:
        stage, state = prepared
        if stage.is_local:
            local.append(prepared)
            continue
        started = clock()
        try:
            found = getattr(stage.plugin, method)(state, nodes)
        except Exception as error:
            raise stage.failed(error) from error
        if found is None:
            local.append(prepared)
        else:
            keys.extend(found)
            times[stage.slot] += clock() - started
    return local, keys
