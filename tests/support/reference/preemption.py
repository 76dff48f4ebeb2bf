"""DefaultPreemption, with every node as a candidate."""

from collections import Counter
from datetime import datetime

from msgspec.structs import replace

from tests.support.reference import matching
from tests.support.reference.world import Refused


def choose_victims(pod, world, node, refusal_in, strict):
    """A node's victims and how many of them break a budget, or why the node is of no use.

    `refusal_in` runs the filters for the pod and this node in a given world.
    """
    lower = sorted((p for p in world.pods_on(node) if p.priority < pod.priority), key=_importance)
    if not lower:
        return Refused(["No preemption victims found for incoming pod"])
    if refused := refusal_in(world.without(lower)):
        return refused
    protected, victims = _beyond_budgets(lower, world), lower
    for candidate in protected + [p for p in lower if p not in protected]:
        fewer = [victim for victim in victims if victim is not candidate]
        if not refusal_in(world.without(fewer)):
            victims = fewer
    if strict and _beyond_budgets(victims, world):
        return Refused(["Preemption would break a PodDisruptionBudget"])
    return victims, sum(victim in protected for victim in victims)


def harm(victims, violations):
    """Upstream's criteria for the node, in order. Less is better."""
    has_not_started, start = _start(victims[0])
    priorities = sum(victim.priority + 2**31 for victim in victims)
    return violations, victims[0].priority, priorities, len(victims), -has_not_started, -start


def spend_budgets(victims, world):
    budgets = world.objects["PodDisruptionBudget"]
    for key, budget in budgets.items():
        if spent := sum(_covers(budget, victim) for victim in victims):
            status = replace(budget.status, disruptions_allowed=_allowed(budget, world) - spent)
            budgets[key] = replace(budget, status=status)


def _importance(pod):
    return -pod.priority, _start(pod), pod.order


def _start(pod):
    """Pods without a start time are the youngest, in the order of their binding."""
    if pod.start_time:
        return False, datetime.fromisoformat(pod.start_time).timestamp()
    return True, pod.order


def _beyond_budgets(pods, world):
    spent, beyond = Counter(), []
    for pod in pods:
        budgets = [b for b in world.objects["PodDisruptionBudget"].values() if _covers(b, pod)]
        spent.update(budget.key for budget in budgets)
        if any(spent[budget.key] > _allowed(budget, world) for budget in budgets):
            beyond.append(pod)
    return beyond


def _covers(budget, pod):
    return (
        bool(pod.labels)
        and not matching.is_empty(budget.spec.selector)
        and _selects(budget, pod)
        and pod.meta.name not in budget.status.disrupted_pods
    )


def _selects(budget, pod):
    same_namespace = budget.metadata.namespace == pod.namespace
    return same_namespace and matching.selects(budget.spec.selector, pod.labels)


def _allowed(budget, world):
    if budget.status.disruptions_allowed is not None:
        return budget.status.disruptions_allowed
    healthy = sum(_selects(budget, p) and not p.meta.deletion_timestamp for p in world.pods)

    def pods(amount):
        return amount if isinstance(amount, int) else (int(amount[:-1]) * healthy + 99) // 100

    if budget.spec.max_unavailable is not None:
        return pods(budget.spec.max_unavailable)
    return max(0, healthy - pods(budget.spec.min_available or 0))
