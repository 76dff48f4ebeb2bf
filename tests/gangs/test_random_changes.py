"""Whatever comes and goes, gangs are whole, on their flavor's nodes, and counted exactly."""

import random
from collections import defaultdict

import pytest

from tests.support import gangs as g
from tests.support import manifests as m

POOLS = ("spot", "firm")
POLICY = {"reclaimWithinCohort": "Any", "withinClusterQueue": "LowerPriority"}
QUOTA = 6


async def change(cluster, rng, number, jobs):
    roll = rng.random()
    if roll < 0.5 or not jobs:
        name, size, cpu = f"j{number}", rng.randint(1, 4), rng.randint(1, 3)
        jobs[name] = size, cpu
        job = g.job(name, size, cpu, queue=rng.choice("qr"), priority=rng.randint(0, 2))
        await cluster.apply(job)
    elif roll < 0.7:
        name = rng.choice(sorted(jobs))
        del jobs[name]
        await cluster.delete("Job", name)
    elif roll < 0.8:
        await cluster.apply(m.pod(f"x{number}", 2, priority=rng.randint(0, 3)))
    elif roll < 0.95:
        await cluster.apply(*g.pod_group(f"p{number}", 2, 1, priority=rng.randint(0, 3)))
    else:
        await g.restart(cluster)


async def check(cluster, jobs):
    nodes = defaultdict(list)
    for pod, node in (await cluster.placements()).items():
        nodes[pod.partition("-")[0]] += [node] if node else []
    assert all(len(held) in (0, 2) for name, held in nodes.items() if name.startswith("p"))
    workloads, used = await g.workloads(cluster), dict.fromkeys(POOLS, 0)
    assert workloads.keys() == {f"job-{name}" for name in jobs}
    for name, (size, cpu) in jobs.items():
        admission = workloads[f"job-{name}"].get("status", {}).get("admission")
        assert len(nodes[name]) == (size if admission else 0)
        if admission:
            pool = admission["podSetAssignments"][0]["flavors"]["cpu"]
            assert all(node.startswith(pool) for node in nodes[name])
            used[pool] += size * cpu
    for pool, amount in used.items():
        gauge = await cluster.metric("kueue_cohort_subtree_resource_reservations", flavor=pool)
        assert gauge == amount <= 2 * QUOTA


@pytest.mark.parametrize("seed", range(3))
async def test_gangs_stay_whole_and_quota_exact(cluster, seed):
    rng, jobs = random.Random(seed), {}
    for pool in POOLS:
        nodes = g.nodes(3, 5, prefix=pool, labels={"pool": pool})
        await cluster.apply(g.flavor(pool, nodeLabels={"pool": pool}), *nodes)
    for name in "qr":
        amounts = dict.fromkeys(POOLS, QUOTA)
        await cluster.apply(*g.queue(amounts, name, cohortName="c", preemption=POLICY))
    for number in range(48):
        await change(cluster, rng, number, jobs)
        if number % 4 == 3:
            await check(cluster, jobs)
