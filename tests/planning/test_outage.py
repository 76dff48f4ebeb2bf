import pytest

from tests.planning.clusters import apart, budget, nodes, running, spread
from tests.support import manifests as m
from tests.support import volumes
from tests.support.planner import waiting

pytestmark = pytest.mark.xdist_group("planning")

NODES = nodes(6, zones="abc")
ZONE_A = f"{m.ZONE}=a"
DISK = {"volumes": [m.claim_volume("data")]}
PATIENT_JOB = m.controller("Job", "etl", 1, podReplacementPolicy="Failed")

CASES = {
    "pods move, whatever their budget": (
        [*running("web", "n1", "n4"), budget("web", maxUnavailable=0)],
        ZONE_A,
        [],
    ),
    "a hard spread counts the dead zone": (
        running("web", "n1", "n2", "n3", **spread("web")),
        ZONE_A,
        ["web"],
    ),
    "but not the dead node's pod": (running("web", "n1", "n2", "n3", **spread("web")), "n1", []),
    "anti-affinity counts it": (
        running("web", "n1", "n2", "n3", **apart("web", m.ZONE)),
        "n1",
        ["web"],
    ),
    "even without its controller": (
        running("web", "n1", "n2", "n3", **apart("web", m.ZONE))[:3],
        "n1",
        ["web"],
    ),
    "daemons are not lost": (running("logs", "n1", "n2", kind="DaemonSet"), ZONE_A, []),
    "a bare pod is": ([m.pod("debug", node="n1")], "n1", ["debug"]),
    "a pod that tolerates all stays": (
        running("agent", "n1", tolerations=[m.toleration()]),
        "n1",
        ["agent"],
    ),
    "a StatefulSet waits": (running("db", "n1", kind="StatefulSet"), "n1", ["db"]),
    "so does a Job that replaces only failed pods": (
        [running("etl", "n1", kind="Job")[0], m.dumped(PATIENT_JOB)],
        "n1",
        ["etl"],
    ),
    "a template names the dead node": (running("agent", "n1", nodeName="n1"), "n1", ["agent"]),
    "a Terminating pod gives up its ResourceQuota": (
        [
            *running("web", "n1", **apart("web")),
            m.manifest("ResourceQuota", "team", spec={"hard": {"pods": "1"}}),
        ],
        "n1",
        [],
    ),
    "a disk stays in its zone": (
        [*volumes.bound("data", at=(m.ZONE, "a")), *running("db", "n1", **DISK)],
        ZONE_A,
        ["db"],
    ),
    "and can change nodes there": (
        [*volumes.bound("data", at=(m.ZONE, "a")), *running("db", "n1", **DISK)],
        "n1",
        [],
    ),
    "what waited before does not count": ([m.pod("huge", 64)], ZONE_A, []),
}


@pytest.mark.parametrize(("objects", "lost", "expected"), CASES.values(), ids=CASES)
def test_the_nodes_stay_unreachable(planner, objects, lost, expected):
    assert waiting(planner.ask("outage", NODES + objects, "--nodes", lost)) == expected


def test_flags_accept_what_an_operator_would(planner):
    cluster = [*NODES, *running("db", "n1", kind="StatefulSet"), m.pod("debug", node="n1")]

    answer = planner.ask("outage", cluster, "--nodes", "n1", "--out-of-service", "--force")

    assert (answer["answer"], answer["moves"][0]["replacement"]) == ("yes", "default/db-0")


def test_each_zone_and_each_node_is_lost_from_the_same_start(planner):
    cluster = nodes(4, zones="abc") + running("web", "n1", "n4", "n2", cpu=4)

    by_zone = planner.ask("outage", cluster, "--each", "zone")
    by_node = planner.ask("outage", cluster, "--each", "node")

    assert [(case["name"], case["answer"]) for case in by_zone["cases"]] == [
        ("a", "no"),
        ("b", "yes"),
        ("c", "yes"),
    ]
    assert (by_zone["answer"], by_node["answer"], len(by_node["cases"])) == ("no", "yes", 4)


def test_it_warns_where_the_node_controller_would_stop_evicting(planner):
    answer = planner.ask("outage", nodes(4, zones="a"), "--nodes", "n1,n2,n3")

    assert "evicts nothing by itself when 3 of a zone's 4 nodes" in answer["warnings"][0]


def test_it_warns_of_a_disk_that_a_terminating_pod_keeps_attached(planner):
    cluster = [*NODES, *volumes.bound("data"), *running("db", "n1", **DISK)]
    question = "outage", cluster, "--nodes", "n1"

    assert "default/data: may stay attached" in planner.ask(*question)["warnings"][-1]
    assert "may stay attached" not in str(planner.ask(*question, "--out-of-service")["warnings"])


def test_a_pod_failure_policy_makes_a_job_wait_for_its_terminating_pod(planner):
    job = m.controller("Job", "etl", 1, podFailurePolicy={"rules": []})
    cluster = [*nodes(2), running("etl", "n1", kind="Job")[0], job]

    assert waiting(planner.ask("outage", cluster, "--nodes", "n1")) == ["etl"]


def test_out_of_service_frees_no_pod_that_tolerates_every_taint(planner):
    cluster = nodes(2) + running("db", "n1", tolerations=[{"operator": "Exists"}])

    answer = planner.ask("outage", cluster, "--nodes", "n1", "--out-of-service")

    assert "for ever" in answer["reasons"]["default/db-0"]
