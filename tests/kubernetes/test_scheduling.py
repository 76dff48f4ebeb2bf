"""What someone with kubectl sees."""

import asyncio
import json
from collections import Counter

import pytest

from moorage.client import Reference
from tests.support import manifests as m
from tests.support.gangs import nodes
from tests.support.harness import CONFIG
from tests.support.live import metric, pod


@pytest.fixture
def deployments(plane):
    plane.start_controllers("deployment", "replicaset")
    yield
    plane.stop("controllers")
    plane.request("DELETE", "/apis/apps/v1/namespaces/default/replicasets")


async def test_a_deployments_pods_are_bound_and_spread(live, deployments):
    # By resources alone, all would go to the large node.
    live.create(m.node("large", 1000), m.node("a", 8), m.node("b", 8))
    await live.start()
    spec = {"schedulerName": "moorage"}
    web = live.create(m.controller("Deployment", "web", "100m", replicas=0, pod_spec=spec))
    # Pods are spread by their ReplicaSet's selector, and their watch could overtake its watch.
    await live.until(lambda: live.stored("ReplicaSet"), "the ReplicaSet to be copied")
    live.patch(web, {"spec": {"replicas": 6}})

    placements = await live.bound(6)
    assert Counter(placements.values()) == {"large": 2, "a": 2, "b": 2}
    name, node = placements.popitem()
    (event,) = await live.until(lambda: live.events(live.pod(name), "Scheduled"))
    assert event["note"] == f"Successfully assigned default/{name} to {node}"
    assert (event["type"], event["reportingController"]) == ("Normal", "moorage")
    assert (await live.stored("Pod")).keys() == live.pods().keys()


async def test_a_pod_that_does_not_fit_says_why_and_binds_when_a_node_is_added(live):
    live.create(*nodes(2))
    await live.start()
    big = live.create(pod("big", 6))

    why = "0/2 nodes are available: 2 Insufficient cpu."
    condition = await live.told("big", why)
    assert (condition["status"], condition["reason"]) == ("False", "Unschedulable")
    await live.until(lambda: live.events(big, "FailedScheduling"))
    described = await asyncio.to_thread(live.plane.kubectl, "describe", "pod", "big")
    (line,) = [line for line in described.splitlines() if "FailedScheduling" in line]
    assert line.split()[0] == "Warning" and f"moorage  {why}" in line

    live.create(m.node("roomy", 8))
    assert await live.node_of("big") == "roomy"
    assert live.condition("big")["status"] == "True"


async def test_the_same_failure_again_extends_its_event_and_leaves_the_pod_alone(proxy, live):
    live.create(*nodes(1))
    await live.start(proxy.kubeconfig)
    big = live.create(pod("big", 6))
    await live.until(lambda: live.events(big, "FailedScheduling"))
    await live.told("big", "Insufficient cpu")

    live.patch(big, {"metadata": {"labels": {"tried": "again"}}})
    await live.until(lambda: "series" in live.events(big, "FailedScheduling")[0])
    (event,) = live.events(big, "FailedScheduling")
    assert event["series"]["count"] == 2
    assert len(proxy.writes("/status")) == 1


async def test_events_that_cannot_be_written_do_not_pile_up_or_hold_up_bindings(
    proxy, live, monkeypatch
):
    release = asyncio.Event()

    async def hold_events(request):
        if request.path.endswith("/events"):
            await release.wait()

    monkeypatch.setattr("moorage.bridge.events.MOST_WAITING", 2)
    proxy.intercept = hold_events
    live.create(m.node("n0", 20), *(pod(f"web-{i}") for i in range(20)))
    bridge = await live.start(proxy.kubeconfig)
    await live.until(lambda: metric(bridge, "pods_total", result="bound") == 20)
    release.set()

    dropped = metric(bridge, "dropped_events_total")
    assert dropped >= 10
    await live.until(lambda: len(proxy.writes("/events")) == 20 - dropped)


async def test_another_schedulers_pods_are_left_alone_but_count_once_bound(live):
    live.create(*nodes(1))
    await live.start()
    theirs = live.create(m.pod("theirs", 1))
    running = live.create(m.pod("running", 3, node="n0"))
    live.create(pod("too-big", 2), pod("small", 1))

    assert await live.node_of("small") == "n0"
    await live.told("too-big", "Insufficient cpu")
    assert live.pod("theirs") == theirs
    assert not live.events(theirs, "FailedScheduling")

    live.patch(running, {"status": {"phase": "Succeeded"}}, "/status")
    assert await live.node_of("too-big") == "n0"


async def test_a_gated_pod_is_bound_when_its_gate_is_removed(live):
    live.create(*nodes(1))
    await live.start()
    gated = live.create(pod("gated", schedulingGates=[{"name": "example.com/wait"}]))
    await live.copied(gated)
    assert live.pod("gated") == gated

    live.patch(gated, {"spec": {"schedulingGates": None}})
    assert await live.node_of("gated") == "n0"


async def test_secrets_in_a_pod_do_not_reach_the_store(live):
    container = m.container(cpu=1, env=[{"name": "PASSWORD", "value": "hunter2"}])
    live.create(pod("web", containers=[container]))
    await live.start()
    assert "hunter2" not in str((await live.stored("Pod"))["web"])


async def test_a_dry_run_explains_any_pod_and_only_reads(proxy, live):
    live.create(*nodes(1), m.pod("theirs", 6), pod("ours", 3), pod("second", 3))
    await live.start(proxy.kubeconfig, schedulers=())
    await live.cluster.settled()

    explain = live.cluster.client.explain
    assert "1 Insufficient cpu" in (await explain(Reference("Pod", "theirs", "default"))).message
    for name in ("ours", "second"):
        assert (await explain(Reference("Pod", name, "default"))).node == "n0"
    assert not any(live.placements().values())
    assert {request.method for request in proxy.requests} == {"GET"}


async def test_the_configuration_is_applied_before_anything_is_placed(live):
    live.create(*nodes(2), m.pod("running", 1, node="n1"), pod("web"))
    packing = {"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": "MostAllocated"}}}
    plugins = {"multiPoint": {"disabled": [{"name": "NodeResourcesBalancedAllocation"}]}}
    profile = {"schedulerName": "moorage", "pluginConfig": [packing], "plugins": plugins}
    bridge = await live.start(configuration=json.dumps(CONFIG | {"profiles": [profile]}))

    assert await live.node_of("web") == "n1"
    await live.until(lambda: metric(bridge, "pods_total", result="bound") == 1)
