"""Units that fit nowhere, grouped so that a change is held against many of them at once.

For a parked pod, every node fails at least one of the plugins that rejected it. So only those
plugins' events can matter, and after one, it is enough to ask those plugins again.
"""

import logging
from array import array
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from moorage.cluster.arrays import Ints, Mask
from moorage.cluster.changes import Change, Event
from moorage.cluster.free import free_amounts
from moorage.cluster.kernel import kernel
from moorage.cluster.node_set import NodeSet
from moorage.framework.cycle_state import CycleState
from moorage.framework.diagnosis import PreFilterStatus
from moorage.framework.plugin import Plugin
from moorage.framework.profiles import Profiles
from moorage.framework.stopwatch import clock, untimed
from moorage.objects.shape import PodShape
from moorage.scheduler.capacity import Capacity, slots_below
from moorage.scheduler.unit import Unit

log = logging.getLogger(__name__)

# Past this many, looking at each change costs more than looking at all nodes.
_MAX_CHANGES = 2048
_MAX_COMPARISONS = 4_000_000
_NEVER = np.iinfo(np.int64).max

by_rank = attrgetter("rank")

HintTimes = defaultdict[tuple[str, str, bool], list[int]]
"""Nanoseconds by plugin, event and answer."""
Refresh = Callable[[Unit], Unit]
"""Gives a parked unit as it would be tried now."""


class BucketKey(NamedTuple):
    profile: str
    rejected_by: frozenset[str]
    events: frozenset[Event]
    resources: tuple[str, ...]
    """Those that a node must have free for the rejecting plugins to pass it."""
    evicts_below: int


@dataclass(slots=True, eq=False)
class ParkedGroup:
    """Like units, which all have a chance or none has."""

    bucket: "Bucket"
    key: Hashable = None
    variants: Sequence[Unit] = ()
    """One of its units, with each choice of flavors."""
    rejection: PreFilterStatus | None = None
    row: int = 0
    units: list[Unit] = field(default_factory=list)
    """By rank."""


class Bucket:
    """The parked groups that the same plugins rejected, and the changes that they have not seen."""

    def __init__(self, key: BucketKey, plugins: dict[str, Plugin], profiles: Profiles) -> None:
        self.key = key
        self.groups: dict[Hashable, ParkedGroup] = {}
        self.units: list[Unit] = []
        """Those of all groups, by rank."""
        self.awake = 0
        """How many groups `sift` has not ruled out."""
        self.changes: list[Change] = []
        self.needs_sifting = False
        self._plugins, self._profiles = plugins, profiles
        self._unit_rows = array("q")
        """The row of each unit's group. Columns by row let a kernel go through all of them."""
        self._free_rows: list[int] = []
        self._needs: Ints = np.zeros((4, len(key.resources)), np.int64)
        self._seen: Ints = np.full(4, _NEVER)
        """How many of the changes are known not to help."""
        self._is_awake: Mask = np.zeros(4, np.bool_)
        self._first: Unit | None = None
        self._dropped = self._lost = self._sifted = 0
        """Counts of changes: before those kept, dropped without being seen, and sifted."""
        self._scopes: dict[int, _Scope] = {}

    @property
    def end(self) -> int:
        return self._dropped + len(self.changes)

    def add_group(self, group: ParkedGroup, needs: Sequence[int]) -> None:
        group.row = self._free_rows.pop() if self._free_rows else len(self.groups)
        if group.row == len(self._seen):
            self._needs = np.concatenate([self._needs, np.zeros_like(self._needs)])
            self._seen = np.concatenate([self._seen, np.full_like(self._seen, _NEVER)])
            self._is_awake = np.concatenate([self._is_awake, np.zeros_like(self._is_awake)])
        self.groups[group.key], self._needs[group.row] = group, needs

    def add(self, unit: Unit, group: ParkedGroup) -> None:
        """For a unit that has just failed, which speaks for its whole group."""
        self.rest(group)
        insort(group.units, unit, key=by_rank)
        at = bisect_left(self.units, unit.rank, key=by_rank)
        self.units.insert(at, unit)
        self._unit_rows.insert(at, group.row)

    def remove(self, unit: Unit, group: ParkedGroup) -> None:
        del group.units[place_in(group.units, unit)]
        at, self._first = place_in(self.units, unit), None
        del self.units[at], self._unit_rows[at]
        if not group.units:
            del self.groups[group.key]
            self.rest(group)
            self._seen[group.row] = _NEVER
            self._free_rows.append(group.row)

    def is_awake(self, group: ParkedGroup) -> bool:
        return bool(self._is_awake[group.row])

    def first(self) -> Unit:
        """Of those that are awake, if any are."""
        self._first = self._first or self.upcoming(1)[0]
        return self._first

    def upcoming(self, limit: int) -> list[Unit]:
        """The first units of the groups that are awake."""
        places = _first_awake(self._unit_rows, self._is_awake, min(limit, len(self.units)))
        return [self.units[at] for at in places.tolist()]

    def rest(self, group: ParkedGroup) -> None:
        """Notes that no change so far helps the group."""
        self._seen[group.row] = self.end
        if self._is_awake[group.row]:
            self._is_awake[group.row], self.awake, self._first = False, self.awake - 1, None
        self._trim()

    def show(self, changes: list[Change]) -> None:
        """A new pod frees no room, so it is left until the bucket is sifted for another reason."""
        if awaited := [change for change in changes if change.event in self.key.events]:
            self.changes += awaited
            self.needs_sifting |= any(change.event is not Event.POD_ADDED for change in awaited)
            self._scopes.clear()
        if len(self.changes) > _MAX_CHANGES:
            self._dropped = self._lost = self.end - 1
            self.changes = self.changes[-1:]

    def sift(self) -> None:
        """Wakes all groups but those that lack the resources on the changed nodes."""
        self.needs_sifting, self._sifted, self._first = False, self.end, None
        self.awake = _sift(self._needs, self._seen, self._sifted, self._free(), self._is_awake)
        self._trim()

    def chance(self, group: ParkedGroup, hint_times: HintTimes, refresh: Refresh) -> Event | None:
        """The event that gives the group a chance as things stand, if one does."""
        seen = self._seen.item(group.row)
        try:
            # Of lone replicas, only the first may hold room.
            is_lone = group.variants and group.variants[0].gang is None
            for unit in map(refresh, group.units[:1] if is_lone else group.variants):
                for shape in dict.fromkeys(pod.shape for pod in unit.pods):
                    cause, rows = self._scope(seen).for_pod(shape, hint_times)
                    if cause is None:
                        continue
                    if self._holds_gang(unit) if unit.gang else self._passes(group, unit, rows):
                        return cause
                    break
            return None if group.variants else self.changes[-1].event
        except Exception:
            # An attempt will show the error to the pod's owner, if it happens again there.
            log.exception("a plugin failed while deciding whether to wake pods")
            return self.changes[-1].event

    def _scope(self, seen: int) -> "_Scope":
        seen = max(seen, self._dropped) if seen >= self._lost else -1
        if seen not in self._scopes:
            changes = self.changes[max(seen - self._dropped, 0) :]
            self._scopes[seen] = _Scope(changes, self._plugins, seen < 0, self._profiles)
        return self._scopes[seen]

    def _free(self) -> Ints:
        """A line for each node on which the changes may have helped, with what it has free."""
        cluster, resources = self._profiles.cluster, self.key.resources
        if not (self.changes and resources):
            return np.zeros((1 if self.changes else 0, len(resources)), np.int64)
        rows = self._scope(0).widest_rows
        gone = slots_below(cluster, self.key.evicts_below, rows)
        free = free_amounts(cluster, resources, gone).T
        return np.ascontiguousarray(free if rows is None else free[rows])

    def _holds_gang(self, unit: Unit) -> bool:
        gone = slots_below(self._profiles.cluster, self.key.evicts_below)
        return Capacity(unit, self._profiles, self._plugins).suffices(gone)

    def _passes(self, group: ParkedGroup, unit: Unit, rows: Ints | None) -> bool:
        cluster, times, pod = self._profiles.cluster, untimed(), unit.pods[0].info
        pipeline = self._profiles.pipeline(pod.shape.profile)
        if pipeline is None:
            return False
        cycle_state = CycleState(unit.pods[0].shape, pipeline, cluster, times)
        if cycle_state.rejection or group.rejection:
            return cycle_state.rejection != group.rejection
        if cycle_state.named:
            rows = (
                cycle_state.named[1] if rows is None else np.intersect1d(rows, cycle_state.named[1])
            )
        filters, nodes = cycle_state.filters_of(self._plugins), NodeSet(cluster, rows)
        emptied = (stage.plugin.at_best(pod, nodes) for stage in pipeline.post_filters)
        return bool(np.count_nonzero(cycle_state.filter(nodes, times, filters))) or any(
            each and each.size and np.count_nonzero(cycle_state.filter(each, times, filters))
            for each in emptied
        )

    def _trim(self) -> None:
        if not self.awake and self._sifted > self._dropped:
            del self.changes[: self._sifted - self._dropped]
            self._dropped, self._lost = self._sifted, 0
            self._scopes.clear()


class _Scope:
    """The nodes on which some changes could have helped a pod that these plugins rejected."""

    def __init__(
        self,
        changes: list[Change],
        plugins: dict[str, Plugin],
        is_partial: bool,
        profiles: Profiles,
    ) -> None:
        self._known = profiles.cluster.nodes.rows
        self._hinted: list[tuple[str, Plugin, list[Change]]] = []
        self._cause: Event | None = None
        self._names: set[str] | None = set()
        if is_partial or not plugins:
            self._cause, self._names = changes[-1].event, None
        # What needs no hint is the same for every shape, so it is worked out once.
        for name, plugin in sorted(plugins.items()):
            awaited = [change for change in changes if change.event in plugin.wakes_on]
            if plugin.overrides("hint"):
                self._hinted.append((name, plugin, awaited))
            else:
                self._cause, self._names = _widen(self._cause, self._names, plugin, awaited)

    @property
    def widest_rows(self) -> Ints | None:
        """As if every hint were yes."""
        names = self._names
        for _, plugin, changes in self._hinted:
            names = _widen(None, names, plugin, changes)[1]
        return self._rows_of(names)

    def for_pod(self, pod: PodShape, times: HintTimes) -> tuple[Event | None, Ints | None]:
        """An event that may have helped, if any, and the rows to look at, or None for all."""
        cause, names = self._cause, self._names
        for name, plugin, changes in self._hinted:
            cause, names = _widen(cause, names, plugin, _helpful(name, plugin, pod, changes, times))
        return cause, self._rows_of(names) if cause else None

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


def place_in(units: list[Unit], unit: Unit) -> int:
    """For a list that is sorted by rank."""
    return units.index(unit, bisect_left(units, unit.rank, key=by_rank))


@kernel("int64[:, ::1], Ints, int64, int64[:, ::1], Mask")
def _sift(needs: Ints, seen: Ints, end: int, free: Ints, is_awake: Mask) -> int:
    """Wakes the rows that have not seen all changes, and whose needs some line of `free` meets."""
    resources, lines, awake = needs.shape[1], 0, 0
    least, useful = np.full(resources, _NEVER), np.empty_like(free)
    for row in range(len(needs)):
        for at in range(resources if seen[row] < end else 0):
            least[at] = min(least[at], needs[row, at])
    for line in range(len(free)):
        is_useful = True
        for at in range(resources):
            useful[lines, at] = free[line, at]
            is_useful &= free[line, at] >= least[at]
        lines += is_useful
    if lines * needs.size > _MAX_COMPARISONS:
        for line in range(1, lines):
            for at in range(resources):
                useful[0, at] = max(useful[0, at], useful[line, at])
        lines = 1
    for row in range(len(needs)):
        fits = False
        for line in range(lines if seen[row] < end else 0):
            fits = True
            for at in range(resources):
                fits &= needs[row, at] <= useful[line, at]
            if fits:
                break
        is_awake[row] = fits
        awake += fits
    return awake


@kernel("Words, Mask, int64")
def _first_awake(rows: Any, is_awake: Mask, limit: int) -> Ints:
    places, found = np.empty(limit, np.int64), 0
    for at in range(len(rows)):
        if found == limit:
            break
        if is_awake[rows[at]]:
            places[found] = at
            found += 1
    return places[:found]
