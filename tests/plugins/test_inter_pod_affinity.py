import pytest

from moorage.objects.rules import REQUIRED
from tests.support.manifests import ZONE, expression, manifest, node, pod, pod_affinity
from tests.support.verdicts import feasible, scores, with_args

PLUGIN = "InterPodAffinity"
WEB, DB = {"app": "web"}, {"app": "db"}
NODES = [node("a1", zone="a"), node("a2", zone="a"), node("b1", zone="b"), node("x")]
DB_ON_A1 = pod("db", labels=DB, node="a1")


def web(affinity=None, **labels):
    return pod("p", labels=WEB | labels, affinity=affinity)


def needing(*selectors):
    terms = [pod_affinity(labels, ZONE)["podAffinity"][REQUIRED][0] for labels in selectors]
    return {"podAffinity": {REQUIRED: terms}}


RULES = {
    "the same host": ([DB_ON_A1], web(pod_affinity(DB)), "a1"),
    "the same zone": ([DB_ON_A1], web(pod_affinity(DB, ZONE)), "a1 a2"),
    "nobody to join": ([], web(pod_affinity(DB, ZONE)), ""),
    "the first of its group needs only the key": ([], web(pod_affinity(WEB, ZONE)), "a1 a2 b1"),
    "the second joins the first": ([pod("w", labels=WEB, node="b1")], web(needing(WEB)), "b1"),
    "one pod must match all terms": (
        [DB_ON_A1, pod("cache", labels={"fast": "yes"}, node="a1")],
        web(needing(DB, {"fast": "yes"})),
        "",
    ),
    "another zone, or none": ([DB_ON_A1], web(pod_affinity(DB, ZONE, anti=True)), "b1 x"),
    "a running pod's term": (
        [pod("db", node="a1", affinity=pod_affinity(WEB, ZONE, anti=True))],
        web(),
        "b1 x",
    ),
    "a pod on a node that is gone": ([pod("db", labels=DB, node="y")], web(pod_affinity(DB)), ""),
    "keys that must differ": (
        [pod(f"db{v}", labels=DB | {"v": v}, node=f"a{v}") for v in "12"],
        web(pod_affinity(DB, mismatchLabelKeys=["v"]), v="1"),
        "a2",
    ),
}


@pytest.mark.parametrize(("running", "waiting", "expected"), RULES.values(), ids=RULES)
def test_required_terms_leave_only_the_domains_that_meet_them(running, waiting, expected):
    assert feasible(NODES + running, waiting) == expected


def teams(operator, team):
    return {"namespaceSelector": {"matchExpressions": [expression("team", operator, team)]}}


NAMESPACES = {
    "its own by default": ({}, "a1"),
    "named ones instead": ({"namespaces": ["blue"]}, "a2"),
    "selected ones": (teams("In", "green"), "b1"),
    "both": (teams("In", "green") | {"namespaces": ["blue"]}, "a2 b1"),
    "all": ({"namespaceSelector": {}}, "a1 a2 b1"),
    "all, as upstream has it, if no labels would match": (teams("NotIn", "green"), "a1 a2 b1"),
}


@pytest.mark.parametrize(("fields", "expected"), NAMESPACES.values(), ids=NAMESPACES)
def test_a_term_sees_only_the_pods_of_its_namespaces(fields, expected):
    cluster = [*NODES, DB_ON_A1]
    for name, host in (("blue", "a2"), ("green", "b1")):
        cluster.append(manifest("Namespace", name, labels={"team": name}))
        cluster.append(pod("db", labels=DB, namespace=name, node=host))
    assert feasible(cluster, web(pod_affinity(DB, **fields))) == expected


ADMIRERS = [
    pod("needs", node="a1", affinity=pod_affinity(WEB)),
    pod("likes", node="b1", affinity=pod_affinity(WEB, weight=4)),
]
SCORES = {
    "each pod counts": (
        [DB_ON_A1, pod("db2", labels=DB, node="a2"), pod("db3", labels=DB, node="b1")],
        web(pod_affinity(DB, ZONE, weight=5)),
        {},
        [200, 200, 100, 0],
    ),
    "dislike": ([DB_ON_A1], web(pod_affinity(DB, anti=True, weight=5)), {}, [0, 200, 200, 200]),
    "running pods' terms": (ADMIRERS, web(), {}, [50, 0, 200, 0]),
    "a heavier hard term": (ADMIRERS, web(), {"hardPodAffinityWeight": 8}, [200, 0, 100, 0]),
    "ignored": (ADMIRERS, web(), {"ignorePreferredTermsOfExistingPods": True}, [0, 0, 0, 0]),
    "but not for a pod with preferences": (
        ADMIRERS,
        web(pod_affinity(DB, weight=1)),
        {"ignorePreferredTermsOfExistingPods": True},
        [50, 0, 200, 0],
    ),
}


@pytest.mark.parametrize(("running", "waiting", "args", "expected"), SCORES.values(), ids=SCORES)
def test_a_node_scores_by_the_pods_own_terms_and_by_those_of_running_pods(
    running, waiting, args, expected
):
    assert scores(PLUGIN, NODES + running, waiting, with_args(PLUGIN, **args)) == expected
