"""Jobs behind the head of a queue start where they do not delay it."""

import random

import pytest

from moorage.objects.run_times import USER_ANNOTATION
from tests.support import devices as d
from tests.support import gangs as g
from tests.support import manifests as m
from tests.support.timed import Runs, job, pod_of, queue, wait

QUOTAS = pytest.mark.parametrize("cpus", [16, 400], ids=["lacking quota", "lacking room"])


async def blocked(cluster, policy, cpus=16, **spec):
    """Two of four nodes are free, and the head is promised three at 100."""
    await cluster.schedule(
        g.flavor(),
        *queue(cpus, policy, **spec),
        *g.nodes(4),
        job("run", 2, 100),
        job("head", 3, 50),
    )


@QUOTAS
@pytest.mark.parametrize("strategy", ["StrictFIFO", "BestEffortFIFO"])
async def test_a_job_starts_if_it_ends_in_time_or_leaves_the_head_enough(cluster, cpus, strategy):
    await blocked(cluster, "InOrder", cpus, strategy=strategy)
    await cluster.lead()
    await cluster.schedule(
        job("wide", 2, 101), job("spare", 1), job("long", 1, 101), job("ok", 1, 100)
    )
    assert cluster.bound() == {"run": 2, "spare": 1, "ok": 1}
    assert await wait(cluster, 100) == {"head": 3, "spare": 1}


@QUOTAS
@pytest.mark.parametrize("strategy", ["StrictFIFO", "BestEffortFIFO"])
async def test_nothing_passes_the_head_under_never(cluster, cpus, strategy):
    await blocked(cluster, "Never", cpus, strategy=strategy)
    await cluster.schedule(job("short", 1, 1))
    assert cluster.bound() == {"run": 2}


@pytest.mark.parametrize(("policy", "first"), [("InOrder", "longer"), ("ShortestFirst", "shorter")])
async def test_the_policy_orders_the_jobs_behind_the_head(cluster, policy, first):
    await blocked(cluster, policy)
    await cluster.schedule(job("longer", 2, 90), job("shorter", 2, 10))
    assert cluster.bound() == {"run": 2, first: 2}


async def test_an_active_deadline_counts_as_a_limit(cluster):
    await blocked(cluster, "InOrder")
    await cluster.schedule(job("none", 2), job("short", 2, activeDeadlineSeconds=100))
    assert cluster.bound() == {"run": 2, "short": 2}


async def test_the_workers_list_nodes_for_a_job_that_is_backfilled(cluster):
    await blocked(cluster, "InOrder")
    cluster.cycles.clear()
    await cluster.schedule(job("short", 2, 10))
    assert cluster.bound()["short"] == 2 and cluster.total("over_all_nodes") == 0


@QUOTAS
async def test_a_head_that_could_never_fit_blocks_nothing(cluster, cpus):
    await cluster.schedule(g.flavor(), *queue(cpus, "InOrder"), *g.nodes(4), job("huge", 5))
    await cluster.schedule(job("run", 2, 100), job("head", 4), job("long", 1), job("ok", 1, 5))
    assert cluster.bound() == {"run": 2, "ok": 1}


async def test_nor_does_it_keep_the_job_behind_it_from_reclaiming(cluster):
    owner = queue(8, "InOrder", cohortName="c", preemption={"reclaimWithinCohort": "Any"})
    queues = *owner, *queue(8, name="r", cohortName="c")
    await cluster.schedule(g.flavor(), *queues, *g.nodes(4), job("own", 2, 100, queue="r"))
    await cluster.schedule(job("borrower", 2, 100, queue="r"))
    await cluster.schedule(job("huge", 1, cpu=12))
    await cluster.schedule(job("next", 2))
    assert cluster.bound() == {"own": 2, "next": 2}


async def test_a_long_job_keeps_off_the_only_nodes_that_the_head_can_use(cluster):
    large = g.nodes(2, 8, prefix="large")
    await cluster.schedule(g.flavor(), *queue(99, "InOrder"), *large, job("run", 1, 100, cpu=8))
    await cluster.schedule(m.node("small", 4), job("head", 2, cpu=8), job("x", 1), job("y", 1))
    assert (
        cluster.bound() == {"run": 1, "x": 1} and cluster.nodes()[pod_of(cluster, "x")] == "small"
    )
    assert await wait(cluster, 100) == {"head": 2, "x": 1}


async def test_a_long_job_keeps_out_of_the_rack_that_the_head_is_waiting_for(cluster):
    racks = [
        m.node(f"{r}{n}", 4, labels={"rack": r})
        for r, size in (("a", 3), ("b", 1))
        for n in range(size)
    ]
    topology = m.manifest("Topology", "t", spec={"levels": [{"nodeLabel": "rack"}]})
    head = job("head", 3)
    head["spec"]["template"].setdefault("metadata", {})["annotations"] = {
        "kueue.x-k8s.io/podset-required-topology": "rack"
    }
    await cluster.schedule(topology, g.flavor(topologyName="t"), *queue(99, "InOrder"), *racks[:3])
    await cluster.schedule(job("run", 1, 100))
    await cluster.schedule(racks[3], head, job("x", 1), job("y", 1), job("short", 2, 100))
    assert (
        cluster.bound() == {"run": 1, "x": 1, "short": 2}
        and cluster.nodes()[pod_of(cluster, "x")] == "b0"
    )
    assert await wait(cluster, 100) == {"head": 3, "x": 1}


async def test_a_long_job_leaves_the_head_its_devices(cluster):
    def with_gpus(name, count, limit=None):
        manifest = job(name, 1, limit, cpu=1)
        claims = [{"name": "gpus", "resourceClaimTemplateName": f"gpus{count}"}]
        manifest["spec"]["template"]["spec"]["resourceClaims"] = claims
        return manifest

    templates = [d.template(f"gpus{count}", d.request(count)) for count in (1, 2, 3)]
    await cluster.apply(
        m.node("n", 64), d.device_class(extendedResourceName=d.GPU), d.pool("n", 4), *templates
    )
    await cluster.schedule(
        g.flavor(), *d.with_gpu_quota(queue(99, "InOrder"), 99), with_gpus("run", 2, 100)
    )
    await cluster.schedule(with_gpus("head", 3), with_gpus("x", 1), with_gpus("y", 1))
    assert cluster.bound() == {"run": 1, "x": 1}
    assert await wait(cluster, 100) == {"head": 1, "x": 1}


async def test_a_pod_outside_the_queue_that_ends_early_lets_a_job_start(cluster):
    await cluster.schedule(*g.nodes(4), m.pod("other", 4, activeDeadlineSeconds=5000))
    await cluster.schedule(g.flavor(), *queue(99, "InOrder"), job("run", 2, 100), job("head", 3))
    await cluster.schedule(job("long", 1))
    assert cluster.bound() == {"other": 1, "run": 2}
    await cluster.delete("Pod", "other")
    assert await wait(cluster, 1) == {"run": 2, "long": 1}


async def test_predicted_trusts_a_users_last_runs_and_ends_no_job_before_its_limit(cluster):
    def by(user, manifest):
        manifest["metadata"]["annotations"] = {USER_ANNOTATION: user}
        return manifest

    await cluster.apply(g.flavor(), *queue(16, "Predicted"), *g.nodes(4))
    runs = Runs(cluster)
    await runs.submit(by("quick", job("earlier", 1, 1000)), 20)
    await runs.until(20)
    await cluster.lead()
    await cluster.schedule(job("run", 2, 100), job("head", 4))
    await cluster.schedule(by("new", job("unknown", 1, 1000)), by("quick", job("known", 1, 1000)))
    assert cluster.bound() == {"run": 2, "known": 1}
    assert (await wait(cluster, 999))["known"] == 1
    assert await wait(cluster, 1) == {"head": 4}


async def test_predicted_knows_jobs_by_their_name_without_its_number(cluster):
    await cluster.apply(g.flavor(), *queue(16, "Predicted"), *g.nodes(4))
    runs = Runs(cluster)
    await runs.submit(job("test1", 1, 1000), 20)
    await runs.until(20)
    await cluster.schedule(
        job("run", 2, 100), job("head", 4), job("x2", 1, 999), job("test2", 1, 999)
    )
    assert cluster.bound() == {"run": 2, "test2": 1}


def promised(head, running, now, nodes):
    """The earliest moment at which the head's pods fit on nodes of these sizes, by the limits."""
    for moment in sorted({now, *(end for end, _ in running)}):
        free = dict(nodes)
        for end, pods in running:
            for node, cpu in pods if end > moment else ():
                free[node] -= cpu
        if sum(left // head["cpu"] for left in free.values()) >= head["pods"]:
            return moment
    raise AssertionError("it never fits")


@pytest.mark.parametrize("policy", ["Never", "InOrder"])
@pytest.mark.parametrize("seed", range(3))
async def test_no_head_starts_later_than_it_was_promised(cluster, policy, seed):
    draw = random.Random(seed)
    nodes = {f"n{number}": draw.choice([4, 8]) for number in range(5)}
    strategy = draw.choice(["StrictFIFO", "BestEffortFIFO"])
    await cluster.configure(holdRoomAfterSeconds=draw.choice([30, 600]))
    await cluster.apply(g.flavor(), *queue(999, policy, strategy=strategy))
    await cluster.apply(*(m.node(name, cpu) for name, cpu in nodes.items()))
    runs, jobs, promises = Runs(cluster), {}, {}
    for now in range(0, 1200, 10):
        if len(jobs) < 24 and draw.random() < 0.9:
            name, limit = f"j{len(jobs):02}", 10 * draw.randint(1, 12)
            jobs[name] = new = {"pods": draw.randint(1, 5), "cpu": draw.choice([2, 4, 4])}
            new |= {"limit": limit, "priority": 9 * (draw.random() < 0.1)}
            manifest = job(name, new["pods"], limit, new["cpu"], priority=new["priority"])
            await runs.submit(manifest, 10 * draw.randint(1, limit // 10))
            for head in [each for each in promises if jobs[each]["priority"] < new["priority"]]:
                if head not in runs.started:
                    del promises[head]
        await runs.until(now)
        on_nodes = {}
        for pod, node in cluster.nodes().items():
            on_nodes.setdefault(pod[:3], []).append((node, jobs[pod[:3]]["cpu"]))
        running = [(runs.started[n] + jobs[n]["limit"], pods) for n, pods in on_nodes.items()]
        waiting = [name for name in jobs if name not in runs.started]
        if head := min(waiting, key=lambda name: -jobs[name]["priority"], default=None):
            promises.setdefault(head, promised(jobs[head], running, now, nodes))
    assert len(runs.started) == 24 and len(promises) > 2
    assert not {name: moment for name, moment in promises.items() if runs.started[name] > moment}
    if policy == "InOrder":
        assert any(runs.started[a] > runs.started[b] for a in jobs for b in jobs if a < b)


async def test_a_pass_that_outlasts_its_step_lets_the_next_pod_have_its_turn(cluster):
    await blocked(cluster, "InOrder", 400)
    cluster.driver.cycles.work = 1
    late, timely = job("late", 2, 500), job("timely", 1, 50, cpu=1)
    await cluster.apply(late, m.pod("between", 1, activeDeadlineSeconds=50), timely)
    cluster.cycles.clear()
    await cluster.run()
    placed = [d.unit.name for c in cluster.cycles for d in c.plan.decisions if d.placements]
    assert placed == ["default/between", "Job default/timely"]
