"""Runs a profile's plugins for one shape of pod, over whichever nodes it is given."""

from collections.abc import Container, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from moorage.cluster.arrays import Ints, Mask
from moorage.cluster.node_set import NodeSet
from moorage.cluster.state import Cluster
from moorage.config.model import Point
from moorage.framework.compiled.program import NOTHING, Program, amounts_of, run
from moorage.framework.diagnosis import Diagnosis
from moorage.framework.plugin import Fault, Refusal, Uniform, Unschedulable
from moorage.framework.preparation import Preparation, Prepared, SharedStages, prepare, with_states
from moorage.framework.profiles import Pipeline, PluginError, Stage
from moorage.framework.stopwatch import Times, clock
from moorage.objects.resource_claims import ClaimAllocation
from moorage.objects.shape import PodInfo, PodShape

Judgement = tuple[Mask, Ints, int]
"""The nodes that pass, their total scores, and how many they are."""

_PRE_FILTER = Point.PRE_FILTER
_BOOL, _INT64 = np.dtype(np.bool_), np.dtype(np.int64)
_NO_TOTALS: Ints = np.empty(0, np.int64)


class CycleState:
    """Valid until a node or another object changes, or a pod with new traits appears.

    Any method raises PluginError if a plugin fails.
    """

    __slots__ = (
        "_amounts",
        "_called_filters",
        "_called_scorers",
        "_filter_states",
        "_preparation",
        "_score_states",
        "_scorers",
        "cluster",
        "named",
        "pipeline",
        "pod",
        "rejection",
    )

    def __init__(self, pod: PodShape, pipeline: Pipeline, cluster: Cluster, times: Times) -> None:
        self.pod, self.pipeline, self.cluster = pod, pipeline, cluster
        self.named: tuple[str, Ints] | None = None
        """A plugin that narrowed the search, and the only rows worth filtering."""
        self._amounts = amounts_of(pod)
        self._preparation = Preparation.of(pod, pipeline, cluster, times)
        self._scorers: SharedStages | None = None
        self._called_filters: Sequence[Prepared] = ()
        self._called_scorers: Sequence[Prepared] = ()
        shared = self._preparation.filters
        self._filter_states, self.rejection = shared.states, shared.rejection
        if shared.to_prepare:
            self._filter_states = states = shared.states.copy()
            self.rejection = prepare(shared.to_prepare, pod, states, times) or shared.rejection
        if shared.called and not self.rejection:
            self._called_filters = called = with_states(shared.called, self._filter_states, pod)
            while called and called[0][0].point is _PRE_FILTER:
                self._narrow(*called.pop(0))

    @property
    def filters(self) -> list[Prepared]:
        """All that have something to do for the pod, in their order."""
        stages = [] if self.rejection else self._preparation.filters.stages
        prepared = with_states(stages, self._filter_states, self.pod)
        return [each for each in prepared if each[0].point is not _PRE_FILTER]

    def pre_score(self, times: Times) -> SharedStages:
        """Only its first call runs any plugin."""
        if self._scorers is None:
            pod, preparation = self.pod, self._preparation
            if (shared := preparation.scorers) is None:
                shared = SharedStages(pod, self.pipeline, self.cluster, False, times)
                preparation.scorers = shared
            states, rejection = shared.states, shared.rejection
            if shared.to_prepare:
                states = states.copy()
                rejection = prepare(shared.to_prepare, pod, states, times) or rejection
            if rejection:
                error = Unschedulable(rejection.reason)
                raise PluginError.of(rejection.plugin, Point.PRE_SCORE, error)
            if shared.called:
                self._called_scorers = with_states(shared.called, states, pod)
            self._scorers, self._score_states = shared, states
        return self._scorers

    def classes_hold(self, times: Times) -> bool:
        for shared in (self._preparation.filters, self.pre_score(times)):
            if shared.classes_hold is None:
                shared.classes_hold = _classes_hold(shared.in_merge)
            if not shared.classes_hold:
                return False
        if self._called_filters or self._called_scorers:
            return _classes_hold([*self._called_filters, *self._called_scorers])
        return True

    def judge(self, nodes: NodeSet, times: Times) -> Judgement:
        """Filters and scores a pod that has not been rejected."""
        scorers = self._scorers or self.pre_score(times)
        programs = self._preparation.filters.program(False), scorers.program(False)
        return self._judge(*programs, self._called_filters, self._called_scorers, nodes, times)

    def judge_shard(
        self, nodes: NodeSet, times: Times, are_feasible: bool = False
    ) -> tuple[Judgement, list[NDArray[Any]]]:
        """Runs the plugins that a worker can run, and returns the others' class keys too."""
        filters, scorers = self._preparation.filters, self._scorers or self.pre_score(times)
        called_filters, called_scorers = self._called_filters, self._called_scorers
        keys: list[NDArray[Any]] = []
        if filters.in_merge or called_filters:
            stages = [*filters.in_merge, *called_filters]
            called_filters = _divide(stages, "filter_classes", nodes, keys, times)
        if scorers.in_merge or called_scorers:
            stages = [*scorers.in_merge, *called_scorers]
            called_scorers = _divide(stages, "score_classes", nodes, keys, times)
        if are_feasible:
            feasible = nodes.present()
            totals = self._totals(scorers.program(True), called_scorers, nodes, feasible, times)
            return (feasible, totals, nodes.size), keys
        programs = filters.program(True), scorers.program(True)
        return self._judge(*programs, called_filters, called_scorers, nodes, times), keys

    def filter(self, nodes: NodeSet, times: Times, only: Sequence[Prepared] | None = None) -> Mask:
        if only is not None or self.rejection:
            return _call_filters(only or (), nodes, nodes.present(), times)
        program = self._preparation.filters.program(False)
        return self._filter(program, self._called_filters, nodes, times)

    def filter_shard(self, nodes: NodeSet, times: Times) -> Mask:
        """By the filters that a worker can run."""
        called = _divide(self._called_filters, "filter_classes", nodes, [], times)
        return self._filter(self._preparation.filters.program(True), called, nodes, times)

    def filters_of(self, plugins: Container[str] | None) -> list[Prepared]:
        """None stands for all plugins."""
        return [each for each in self.filters if plugins is None or each[0].name in plugins]

    def allocate_devices(
        self, pod: PodInfo, node: str, times: Times
    ) -> tuple[ClaimAllocation, ...]:
        """Raises Unschedulable too."""
        for stage in self.pipeline.allocators:
            if any(called.name == stage.name for called, _ in self._called_filters):
                started = stage.start()
                try:
                    devices: tuple[ClaimAllocation, ...] = stage.call(pod, node)
                except Unschedulable:
                    raise
                except Exception as error:
                    raise stage.failed(error) from error
                stage.stop(started, times)
                return devices
        return ()

    def totals(self, nodes: NodeSet, feasible: Mask, times: Times) -> Ints:
        """The weighted sum of the scores that can differ between nodes."""
        program = self.pre_score(times).program(False)
        return self._totals(program, self._called_scorers, nodes, feasible, times)

    def scores(self, nodes: NodeSet, feasible: Mask, times: Times) -> Iterator[tuple[str, Ints]]:
        """Each plugin's weighted scores."""
        stages, states = self.pre_score(times).stages, self._score_states
        for prepared in with_states(stages, states, self.pod):
            yield prepared[0].name, self._totals(NOTHING, [prepared], nodes, feasible, times)
        for stage in stages:
            if type(uniform := states.get(stage.name)) is Uniform:
                yield stage.name, np.full(nodes.size, uniform.score * stage.weight)

    def diagnose(self, nodes: NodeSet, times: Times, among: Mask | None = None) -> Diagnosis:
        diagnosis = Diagnosis(nodes.present() if among is None else among, self.rejection)
        for plugin, refusal in self.pre_filter_refusals(nodes):
            diagnosis.refuse(plugin, [refusal])
        for stage, state in self.filters:
            started = stage.start()
            try:
                diagnosis.refuse(stage.name, list(stage.plugin.refusals(state, nodes)))
            except Exception as error:
                raise stage.failed(error) from error
            stage.stop(started, times)
        for plugin, refusal in diagnosis.refusals:
            if isinstance(refusal, Fault):
                text = " ".join(refusal.details(int(refusal.nodes.argmax())))
                raise PluginError.of(plugin, Point.FILTER, text)
        return diagnosis

    def pre_filter_refusals(self, nodes: NodeSet) -> Iterator[tuple[str, Refusal]]:
        """The nodes that are ruled out before any filter runs, with the plugin that does so."""
        if self.rejection:
            yield self.rejection.plugin, Refusal(self.rejection.reason, nodes.present(), False)
        if self.named:
            plugin, rows = self.named
            others = ~np.isin(nodes.rows_at(np.arange(nodes.size)), rows)
            yield plugin, Refusal(f"node(s) didn't satisfy plugin(s) [{plugin}]", others, False)

    def _judge(
        self,
        filters: Program,
        scorers: Program,
        called_filters: Sequence[Prepared],
        called_scorers: Sequence[Prepared],
        nodes: NodeSet,
        times: Times,
    ) -> Judgement:
        if called_filters or called_scorers:
            feasible = self._filter(filters, called_filters, nodes, times)
            if not (count := int(np.count_nonzero(feasible))):
                return feasible, np.zeros(nodes.size, np.int64), 0
            return feasible, self._totals(scorers, called_scorers, nodes, feasible, times), count
        feasible, totals = np.empty(nodes.size, _BOOL), np.empty(nodes.size, _INT64)
        return (
            feasible,
            totals,
            run(filters, scorers, self._amounts, nodes, feasible, totals, times),
        )

    def _filter(
        self, program: Program, called: Sequence[Prepared], nodes: NodeSet, times: Times
    ) -> Mask:
        feasible = np.empty(nodes.size, _BOOL)
        run(program, NOTHING, self._amounts, nodes, feasible, _NO_TOTALS, times)
        return _call_filters(called, nodes, feasible, times) if called else feasible

    def _totals(
        self,
        program: Program,
        called: Sequence[Prepared],
        nodes: NodeSet,
        feasible: Mask,
        times: Times,
    ) -> Ints:
        totals = np.empty(nodes.size, _INT64)
        run(NOTHING, program, self._amounts, nodes, feasible, totals, times)
        started = clock()
        for stage, state in called:
            try:
                totals += stage.call(state, nodes, feasible) * stage.weight
            except Exception as error:
                raise stage.failed(error) from error
            started = stage.lap(started, times)
        return totals

    def _narrow(self, stage: Stage, state: Any) -> None:
        try:
            names = stage.call(state)
        except Exception as error:
            raise stage.failed(error) from error
        if names is not None:
            known = self.cluster.nodes.rows
            rows = np.array(sorted({known[name] for name in names if name in known}), np.int64)
            self.named = stage.name, np.intersect1d(rows, self.named[1]) if self.named else rows


def _call_filters(stages: Sequence[Prepared], nodes: NodeSet, feasible: Mask, times: Times) -> Mask:
    """Clears the nodes that fail in `feasible`, and returns it."""
    started = clock()
    for stage, state in stages:
        try:
            feasible &= stage.call(state, nodes)
        except Exception as error:
            raise stage.failed(error) from error
        started = stage.lap(started, times)
    return feasible


def _classes_hold(stages: Sequence[Prepared]) -> bool:
    for stage, state in stages:
        try:
            if not (stage.is_local or stage.plugin.classes_hold(state)):
                return False
        except Exception as error:
            raise stage.failed(error) from error
    return True


def _divide(
    stages: Sequence[Prepared], method: str, nodes: NodeSet, keys: list[NDArray[Any]], times: Times
) -> list[Prepared]:
    """Returns the stages that a worker can run, and adds the others' class keys to `keys`."""
    local = []
    for prepared in stages:
        stage, state = prepared
        if stage.is_local:
            local.append(prepared)
            continue
        started = stage.start()
        try:
            found = getattr(stage.plugin, method)(state, nodes)
        except Exception as error:
            raise stage.failed(error) from error
        if found is None:
            local.append(prepared)
        else:
            keys.extend(found)
            stage.stop(started, times)
    return local
