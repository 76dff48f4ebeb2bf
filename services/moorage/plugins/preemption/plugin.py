from collections import Counter
from collections.abc import Mapping
from typing import Annotated

import numpy as np
from msgspec import Meta

from moorage.cluster.arrays import Ints, Mask
from moorage.cluster.assigned_pods import ORDER, PRIORITY
from moorage.cluster.changes import Event
from moorage.cluster.node_set import NodeSet
from moorage.cluster.what_if import WithoutLowerPods
from moorage.config.model import Point
from moorage.framework.cycle_state import CycleState
from moorage.framework.diagnosis import (
    Diagnosis,
    PostFilterResult,
    PreemptionCandidate,
    unavailable,
)
from moorage.framework.plugin import Arguments, Plugin
from moorage.framework.stopwatch import untimed
from moorage.objects.shape import PodInfo
from moorage.plugins.preemption.bounds import most_promising
from moorage.plugins.preemption.budgets import Budgets
from moorage.plugins.preemption.gangs import harm_of, takes_whole_gang, with_their_gangs
from moorage.plugins.preemption.victims import Cost, least_harm, rank_by_importance, reprieve

NOT_ELIGIBLE = "preemption: not eligible due to preemptionPolicy=Never."
NOT_HELPFUL = "Preemption is not helpful for scheduling"
NO_VICTIMS = "No preemption victims found for incoming pod"
OVER_BUDGET = "Preemption would break a PodDisruptionBudget"
OUTRANKED = "Preemption would evict a gang with a pod whose priority is not lower"
SHIELDED = "Pods of lower priority stay, because their gang has a pod whose priority is not lower."
_PROMISING = 6, 48, 384
"""On how many nodes it chooses victims in each round, before it does so on all."""


class DefaultPreemptionArgs(Arguments, frozen=True, kw_only=True):
    never_break_disruption_budgets: bool = False
    # Every node is a candidate here, which meets any minimum.
    min_candidate_nodes_percentage: Annotated[int, Meta(ge=0, le=100)] = 10
    min_candidate_nodes_absolute: Annotated[int, Meta(ge=0)] = 100


class DefaultPreemption(Plugin):
    """Makes room for a pod by evicting pods of lower priority from one node."""

    Args = DefaultPreemptionArgs
    args: DefaultPreemptionArgs
    # What a budget or a gang can spare also depends on its pods on other nodes.
    wakes_on = frozenset(
        [
            Event.POD_ADDED,
            Event.POD_DELETED,
            Event.POD_RELABELLED,
            Event.NODE_ADDED,
            Event.NODE_DELETED,
            Event.BUDGET_CHANGED,
            Event.POD_GROUP_CHANGED,
        ]
    )
    also_at = frozenset([Point.PRE_ENQUEUE])

    def at_best(self, pod: PodInfo, nodes: NodeSet) -> WithoutLowerPods | None:
        shape = pod.shape
        if not (
            shape.may_preempt
            and nodes.size
            and self.cluster.assigned_pods.any_below(shape.priority)
        ):
            return None
        rows = nodes.rows_at(np.arange(nodes.size))
        return WithoutLowerPods(self.cluster, rows, shape.priority, pod.gang)

    def post_filter(
        self, pod: PodInfo, cycle_state: CycleState, diagnosis: Diagnosis
    ) -> PostFilterResult:
        if not pod.shape.may_preempt:
            return PostFilterResult(NOT_ELIGIBLE)
        resolvable = diagnosis.resolvable
        if preemption := self._on_promising_nodes(pod, cycle_state, resolvable):
            return PostFilterResult(preemption=preemption)
        rows, node_count = np.flatnonzero(resolvable), len(self.cluster.nodes)
        reasons = Counter({NOT_HELPFUL: node_count - len(rows), NO_VICTIMS: len(rows)})
        nodes = self.at_best(pod, NodeSet(self.cluster, rows))
        is_shielded = bool(nodes and nodes.is_shielded)
        rejected_by: set[str] = set()
        if nodes and nodes.size:
            emptied = cycle_state.diagnose(nodes, untimed())
            if np.count_nonzero(emptied.feasible):
                if chosen := self._choose(cycle_state, nodes, emptied.feasible.copy(), reasons):
                    return PostFilterResult(preemption=chosen[0])
                rejected_by.add(type(self).__name__)
            reasons[NO_VICTIMS] -= nodes.size
            reasons.update(emptied.reasons)
            rejected_by |= emptied.plugins
        message = f"preemption: {unavailable(node_count, reasons)}"
        if is_shielded:
            message = f"{message} {SHIELDED}"
            rejected_by.add(type(self).__name__)
        return PostFilterResult(message, rejected_by=frozenset(rejected_by))

    def free_up(self, pod: PodInfo, lacking: Mapping[str, int]) -> PreemptionCandidate | None:
        nodes = self.at_best(pod, NodeSet(self.cluster))
        if not (nodes and nodes.size):
            return None
        holds = np.array([self.cluster.assigned_pods.held(nodes.slots, each) for each in lacking])
        fields, left, chosen = nodes.fields, np.array(list(lacking.values())), []
        budgets = Budgets(self.cluster, nodes.slots)
        protected = budgets.broken_by(nodes.gone, np.zeros_like(nodes.slots), -fields[:, ORDER])
        for victim in np.lexsort((-fields[:, ORDER], fields[:, PRIORITY], protected)).tolist():
            if np.count_nonzero((left > 0) & ((held := holds[:, victim]) > 0)):
                chosen.append(victim)
                if (left := left - held).max() <= 0:
                    return self._evicting(nodes, np.array(chosen), pod.shape.priority)
        return None

    def _on_promising_nodes(
        self, pod: PodInfo, cycle_state: CycleState, among: Mask
    ) -> PreemptionCandidate | None:
        """The best preemption of all, if a few nodes' bounds are enough to show that it is."""
        shape = pod.shape
        if not self.cluster.assigned_pods.any_below(shape.priority):
            return None
        needs = cycle_state.pipeline.needs(shape)
        for count in _PROMISING:
            best = most_promising(self.cluster, among, needs, shape.priority, count + 1)
            nodes = WithoutLowerPods(self.cluster, best[:count, -1], shape.priority, pod.gang)
            candidates = cycle_state.filter(nodes, untimed()) if nodes.size else among[:0]
            has_hope = np.count_nonzero(candidates)
            chosen = has_hope and self._choose(cycle_state, nodes, candidates.copy(), Counter())
            if len(best) <= count or (chosen and chosen[1] <= (0, *best[count, :-1].tolist())):
                return chosen[0] if chosen else None
        return None

    def _choose(
        self,
        cycle_state: CycleState,
        nodes: WithoutLowerPods,
        candidates: Mask,
        reasons: Counter[str],
    ) -> tuple[PreemptionCandidate, Cost] | None:
        """Counts the candidates that it rules out among the reasons."""

        def fits() -> Mask:
            return cycle_state.filter(nodes, untimed())

        def rule_out(pods: Mask | Ints, reason: str) -> None:
            before = int(np.count_nonzero(candidates))
            candidates[nodes.places[pods]] = False
            reasons[reason] += before - int(np.count_nonzero(candidates))

        ranks, budgets = rank_by_importance(nodes), Budgets(self.cluster, nodes.slots)
        protected = budgets.broken_by(nodes.gone, nodes.places, ranks)
        reprieve(nodes, nodes.gone.copy(), ranks, protected, fits)
        whole = takes_whole_gang(nodes)
        if np.count_nonzero(whole & ~nodes.gone):
            # The fellows go in any case, and their room may spare other victims.
            nodes.set_gone(np.flatnonzero(whole & ~nodes.gone), True)
            reprieve(nodes, nodes.gone & ~whole, ranks, protected, fits)
        harm = harm_of(nodes, whole, protected)
        rule_out(nodes.gone & (harm.top_priority >= cycle_state.pod.priority), OUTRANKED)
        if self.args.never_break_disruption_budgets:
            breaks = budgets.broken_by(nodes.gone, nodes.places, ranks)
            rule_out(breaks | (whole & (harm.broken_budgets > 0)), OVER_BUDGET)
        while np.count_nonzero(nodes.gone & candidates[nodes.places]):
            victims, cost = least_harm(nodes, ranks, candidates, harm)
            if preemption := self._evicting(nodes, victims, cycle_state.pod.priority):
                return preemption, cost
            rule_out(victims, OVER_BUDGET)
        return None

    def _evicting(
        self, nodes: WithoutLowerPods, pods: Ints, priority: int
    ) -> PreemptionCandidate | None:
        """Adds the pods that go with these. None if that takes one which must stay."""
        slots = with_their_gangs(nodes, pods)
        victims = list(map(self.cluster.assigned_pods.at, slots.tolist()))
        # Without a record of what was spent, the next preemption would spend it again.
        is_strict = self.args.never_break_disruption_budgets
        spent = Budgets(self.cluster, slots).spent() if is_strict else ()
        if spent is None or any(victim.pod.shape.priority >= priority for victim in victims):
            return None
        return PreemptionCandidate(victims[0].node, victims, spent)
