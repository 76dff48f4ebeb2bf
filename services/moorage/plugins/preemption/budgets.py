"""Which evictions would break a PodDisruptionBudget."""

import math
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from moorage.cluster.arrays import Ints, Mask
from moorage.cluster.census import Query
from moorage.cluster.changes import Change, Event
from moorage.cluster.residents import GROUP
from moorage.cluster.selector_index import SelectorIndex
from moorage.cluster.state import Cluster
from moorage.cluster.what_if import WithoutLowerPods
from moorage.objects.policy import PodDisruptionBudget
from moorage.objects.selectors import Selector, selector_of
from moorage.objects.terms import PodSelector


class BudgetIndex:
    follows = frozenset([Event.BUDGET_CHANGED])

    def __init__(self, cluster: Cluster) -> None:
        self._index: SelectorIndex[str] = SelectorIndex()
        self.selectors: dict[str, Selector] = {}
        for budget in cluster.objects(PodDisruptionBudget).values():
            self._add(budget)

    def update(self, change: Change) -> None:
        if change.old:
            self._index.discard(change.old.key)
            self.selectors.pop(change.old.key, None)
        if change.new:
            self._add(change.new)

    def covering(self, namespace: str, labels: dict[str, str]) -> list[str]:
        candidates = self._index.candidates(namespace, labels) if labels else ()
        return [key for key in candidates if self.selectors[key].matches(labels)]

    def _add(self, budget: PodDisruptionBudget) -> None:
        # For preemption, upstream takes an empty selector to match nothing.
        selector = selector_of(budget.spec.selector)
        if selector and selector.requirements:
            self.selectors[budget.key] = selector
            self._index.add(budget.key, [budget.metadata.namespace], selector)


class Budgets:
    """The budgets over the pods of one search for victims."""

    def __init__(self, nodes: WithoutLowerPods) -> None:
        self._nodes = nodes
        self._cluster = cluster = nodes.cluster
        self._covered: dict[str, list[Ints]] = {}
        if cluster.objects(PodDisruptionBudget):
            groups = nodes.fields[:, GROUP]
            by_group = np.argsort(groups, kind="stable")
            ids, starts = np.unique(groups[by_group], return_index=True)
            for group_id, pods in zip(ids.tolist(), np.split(by_group, starts[1:]), strict=False):
                group = cluster.census.groups[group_id]
                for key in cluster.index(BudgetIndex).covering(group.namespace, group.labels):
                    self._covered.setdefault(key, []).append(pods)

    def broken_by(self, evicted: Mask, ranks: Ints) -> Mask:
        """Goes through each node's evicted pods by rank, and marks those beyond an allowance."""
        breaks = np.zeros_like(evicted)
        for key in self._covered:
            pods = self._pods(key)
            pods = pods[evicted[pods]]
            pods = pods[np.argsort(ranks[pods])]
            turns = turns_within(self._nodes.places[pods])
            breaks[pods[turns >= self._allowed(key)]] = True
        return breaks

    def spent_on(self, victims: Ints) -> Sequence[PodDisruptionBudget]:
        """The budgets that cover these pods, with their allowance reduced."""
        spent = []
        for key in sorted(self._covered):
            if count := int(np.isin(victims, self._pods(key)).sum()):
                budget = self._cluster.objects(PodDisruptionBudget)[key]
                status = replace(budget.status, disruptions_allowed=self._allowed(key) - count)
                spent.append(replace(budget, status=status))
        return spent

    def _pods(self, key: str) -> Ints:
        """Those that the budget covers, without any that it has already given up."""
        budget = self._cluster.objects(PodDisruptionBudget)[key]
        pods = np.concatenate(self._covered[key])
        if not budget.status.disrupted_pods:
            return pods
        keys = [f"{budget.metadata.namespace}/{name}" for name in budget.status.disrupted_pods]
        slots = [self._cluster.pods[key].slot for key in keys if key in self._cluster.pods]
        return pods[~np.isin(self._nodes.slots[pods], slots)]

    def _allowed(self, key: str) -> int:
        budget = self._cluster.objects(PodDisruptionBudget)[key]
        if budget.status.disruptions_allowed is not None:
            return budget.status.disruptions_allowed
        # No controller has filled in the status, so take the pods on nodes as all that there are.
        labels = self._cluster.index(BudgetIndex).selectors[key]
        query = Query((PodSelector(labels, (budget.metadata.namespace,)),), with_terminating=False)
        healthy = self._cluster.census.matching(query).total
        if budget.spec.max_unavailable is not None:
            return _count(budget.spec.max_unavailable, healthy)
        return max(0, healthy - _count(budget.spec.min_available or 0, healthy))


def turns_within(sorted_places: Ints) -> Ints:
    """Numbers each run of equal values from 0."""
    return np.arange(len(sorted_places)) - np.searchsorted(sorted_places, sorted_places)


def _count(amount: int | str, whole: int) -> int:
    return amount if isinstance(amount, int) else math.ceil(int(amount[:-1]) * whole / 100)
