import pytest

from tests.planning.clusters import apart, app, budget, node_type, nodes, running, spread
from tests.support import gangs, volumes
from tests.support import manifests as m
from tests.support.planner import blockers, waiting

pytestmark = pytest.mark.xdist_group("planning")

WEB = running("web", "n1", "n1", "n2")
UNREADY = [WEB[0] | {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}, *WEB[1:]]
SICK_ELSEWHERE = [*WEB[:2], WEB[2] | {"status": UNREADY[0]["status"]}, WEB[3]]
ONLY_SICK = [UNREADY[0], *running("web", "n1", "n2", "n2")[1:]]
BUDGET = ["PodDisruptionBudget/web"]

BUDGETS = {
    "one at a time": ([*WEB, budget("web", maxUnavailable=1)], []),
    "all must stay": ([*WEB, budget("web", minAvailable=3)], BUDGET),
    "a share rounds up": ([*WEB, budget("web", minAvailable="67%")], BUDGET),
    "so does maxUnavailable": ([*WEB, budget("web", maxUnavailable="1%")], []),
    "an empty selector": ([*WEB, budget("web", selector={}, maxUnavailable=0)], BUDGET),
    "two budgets": (
        [*WEB, budget("web", minAvailable=1), budget("also", "web", minAvailable=1)],
        ["PodDisruptionBudget/also", *BUDGET],
    ),
    "spent on an unready pod": ([*SICK_ELSEWHERE, budget("web", maxUnavailable=1)], BUDGET),
    "or on one that has not started": (
        [
            *WEB[:2],
            WEB[2] | {"status": {"phase": "Pending"}},
            WEB[3],
            budget("web", minAvailable=2),
        ],
        BUDGET,
    ),
    "spent by its status": (
        [*WEB, budget("web", maxUnavailable=1, status={"disruptionsAllowed": 0})],
        BUDGET,
    ),
    "an unready pod may go": ([*ONLY_SICK, budget("web", minAvailable=2)], []),
    "unless the budget is broken": ([*ONLY_SICK, budget("web", minAvailable=3)], BUDGET),
    "unless that is allowed": (
        [*ONLY_SICK, budget("web", minAvailable=3, unhealthyPodEvictionPolicy="AlwaysAllow")],
        [],
    ),
    "a Job has no scale": (
        [*running("web", "n1", "n2", kind="Job"), budget("web", maxUnavailable=1)],
        BUDGET,
    ),
    "an owner that is not given": ([*WEB[:3], budget("web", maxUnavailable=1)], []),
}


@pytest.mark.parametrize(("objects", "expected"), BUDGETS.values(), ids=BUDGETS)
def test_budgets_allow_what_the_eviction_api_would(planner, objects, expected):
    answer = planner.ask("drain", nodes(3) + objects, "--nodes", "n1")

    assert (blockers(answer), answer["pending"]) == (expected, [])


def test_a_replacement_without_room_uses_up_the_budget(planner):
    cluster = [*nodes(2), *running("web", "n1", "n1", "n2", cpu=2), *running("db", "n2", cpu=2)]

    answer = planner.ask("drain", [*cluster, budget("web", maxUnavailable=1)], "--nodes", "n1")

    assert (blockers(answer), waiting(answer)) == (BUDGET, ["web"])
    assert "it needs 2 healthy pods, and has 2" in answer["blockers"][0]["reason"]


def test_pods_of_the_node_itself_stay_and_a_bare_pod_needs_force(planner):
    static = m.pod("proxy", node="n1", annotations={"kubernetes.io/config.mirror": "x"})
    done = m.pod("done", node="n1", phase="Succeeded")
    cluster = [*nodes(2), *running("logs", "n1", "n2", kind="DaemonSet"), static, done]
    assert planner.ask("drain", cluster, "--nodes", "n1")["answer"] == "yes"

    cluster.append(m.pod("debug", node="n1"))
    assert blockers(planner.ask("drain", cluster, "--nodes", "n1")) == ["Pod/debug"]
    forced = planner.ask("drain", cluster, "--nodes", "n1", "--force")
    assert (forced["answer"], forced["warnings"]) == (
        "yes",
        ["Pod default/debug: is deleted for good"],
    )


def test_nodes_go_a_few_at_a_time_and_no_pod_moves_twice(planner):
    cluster = nodes(6, zones="ab") + running("web", "n1", "n3", "n5")

    answer = planner.ask("drain", cluster, "--nodes", f"{m.ZONE}=a", "--at-once", 2)

    assert answer["order"] == [["n1", "n3"], ["n5"]]
    assert [move["from"] for move in answer["moves"]] == ["n1", "n3", "n5"]
    assert {move["to"] for move in answer["moves"]} <= {"n2", "n4", "n6"}


def test_another_order_is_found_if_small_pods_would_take_the_large_ones_room(planner):
    cluster = [*nodes(3), m.node("n4", 2), *running("small", "n1"), *running("big", "n2", cpu=4)]

    answer = planner.ask("drain", cluster, "--nodes", "n1,n2")

    assert (answer["answer"], answer["order"]) == ("yes", [["n2"], ["n1"]])


def test_a_cordoned_zone_still_counts_for_a_hard_spread(planner):
    cluster = nodes(3, zones="abc") + running("web", "n1", "n2", "n3", **spread("web"))

    assert waiting(planner.ask("drain", cluster, "--nodes", "n1")) == ["web"]


def test_a_full_pool_is_upgraded_onto_its_replacements(planner):
    cluster = [
        *nodes(3, zones="abc"),
        *running("logs", "n1", "n2", "n3", kind="DaemonSet"),
        *running("db", "n1", "n2", "n3", cpu=3, kind="StatefulSet", **apart("db", m.ZONE)),
        budget("db", maxUnavailable=1),
    ]
    ask = lambda *flags: planner.ask("drain", cluster, "--nodes", m.ZONE, *flags)  # noqa: E731

    assert ask()["answer"] == "no"
    moves = ask("--replace")["moves"]
    assert [(move["from"], move["to"]) for move in moves] == [
        (f"n{at}", f"n{at}-new-1") for at in (1, 2, 3)
    ]
    assert ask("--replace-with", [node_type("next", 4, 1)])["answer"] == "yes"
    # The DaemonSet's pod comes first, and leaves too little.
    assert waiting(ask("--replace-with", [node_type("next", 3, 1)])) == ["db"]


def test_a_local_volume_does_not_follow_its_pod_to_a_replacement(planner):
    disk = volumes.bound("data", at=(m.HOSTNAME, "n1"))
    cluster = [*nodes(2), *disk, *running("db", "n1", volumes=[m.claim_volume("data")])]

    assert waiting(planner.ask("drain", cluster, "--nodes", "n1", "--replace")) == ["db"]


def test_a_pod_that_comes_back_is_named(planner):
    cluster = nodes(1) + running("agent", "n1", nodeName="n1")

    assert "comes back" in planner.ask("drain", cluster, "--nodes", "n1")["warnings"][0]
    replaced = planner.ask("drain", cluster, "--nodes", "n1", "--replace")
    assert [each["reason"] for each in replaced["blockers"]] == [
        "ReplicaSet default/agent names its node."
    ]


def test_a_victim_of_a_moved_pod_counts(planner):
    cluster = nodes(2) + running("api", "n1", cpu=4, priority=9) + running("batch", "n2", cpu=4)

    answer = planner.ask("drain", cluster, "--nodes", "n1")

    assert (waiting(answer), answer["preempted"]) == (["batch"], ["default/batch-0"])


@pytest.mark.parametrize(("size", "expected"), [(3, "yes"), (2, "no")])
def test_a_queued_gang_needs_room_for_its_moved_member(planner, size, expected):
    cluster = [*nodes(size), gangs.flavor(), *gangs.queue(8), gangs.job("train", 2)]

    verdicts = {planner.ask("drain", cluster, "--nodes", f"n{at}")["answer"] for at in (1, 2)}

    assert verdicts == {expected}


def test_a_pod_that_its_controller_would_not_make_again_counts(planner):
    gone = running("web", "n1", priorityClassName="gone")
    early = [m.dumped(m.pod("db-0", 9, labels={"app": "db"}, owner="StatefulSet/db"))]
    behind = early + running("db", "n1", "n1", kind="StatefulSet")[1:]

    answer = planner.ask("drain", nodes(2) + gone + behind, "--nodes", "n1")

    assert answer["pending"] == ["default/db-1", "default/web-0"]
    assert blockers(answer) == ["ReplicaSet/web"]


def test_it_warns_of_a_job_that_the_evictions_would_fail(planner):
    cluster = nodes(2) + running("etl", *["n1"] * 7, cpu="100m", kind="Job")

    answer = planner.ask("drain", cluster, "--nodes", f"{m.HOSTNAME} in (n0,n1,n3)")

    assert "Job default/etl: loses more pods than its backoffLimit" in answer["warnings"][0]


def test_earlier_failures_and_a_queued_jobs_evictions_count_towards_its_limit(planner):
    pod, job = running("etl", "n1", kind="Job")
    cluster = [*nodes(1, 9), m.node("n2", 9), pod, job | {"status": {"failed": 6}}]
    cluster += [gangs.flavor(), *gangs.queue(8), gangs.job("train", 2, backoffLimit=0)]

    warnings = planner.ask("drain", cluster, "--nodes", "n1")["warnings"]

    assert [each.partition(":")[0] for each in warnings] == ["Job default/etl", "Job default/train"]


DISRUPTED = {"onPodConditions": [{"type": "DisruptionTarget"}]}
UNCLEAN = {"onExitCodes": {"operator": "NotIn", "values": [0]}}


def test_a_pod_failure_policy_decides_whether_an_eviction_ends_a_job(planner):
    def job(name, limit, *rules):
        return m.controller("Job", name, 1, backoffLimit=limit, podFailurePolicy={"rules": rules})

    excuses, ends = DISRUPTED | {"action": "Ignore"}, UNCLEAN | {"action": "FailJob"}
    jobs = [job("excused", 0, excuses, ends), job("ended", 9, ends, excuses), job("counted", 0)]
    pods = [running(each["metadata"]["name"], "n1", kind="Job")[0] for each in jobs]

    warnings = planner.ask("drain", [*nodes(2), *pods, *jobs], "--nodes", "n1")["warnings"]

    assert sorted(warnings) == [
        "Job default/counted: loses more pods than its backoffLimit allows, and so fails",
        "Job default/ended: fails, since an evicted pod meets the FailJob rule of its "
        "podFailurePolicy",
    ]


@pytest.mark.parametrize("question", ["drain", "outage"])
@pytest.mark.parametrize(
    ("kind", "spec", "refused"),
    [
        ("ResourceQuota", {"hard": {"pods": "3"}}, 0),
        ("ResourceQuota", {"hard": {"pods": "2"}}, 1),
        ("LimitRange", {"limits": [{"type": "Container", "min": {"cpu": "2"}}]}, 2),
    ],
)
def test_a_pod_without_its_controller_is_replaced_only_within_its_namespaces_limits(
    planner, question, kind, spec, refused
):
    pods = running("web", "n1", "n1", "n2")[:3]

    answer = planner.ask(
        question, [*nodes(2), m.manifest(kind, "team", spec=spec), *pods], "--nodes", "n1"
    )

    assert waiting(answer) == ["web"] * refused
    assert all("cannot make it" in reason for reason in answer["reasons"].values())


def test_moves_follow_a_deployment_whose_replica_set_is_not_given(planner):
    pod = m.dumped(
        m.pod("web-7d9-x", 1, node="n1", labels={"app": "web"}, owner="ReplicaSet/web-7d9")
    )

    answer = planner.ask("drain", [*nodes(2), pod, m.dumped(app("web", 1))], "--nodes", "n1")

    assert [(move["pod"], move["to"]) for move in answer["moves"]] == [("default/web-7d9-x", "n2")]


def test_a_misspelt_node_is_refused(planner):
    assert 'there is no node "n22"' in planner.refusal("drain", nodes(2), "--nodes", "n1,n22")
    assert "no node has the name or the labels" in planner.refusal(
        "drain", nodes(2), "--nodes", "pool=old"
    )
