"""What keeps a lone pod off each node, and that the first fix, made for real, places it."""

import pytest

from moorage.runtime.rpc import Refused
from moorage.scheduler.explain import trials
from tests.explain.asking import ask, ask_about, causes, fixes
from tests.support import gangs as g
from tests.support import manifests as m

APP = {"app": "web"}
HOST = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
PORT = [m.container(ports=[{"containerPort": 80, "hostPort": 80}])]
EITHER = [
    {"matchExpressions": [m.expression("a", "Exists"), m.expression("b", "Exists")]},
    {
        "matchExpressions": [
            m.expression("disk", "In", "ssd", "nvme"),
            m.expression("c", "NotIn", "x"),
        ]
    },
]


def requiring(*terms):
    return {"nodeAffinity": {m.REQUIRED: {"nodeSelectorTerms": list(terms)}}}


def spreading(**fields):
    return {"labels": APP, "topologySpreadConstraints": [m.spread(APP, **fields)]}


# The cluster, the pod, what node n fails, the first fix, and the pod with that fix.
CASES = {
    "cpu": (
        [m.node("far", 1), m.node("n"), m.pod("old", "2100m", node="n")],
        {"cpu": 2},
        ["is short of cpu by 100m, with 1900m free"],
        "lower the pod's cpu request from 2 to 1900m",
        {"cpu": "1900m"},
    ),
    "memory as a kubelet counts it": (
        [m.node("n", memory="3955712Ki"), m.pod("old", memory="1Ki", node="n")],
        {"memory": "4Gi"},
        ["is short of memory by 234Mi, with 3862Mi free"],
        "lower the pod's memory request from 4Gi to 3862Mi",
        {"memory": "3862Mi"},
    ),
    "a taint hides a shortage": (
        [m.node("n", taints=[m.taint("team", "ml"), m.taint("soft", effect="PreferNoSchedule")])],
        {"cpu": 5},
        ["has the taint team=ml:NoSchedule", "is short of cpu by 1, with 4 free"],
        "tolerate team=ml:NoSchedule + lower the pod's cpu request from 5 to 4",
        {"cpu": 4, "tolerations": [m.toleration("team", "ml")]},
    ),
    "a selector": (
        [m.node("n", labels={"disk": "hdd", "os": "linux"})],
        {"nodeSelector": {"disk": "ssd", "os": "linux"}},
        ["has disk=hdd, and nodeSelector wants disk=ssd"],
        "remove disk=ssd from nodeSelector",
        {"nodeSelector": {"os": "linux"}},
    ),
    "the nearer of two terms": (
        [m.node("n")],
        {"affinity": requiring(*EITHER)},
        ["has no label disk, and node affinity wants disk in (ssd,nvme)"],
        "remove disk in (ssd,nvme) from the required node affinity",
        {"affinity": requiring({"matchExpressions": [m.expression("c", "NotIn", "x")]})},
    ),
    "a port": (
        [m.node("n"), m.pod("old", node="n", containers=PORT)],
        {"containers": PORT},
        ["has hostPort 80/TCP taken by default/old"],
        "remove hostPort 80/TCP",
        {},
    ),
    "affinity": (
        [m.node("n", zone="a")],
        {"affinity": m.pod_affinity(APP, ZONE)},
        [f"has no such pod in {ZONE}=a, for the affinity to app=web by {ZONE}"],
        f"make the affinity to app=web by {ZONE} preferred",
        {"affinity": m.pod_affinity(APP, ZONE, weight=1)},
    ),
    "anti-affinity": (
        [m.node("n", zone="a"), m.node("o", zone="a"), m.pod("old", node="o", labels=APP)],
        {"affinity": m.pod_affinity(APP, ZONE, anti=True)},
        [f"is near default/old, against the anti-affinity to app=web by {ZONE}"],
        f"make the anti-affinity to app=web by {ZONE} preferred",
        {"affinity": m.pod_affinity(APP, ZONE, anti=True, weight=1)},
    ),
    "skew": (
        [
            m.node("n", zone="a"),
            m.node("full", zone="b", pods=0),
            m.pod("old", node="n", labels=APP),
        ],
        spreading(),
        [f"would give {ZONE}=a a skew of 2, over maxSkew 1; the emptiest domain, b, has 0"],
        f"raise maxSkew from 1 to 2 for app=web over {ZONE}",
        spreading(max_skew=2),
    ),
    "no zone": (
        [m.node("n")],
        spreading(),
        [f"has no label {ZONE}, which a spread constraint needs"],
        f"make the spread of app=web over {ZONE} ScheduleAnyway",
        spreading(hard=False),
    ),
}


@pytest.mark.parametrize(("given", "pod", "failed", "fix", "mended"), CASES.values(), ids=CASES)
async def test_the_first_fix_places_the_pod(cluster, given, pod, failed, fix, mended):
    assert "p" not in await cluster.schedule(*given, m.pod("p", **pod))
    found = ask(cluster, "p")
    assert (causes(found)["n"], fixes(found)[0]) == (failed, fix)
    assert found.message == cluster.message("p")
    await cluster.delete("Pod", "p")
    assert [(await cluster.schedule(m.pod("p", **mended)))["p"]] == found.fixes[0].nodes


async def test_nodes_come_by_how_many_rules_they_fail_and_then_by_how_much(cluster):
    tainted = m.node("tainted", "7900m", taints=[m.taint("x")])
    await cluster.schedule(tainted, m.node("small", 2), m.node("near", 7), m.pod("p", 8))
    found = ask(cluster, "p")
    assert list(causes(found)) == ["near", "small", "tainted"]
    assert [(r.code, r.nodes, r.only) for r in found.rules] == [
        ("Insufficient", 3, 2),
        ("Taint", 1, 0),
    ]
    cause = found.nearest[0].causes[0]
    assert (cause.subject, cause.wanted, cause.found) == ("cpu", 8000, 7000)
    assert list(causes(ask(cluster, "p", node="tainted"))) == ["tainted"]
    assert list(causes(ask(cluster, "p", nearest=1))) == ["near"]
    with pytest.raises(Refused, match="Node absent does not exist"):
        ask(cluster, "p", node="absent")


async def test_a_cordon_is_lifted_and_an_unwell_node_is_left_alone(cluster):
    cordon = m.taint("node.kubernetes.io/unschedulable")
    unwell = m.node("unwell", taints=[m.taint("node.kubernetes.io/disk-pressure")])
    await cluster.schedule(m.node("n", unschedulable=True, taints=[cordon]), unwell, m.pod("p"))
    assert fixes(ask(cluster, "p")) == ["uncordon n"]
    assert await cluster.schedule(m.pod("next")) == {}
    assert await cluster.schedule(m.node("n")) == {"p": "n", "next": "n"}


async def test_pods_in_the_way_are_named_but_not_a_daemons(cluster):
    shy = m.pod("shy", node="n", affinity=m.pod_affinity(APP, anti=True))
    await cluster.schedule(m.node("n"), shy, m.pod("p", labels=APP))
    assert fixes(ask(cluster, "p")) == ["move or delete default/shy"]
    await cluster.schedule(m.pod("daemon", 4, node="n", owner="DaemonSet/d"), m.pod("big", 1))
    assert fixes(ask(cluster, "big")) == []


async def test_a_fix_leaves_to_preemption_what_it_can(cluster):
    low = m.pod("low", 3, node="n")
    await cluster.schedule(m.node("n", taints=[m.taint("x")]), low, m.pod("p", 2, priority=5))
    found = ask(cluster, "p")
    assert (fixes(found), found.fixes[0].victims) == (["tolerate x:NoSchedule"], ["default/low"])


async def test_a_change_that_does_not_place_the_pod_is_no_fix(cluster):
    await cluster.schedule(m.node("n", taints=[m.taint("x")]), m.pod("p", extra={m.GPU: 1}))
    found = ask(cluster, "p")
    assert (len(causes(found)["n"]), found.fixes, found.cut_short) == (2, [], False)


async def test_a_missing_claim_is_said_of_every_node(cluster):
    await cluster.schedule(m.node("n"), m.pod("p", volumes=[m.claim_volume("data")]))
    assert 'persistentvolumeclaim "data" not found' in causes(ask(cluster, "p"))["n"][0]


async def test_a_manifest_does_not_take_the_room_of_a_stored_pod_of_its_name(cluster):
    await cluster.schedule(m.node("n"), m.pod("new", 3))
    assert ask(cluster, "new").nodes == ["n"]
    assert ask_about(cluster, m.pod("new", 3)).nodes == []


async def test_a_profile_that_samples_is_noted(cluster):
    await cluster.schedule(*g.nodes(200))
    assert ask_about(cluster, m.pod("p")).sample is None
    await cluster.configure(percentageOfNodesToScore=60)
    await cluster.run()
    assert ask_about(cluster, m.pod("p")).sample == 120


async def test_the_work_is_bounded_when_every_node_has_a_taint_of_its_own(cluster, monkeypatch):
    nodes = [m.node(f"n{i}", taints=[m.taint("id", str(i))]) for i in range(60)]
    await cluster.schedule(*nodes, m.pod("p"))
    found = ask(cluster, "p", node="n59")
    assert (len(found.rules), len(found.fixes), found.cut_short) == (33, 4, False)
    assert "id=59:NoSchedule" in causes(found)["n59"][0]
    monkeypatch.setattr(trials, "WORK", 0)
    found = ask(cluster, "p")
    assert (len(found.nearest), found.fixes, found.cut_short) == (5, [], True)


@pytest.mark.parametrize(("least", "found"), [("1", ["1900m"]), ("1950m", [])])
async def test_no_request_is_lowered_below_the_minimum_of_a_limit_range(cluster, least, found):
    spec = {"limits": [{"type": "Container", "min": {"cpu": least}}]}
    limits = m.manifest("LimitRange", "least", namespace="default", spec=spec)
    await cluster.schedule(m.node("n"), m.pod("old", "2100m", node="n"), limits, m.pod("p", 2))
    lowered = [fix for fix in fixes(ask(cluster, "p")) if fix.startswith("lower")]
    assert lowered == [f"lower the pod's cpu request from 2 to {each}" for each in found]
