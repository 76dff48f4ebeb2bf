"""A unit that has lacked only room for ten minutes holds it as it comes free."""

import random

import pytest

from tests.support import devices as d
from tests.support import gangs as g
from tests.support import manifests as m
from tests.support.timed import Runs, holds, job, pod_of, queue, wait

BIG = "PodGroup default/big"


async def starving(cluster, **of_the_runner):
    """One of two nodes is free, and held from 600 on."""
    await cluster.schedule(*g.nodes(2), m.pod("run", 4, **of_the_runner), *g.pod_group("big", 2))
    await wait(cluster, 599)
    assert not holds(cluster)
    await wait(cluster, 1)


async def test_held_room_goes_only_to_higher_priority_or_to_work_that_ends_in_time(cluster):
    await starving(cluster, activeDeadlineSeconds=1000)
    assert holds(cluster) == {BIG: ["n0", "n1"]}
    await cluster.lead()
    await cluster.schedule(
        m.pod("endless", 1),
        m.pod("late", 1, activeDeadlineSeconds=401),
        m.pod("timely", 1, activeDeadlineSeconds=400),
        m.pod("urgent", 1, priority=1, preemptionPolicy="Never"),
    )
    assert cluster.bound() == {"run": 1, "timely": 1, "urgent": 1}
    assert f"1 node(s) had room held for {BIG}" in cluster.message("endless")

    await cluster.delete("Pod", "run", "timely", "urgent")
    assert await wait(cluster, 1) == {"big": 2} and not holds(cluster)


async def test_nothing_ends_in_time_for_a_start_that_is_unknown(cluster):
    await starving(cluster)
    await cluster.schedule(m.pod("short", 1, activeDeadlineSeconds=1))
    assert cluster.bound() == {"run": 1}


async def test_only_what_the_unit_needs_of_a_node_is_held(cluster):
    await cluster.schedule(m.node("a", 6), m.node("b", 4), m.pod("run", 4, node="b"))
    await cluster.schedule(*g.pod_group("big", 2))
    await wait(cluster, 600)
    cluster.cycles.clear()
    await cluster.schedule(m.pod("beside", 2))
    assert cluster.nodes()["beside"] == "a" and cluster.total("over_all_nodes") == 0
    await cluster.schedule(m.pod("more", 1))
    assert "more" not in cluster.nodes()


@pytest.mark.parametrize("change", ["deleted", "too large", "behind a service"])
async def test_room_is_given_up_and_those_who_waited_for_it_are_woken(cluster, change):
    await starving(cluster)
    await cluster.schedule(m.pod("small", 1))
    assert cluster.bound() == {"run": 1}
    if change == "deleted":
        await cluster.delete("Pod", "big-0", "big-1")
    elif change == "too large":
        await cluster.delete("Node", cluster.nodes()["run"])
    else:
        await cluster.apply(m.pod("web", 1, priority=1, owner="ReplicaSet/web"))
    await wait(cluster, 0 if change == "deleted" else 60)
    assert "small" in cluster.nodes() and not holds(cluster)


async def test_no_room_is_held_for_what_waits_for_a_service_or_for_no_room_at_all(cluster):
    await starving(cluster, owner="ReplicaSet/web")
    await cluster.schedule(m.pod("picky", 1, nodeSelector={"no": "such"}), m.pod("huge", 5))
    await wait(cluster, 3600)
    assert not holds(cluster)


async def test_a_hold_moves_away_from_a_pod_that_never_ends(cluster):
    await cluster.schedule(*g.nodes(2), m.pod("old", 1, node="n0"))
    await wait(cluster, 10)
    await cluster.schedule(m.pod("immortal", 1, node="n1"), m.pod("large", 4))
    await wait(cluster, 600)
    assert holds(cluster) == {"default/large": ["n1"]}
    await cluster.schedule(m.pod("young", 1))
    await cluster.delete("Pod", "old")
    await wait(cluster, 540)
    assert holds(cluster) == {"default/large": ["n1"]}
    await wait(cluster, 120)
    assert holds(cluster) == {"default/large": ["n0"]}


async def test_two_holders_do_not_block_each_other(cluster):
    await cluster.schedule(m.node("n", 8), m.pod("x", 4), m.pod("y", 4))
    await cluster.schedule(m.pod("first", 4), m.pod("second", 4), m.pod("third", 4))
    await wait(cluster, 600)
    assert holds(cluster) == {"default/first": ["n"], "default/second": ["n"]}
    for gone, starts in ("x", "first"), ("y", "second"), ("first", "third"):
        await cluster.delete("Pod", gone)
        assert starts in await wait(cluster, 1)


async def test_devices_are_held(cluster):
    def pod(name, count):
        claims = [{"name": "gpus", "resourceClaimTemplateName": f"gpus{count}"}]
        return m.pod(name, "100m", resourceClaims=claims)

    templates = [d.template(f"gpus{count}", d.request(count)) for count in (1, 4)]
    await cluster.apply(m.node("n"), d.device_class(), d.pool("n", 4), *templates)
    await cluster.schedule(pod("run", 1), pod("large", 4))
    await wait(cluster, 600)
    await cluster.schedule(pod("small", 1), m.pod("plain", "100m"))
    assert cluster.bound() == {"run": 1, "plain": 1}
    await cluster.delete("Pod", "run")
    assert await wait(cluster, 1) == {"large": 1, "plain": 1}


async def test_a_holder_keeps_its_quota_from_jobs_that_would_run_elsewhere(cluster):
    await cluster.schedule(m.node("n", 8), m.pod("run", 1))
    await cluster.schedule(g.flavor(), *queue(8, strategy="BestEffortFIFO"), job("big", 1, cpu=8))
    await wait(cluster, 600)
    await cluster.schedule(m.node("other", 4), job("small", 1))
    assert "quota that is left is held for Job default/big" in cluster.message(
        pod_of(cluster, "small")
    )
    await cluster.delete("Job", "big")
    assert await wait(cluster, 1) == {"run": 1, "small": 1}


@pytest.mark.parametrize("has_limits", [True, False], ids=["with limits", "without"])
@pytest.mark.parametrize("source", ["its own queue", "another queue", "no queue"])
async def test_a_large_gang_starts_behind_an_endless_stream(cluster, source, has_limits):
    draw, runs = random.Random(f"{source} {has_limits}"), Runs(cluster)
    queues = [*queue(999, strategy="BestEffortFIFO"), *queue(999, name="r")]
    await cluster.apply(g.flavor(), *queues, *g.nodes(4))
    for number, now in enumerate(range(0, 1300, 25)):
        if now == 200:
            big = job("big", 4, priority=draw.randrange(2))
            big["spec"]["template"]["spec"]["preemptionPolicy"] = "Never"
            await runs.submit(big, 60)
        if now == 900:
            await cluster.lead()
        name, seconds = f"small{number}", draw.randint(100, 300)
        limit = 300 if has_limits else None
        if source == "no queue":
            small = m.pod(name, 2, **({"activeDeadlineSeconds": limit} if limit else {}))
        else:
            small = job(name, 1, limit, cpu=2, queue="q" if source == "its own queue" else "r")
        await runs.submit(small, seconds)
        await runs.until(now)
    assert 800 < runs.started["big"] <= 800 + 300
    assert max(runs.started.values()) > runs.started["big"] and not holds(cluster)


async def test_a_new_leader_keeps_the_hold_of_a_job_whose_quota_is_lent_for_a_while(cluster):
    best_effort = queue(12, strategy="BestEffortFIFO")
    await cluster.schedule(g.flavor(), *best_effort, *g.nodes(3))
    await cluster.schedule(m.pod("run", 4, activeDeadlineSeconds=9000))
    await cluster.schedule(job("big", 3))
    await wait(cluster, 600)
    await cluster.schedule(job("timely", 1, 5000))
    await cluster.lead()
    await wait(cluster, 1000)
    await cluster.schedule(m.pod("endless", 4))
    assert cluster.bound() == {"run": 1, "timely": 1}
    assert holds(cluster) == {"Job default/big": ["n0", "n1", "n2"]}


@pytest.mark.parametrize("is_queued", [True, False], ids=["in a queue", "outside"])
async def test_a_running_gangs_replacement_takes_held_room_and_no_further_pod_does(
    cluster, is_queued
):
    run = [job("run", 2)] if is_queued else g.pod_group("run", 2)
    await cluster.schedule(g.flavor(), *queue(99), *g.nodes(3), *run)
    await cluster.schedule(*g.pod_group("big", 3))
    await wait(cluster, 600)
    assert holds(cluster) == {BIG: ["n0", "n1", "n2"]}
    await cluster.delete("Pod", pod_of(cluster, "run"))
    await cluster.apply(*([] if is_queued else g.pod_group("run", 2, pods=4)[3:]))
    assert await wait(cluster, 1) == await wait(cluster, 1000) == {"run": 2}
    assert not cluster.victims() and BIG in holds(cluster)
