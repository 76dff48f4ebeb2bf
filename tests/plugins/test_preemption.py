import pytest

from moorage.plugins.preemption import plugin
from tests.support.harness import Harness
from tests.support.manifests import ZONE, manifest, node, pod, pod_affinity, spread
from tests.support.verdicts import with_args

DB = {"app": "db"}
NODES = [node("a", zone="z"), node("b", zone="z")]
STRICT = with_args("DefaultPreemption", neverBreakDisruptionBudgets=True)


def running(name, cpu, priority=0, *, day=None, **fields):
    """On the node that is the first letter of its name."""
    status = {"status": {"startTime": f"2025-01-0{day}T00:00:00Z"}} if day else {}
    return pod(name, cpu, node=name[0], priority=priority, **fields) | status


def urgent(cpu, name="urgent", **fields):
    return pod(name, cpu, priority=100, **fields)


def budget(allowed=None, **spec):
    status = None if allowed is None else {"disruptionsAllowed": allowed}
    spec = {"selector": {"matchLabels": DB}} | spec
    return manifest("PodDisruptionBudget", "db", spec=spec, status=status)


def victims_of(placement):
    return " ".join(victim.pod.key.removeprefix("default/") for victim in placement.victims)


B_IS_TAKEN = running("b0", "4", 100)
CHOICES = {
    "no more than needed": ([running("a1", "3", 1), running("a2", "1", 2), B_IS_TAKEN], "3", "a1"),
    "the less important": ([running("a1", "2", 2), running("a2", "2", 1), B_IS_TAKEN], "2", "a2"),
    "the younger": ([running("a1", "2", day=2), running("a2", "2", day=1), B_IS_TAKEN], "2", "a1"),
    "the later bound": ([running("a2", "2"), running("a1", "2"), B_IS_TAKEN], "2", "a1"),
    "the node with the lowest top priority": (
        [running("a1", "4", 5), running("b1", "2", 4), running("b2", "2", 4)],
        "4",
        "b1 b2",
    ),
    "then the lowest sum": (
        [running(n, "2", p) for n, p in {"a1": 5, "a2": 4, "b1": 5, "b2": 3}.items()],
        "4",
        "b1 b2",
    ),
    "negative priorities do not favour many victims": (
        [running("a1", "4", -5), running("b1", "2", -5), running("b2", "2", -5)],
        "4",
        "a1",
    ),
    "then the latest start": ([running("a1", "4", day=2), running("b1", "4", day=1)], "4", "a1"),
    "a budget outweighs priority": (
        [budget(0), running("a1", "4", 1, labels=DB), running("b1", "4", 9)],
        "4",
        "b1",
    ),
    "unless it has room": (
        [budget(1), running("a1", "4", 1, labels=DB), running("b1", "4", 9)],
        "4",
        "a1",
    ),
    "a protected pod is spared first": (
        [budget(0), running("a1", "2", 1, labels=DB), running("a2", "2", 9), B_IS_TAKEN],
        "2",
        "a2",
    ),
    "a budget is broken as a last resort": (
        [budget(0), running("a1", "4", labels=DB), B_IS_TAKEN],
        "4",
        "a1",
    ),
}


@pytest.mark.parametrize(("others", "cpu", "expected"), CHOICES.values(), ids=CHOICES)
def test_the_victims_are_those_whose_loss_costs_least(others, cpu, expected):
    [placement] = Harness(NODES + others).schedule([urgent(cpu)])
    assert (placement.node, victims_of(placement)) == (expected[0], expected)


def test_a_pod_is_evicted_for_a_rule_as_well_as_for_room():
    cluster = [*NODES, running("a1", "1", labels=DB), running("a2", "1")]
    waiting = urgent("1", affinity=pod_affinity(DB, ZONE, anti=True))
    assert victims_of(*Harness(cluster).schedule([waiting])) == "a1"


def test_just_enough_pods_are_evicted_to_meet_a_spread():
    cluster = [node("a", zone="a"), node("b", zone="b"), running("b0", "4", 100, labels=DB)]
    cluster += [running(f"a{index}", "1", labels=DB) for index in range(3)]
    waiting = urgent("1", labels=DB, topologySpreadConstraints=[spread(DB)])
    assert victims_of(*Harness(cluster).schedule([waiting])) == "a1 a2"


CLAUSES = {
    "equal priority": (pod("p", "4"), "2 No preemption victims found for incoming pod."),
    "larger than any node": (urgent("5"), "2 Preemption is not helpful for scheduling."),
    "not allowed to": (urgent("4", preemptionPolicy="Never"), "due to preemptionPolicy=Never."),
    "it needs its victim": (
        urgent("4", affinity=pod_affinity(DB)),
        "for incoming pod, 1 node(s) didn't match pod affinity rules.",
    ),
}


@pytest.mark.parametrize(("waiting", "clause"), CLAUSES.values(), ids=CLAUSES)
def test_the_message_says_why_preemption_is_of_no_use(waiting, clause):
    harness = Harness([*NODES, running("a1", "4", labels=DB), B_IS_TAKEN])
    assert harness.place([waiting])[0].endswith(clause)
    assert sorted(harness.cluster.pods) == ["default/a1", "default/b0"]


def test_a_pod_with_nobody_below_it_costs_no_search(monkeypatch):
    monkeypatch.setattr(plugin, "WithoutLowerPods", None)
    [rejection] = Harness([*NODES, running("a1", "4", 100), B_IS_TAKEN]).schedule([urgent("4")])
    assert not rejection.failure.is_error


def test_explain_names_the_victims_and_evicts_nobody():
    harness = Harness([*NODES, running("a1", "4"), B_IS_TAKEN])
    assert victims_of(harness.explain(urgent("4")).preemption) == "a1"
    assert "default/a1" in harness.cluster.pods


ALLOWANCES = {
    "its status": (budget(2), 2),
    "none": (budget(0), 0),
    "minAvailable, without a status": (budget(minAvailable=3), 1),
    "a percentage, rounded up": (budget(minAvailable="30%"), 2),
    "maxUnavailable": (budget(maxUnavailable=1), 1),
}


@pytest.mark.parametrize("batch", [1, 64])
@pytest.mark.parametrize(("limit", "allowed"), ALLOWANCES.values(), ids=ALLOWANCES)
def test_strict_preemptors_together_stay_within_a_budget(limit, allowed, batch):
    protected = [running(name, "2", labels=DB) for name in ("a1", "a2", "b1", "b2")]
    harness = Harness([*NODES, limit, *protected], config=STRICT, batch=batch)
    outcomes = harness.schedule([urgent("2", f"urgent-{index}") for index in range(4)])
    assert [len(placement.victims) for placement in outcomes[:allowed]] == [1] * allowed
    for rejection in outcomes[allowed:]:
        assert "Preemption would break a PodDisruptionBudget" in rejection.failure.message
        assert "DefaultPreemption" in rejection.failure.rejected_by


def test_a_strict_preemptor_evicts_unprotected_pods_beside_protected_ones():
    cluster = [*NODES, budget(0), running("a1", "2", labels=DB), running("a2", "2", 9), B_IS_TAKEN]
    assert victims_of(*Harness(cluster, config=STRICT).schedule([urgent("2")])) == "a2"
