"""What goes wrong inside a running cluster, short of a process that dies."""

import asyncio
import gc
from contextlib import aclosing

import grpc
import pytest

from moorage.client import AsyncClient, Client, ClientError, Pending, Queued
from moorage.coordinator import cycles, worker_pool
from moorage.coordinator.controller_manager import ControllerManager
from moorage.framework.cycle_state import CycleState
from moorage.plugins.node_resources.fit import NodeResourcesFit
from moorage.plugins.preemption.plugin import DefaultPreemption
from moorage.queue import watching
from moorage.store import keys, log
from moorage.store.errors import UnusableStore
from moorage.store.log import Entry
from moorage.v1.scheduler_pb2 import WatchRequest
from moorage.v1.scheduler_pb2_grpc import SchedulerStub
from tests.support import gangs
from tests.support import manifests as m
from tests.support.cluster import running_cluster, until
from tests.support.own_redis import OwnRedis
from tests.support.processes import free_port

POISON = {"poison": "yes"}
NO_RETRY = {"podInitialBackoffSeconds": 600, "podMaxBackoffSeconds": 600}


def poison(monkeypatch, plugin, method):
    """Makes a built-in plugin's method, which takes a pod or its shape, raise for some pods."""
    usual = getattr(plugin, method)

    def poisoned(self, pod, *rest):
        if getattr(pod, "shape", pod).labels.get("poison"):
            raise RuntimeError("boom")
        return usual(self, pod, *rest)

    monkeypatch.setattr(plugin, method, poisoned)


@pytest.mark.parametrize("in_gang", [False, True], ids=["alone", "in a gang"])
@pytest.mark.parametrize(
    ("plugin", "method", "cpu"),
    [
        (NodeResourcesFit, "pre_filter", 1),
        (NodeResourcesFit, "can_reuse", 1),
        (DefaultPreemption, "post_filter", 4),
    ],
)
async def test_a_pod_that_crashes_a_built_in_plugin_is_set_aside_with_the_error(
    start_cluster, monkeypatch, plugin, method, cpu, in_gang
):
    poison(monkeypatch, plugin, method)
    cluster = await start_cluster(workers=1)
    await cluster.configure(**NO_RETRY)
    bad = [m.pod("bad-0", cpu, labels=POISON)]
    if in_gang:
        bad = gangs.pod_group("bad", 2, cpu, labels=POISON)
    good = gangs.pod_group("good", 2, 1)
    there = m.node("a", 8), m.pod("low", 5, node="a", priority=-1)
    placed = await cluster.schedule(*there, m.pod("before"), *bad, m.pod("after"), *good)
    assert {pod for pod in placed if placed[pod]} == {"low", "before", "after", "good-0", "good-1"}
    message = await gangs.message(cluster, "bad-0")
    assert f'plugin "{plugin.__name__}": RuntimeError: boom' in message


async def test_a_coordinator_reloads_after_an_error_of_its_own(redis, monkeypatch):
    def merge_and_fail(*arguments):
        monkeypatch.undo()
        cycles.step(*arguments)
        raise KeyError("a bug")

    async with running_cluster(redis, workers=1) as cluster:
        cluster.expected_errors = 1
        monkeypatch.setattr(cycles, "step", merge_and_fail)
        await cluster.apply(m.node("a", 1), m.pod("p", 1))
        assert await cluster.placements() == {"p": "a"}


@pytest.mark.parametrize(("function", "reloads"), [("judge", 2), ("judge_shard", 0)])
async def test_a_pod_that_always_meets_a_bug_is_set_aside(cluster, monkeypatch, function, reloads):
    usual = getattr(CycleState, function)

    def failing(cycle_state, *others):
        if cycle_state.pod.labels:
            raise KeyError("a bug")
        return usual(cycle_state, *others)

    cluster.expected_errors = reloads
    monkeypatch.setattr(CycleState, function, failing)
    unlucky = [m.pod(name, 1, labels={"luck": "none"}) for name in ("first", "second")]
    placed = await cluster.schedule(m.node("a", 4), *unlucky, m.pod("p", 1))
    assert placed == {"first": None, "second": None, "p": "a"}
    error = Pending("SchedulerError", "an error in Moorage itself: KeyError: 'a bug'")
    assert (await cluster.progress("second")).pending == error


async def test_a_worker_that_cannot_be_reached_is_left_out(start_cluster):
    cluster = await start_cluster(workers=1)
    deaf = await cluster.start("worker")
    await cluster.schedule(*gangs.nodes(8, 1))
    await deaf.host.server.stop(0)
    applied = await cluster.apply(*(m.pod(f"p{number}", 1) for number in range(8)))
    assert len(set((await cluster.client.wait(applied)).values())) == 8
    assert len(cluster.leading.service._workers.membership.members) == 1
    await cluster.stop(deaf)


@pytest.mark.parametrize("role", ["queue", "worker"])
async def test_a_leader_that_reaches_no_such_service_makes_way(cluster, monkeypatch, role):
    monkeypatch.setattr(worker_pool, "_CUT_OFF_PATIENCE", 0.5)
    first, standby = cluster.leading, await cluster.start("coordinator")
    await cluster.schedule(m.node("a"))
    cut_off, nowhere = first.service._workers, f"127.0.0.1:{free_port()}"
    usual, lost = cut_off._channels.stub, [each.address for each in cluster.services(role)]
    cut_off._channels.stub = lambda to, kind: usual(nowhere if to in lost else to, kind)
    # Probes have channels of their own, and must fail too.
    monkeypatch.setattr(worker_pool, "_PROBE_SECONDS", 0)
    cut_off._call_the_roll()
    await until(lambda: cut_off._left_out or role == "queue")
    await cluster.client.wait(await cluster.apply(m.pod("p")))
    assert cluster.leading is standby


async def test_running_services_end_when_the_store_gets_a_newer_format(cluster):
    meta = cluster.store.prefix + keys.META
    await cluster.store.client.hset(meta, "format", keys.FORMAT + 1)
    for role in ("queue", "worker", "coordinator"):
        for running in cluster.services(role):
            with pytest.raises(UnusableStore, match="run a newer release"):
                await running.task
            await cluster.stop(running)
    await cluster.store.client.hset(meta, "format", keys.FORMAT)
    await cluster.store.client.delete(cluster.store.prefix + "services")
    await cluster.store.client.delete(cluster.store.prefix + keys.LEADER)
    for role in ("queue", "worker", "coordinator"):
        await cluster.start(role)
    await cluster.reconnect()


async def test_a_full_redis_refuses_new_work_and_controllers_resume_when_it_has_room(tmp_path):
    with OwnRedis(tmp_path, 'save ""') as server:
        async with running_cluster(server.url, workers=1) as cluster:
            web = m.controller("StatefulSet", "web", 1, replicas=1)
            await cluster.schedule(m.node("a", 1), web)
            await cluster.schedule(m.pod("waiting", 1, priority=-1))
            server.admin.config_set("maxmemory", 1)
            with pytest.raises(ClientError, match="Redis is full"):
                await cluster.apply(m.node("b"), m.pod("refused"))
            await cluster.delete("Pod", "web-0")
            assert await cluster.placements() == {"waiting": "a"}
            server.admin.config_set("maxmemory", 0)

            async def is_made_again():
                return (await cluster.placements()).get("web-0")

            assert await until(is_made_again) == "a"


async def test_a_slow_watcher_holds_no_entries_and_is_cut_off_without_a_gap(cluster, monkeypatch):
    def entries():
        gc.collect()
        return any(type(each) is Entry and each.revision > start for each in gc.get_objects())

    monkeypatch.setattr(watching, "_PATIENCE", 0.05)
    start = (await log.head(cluster.store)).revision
    names = [[f"{'p' * 200}-{call}-{number}" for number in range(100)] for call in range(8)]
    for some in names:
        await cluster.apply(*(m.pod(name, schedulingGates=[{"name": "g"}]) for name in some))
    # Without these, gRPC would buffer megabytes for the reader.
    small_window = ("grpc.http2.bdp_probe", 0), ("grpc.use_local_subchannel_pool", 1)
    async with grpc.aio.insecure_channel(cluster.address, small_window) as channel:
        stream = SchedulerStub(channel).Watch(WatchRequest(revision=start))
        heard = [await stream.read(), await stream.read()]
        await until(lambda: not entries(), "the backlog is dropped")
        with pytest.raises(grpc.aio.AioRpcError, match="too slow") as ending:
            while True:
                heard.append(await stream.read())
    assert ending.value.code() is grpc.StatusCode.UNAVAILABLE
    told = [event.name for each in heard for event in each.events if event.HasField("queued")]
    async with aclosing(cluster.client.watch(revision=heard[-1].revision)) as events:
        while len(told) < 800:
            event = await anext(events)
            told += [event.name] if event.state == Queued() else []
    assert told == [name for some in names for name in some]


async def test_clients_go_on_to_the_next_queue_service(cluster):
    first = await cluster.start("queue")
    servers = f"127.0.0.1:{free_port()}, {first.address},{cluster.address}"
    async with AsyncClient(servers) as client:
        with Client(servers) as blocking:
            start = (await client.apply([m.pod("a")])).revision
            events = blocking.watch(revision=start)
            assert (await asyncio.to_thread(next, events)).name == "a"
            await cluster.stop(first)
            await client.apply([m.pod("b")])
            await asyncio.to_thread(next, (event for event in events if event.name == "b"))
            await asyncio.to_thread(blocking.apply, [m.pod("c")])
            events.close()
    assert (await cluster.pods()).keys() == set("abc")


@pytest.mark.parametrize("kind", ["Job", "Deployment"])
async def test_a_pod_that_is_preempted_just_after_its_controller_went_is_not_made_again(
    cluster, monkeypatch, kind
):
    async def not_yet(_):
        return False

    await cluster.schedule(m.node("a", 1), m.controller(kind, "old", 1))
    with monkeypatch.context() as patch:
        patch.setattr(ControllerManager, "step", not_yet)
        await cluster.delete(kind, "old")
        await cluster.client.wait(await cluster.apply(m.pod("urgent", 1, priority=1)))
    await cluster.leading.service.leader.submit(lambda leader: leader.cycles.sync())
    assert await cluster.placements() == {"urgent": "a"}
