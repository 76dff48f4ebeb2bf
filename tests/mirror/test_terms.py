"""Who may keep the copy, and what the copy is closed to."""

import asyncio
import subprocess
import sys

import grpc
import pytest

from moorage.client import InvalidRequest, Reference
from moorage.store import log, presence
from moorage.v1 import mirror_pb2 as pb
from tests.support import gangs as g
from tests.support import manifests as m
from tests.support.cluster import until
from tests.support.mirror import pods_of, scripted_bridge


async def refusal_of(call):
    with pytest.raises(grpc.aio.AioRpcError) as caught:
        await call
    return caught.value.code().name, caught.value.details()


async def test_nothing_is_scheduled_before_the_copy_is_whole(closed_bridge, cluster):
    bridge = closed_bridge
    await bridge.lead()
    await bridge.put(m.node("a", 4), m.pod("p", 4), g.group_pod("g-0", "g", 1, 1))
    head, leader = await log.head(cluster.store), cluster.leading.service.leader
    await until(lambda: leader.cycles.workers_revision == head.revision)
    await bridge.put(m.pod("running", 4, nodeName="a"), m.node("b", 5))
    await bridge.stub.Open(bridge.term)
    assert [pods_of(each) for each in await bridge.bind_requests()] == [{"p": "b"}, {"g-0": "b"}]


async def test_one_bridge_leads_until_it_resigns(bridge, cluster):
    async with scripted_bridge(cluster) as other:
        assert not await other.lead()
        await bridge.stub.Resign(bridge.term)
        await other.begin()
        renewal = bridge.stub.Lead(pb.LeadRequest(term=bridge.term, renew=True))
        for call in (bridge.put(m.node("a")), bridge.stub.Open(bridge.term), renewal):
            assert await refusal_of(call) == ("ABORTED", "another bridge leads")


async def test_a_term_that_the_first_release_renews_is_waited_for(closed_bridge, cluster):
    store = cluster.store
    for expiry, leads in ((10**11, False), (1, True)):
        await store.client.hset(f"{store.prefix}objects:Mirror", "expiry", expiry)
        assert await closed_bridge.lead() == leads


async def test_a_bridges_lease_leaves_the_coordinators_alone(bridge, cluster):
    store, leader = cluster.store, cluster.leading.service.leader
    await bridge.begin(m.node("a"), m.pod("p"))
    assert [pods_of(each) for each in await bridge.bind_requests()] == [{"p": "a"}]
    assert await presence.leader(store, presence.BRIDGES) == bridge.term.id
    assert await presence.leader(store) == cluster.leading.address
    assert cluster.leading.service.leader is leader


async def test_a_store_with_clients_objects_is_not_taken_over(closed_bridge, cluster):
    await cluster.apply(m.node("a"))
    code, details = await refusal_of(closed_bridge.lead())
    assert code == "FAILED_PRECONDITION"
    assert details.startswith("the store holds 1 of kind Node that clients applied")
    await cluster.delete("Node", "a")
    await cluster.settled()
    assert await closed_bridge.lead()


async def test_a_store_follows_only_one_cluster(bridge):
    code, details = await refusal_of(bridge.lead(cluster="c2"))
    assert (code, "another cluster" in details) == ("FAILED_PRECONDITION", True)


async def test_clients_can_change_only_what_is_not_copied(bridge, cluster):
    await bridge.put(m.node("a"), m.pod("p", nodeName="a"))
    for change in (
        lambda: cluster.apply(m.pod("q")),
        lambda: cluster.apply(m.controller("DaemonSet", "d")),
        lambda: cluster.delete("Node", "a"),
        lambda: cluster.client.finish("p"),
    ):
        with pytest.raises(InvalidRequest, match="follows a Kubernetes cluster"):
            await change()
    await cluster.apply(g.flavor())
    assert await cluster.delete("ResourceFlavor", "any") == [True]


async def test_an_unreadable_object_does_not_hold_up_the_others(bridge):
    problems = await bridge.put(m.node("a"), m.pod("bad", "lots"), m.pod("p"))
    assert list(problems) == [1] and "Pod default/bad" in problems[1]
    assert [pods_of(each) for each in await bridge.bind_requests()] == [{"p": "a"}]


@pytest.mark.parametrize("schedulers", [(), ("moorage",)], ids=["dry run", "live"])
async def test_a_pod_that_is_left_to_others_has_fixes_unless_it_has_gates(
    closed_bridge, cluster, schedulers
):
    gated = m.pod("gated", 9, schedulerName="other", schedulingGates=[{"name": "wait"}])
    big = m.pod("big", 9, schedulerName="other")
    await closed_bridge.begin(m.node("a", 4), big, gated, schedulers=schedulers)

    outlook = (await cluster.client.explain(Reference("Pod", "big"))).outlook
    assert not outlook.held_back and "1 Insufficient cpu" in outlook.message and outlook.fixes
    outlook = (await cluster.client.explain(Reference("Pod", "gated"))).outlook
    assert outlook.held_back == "waiting for scheduling gates: [wait]"


async def test_the_command_line_says_what_a_dry_runs_answers_leave_out(closed_bridge, cluster):
    async def errors_of(*words):
        command = [sys.executable, "-m", "moorage", *words, "--server", cluster.address]
        done = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True)
        assert done.returncode in (0, 3), done.stderr
        return " ".join(done.stderr.split())

    objects = m.node("a", 4), g.group_pod("member", "g", 4), m.controller("Job", "j", 1)
    await closed_bridge.begin(*objects, schedulers=())
    said = await errors_of("explain", "member")
    assert "its gang and its queue are not looked at" in said and "out of date" not in said
    assert "name a pod that is Pending" in await errors_of("explain", "job/j")

    await closed_bridge.stub.Resign(closed_bridge.term)
    said = await errors_of("export")
    assert "may be out of date" in said and "a bridge's copy" in said
    assert "may be out of date" in await errors_of("plan", "shrink")


async def test_a_dry_run_holds_no_room_and_explains_any_pod(closed_bridge, cluster):
    bridge = closed_bridge
    objects = m.node("a", 4), m.pod("ours", 4), m.pod("theirs", 4, schedulerName="other")
    await bridge.begin(*objects, schedulers=())
    assert await bridge.bind_requests() == []
    for name in ("ours", "theirs"):
        assert (await cluster.client.explain(Reference("Pod", name))).node == "a"

    await bridge.begin(*objects)
    assert [pods_of(each) for each in await bridge.bind_requests()] == [{"ours": "a"}]
    assert await g.message(cluster, "theirs") == "left to the scheduler other"
    assert bridge.failures == {}
