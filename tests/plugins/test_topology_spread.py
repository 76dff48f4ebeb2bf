import pytest

from tests.support.manifests import HOSTNAME, ZONE, controller, node, pod, service, spread, taint
from tests.support.verdicts import feasible, scores, with_args

PLUGIN = "PodTopologySpread"
WEB = {"app": "web"}
ZONES = [node(name, zone=name) for name in "abc"]


def running(nodes, labels=WEB, **fields):
    return [pod(f"old-{i}", labels=labels, node=name, **fields) for i, name in enumerate(nodes)]


def spreading(*rules, labels=WEB, **fields):
    return pod("p", labels=labels, topologySpreadConstraints=list(rules), **fields)


def terminating(manifest):
    deleted = {"deletionTimestamp": "2025-01-01T00:00:00Z"}
    return manifest | {"metadata": manifest["metadata"] | deleted}


TWO_IN_POOL = [node(name, zone=name, labels={"pool": "x"}) for name in "ab"] + running("ab")
C_TAINTED = [node("c", zone="c", taints=[taint("old")]), *running("ab")]
POOL = {"nodeSelector": {"pool": "x"}}

HARD = {
    "only the emptiest": (running("aab"), spreading(spread(WEB)), "c"),
    "a larger skew": (running("aab"), spreading(spread(WEB, max_skew=2)), "b c"),
    "a pod that is not selected itself": (running("aab"), spreading(spread(WEB), labels={}), "b c"),
    "other namespaces": (running("aab", namespace="other"), spreading(spread(WEB)), "a b c"),
    "terminating pods": (list(map(terminating, running("aab"))), spreading(spread(WEB)), "a b c"),
    "an empty selector counts nothing": (running("aab"), spreading(spread({})), "a b c"),
    "a node without the key": ([node("d")], spreading(spread(WEB)), "a b c"),
    "a full zone is the minimum": (
        [node("c", zone="c", pods=0), *running("ab")],
        spreading(spread(WEB)),
        "",
    ),
    "enough domains": (running("abc"), spreading(spread(WEB, minDomains=3)), "a b c"),
    "too few domains": (running("abc"), spreading(spread(WEB, minDomains=4)), ""),
    "node affinity is honoured": (TWO_IN_POOL, spreading(spread(WEB), **POOL), "a b"),
    "or ignored": (TWO_IN_POOL, spreading(spread(WEB, nodeAffinityPolicy="Ignore"), **POOL), ""),
    "taints are ignored": (C_TAINTED, spreading(spread(WEB)), ""),
    "or honoured": (C_TAINTED, spreading(spread(WEB, nodeTaintsPolicy="Honor")), "a b"),
    "label keys": (
        running("aab", WEB | {"v": "1"}),
        spreading(spread(WEB, matchLabelKeys=["v"]), labels=WEB | {"v": "2"}),
        "a b c",
    ),
}


@pytest.mark.parametrize(("others", "waiting", "expected"), HARD.values(), ids=HARD)
def test_a_hard_constraint_leaves_only_the_domains_within_its_skew(others, waiting, expected):
    assert feasible(ZONES + others, waiting) == expected


@pytest.mark.parametrize(
    ("key", "expected"), [(ZONE, [0, 66, 200, 0]), (HOSTNAME, [0, 100, 200, 200])]
)
def test_emptier_domains_score_higher_and_a_node_without_the_key_scores_0(key, expected):
    cluster = [*ZONES, node("d"), *running("aab")]
    assert scores(PLUGIN, cluster, spreading(spread(WEB, key, hard=False))) == expected


DEFAULTS = {
    "a Service": ([service("web", WEB)], {}, True),
    "a Service for other pods": ([service("db", {"app": "db"})], {}, False),
    "a Service elsewhere": ([service("web", WEB, namespace="other")], {}, False),
    "a ReplicaSet": ([controller("ReplicaSet", "web")], {"owner": "ReplicaSet/web"}, True),
    "a StatefulSet": ([controller("StatefulSet", "web")], {"owner": "StatefulSet/web"}, True),
    "a ReplicaSet that is not its owner": ([controller("ReplicaSet", "web")], {}, False),
    "a constraint of its own": (
        [service("web", WEB)],
        {"topologySpreadConstraints": [spread(WEB, max_skew=9)]},
        False,
    ),
}


@pytest.mark.parametrize(("objects", "fields", "spreads"), DEFAULTS.values(), ids=DEFAULTS)
def test_default_spreading_follows_services_and_the_controller(objects, fields, spreads):
    found = scores(PLUGIN, ZONES + objects + running("aab"), pod("p", labels=WEB, **fields))
    assert found == ([100, 150, 200] if spreads else [0, 0, 0])


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("ReplicationController", [100, 150, 200]),
        ("ReplicaSet", [200, 200, 200]),
        ("StatefulSet", [200, 200, 200]),
    ],
)
def test_only_a_replication_controller_overrules_a_service(kind, expected):
    cluster = [*ZONES, service("web", WEB), controller(kind, "db"), *running("aab", {"app": "db"})]
    assert scores(PLUGIN, cluster, pod("p", labels=WEB, owner=f"{kind}/db")) == expected


def test_listed_default_constraints_can_be_hard():
    rule = {"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    config = with_args(PLUGIN, defaultingType="List", defaultConstraints=[rule])
    cluster = [*ZONES, service("web", WEB), *running("aab")]
    assert feasible(cluster, pod("p", labels=WEB), config) == "c"
