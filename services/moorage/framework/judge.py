"""Runs a profile's plugins for one shape of pod, over whichever nodes it is given."""

from collections.abc import Container, Iterator, Sequence
from typing import Any

import numpy as np

from moorage.cluster.arrays import Ints, Mask
from moorage.cluster.node_set import NodeSet
from moorage.cluster.state import Cluster
from moorage.config.model import Point
from moorage.framework import ranking
from moorage.framework.diagnosis import Diagnosis
from moorage.framework.plugin import Refusal, Uniform, Unschedulable
from moorage.framework.preparation import Prepared, prepare
from moorage.framework.profiles import Pipeline, PluginError, Stage
from moorage.framework.stopwatch import Times, clock
from moorage.objects.shape import PodShape


class Judge:
    """Valid until a node or another object changes, or a pod with new traits appears.

    Any method raises PluginError if a plugin fails.
    """

    __slots__ = ("_scorers", "cluster", "filters", "named", "pipeline", "pod", "uniform", "veto")

    def __init__(self, pod: PodShape, pipeline: Pipeline, cluster: Cluster, times: Times) -> None:
        self.pod = pod
        self.pipeline = pipeline
        self.cluster = cluster
        self.filters, self.veto = prepare(
            pod, pipeline, pipeline.pre_filters, pipeline.filters, cluster, times
        )
        self.named: tuple[str, Ints] | None = None
        """A plugin that narrowed the search, and the only rows worth filtering."""
        self.uniform: list[Prepared] = []
        self._scorers: list[Prepared] | None = None
        while self.filters and self.filters[0][0].point is Point.PRE_FILTER:
            self._narrow(*self.filters.pop(0))

    def scorers(self, times: Times) -> list[Prepared]:
        if self._scorers is None:
            pipeline = self.pipeline
            scorers, veto = prepare(
                self.pod, pipeline, pipeline.pre_scorers, pipeline.scorers, self.cluster, times
            )
            if veto:
                raise PluginError.of(veto.plugin, Point.PRE_SCORE, Unschedulable(veto.reason))
            self._scorers = []
            for prepared in scorers:
                (self.uniform if type(prepared[1]) is Uniform else self._scorers).append(prepared)
        return self._scorers

    def classes_hold(self, times: Times) -> bool:
        for stage, state in self.filters + self.scorers(times):
            try:
                if not (stage.is_local or stage.plugin.classes_hold(state)):
                    return False
            except Exception as error:
                raise stage.failed(error) from error
        return True

    def filter(self, nodes: NodeSet, times: Times, only: Sequence[Prepared] | None = None) -> Mask:
        feasible = nodes.present()
        started = clock()
        for stage, state in self.filters if only is None else only:
            try:
                feasible &= stage.call(state, nodes)
            except Exception as error:
                raise stage.failed(error) from error
            now = clock()
            times[stage.slot] += now - started
            started = now
        return feasible

    def filters_of(self, plugins: Container[str]) -> list[Prepared]:
        return [prepared for prepared in self.filters if prepared[0].name in plugins]

    def totals(
        self, nodes: NodeSet, feasible: Mask, times: Times, only: Sequence[Prepared] | None = None
    ) -> Ints:
        """The weighted sum of the scores that can differ between nodes."""
        scorers = self.scorers(times) if only is None else only
        totals = np.zeros(nodes.size, np.int64)
        started = clock()
        for stage, state in scorers:
            try:
                ranking.add_weighted(totals, stage.call(state, nodes, feasible), stage.weight)
            except Exception as error:
                raise stage.failed(error) from error
            now = clock()
            times[stage.slot] += now - started
            started = now
        return totals

    def scores(self, nodes: NodeSet, feasible: Mask, times: Times) -> Iterator[tuple[str, Ints]]:
        """Each plugin's weighted scores."""
        for prepared in self.scorers(times):
            yield prepared[0].name, self.totals(nodes, feasible, times, [prepared])
        for stage, uniform in self.uniform:
            yield stage.name, np.full(nodes.size, uniform.score * stage.weight)

    def diagnose(self, nodes: NodeSet, times: Times) -> Diagnosis:
        diagnosis = Diagnosis(nodes.present(), self.veto)
        if self.veto:
            diagnosis.refuse(self.veto.plugin, [Refusal(self.veto.reason, nodes.present(), False)])
        if self.named:
            plugin, rows = self.named
            others = ~np.isin(nodes.rows_at(np.arange(nodes.size)), rows)
            reason = f"node(s) didn't satisfy plugin(s) [{plugin}]"
            diagnosis.refuse(plugin, [Refusal(reason, others, False)])
        for stage, state in self.filters:
            started = clock()
            try:
                diagnosis.refuse(stage.name, list(stage.plugin.refusals(state, nodes)))
            except Exception as error:
                raise stage.failed(error) from error
            times[stage.slot] += clock() - started
        return diagnosis

    def _narrow(self, stage: Stage, state: Any) -> None:
        try:
            names = stage.call(state)
        except Exception as error:
            raise stage.failed(error) from error
        if names is not None:
            known = self.cluster.nodes.rows
            rows = np.array(sorted({known[name] for name in names if name in known}), np.int64)
            self.named = stage.name, np.intersect1d(rows, self.named[1]) if self.named else rows
