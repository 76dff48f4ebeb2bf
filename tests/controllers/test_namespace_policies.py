"""LimitRanges and ResourceQuotas."""

import pytest

from moorage.objects.errors import InvalidObject
from moorage.objects.resource_quotas import not_enforced
from tests.controllers.test_rollouts import NODES, census, rolling, stuck, web
from tests.support import manifests as m

OF_CLASS = "fast.storageclass.storage.k8s.io/requests.storage"


def limit_range(kind="Container", **item):
    return m.manifest("LimitRange", "limits", spec={"limits": [{"type": kind} | item]})


def quota(hard, **spec):
    return m.manifest("ResourceQuota", "team", spec={"hard": hard} | spec)


def sized(name="p", **resources):
    return m.pod(name, containers=[{"name": "main", "resources": resources}])


def cpu(amount):
    return {"cpu": amount}


DEFAULTS = {
    "both": ({"default": cpu("2"), "defaultRequest": cpu("1")}, {}, ("1", "2")),
    "a request follows the default limit": ({"default": cpu("2")}, {}, ("2", "2")),
    "the maximum is the default": ({"max": cpu("3")}, {}, ("3", "3")),
    "its own limit comes first": ({"default": cpu("2")}, {"limits": cpu("3")}, ("3", "3")),
    "its own request stays": ({"default": cpu("2")}, {"requests": cpu("1")}, ("1", "2")),
}


@pytest.mark.parametrize(("item", "own", "result"), DEFAULTS.values(), ids=DEFAULTS)
async def test_a_limit_range_fills_in_resources(cluster, item, own, result):
    await cluster.apply(sized("older", **own))
    older = cluster.pod("older")
    for _ in range(2):
        await cluster.apply(sized(**own), sized("older", **own), limit_range(**item))
        resources = cluster.pod("p")["spec"]["containers"][0]["resources"]
        assert (resources["requests"]["cpu"], resources["limits"]["cpu"]) == result
        assert cluster.pod("older") == older


async def test_default_requests_take_room_in_their_own_namespace_only(cluster):
    other = m.controller("Deployment", "other", namespace="other", replicas=3)
    await cluster.schedule(NODES[0], limit_range(default=cpu("2")), web(None, replicas=3), other)
    assert cluster.bound() == {"web": 2, "other": 3}


REFUSALS = {
    "below the minimum 1 of LimitRange": (limit_range(min=cpu("1")), m.pod("p", "500m")),
    "of 3 is above the maximum 2": (limit_range(max=cpu("2")), sized(limits=cpu("3"))),
    "above the default limit 1": (limit_range(default=cpu("1")), m.pod("p", "2")),
    "no cpu limit is given": (limit_range("Pod", max=cpu("2")), m.pod("p", "1")),
    "not within the ratio 2": (
        limit_range(maxLimitRequestRatio=cpu("2")),
        sized(requests=cpu("1"), limits=cpu("3")),
    ),
    "storage request of 2Gi is above": (
        limit_range("PersistentVolumeClaim", max={"storage": "1Gi"}),
        m.claim("c", "2Gi"),
    ),
    "must specify limits.memory for: main": (quota({"limits.memory": "1Gi"}), m.pod("p", "1")),
    "team, requested: cpu=1500m, used: cpu=0, limited: cpu=1": (quota(cpu("1")), m.pod("p", "1.5")),
    "requests.nvidia.com/gpu=2": (quota({f"requests.{m.GPU}": 1}), m.pod("p", extra={m.GPU: 2})),
    "requests.storage=2Gi": (
        quota({OF_CLASS: "1Gi"}),
        m.claim("c", "2Gi", storageClassName="fast"),
    ),
    "pods=1": (quota({"pods": 0}, scopes=["BestEffort"]), m.pod("p")),
}


@pytest.mark.parametrize("problem", REFUSALS)
async def test_what_breaks_a_policy_is_refused_unless_a_cluster_has_it(cluster, problem):
    policy, document = REFUSALS[problem]
    with pytest.raises(InvalidObject, match=problem):
        await cluster.apply(document, policy)
    assert not cluster.objects(policy["kind"])
    await cluster.apply(m.dumped(document), policy)


@pytest.mark.parametrize("name", [m.GPU, f"limits.{m.GPU}"])
async def test_only_a_quota_on_requests_limits_an_extended_resource(cluster, name):
    await cluster.apply(m.pod("p", extra={m.GPU: 2}), quota({name: 1}))
    assert len(cluster.pods()) == 1
    assert not_enforced(m.decoded(quota({name: 1, "limits.cpu": 1}))) == [name]


def of_class(operator, *values):
    expression = {"scopeName": "PriorityClass", "operator": operator, "values": list(values)}
    return {"scopeSelector": {"matchExpressions": [expression]}}


SCOPES = [
    ({"scopes": ["BestEffort"]}, 3),
    ({"scopes": ["NotBestEffort", "NotTerminating"]}, 1),
    ({"scopes": ["Terminating"]}, 3),
    (of_class("In", "high"), 1),
    (of_class("NotIn", "high"), 3),
    (of_class("Exists"), 1),
]


@pytest.mark.parametrize(("scope", "pods"), SCOPES)
async def test_a_quota_covers_the_pods_in_its_scope(cluster, scope, pods):
    owner = web("1", replicas=3, pod_spec={"priorityClassName": "high"})
    await cluster.schedule(m.priority_class("high", 1), quota({"pods": 1}, **scope), owner)
    assert len(cluster.pods()) == pods


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
async def test_a_controller_makes_what_its_quota_allows_and_the_rest_later(cluster, kind):
    others = [m.pod(name, "1", node="n0") for name in ("ends", "goes")]
    await cluster.schedule(*NODES, *others, quota(cpu("4")), web("1", kind, replicas=6))
    (found,) = cluster.driver.cycles.state.controllers.stuck()
    assert (cluster.bound()["web"], found.reason) == (2, "FailedCreate")
    assert "exceeded quota: team, requested: cpu=1, used: cpu=4, limited: cpu=4" in found.message
    await cluster.succeed("ends")
    await cluster.run()
    assert cluster.bound()["web"] == 3
    await cluster.lead()
    await cluster.run()
    await cluster.delete("Pod", "goes")
    await cluster.run()
    assert cluster.bound()["web"] == 4
    await cluster.schedule(quota(cpu("5")))
    assert cluster.bound()["web"] == 5
    await cluster.delete("ResourceQuota", "team")
    await cluster.run()
    assert (cluster.bound()["web"], stuck(cluster)) == (6, [])


@pytest.mark.parametrize(("unavailable", "pods"), [(0, {"1": 3}), (1, {"2": 3})])
async def test_a_full_quota_leaves_no_room_to_surge(cluster, unavailable, pods):
    await cluster.schedule(*NODES, quota({"pods": 3}), web("1", replicas=3))
    await cluster.schedule(web("2", strategy=rolling(maxUnavailable=unavailable)))
    assert census(cluster) == pods
    assert stuck(cluster) == ([] if unavailable else ["FailedCreate", "RolloutHangs"])
