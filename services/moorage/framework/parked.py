"""The pods that fit nowhere, and which of them a change gives a chance.

For a parked pod, every node fails at least one of the plugins that rejected it. So only those
plugins' events can matter, and after one, it is enough to ask those plugins again.
"""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice, takewhile

import numpy as np

from moorage.cluster.arrays import Ints
from moorage.cluster.changes import Change, Event
from moorage.cluster.node_set import NodeSet
from moorage.framework.diagnosis import Veto
from moorage.framework.judge import Judge
from moorage.framework.outcomes import Failure
from moorage.framework.plugin import Plugin
from moorage.framework.post_filter import NO_NODES
from moorage.framework.profiles import Profiles
from moorage.framework.stopwatch import clock, untimed
from moorage.objects.shape import PodShape

log = logging.getLogger(__name__)

# Past this many, looking at each change costs more than looking at all nodes.
_MAX_CHANGES = 2048


HintTimes = defaultdict[tuple[str, str, bool], list[int]]
"""Nanoseconds by plugin, event and answer."""


@dataclass(slots=True, eq=False)
class _Bucket:
    """The parked pods of one profile that the same plugins rejected."""

    key: tuple[str, frozenset[str], frozenset[Event]]
    plugins: dict[str, Plugin]
    groups: dict[tuple[PodShape, Veto | None], "_Group"] = field(default_factory=dict)
    changes: list[Change] = field(default_factory=list)
    dropped: int = 0
    """How many changes came before the first that is kept."""

    @property
    def end(self) -> int:
        return self.dropped + len(self.changes)


@dataclass(slots=True, eq=False)
class _Group:
    """The pods of one shape in a bucket, which all have a chance or none has."""

    bucket: _Bucket
    shape: PodShape
    veto: Veto | None
    seen: int
    """How many of the bucket's changes are known not to help."""
    pods: dict[str, int] = field(default_factory=dict)
    """Oldest first, each with how many of the bucket's changes came before its attempt."""

    def older_than(self, end: int) -> Iterator[str]:
        return takewhile(lambda key: self.pods[key] < end, self.pods)


class ParkedPods:
    """Pods are known by their keys. Valid for as long as the configuration is."""

    def __init__(self, profiles: Profiles) -> None:
        self._profiles = profiles
        self._buckets: dict[tuple[str, frozenset[str], frozenset[Event]], _Bucket] = {}
        self._groups: dict[str, _Group] = {}
        self._round: list[_Group] = []
        """The groups that have changes to look at, with the next one last."""
        self._event_times: defaultdict[str, list[int]] = defaultdict(list)
        self._hint_times: HintTimes = defaultdict(list)
        self._round_is_stale = False
        """Whether changes have come since it began."""

    def __contains__(self, key: str) -> bool:
        return key in self._groups

    @property
    def has_unseen_changes(self) -> bool:
        return any(bucket.changes for bucket in self._buckets.values())

    def by_plugin(self) -> Counter[tuple[str, str]]:
        """How many pods each plugin of each profile holds back."""
        counts: Counter[tuple[str, str]] = Counter()
        for (profile, rejected_by, _), bucket in self._buckets.items():
            pods = sum(len(group.pods) for group in bucket.groups.values())
            counts.update({(plugin, profile): pods for plugin in rejected_by})
        return counts

    def take_times(self) -> tuple[dict[str, list[int]], HintTimes]:
        """What each decision, by event, and each hint has cost since the last call."""
        times = self._event_times, self._hint_times
        self._event_times, self._hint_times = defaultdict(list), defaultdict(list)
        return times

    def wakes_on(self, shape: PodShape, failure: Failure) -> frozenset[Event]:
        if failure is NO_NODES:
            return frozenset([Event.NODE_ADDED])
        plugins = self._plugins(shape, failure).values()
        return frozenset().union(*(plugin.wakes_on for plugin in plugins))

    def park(self, key: str, shape: PodShape, failure: Failure) -> None:
        """The pod must have failed after all changes shown so far, and before any to come."""
        bucket_key = shape.profile, failure.rejected_by, self.wakes_on(shape, failure)
        bucket = self._buckets.get(bucket_key)
        if bucket is None:
            bucket = self._buckets[bucket_key] = _Bucket(bucket_key, self._plugins(shape, failure))
        group = bucket.groups.get((shape, failure.veto))
        if group is None:
            group = _Group(bucket, shape, failure.veto, bucket.end)
            bucket.groups[shape, failure.veto] = group
        group.pods[key] = bucket.end
        self._groups[key] = group

    def forget(self, key: str) -> None:
        group = self._groups.pop(key, None)
        if group is not None:
            del group.pods[key]
            if not group.pods:
                del group.bucket.groups[group.shape, group.veto]
            if not group.bucket.groups:
                del self._buckets[group.bucket.key]

    def show(self, changes: list[Change]) -> None:
        for (_, _, events), bucket in self._buckets.items():
            if awaited := [change for change in changes if change.event in events]:
                bucket.changes += awaited
                self._round_is_stale = True
            if len(bucket.changes) > _MAX_CHANGES:
                bucket.dropped, bucket.changes = bucket.end - 1, bucket.changes[-1:]

    def wake(self, limit: int | None, nanoseconds: int | None) -> list[tuple[str, Event]]:
        """Unparks pods that have a chance, highest priority first, each with the event behind it.

        Pods beyond the limits stay, and are looked at by a later call as things stand by then.
        """
        deadline = None if nanoseconds is None else clock() + nanoseconds
        if not self._round:
            self._round_is_stale = False
            self._round = sorted(self._behind(), key=lambda group: -group.shape.priority)[::-1]
        woken: list[tuple[str, Event]] = []
        scopes: dict[tuple[_Bucket, int], _Scope] = {}
        while self._round and len(woken) != limit:
            group = self._round[-1]
            if group.pods and (cause := self._chance(group, scopes)):
                room, end = None if limit is None else limit - len(woken), group.bucket.end
                for key in list(islice(group.older_than(end), room)):
                    self.forget(key)
                    woken.append((key, cause))
                if any(group.older_than(end)):
                    # The rest must not take new room before pods of higher priority have seen it.
                    if self._round_is_stale:
                        self._round = []
                    break
            group.seen = group.bucket.end
            self._round.pop()
            if deadline is not None and clock() > deadline:
                break
        if not self._round:
            for bucket in self._buckets.values():
                _trim(bucket)
        return woken

    def _plugins(self, shape: PodShape, failure: Failure) -> dict[str, Plugin]:
        """A reservation can outlast the profile or the plugin that ends up refusing it."""
        if shape.profile in self._profiles.broken:
            return {}
        pipeline = self._profiles.pipeline(shape.profile)
        plugins = pipeline.plugins if pipeline else {}
        return {name: plugins[name] for name in failure.rejected_by if name in plugins}

    def _behind(self) -> Iterator[_Group]:
        for bucket in self._buckets.values():
            if bucket.changes:
                yield from (group for group in bucket.groups.values() if group.seen < bucket.end)

    def _chance(self, group: _Group, scopes: dict[tuple[_Bucket, int], "_Scope"]) -> Event | None:
        bucket, started, cause = group.bucket, clock(), None
        if (bucket, group.seen) not in scopes:
            scopes[bucket, group.seen] = _Scope(bucket, group.seen, self._profiles)
        try:
            cause, rows = scopes[bucket, group.seen].for_pod(group.shape, self._hint_times)
            return cause if cause and self._passes(group, rows) else None
        except Exception:
            # An attempt will show the error to the pod's owner, if it happens again there.
            log.exception("a plugin failed while deciding whether to wake pods")
            return bucket.changes[-1].event
        finally:
            self._event_times[cause or bucket.changes[-1].event].append(clock() - started)

    def _passes(self, group: _Group, rows: Ints | None) -> bool:
        cluster, times = self._profiles.cluster, untimed()
        pipeline = self._profiles.pipeline(group.shape.profile)
        assert pipeline is not None
        judge = Judge(group.shape, pipeline, cluster, times)
        if judge.veto or group.veto:
            return judge.veto != group.veto
        if judge.named:
            rows = judge.named[1] if rows is None else np.intersect1d(rows, judge.named[1])
        filters = judge.filters_of(group.bucket.plugins)
        nodes = NodeSet(cluster, rows)
        if np.count_nonzero(judge.filter(nodes, times, filters)):
            return True
        for stage in pipeline.post_filters:
            emptied = stage.plugin.at_best(group.shape, nodes)
            if emptied and np.count_nonzero(judge.filter(emptied, times, filters)):
                return True
        return False


class _Scope:
    """The nodes on which a bucket's changes, from some point on, could have helped a pod."""

    def __init__(self, bucket: _Bucket, seen: int, profiles: Profiles) -> None:
        self._known = profiles.cluster.nodes.rows
        self._hinted: list[tuple[str, Plugin, list[Change]]] = []
        self._cause: Event | None = None
        self._names: set[str] | None = set()
        changes = bucket.changes[max(seen - bucket.dropped, 0) :]
        if seen < bucket.dropped or not bucket.plugins:
            self._cause, self._names = changes[-1].event, None
        # What needs no hint is the same for every shape, so it is worked out once.
        for name, plugin in sorted(bucket.plugins.items()):
            awaited = [change for change in changes if change.event in plugin.wakes_on]
            if plugin.overrides("hint"):
                self._hinted.append((name, plugin, awaited))
            else:
                self._cause, self._names = _widen(self._cause, self._names, plugin, awaited)
        self._rows = self._rows_of(self._names)

    def for_pod(self, pod: PodShape, times: HintTimes) -> tuple[Event | None, Ints | None]:
        """An event that may have helped, if any, and the rows to look at, or None for all."""
        cause, names = self._cause, self._names
        for name, plugin, changes in self._hinted:
            helpful = _helpful(name, plugin, pod, changes, times)
            cause, names = _widen(cause, names, plugin, helpful)
        return cause, self._rows if names is self._names else self._rows_of(names)

    def _rows_of(self, names: set[str] | None) -> Ints | None:
        if names is None:
            return None
        return np.array([self._known[name] for name in names if name in self._known], np.int64)


def _helpful(
    name: str, plugin: Plugin, pod: PodShape, changes: list[Change], times: HintTimes
) -> Iterator[Change]:
    for change in changes:
        started = clock()
        helps = bool(plugin.hint(pod, change))
        spent = clock() - started
        times[name, change.event, helps].append(spent)
        if helps:
            yield change


def _widen(
    cause: Event | None, names: set[str] | None, plugin: Plugin, changes: Iterable[Change]
) -> tuple[Event | None, set[str] | None]:
    if names is None:
        return cause, None
    more, is_local = set(), plugin.node_local
    for change in changes:
        cause = change.event
        if not (is_local and change.node):
            return cause, None
        more.add(change.node)
    return cause, names | more if more else names


def _trim(bucket: _Bucket) -> None:
    if bucket.changes:
        seen = min(group.seen for group in bucket.groups.values())
        if seen > bucket.dropped:
            bucket.dropped, bucket.changes = seen, bucket.changes[seen - bucket.dropped :]
