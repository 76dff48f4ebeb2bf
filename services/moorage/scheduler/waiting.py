"""The one index of what waits outside the active queue, for what, and who has a chance first."""

import heapq
from bisect import bisect_left, insort
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import islice, takewhile
from typing import NamedTuple

from moorage.cluster.changes import Event
from moorage.framework.outcomes import Failure
from moorage.framework.plugin import Plugin
from moorage.framework.profiles import Profiles
from moorage.framework.stopwatch import clock
from moorage.scheduler.capacity import evicts_below
from moorage.scheduler.gangs import Gang
from moorage.scheduler.parked import (
    Bucket,
    BucketKey,
    HintTimes,
    ParkedGroup,
    Refresh,
    by_rank,
    place_in,
)
from moorage.scheduler.unit import Unit

TIMED_OUT, RECONFIGURED, BACKED_OFF = (
    "UnschedulableTimeout",
    "ConfigurationChange",
    "BackoffComplete",
)


class _Wait(NamedTuple):
    unit: Unit
    group: ParkedGroup | None
    """None unless it is parked."""
    time: float | None
    """When it was parked, or when its backoff ends. None if it is due."""


class WaitingUnits:
    """A unit is parked until a change gives it a chance, backs off until a time, or is due.

    It stays here, and in its queue in the store, until its turn. So waking takes no write, and
    once the first units have used up the room, the others are never tried.
    """

    def __init__(self, profiles: Profiles) -> None:
        self.last_seen: dict[str, int] = {}
        """For each kind of change, the `mark` at which one was last seen."""
        self.mark = 0
        self.may_have_freed_room = False
        """Whether any change was more than a new pod. The reader clears it."""
        self.event_times: defaultdict[str, list[int]] = defaultdict(list)
        self.hint_times: HintTimes = defaultdict(list)
        """Both in nanoseconds, for the reader to clear."""
        self._profiles = profiles
        self._places: dict[str, _Wait] = {}
        """By the unit's name, oldest first."""
        self._buckets: dict[BucketKey, Bucket] = {}
        self._due: list[Unit] = []
        """Those that are to be tried whatever their chances, by rank."""
        self._backoffs: list[tuple[float, str]] = []
        self._outdated: set[BucketKey] = set()
        """The buckets in which sifting again may rule out more, since room has been taken."""
        self._now = self._last_look = self._last_flush = 0.0

    def __contains__(self, name: str) -> bool:
        return name in self._places

    @property
    def next_backoff_end(self) -> float | None:
        return self._backoffs[0][0] if self._backoffs else None

    def by_plugin(self) -> Counter[tuple[str, str]]:
        """How many pods each plugin of each profile holds back."""
        counts: Counter[tuple[str, str]] = Counter()
        for key, bucket in self._buckets.items():
            pods = sum(len(unit.pods) for unit in bucket.units)
            counts.update({(plugin, key.profile): pods for plugin in key.rejected_by})
        return counts

    def wakes_on(self, unit: Unit, failure: Failure) -> frozenset[Event]:
        events = [plugin.wakes_on for plugin in self._plugins(unit, failure).values()]
        return frozenset().union(
            *events, [] if self._profiles.cluster.nodes else [Event.NODE_ADDED]
        )

    def park(
        self,
        unit: Unit,
        failure: Failure,
        variants: Sequence[Unit] | None = None,
        below: int | None = None,
    ) -> None:
        """For a unit that has failed as things stand. It may evict pods `below` a priority."""
        self.show_changes()
        self.forget(unit.name)
        needs, shape = self._needs(unit, failure), unit.pods[0].shape
        below = evicts_below(unit, self._profiles) if below is None else below
        events = self.wakes_on(unit, failure)
        key = BucketKey(shape.profile, failure.rejected_by, events, tuple(needs), below)
        if (bucket := self._buckets.get(key)) is None:
            bucket = self._buckets[key] = Bucket(key, self._plugins(unit, failure), self._profiles)
        # One replica's failure speaks for the others, unless a plugin turned that very pod away.
        is_replica = (unit.gang is None or unit.gang.kind == "Pod") and not failure.had_node
        alike = (
            (unit.pods[0].info.shape, failure.rejection, unit.rank[1]) if is_replica else unit.name
        )
        if (group := bucket.groups.get(alike)) is None:
            group = ParkedGroup(bucket, alike, rejection=failure.rejection)
            bucket.add_group(group, list(needs.values()))
        group.variants = [unit] if variants is None else variants
        bucket.add(unit, group)
        self._places[unit.name] = _Wait(unit, group, self._now)

    def wake(self, unit: Unit, cause: str = "") -> None:
        """Has a unit tried at its turn, whatever its chances."""
        self.forget(unit.name)
        unit.woken_by = cause or unit.woken_by
        insort(self._due, unit, key=by_rank)
        self._places[unit.name] = _Wait(unit, None, None)

    def back_off(self, unit: Unit, until: float) -> None:
        self.forget(unit.name)
        insort(self._backoffs, (until, unit.name))
        self._places[unit.name] = _Wait(unit, None, until)

    def forget(self, name: str) -> None:
        if (place := self._places.pop(name, None)) is None:
            return
        unit, group, time = place
        if group is not None:
            group.bucket.remove(unit, group)
            if not group.bucket.units:
                del self._buckets[group.bucket.key]
        elif time is None:
            del self._due[place_in(self._due, unit)]
        else:
            del self._backoffs[bisect_left(self._backoffs, (time, name))]

    def first(self) -> Unit | None:
        """The first unit that may have a chance. `has_chance` tells for sure."""
        self.show_changes()
        first = self._due[0] if self._due else None
        for bucket in self._buckets.values():
            if bucket.needs_sifting:
                bucket.sift()
            if bucket.awake and (first is None or bucket.first().rank < first.rank):
                first = bucket.first()
        return first

    def upcoming(self, limit: int) -> list[Unit]:
        """`first`, and those that would follow it."""
        if self.first() is None:
            return []
        lines = [bucket.upcoming(limit) for bucket in self._buckets.values() if bucket.awake]
        return list(islice(heapq.merge(self._due, *lines, key=by_rank), limit))

    def has_chance(self, unit: Unit, refresh: Refresh) -> bool:
        """For the `first` unit. Without one, it and its like stay parked until the next change."""
        group = self._places[unit.name].group
        if group is None:
            return True
        if not (bucket := group.bucket).is_awake(group):
            return False
        started, latest = clock(), bucket.changes[-1].event
        cause = bucket.chance(group, self.hint_times, refresh)
        self.event_times[cause or latest].append(clock() - started)
        if cause is None:
            bucket.rest(group)
            bucket.needs_sifting |= bucket.key in self._outdated and bool(bucket.awake)
            self._outdated.discard(bucket.key)
            return False
        unit.woken_by = cause
        return True

    def wake_all_with_a_chance(self, refresh: Refresh) -> None:
        """Has them all tried, so that those which then lose the room get a new message too."""
        woken = []
        while unit := self.first():
            if self.has_chance(unit, refresh):
                woken.append(unit)
                self.forget(unit.name)
        for unit in woken:
            self.wake(unit)

    def look_again(self) -> None:
        """Lets parked units see the pods that were placed since, which some may be waiting for."""
        self.show_changes()
        for bucket in self._buckets.values():
            bucket.needs_sifting |= bool(bucket.changes) and not bucket.awake

    def tick(self, now: float) -> None:
        config, self._now = self._profiles.config, now
        if now - self._last_look >= config.backoff_flush:
            self._last_look = now
            self.look_again()
        if now - self._last_flush >= config.unschedulable_flush:
            # The safety net: units that have been parked for too long are tried whatever happened.
            self._last_flush, oldest = now, now - config.max_unschedulable
            for unit, _ in list(takewhile(lambda each: each[1] <= oldest, self._parked())):
                self.wake(unit, TIMED_OUT)

    def end_backoffs(self, now: float) -> list[Gang]:
        """Returns the gangs among them, which must be reconciled before they are tried."""
        gangs = []
        while self._backoffs and self._backoffs[0][0] <= now:
            unit = self._places[self._backoffs[0][1]].unit
            if unit.gang:
                gangs.append(unit.gang)
                self.forget(unit.name)
            else:
                self.wake(unit, BACKED_OFF)
        return gangs

    def wake_parked(self, cause: str) -> None:
        for unit, _ in self._parked():
            self.wake(unit, cause)

    def configure(self, profiles: Profiles) -> None:
        self.wake_parked(RECONFIGURED)
        self._profiles = profiles
        self.mark = self.last_seen[RECONFIGURED] = self.mark + 1

    def show_changes(self) -> None:
        """Takes over the cluster's recorded changes. Never call it during a trial."""
        if changes := self._profiles.cluster.changes:
            self._profiles.cluster.changes = []
            self.mark += 1
            events = {change.event for change in changes}
            self.last_seen |= dict.fromkeys(events, self.mark)
            self.may_have_freed_room |= events != {Event.POD_ADDED}
            self._outdated = set(self._buckets)
            for bucket in self._buckets.values():
                bucket.show(changes)

    def _parked(self) -> list[tuple[Unit, float]]:
        """Each with the time since which it is, oldest first."""
        return [(unit, time or 0.0) for unit, group, time in self._places.values() if group]

    def _plugins(self, unit: Unit, failure: Failure) -> dict[str, Plugin]:
        """A reservation can outlast the profile or the plugin that ends up refusing it."""
        pipelines = map(self._profiles.usable, {pod.shape.profile for pod in unit.pods})
        known = [pipeline.plugins for pipeline in pipelines if pipeline]
        return {name: each[name] for each in known for name in failure.rejected_by if name in each}

    def _needs(self, unit: Unit, failure: Failure) -> dict[str, int]:
        """What even its smallest pod needs of a node, if lack of that is among its reasons."""
        if unit.min_resources or failure.rejection:
            return {}
        each = [
            pipeline.needs(shape, failure.rejected_by) if pipeline else {}
            for shape in {pod.shape for pod in unit.pods}
            for pipeline in [self._profiles.usable(shape.profile)]
        ]
        return {name: min(needs.get(name, 0) for needs in each) for name in sorted(each[0])}
