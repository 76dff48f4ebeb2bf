import pytest

from tests.planning.clusters import apart, app, node_type, nodes, pool, running, spread
from tests.planning.problems import check_grow
from tests.support import devices, gangs
from tests.support import manifests as m
from tests.support.planner import blockers, waiting

pytestmark = pytest.mark.xdist_group("planning")

FULL = nodes(1, zones="a") + running("base", "n1", cpu=4)
SIZES = [node_type("small", 2, 1), node_type("large", 8, 3.5)]
ZONAL = [pool("std", zones=["a", "b", "c"], price=1, allocatable={"cpu": 4, "memory": "16Gi"})]
LOGS = m.controller("DaemonSet", "logs", 1)
ROOMY = nodes(1, 1, zones="a")

CASES = {
    "nothing is needed": (nodes(1), [app("web", 4)], SIZES, {}),
    "a mix is cheapest": (FULL, [app("web", 10)], SIZES, {"small": 1, "large": 1}),
    "DaemonSets take their share": ([*ROOMY, LOGS], [app("web", 4)], SIZES, {"large": 1}),
    "one pod a node": (FULL, [app("web", 4, **apart("web"))], SIZES, {"small": 4}),
    "a spread needs each zone": (
        nodes(3, 0, zones="abc"),
        [app("web", 3, **spread("web"))],
        ZONAL,
        {"std-a": 1, "std-b": 1, "std-c": 1},
    ),
    "a taint keeps pods off the cheap type": (
        FULL,
        [app("web", 2)],
        [*SIZES, node_type("spot", 8, 0.1, taints=[m.taint("spot")])],
        {"small": 1},
    ),
    "a gang needs all its nodes": (FULL, gangs.pod_group("train", 6, 8), SIZES, {"large": 6}),
}


@pytest.mark.parametrize(("cluster", "release", "types", "expected"), CASES.values(), ids=CASES)
def test_it_buys_the_cheapest_set(planner, cluster, release, types, expected):
    answer = planner.ask("grow", cluster, "--release", release, "--types", types)

    assert (answer["add"], answer["lowerBound"]) == (expected, answer["price"])


def test_the_loss_of_a_zone_needs_room_in_the_others(planner):
    question = "grow", FULL, "--release", [app("web", 1, 4)], "--types", ZONAL

    assert planner.ask(*question)["price"] == 1
    assert "is required" in planner.refusal("grow", FULL, "--types", SIZES, "--survive-zone")
    add = planner.ask(*question, "--survive-zone")["add"]
    assert (add.get("std-a"), add["std-b"], add["std-c"]) == (None, 1, 1)


def test_without_a_release_it_makes_room_for_the_pods_that_wait(planner):
    assert planner.ask("grow", [*FULL, app("web", 2)], "--types", SIZES)["add"] == {"small": 1}


def test_a_type_brings_its_devices(planner):
    types = devices.gpu_nodes(1, 2)[1:]
    types[0]["metadata"]["annotations"] = {"moorage.io/price": "3"}
    cluster = [*FULL, devices.device_class(), devices.template("one", devices.request())]
    release = [app("train", 3, **devices.using("one"))]

    answer = planner.ask("grow", cluster, "--release", release, "--types", types)

    assert list(answer["add"].values()) == [2]


def test_a_large_purchase_is_trimmed_and_comes_with_a_bound(planner):
    release = [app("web", 150, "1500m"), app("api", 100, "700m")]
    types = [*SIZES, node_type("medium", 4, 1.9)]

    answer = planner.ask("grow", FULL, "--release", release, "--types", types)

    assert 295 / 8 * 3.5 <= answer["lowerBound"] <= answer["price"] < 1.25 * answer["lowerBound"]


def test_no_type_may_do(planner):
    answer = planner.ask("grow", FULL, "--release", [app("web", 2, 9)], "--types", SIZES)

    assert (answer["answer"], waiting(answer), "add" in answer) == ("no", ["web", "web"], False)


def test_a_daemon_set_that_is_missing_makes_the_answer_unknown(planner):
    cluster = FULL + running("logs", "n1", kind="DaemonSet")[:1]

    answer = planner.ask("grow", cluster, "--release", [app("web", 1)], "--types", SIZES)

    assert (answer["answer"], blockers(answer)) == ("unknown", ["DaemonSet/logs"])


def test_it_warns_of_a_type_that_would_escape_a_daemon_set(planner):
    logs = m.controller("DaemonSet", "logs", pod_spec={"nodeSelector": {m.ZONE: "a"}})

    answer = planner.ask("grow", [*FULL, logs], "--release", [app("web", 1)], "--types", SIZES)

    assert "DaemonSet default/logs: has no pod on a new node" in answer["warnings"][0]


@pytest.mark.parametrize(
    ("types", "message"),
    [
        (nodes(1), ".json, Node n1: metadata.annotations[moorage.io/price]: is required"),
        ([node_type("a", 1, "$1")], '"$1" is not a price'),
        ([app("web", 1)], "has no Node or NodePool"),
        ([ZONAL[0] | {"kind": "Nodepool"}], 'did you mean "NodePool"'),
        (
            [pool("a", allocatable={"cpu": 1}, zone="a")],
            'spec.zone: unknown field; did you mean "zones"',
        ),
    ],
)
def test_bad_types_are_refused(planner, types, message):
    assert message in planner.refusal("grow", FULL, "--types", types)


def test_no_cheaper_set_holds(planner):
    assert check_grow(planner, 2, simulates=False)[1] is None
