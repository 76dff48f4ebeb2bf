"""The console's copy against the leader's, through churn, a change of leader and a lost store."""

import random
import time

import pytest

from moorage.client import Reference
from moorage.console import api, follower, history
from moorage.console.cache import ConsoleCache
from moorage.console.views import waiting
from moorage.coordinator.quota_answers import explain_workload, quota_tree
from tests.support import gangs as g
from tests.support import manifests as m
from tests.support.cluster import running_cluster, until
from tests.support.console import console_of
from tests.support.mirror import KINDS, scripted_bridge
from tests.support.own_redis import OwnRedis

LOWER = {"withinClusterQueue": "LowerPriority"}


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(follower, "POLL_SECONDS", 0.02)
    monkeypatch.setattr(history, "FRESH_SECONDS", 0)
    monkeypatch.setattr(api, "_REUSE_FACTOR", 0)


def reasons(cache):
    return {
        (w.kind, w.key): (w.cause, w.message, w.pods, w.position) for w in waiting.waiters(cache)
    }


async def test_a_follower_and_a_fresh_copy_answer_as_the_leader_does_under_churn(cluster):
    rng, jobs = random.Random(1), []
    shared = {"cohortName": "all", "preemption": {"reclaimWithinCohort": "Any"}}
    strict = g.queue(12, "b", queueingStrategy="StrictFIFO", **shared)
    await cluster.apply(*g.nodes(5), g.flavor(), *g.queue(12, "a", **shared), *strict)
    following, causes = ConsoleCache(cluster.store, 0), set()
    await following.load()
    for number in range(16):
        jobs.append(f"job-{number}")
        await cluster.apply(g.job(jobs[-1], rng.randint(1, 3), queue=rng.choice("ab")))
        if number % 4 == 3:
            await cluster.delete("Job", jobs.pop(rng.randrange(len(jobs))))
            await cluster.apply(m.pod(f"pod-{number}", 5), *g.pod_group(f"group-{number}", 9))
        await cluster.settled()
        fresh = ConsoleCache(cluster.store, 0)
        await fresh.load()
        for copy in (following, fresh):
            await copy.refresh()
            copy.observe()
            assert quota_tree(copy.state.quota.tree) == quota_tree(
                cluster.leading.service.leader.state.quota.tree
            )
            for name in jobs:
                told = await cluster.client.explain_workload(Reference("Job", name))
                own = explain_workload(copy.state, "Job", f"default/{name}")
                assert (own.state, own.position) == (told.state, told.position or 0)
                assert len(own.shortages) == len(told.shortages)
        assert reasons(following) == reasons(fresh)
        pending = {name for name, node in (await cluster.placements()).items() if not node}
        assert {key.removeprefix("default/") for key in following.unplaced} == pending
        causes |= {cause for cause, *_ in reasons(following).values()}
    assert {"No quota", "No room"} <= causes


async def test_the_page_says_when_no_bridge_keeps_the_copy(cluster):
    async with console_of(cluster) as console, scripted_bridge(cluster) as bridge:
        await bridge.begin(m.node("n1"), m.pod("theirs", 1, schedulerName="other"))
        await console.shows("status", lambda s: s.get("waiting") == 1 and not s["problems"])
        await bridge.stub.Resign(bridge.term)
        await console.shows("status", lambda s: "may be out of date" in " ".join(s["problems"]))


async def test_the_history_outlives_a_leader_and_the_page_says_when_there_is_none(cluster):
    async with console_of(cluster, jaeger_url="http://jaeger.example/") as console:
        await cluster.schedule(m.node("n1"), m.pod("first", 1), m.pod("big", 9))
        await console.shows("time", lambda shown: shown["bound"] == 1)
        await cluster.stop(cluster.leading)
        await console.shows(
            "status", lambda s: s["problems"][:1] == ["No coordinator leads, so pods wait."]
        )

        await cluster.start("coordinator")
        await cluster.schedule(m.pod("second", 1), m.pod("third", 1))
        shown = await console.shows("time", lambda shown: shown["bound"] == 3)
        assert sum(rate or 0 for rate in shown["rates"]["scheduled"]) * shown["step"] == (
            pytest.approx(3)
        )
        assert "NodeResourcesFit" in dict(shown["plugins"])
        await console.shows("status", lambda s: (s["problems"], s.get("waiting")) == ([], 1))


async def test_it_shows_its_last_copy_while_redis_is_away_and_then_the_new_store(tmp_path):
    with OwnRedis(tmp_path, 'save ""') as server:
        async with (
            running_cluster(server.url, workers=1) as cluster,
            console_of(cluster) as console,
        ):
            await cluster.apply(m.node("old"))
            await console.shows("cluster", lambda shown: shown["nodes"] == 1)
            server.kill()
            await console.shows("status", lambda status: status["outage"])
            assert (await console.get("node", name="old"))["name"] == "old"
            assert await console.get("pod", name="default/any") == 503

            server.start()
            await console.shows("cluster", lambda shown: shown["nodes"] == 0)
            assert await console.get("node", name="old") == 404


async def test_on_demand_it_has_a_copy_only_while_somebody_looks(cluster, monkeypatch):
    await cluster.apply(m.node("n1"))
    async with console_of(cluster, on_demand=True) as console:
        await cluster.schedule(m.pod("web", 1))
        assert (console.follower.cache, console.follower.leader) == (None, None)
        await console.shows("cluster", lambda shown: shown["pods"] == 1)
        with monkeypatch.context() as patch:
            patch.setattr(follower, "UNWATCHED_SECONDS", 0.05)
            await until(lambda: console.follower.cache is None)
        await cluster.schedule(m.pod("db", 1))
        await console.shows("cluster", lambda shown: shown["pods"] == 2)


async def test_held_room_shows_on_the_map_the_node_and_the_pod_that_it_is_for(cluster):
    await cluster.configure(holdRoomAfterSeconds=0.1)
    short = m.pod("short", 2, activeDeadlineSeconds=600)
    await cluster.schedule(m.node("n1"), short)
    await cluster.schedule(m.pod("large", 4))
    async with console_of(cluster) as console:
        await console.shows("cluster", lambda shown: shown["states"] == {"held": 1})
        (held,) = (await console.get("node", name="n1"))["held"]
        assert (held["kind"], held["name"]) == ("Pod", "default/large")
        hold = (await console.get("pod", name="default/large"))["hold"]
        assert hold == {"nodes": ["n1"], "start": pytest.approx(time.time() + 600, abs=300)}


async def test_it_explains_a_real_clusters_gang_beneath_kueue(cluster):
    async with scripted_bridge(cluster) as bridge, console_of(cluster) as console:
        await bridge.lead(kinds=(*KINDS, "PodGroup"), kueue_runs=True)
        await bridge.put(*g.nodes(2), *g.pod_group("trio", 3), m.pod("other", 9, schedulerName="x"))
        await console.shows("status", lambda s: "not finished copying" in "".join(s["problems"]))
        await bridge.stub.Open(bridge.term)
        shown = await console.shows(
            "waiting", lambda shown: shown["causes"] == {"No room": 3, "Gated": 1}
        )
        assert (shown["jobs"], shown["pods"]) == (1, 4)
        outlook = (await console.get("job", name="PodGroup/default/trio"))["outlook"]
        assert (outlook["fitting"], outlook["needed"]) == (2, 3)


async def test_it_tells_a_mismatch_from_a_lack_of_room_and_an_eviction_from_a_wait(cluster):
    elsewhere = {"nodeSelector": {"pool": "none"}}
    await cluster.apply(*g.nodes(2), g.flavor(), *g.queue(8, preemption=LOWER), g.job("low", 2))
    await cluster.settled()
    async with console_of(cluster) as console:
        await console.shows("waiting", lambda shown: not shown["pods"])
        urgent = g.job("urgent", 2, priority=9)
        await cluster.apply(urgent, m.pod("big", 9), m.pod("picky", 9, **elsewhere))
        causes = {"No room": 1, "No matching node": 1, "No quota": 2}
        await console.shows("waiting", lambda shown: shown["causes"] == causes)
        shown = await console.get("job", name="Job/default/low")
        assert (shown["state"], shown["waits"]) == ("Evicted", True)
    fresh = ConsoleCache(cluster.store, 0)
    await fresh.load()
    assert reasons(fresh)["Pod", "default/picky"][0] == "No matching node"
