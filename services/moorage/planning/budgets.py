"""What the eviction API answers, from the sums that the disruption controller would do.

Preemption only reads a budget's status. A drain changes that status with every pod, so it is
worked out here from the spec and the pods.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from moorage.cluster.assigned_pods import AssignedPod
from moorage.cluster.pod_index import Query
from moorage.cluster.selector_index import SelectorIndex
from moorage.objects.controllers import DaemonSet, Job
from moorage.objects.policy import PodDisruptionBudget
from moorage.objects.selectors import selector_of
from moorage.objects.shape import PodShape
from moorage.objects.strategies import share
from moorage.objects.terms import PodSelector
from moorage.planning.answer import Blocker
from moorage.planning.scenario import Scenario

_WITHOUT_SCALE = (Job.__name__, DaemonSet.__name__)


@dataclass
class _Sums:
    desired: int = 0
    unready: int = 0
    """The replacement of a pod that is not ready is taken not to become ready either."""
    problem: str = ""
    """Why the disruption controller allows nothing, however many pods are healthy."""


class Budgets:
    """Says which pods may be evicted. Make it before the first eviction."""

    def __init__(self, scenario: Scenario) -> None:
        self._scenario, self._budgets = scenario, scenario.given_budgets
        self._index: SelectorIndex[str] = SelectorIndex()
        self._queries: dict[str, Query] = {}
        self._by_group: dict[object, list[str]] = {}
        for key, budget in self._budgets.items():
            # Unlike preemption, eviction takes an empty selector to match the whole namespace.
            if selector := selector_of(budget.spec.selector):
                namespaces = (budget.metadata.namespace,)
                self._queries[key] = Query((PodSelector(selector, namespaces),), False)
                self._index.add(key, namespaces, selector)
        self._unready = {
            pod.pod.uid for key in scenario.unready if (pod := scenario.cluster.pods.get(key))
        }
        self._sums = self._add_up() if self._queries else {}

    def evictable(self, pods: Sequence[AssignedPod]) -> tuple[list[AssignedPod], list[Blocker]]:
        """Those that may all be evicted now, and what stops the others."""
        allowed, spent, blockers = [], Counter[str](), dict[str, str]()
        for pod in pods:
            covering = self._covering(pod.pod.shape)
            if len(covering) > 1:
                reason = f"{pod.pod.key} has several budgets, and the eviction API refuses that."
                blockers |= dict.fromkeys(covering, reason)
            elif not covering or self._is_free(pod, covering[0]):
                allowed.append(pod)
            elif spent[key := covering[0]] < self._allowed(key):
                spent[key] += 1
                allowed.append(pod)
            elif key not in blockers:
                blockers[key] = f"It keeps {pod.pod.key} on {pod.node}: {self._why(key)}."
        return allowed, [Blocker(PodDisruptionBudget.__name__, *each) for each in blockers.items()]

    def _covering(self, shape: PodShape) -> list[str]:
        if (found := self._by_group.get(shape.group_key)) is None:
            found = self._by_group[shape.group_key] = [
                key
                for key in self._index.candidates(shape.namespace, shape.labels)
                if self._queries[key].selectors[0].labels.matches(shape.labels)
            ]
        return found

    def _is_free(self, pod: AssignedPod, key: str) -> bool:
        """Whether it is not ready, and may go without counting as a disruption."""
        if pod.pod.uid not in self._unready:
            return False
        if self._budgets[key].spec.unhealthy_pod_eviction_policy == "AlwaysAllow":
            return True
        return self._healthy(key) >= self._sums[key].desired > 0

    def _healthy(self, key: str) -> int:
        running = self._scenario.cluster.pod_index.matching(self._queries[key]).total
        return max(running - self._sums[key].unready, 0)

    def _allowed(self, key: str) -> int:
        sums = self._sums[key]
        return 0 if sums.problem else self._healthy(key) - sums.desired

    def _why(self, key: str) -> str:
        sums = self._sums[key]
        return sums.problem or f"it needs {sums.desired} healthy pods, and has {self._healthy(key)}"

    def _add_up(self) -> defaultdict[str, _Sums]:
        owners: defaultdict[str, Counter[str]] = defaultdict(Counter)
        sums: defaultdict[str, _Sums] = defaultdict(_Sums)
        running = Counter[str]()
        pods = self._scenario.cluster.pods.values()
        for shape, number in Counter(pod.pod.shape for pod in pods).items():
            for key in () if shape.terminating else self._covering(shape):
                owners[key][shape.owner] += number
                running[key] += number
        for record in self._scenario.waited_before.values():
            for key in self._covering(shape := record.info().shape):
                owners[key][shape.owner] += 1
        for pod in pods if self._unready else ():
            if pod.pod.uid in self._unready and not pod.pod.shape.terminating:
                for key in self._covering(pod.pod.shape):
                    sums[key].unready += 1
        for key, pods_by_owner in owners.items():
            budget, own = self._budgets[key], sums[key]
            own.desired, own.problem = self._desired(budget, pods_by_owner)
            # The status knows of unready pods whose conditions were left out of the input.
            if (allowed := budget.status.disruptions_allowed) is not None:
                own.unready = max(own.unready, running[key] - own.desired - allowed)
        return sums

    def _desired(self, budget: PodDisruptionBudget, owners: Counter[str]) -> tuple[int, str]:
        """How many healthy pods it asks for, or why the controller cannot tell."""
        least, most = budget.spec.min_available, budget.spec.max_unavailable
        if most is None and isinstance(least, int):
            return least, ""
        if most is None and least is None:
            return 0, "it has neither minAvailable nor maxUnavailable"
        if unscalable := [owner for owner in owners if owner.partition("/")[0] in _WITHOUT_SCALE]:
            return 0, f"{unscalable[0]} has no replicas to count from, so it allows nothing"
        expected = sum(self._scales(budget.metadata.namespace, owners))
        if not (expected := max(expected, budget.status.expected_pods)):
            return 0, "its pods have no controller to count from, so it allows nothing"
        if most is not None:
            return max(expected - share(most, 0, expected, rounds_up=True), 0), ""
        return share(least, 0, expected, rounds_up=True), ""

    def _scales(self, namespace: str, owners: Counter[str]) -> Iterable[int]:
        """Each controller's replicas. For one that was not given, the number of its pods."""
        scales: dict[str, int] = {}
        for owner in filter(None, owners):
            top = self._scenario.state.controllers.in_charge_of(namespace, owner)
            if top and isinstance(replicas := getattr(top.spec, "replicas", None), int):
                scales[top.subject] = replicas
            else:
                scales[owner] = owners[owner]
        return scales.values()
