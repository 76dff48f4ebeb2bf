import pytest

from tests.support.manifests import GPU, node, pod
from tests.support.verdicts import feasible, reasons, scores, with_args

FIT, BALANCE = "NodeResourcesFit", "NodeResourcesBalancedAllocation"
CLUSTER = [node("n", "4", "8Gi", extra={GPU: 4}), pod("old", "1", "4Gi", node="n", extra={GPU: 1})]

REQUESTS = {
    "exactly what is left": (pod("p", "3", "4Gi", extra={GPU: 3}), None),
    "a thousandth more": (pod("p", "3001m"), "Insufficient cpu"),
    "a byte more": (pod("p", memory=4 * 2**30 + 1), "Insufficient memory"),
    "two resources": (pod("p", "4", extra={GPU: 4}), f"Insufficient cpu, Insufficient {GPU}"),
    "one that no node has": (pod("p", extra={"a.io/b": 1}), "Insufficient a.io/b"),
    "none of one that no node has": (pod("p", extra={"a.io/b": 0}), None),
}


@pytest.mark.parametrize(("waiting", "expected"), REQUESTS.values(), ids=REQUESTS)
def test_a_pod_needs_room_for_each_request(waiting, expected):
    assert reasons(CLUSTER, waiting).get("n") == expected


def test_a_pod_without_requests_needs_only_a_place_among_the_pods():
    nodes = [node("crowded", pods=1), node("overfilled")]
    running = [pod("a", node="crowded"), pod("b", "99", node="overfilled")]
    assert reasons(nodes + running, pod("p")) == {"crowded": "Too many pods"}


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        ({"ignoredResources": [GPU]}, "Insufficient cpu"),
        ({"ignoredResourceGroups": ["nvidia.com"]}, "Insufficient cpu"),
        ({"ignoredResources": ["cpu"]}, f"Insufficient cpu, Insufficient {GPU}"),
    ],
)
def test_only_extended_resources_can_be_ignored(args, expected):
    assert reasons(CLUSTER, pod("p", "9", extra={GPU: 9}), with_args(FIT, **args))["n"] == expected


def ratio(*points):
    shape = [{"utilization": utilization, "score": score} for utilization, score in points]
    return {"type": "RequestedToCapacityRatio", "requestedToCapacityRatio": {"shape": shape}}


def weighing(**weights):
    return {"resources": [{"name": name, "weight": weight} for name, weight in weights.items()]}


# With the pod, the node's CPU is 50% used and its memory 75%.
STRATEGIES = {
    "least allocated": ({}, 37),
    "most allocated": ({"type": "MostAllocated"}, 62),
    "weights": (weighing(cpu=4, memory=1), 45),
    "a resource that the pod does not request is left out": (weighing(cpu=1, **{GPU: 9}), 50),
    "a ratio is rounded": (ratio((0, 0), (100, 10)), 63),
    "a ratio is level beyond its ends": (ratio((60, 2), (70, 8)), 50),
    "a ratio leaves out scores of 0": (ratio((50, 0), (100, 10)), 50),
}


@pytest.mark.parametrize(("strategy", "expected"), STRATEGIES.values(), ids=STRATEGIES)
def test_the_strategy_turns_a_nodes_use_into_its_score(strategy, expected):
    config = with_args(FIT, scoringStrategy=strategy)
    assert scores(FIT, CLUSTER, pod("p", "1", "2Gi"), config) == [expected]


def test_missing_requests_count_for_the_score_but_take_no_room():
    cluster = [node("n", "1", "1000Mi"), pod("old", node="n")]
    assert scores(FIT, cluster, pod("p")) == [(80 + 60) // 2]
    assert feasible(cluster, pod("p", "1", "1000Mi")) == "n"


@pytest.mark.parametrize("hundredth", [10**11 + 1, 10**15 + 1, 9 * 10**16 + 1])
def test_one_byte_decides_a_score_however_large_the_node(hundredth):
    config = with_args(FIT, scoringStrategy=weighing(memory=1))
    cluster = [node("n", memory=100 * hundredth)]
    assert scores(FIT, cluster, pod("p", memory=7 * hundredth), config) == [93]
    assert scores(FIT, cluster, pod("p", memory=7 * hundredth + 1), config) == [92]


BALANCES = {
    "even": (pod("p", "2", "2Gi"), {}, 100),
    "uneven": (pod("p", "1", "2Gi"), {}, 87),
    "no requests": (pod("p"), {}, 0),
    "three resources": (
        pod("p", "1", "2Gi", extra={GPU: 3}),
        weighing(cpu=1, memory=1, **{GPU: 1}),
        79,
    ),
}


@pytest.mark.parametrize(("waiting", "args", "expected"), BALANCES.values(), ids=BALANCES)
def test_balance_is_that_of_the_node_with_the_pod_on_it(waiting, args, expected):
    assert scores(BALANCE, CLUSTER, waiting, with_args(BALANCE, **args)) == [expected]
