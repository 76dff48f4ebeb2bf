from collections import Counter
from typing import Annotated

import numpy as np
from msgspec import Meta

from moorage.cluster.changes import Event
from moorage.cluster.node_set import NodeSet
from moorage.cluster.what_if import WithoutLowerPods
from moorage.config.model import Point
from moorage.framework.diagnosis import Diagnosis, Preemption, Remedy, unavailable
from moorage.framework.judge import Judge
from moorage.framework.plugin import Arguments, Plugin
from moorage.framework.stopwatch import untimed
from moorage.objects.shape import PodInfo, PodShape
from moorage.plugins.preemption.budgets import Budgets
from moorage.plugins.preemption.victims import least_harm, rank_by_importance, reprieve

NOT_ELIGIBLE = "preemption: not eligible due to preemptionPolicy=Never."
NOT_HELPFUL = "Preemption is not helpful for scheduling"
NO_VICTIMS = "No preemption victims found for incoming pod"
OVER_BUDGET = "Preemption would break a PodDisruptionBudget"


class DefaultPreemptionArgs(Arguments, frozen=True, kw_only=True):
    never_break_disruption_budgets: bool = False
    # Every node is a candidate here, which meets any minimum.
    min_candidate_nodes_percentage: Annotated[int, Meta(ge=0, le=100)] = 10
    min_candidate_nodes_absolute: Annotated[int, Meta(ge=0)] = 100


class DefaultPreemption(Plugin):
    """Makes room for a pod by evicting pods of lower priority from one node."""

    Args = DefaultPreemptionArgs
    args: DefaultPreemptionArgs
    # A budget's allowance also depends on how many of its pods run on other nodes.
    wakes_on = frozenset(
        [
            Event.POD_ADDED,
            Event.POD_DELETED,
            Event.POD_RELABELLED,
            Event.NODE_ADDED,
            Event.BUDGET_CHANGED,
        ]
    )
    also_at = frozenset([Point.PRE_ENQUEUE])

    def at_best(self, pod: PodShape, nodes: NodeSet) -> WithoutLowerPods | None:
        if not (pod.may_preempt and nodes.size and self.cluster.residents.any_below(pod.priority)):
            return None
        emptied = WithoutLowerPods(self.cluster, nodes.rows_at(np.arange(nodes.size)), pod.priority)
        return emptied if emptied.size else None

    def post_filter(self, pod: PodInfo, judge: Judge, diagnosis: Diagnosis) -> Remedy:
        if not pod.shape.may_preempt:
            return Remedy(NOT_ELIGIBLE)
        rows, node_count = np.flatnonzero(diagnosis.resolvable), len(self.cluster.nodes)
        reasons = Counter({NOT_HELPFUL: node_count - len(rows), NO_VICTIMS: len(rows)})
        rejected_by: set[str] = set()
        if nodes := self.at_best(pod.shape, NodeSet(self.cluster, rows)):
            emptied = judge.diagnose(nodes, untimed())
            if hopeful := int(np.count_nonzero(emptied.feasible)):
                if preemption := self._choose(judge, nodes, emptied):
                    return Remedy(preemption=preemption)
                reasons[OVER_BUDGET] = hopeful
                rejected_by.add(type(self).__name__)
            reasons[NO_VICTIMS] -= nodes.size
            reasons.update(emptied.reasons)
            rejected_by |= emptied.plugins
        message = f"preemption: {unavailable(node_count, reasons)}"
        return Remedy(message, rejected_by=frozenset(rejected_by))

    def _choose(
        self, judge: Judge, nodes: WithoutLowerPods, emptied: Diagnosis
    ) -> Preemption | None:
        ranks, budgets = rank_by_importance(nodes), Budgets(nodes)
        protected = budgets.broken_by(nodes.gone, ranks)
        reprieve(nodes, ranks, protected, lambda: judge.filter(nodes, untimed()))
        candidates, is_strict = emptied.feasible.copy(), self.args.never_break_disruption_budgets
        if is_strict:
            candidates[nodes.places[budgets.broken_by(nodes.gone, ranks)]] = False
        if not np.count_nonzero(nodes.gone & candidates[nodes.places]):
            return None
        victims = least_harm(nodes, ranks, candidates, protected)
        residents = [nodes.resident(victim) for victim in victims.tolist()]
        # Without a record of what was spent, the next preemption would spend it again.
        spent = budgets.spent_on(victims) if is_strict else ()
        return Preemption(residents[0].node, residents, spent)
