"""Counts how many pods the nodes could hold, which costs far less than placing them.

A count is never too low, so a unit that it rules out cannot fit.
"""

from collections import Counter
from collections.abc import Container, Mapping

import numpy as np

from moorage.cluster.arrays import Ints
from moorage.cluster.assigned_pods import GANG, NO_ROW, PRIORITY, ROW
from moorage.cluster.changes import Event
from moorage.cluster.domains import DomainTree
from moorage.cluster.free import free_amounts
from moorage.cluster.node_set import NodeSet
from moorage.cluster.state import Cluster
from moorage.framework.cycle_state import CycleState
from moorage.framework.plugin import Plugin
from moorage.framework.profiles import Pipeline, PluginError, Profiles
from moorage.framework.stopwatch import untimed
from moorage.objects.shape import PodShape
from moorage.scheduler.likeness import models_of
from moorage.scheduler.unit import PodSetTopology, Unit

NOTHING_EVICTED, ALL_EVICTED = -(2**62), 2**62
"""Bounds for the priority below which pods may be evicted."""
_POD_EVENTS = frozenset([Event.POD_ADDED, Event.POD_DELETED])
_MOST_ON_A_NODE = 2**20


def evicts_below(unit: Unit, profiles: Profiles) -> int:
    """The priority below which the unit's pods could preempt others."""
    priorities = [
        shape.priority
        for shape in {pod.shape for pod in unit.pods}
        if shape.may_preempt
        and (pipeline := profiles.usable(shape.profile))
        and pipeline.post_filters
    ]
    return max(priorities, default=NOTHING_EVICTED)


def preemptible_by(unit: Unit, profiles: Profiles) -> Ints:
    """The slots of the pods that the unit could preempt. Between queues, only quota evicts."""
    cluster = profiles.cluster
    slots = slots_below(cluster, evicts_below(unit, profiles))
    if unit.gang and unit.gang.demand.queue:
        slots = slots[~cluster.gangs.is_queued[cluster.assigned_pods.slots[slots, GANG]]]
    return slots


def slots_below(cluster: Cluster, priority: int, rows: Ints | None = None) -> Ints:
    """The slots of the pods of lower priority, on these nodes or on all."""
    table = cluster.assigned_pods.slots
    if not cluster.assigned_pods.any_below(priority):
        return np.empty(0, np.int64)
    if rows is not None:
        return cluster.pods_by_row([]).below(rows, priority)
    return np.flatnonzero((table[:, PRIORITY] < priority) & (table[:, ROW] != NO_ROW))


def replicas_by_node(
    cycle_state: CycleState,
    needs: Mapping[str, int],
    eligible: Ints,
    gone: Ints | None = None,
    wanted: int = 1,
    plugins: Container[str] | None = None,
) -> Ints:
    """At most how many replicas each row holds, if `wanted` are placed. `eligible` is 0 or 1."""
    cluster, shape, nodes = cycle_state.cluster, cycle_state.pod, NodeSet(cycle_state.cluster)
    counts, table = nodes.take(eligible) * _MOST_ON_A_NODE, cluster.resources
    for free, each in zip(free_amounts(cluster, list(needs), gone), needs.values(), strict=True):
        np.minimum(counts, np.maximum(free, 0) // each, out=counts)
    for name in cluster.devices.extended.keys() & shape.requests.keys() if needs else ():
        by_plugin = np.maximum(free_amounts(cluster, [name], gone)[0], 0) // shape.requests[name]
        np.minimum(counts, by_plugin, out=counts, where=nodes.take(table.offered(name)) > 0)
    for stage, state in cycle_state.filters_of(plugins):
        try:
            if stage.plugin.overrides("count_replicas"):
                some = NodeSet(cluster, rows := np.flatnonzero(counts))
                counts[rows] = np.minimum(
                    counts[rows], stage.plugin.count_replicas(state, some, gone)
                )
            counts = stage.plugin.limit_replicas(shape, state, counts, wanted)
        except Exception as error:
            raise stage.failed(error) from error
    return np.pad(counts, (0, len(eligible) - len(counts)))


class Capacity:
    """Counts for one unit. Valid until a node or another object changes.

    Given the names of some `plugins`, it counts as if there were no others.
    """

    def __init__(
        self, unit: Unit, profiles: Profiles, plugins: Container[str] | None = None
    ) -> None:
        self._cluster, self._unit, self._plugins = profiles.cluster, unit, plugins
        self.models = models_of(unit, profiles)
        """For each shape, the one that is counted in its place."""
        self._counts = Counter(self.models[pod.shape] for pod in unit.pods)
        self._by_shape: dict[PodShape, tuple[CycleState, Mapping[str, int], Ints]] = {}
        self.is_exact = len(self._counts) == 1 and not (unit.min_resources or unit.topology)
        """Whether only resources depend on other pods, so that a unit which is counted in fits."""
        for shape in self._counts:
            try:
                if pipeline := profiles.pipeline(shape.profile):
                    self._cycle_state(shape, pipeline)
            except PluginError:
                self.is_exact = False

    def by_node(self, shape: PodShape, gone: Ints | None = None) -> Ints:
        if (shape := self.models[shape]) not in self._by_shape:
            return np.zeros(len(self._cluster.nodes.objects), np.int64)
        cycle_state, needs, is_eligible = self._by_shape[shape]
        wanted = self._unit.minimum if len(self._counts) == 1 else 1
        try:
            counts = replicas_by_node(cycle_state, needs, is_eligible, gone, wanted, self._plugins)
        except PluginError:
            # An attempt will show the error.
            counts = is_eligible * _MOST_ON_A_NODE
        return np.minimum(counts, self._counts[shape])

    def suffices(self, gone: Ints | None = None) -> bool:
        rooms = {shape: self.by_node(shape, gone) for shape in self._counts}
        fitting = {shape: min(int(rooms[shape].sum()), n) for shape, n in self._counts.items()}
        unit = self._unit
        if sum(fitting.values()) < unit.minimum:
            return False
        spare = len(unit.pods) - unit.minimum
        return all(
            self._largest_domain(part, rooms) >= len(part.pods) - spare
            for group in unit.topology
            for part in group
            if part.required
        )

    def cycle_states(self) -> list[CycleState]:
        return [cycle_state for cycle_state, _, _ in self._by_shape.values()]

    def _largest_domain(self, part: PodSetTopology, rooms: Mapping[PodShape, Ints]) -> int:
        tree = DomainTree.of(self._cluster.nodes, part.levels)
        room = np.sum(
            [rooms[each] for each in {self.models[pod.shape] for pod in part.pods}], axis=0
        )
        return int(tree.sums(room, part.required).max(initial=0))

    def _cycle_state(self, shape: PodShape, pipeline: Pipeline) -> None:
        cycle_state = CycleState(shape, pipeline, self._cluster, untimed())
        nodes, rejection = NodeSet(self._cluster), cycle_state.rejection
        if self._plugins is not None:
            rejection = rejection if rejection and rejection.plugin in self._plugins else None
        filters = cycle_state.filters_of(self._plugins)
        fixed = [each for each in filters if not _depends_on_pods(each[0].plugin)]
        others = (stage.plugin for stage, _ in filters if _depends_on_pods(stage.plugin))
        self.is_exact &= not shape.traits and all(plugin.needs(shape) for plugin in others)
        is_eligible = cycle_state.filter(nodes, untimed(), fixed) & (rejection is None)
        if cycle_state.named:
            is_eligible &= np.isin(np.arange(nodes.size), cycle_state.named[1])
        needs = pipeline.needs(shape, self._plugins)
        self._by_shape[shape] = cycle_state, needs, is_eligible.astype(np.int64)


def _depends_on_pods(plugin: Plugin) -> bool:
    return not _POD_EVENTS.isdisjoint(plugin.wakes_on) or plugin.overrides("count_replicas")
