"""Choosing victims on a few promising nodes gives what choosing them on all nodes does."""

import random

import pytest

from moorage.plugins.preemption import plugin
from tests.support import gangs as g
from tests.support import manifests as m
from tests.support.in_process import LocalCluster


def full_cluster(draw):
    objects = [m.node(f"n{n}", 8, zone=f"z{n % 3}", extra={m.GPU: 2}) for n in range(70)]
    for node in range(70):
        for at in range(draw.randint(2, 5)):
            labels, name = {"app": f"a{draw.randrange(12)}"}, f"old{node}-{at}"
            fields = {"node": f"n{node}", "priority": draw.choice([-5, 0, 0, 3, 9])}
            pod = m.pod(name, f"{draw.randint(1000, 1600)}m", labels=labels, **fields)
            if draw.random() < 0.15:
                pod["metadata"]["labels"][g.POD_GROUP_LABEL] = f"g{draw.randrange(9)}"
            if at < 2 and draw.random() < 0.7:
                pod["spec"]["containers"][0]["resources"]["limits"] = {m.GPU: "1"}
            if draw.random() < 0.5:
                pod["status"] = {"startTime": f"2026-01-01T00:00:0{draw.randrange(3)}Z"}
            objects.append(pod)
    objects += [g.pod_group(f"g{n}", draw.randint(1, 5))[0] for n in range(9)]
    for app in draw.sample(range(12), draw.choice([0, 4, 11])):
        spec = {
            "maxUnavailable": draw.randrange(2),
            "selector": {"matchLabels": {"app": f"a{app}"}},
        }
        objects.append(m.manifest("PodDisruptionBudget", f"a{app}", namespace="default", spec=spec))
    return objects


def preemptor(number, draw):
    apart = {"affinity": m.pod_affinity({"app": f"a{draw.randrange(12)}"}, anti=True)}
    spread = {"topologySpreadConstraints": [m.spread({"app": "new"})]}
    fields = {"priority": draw.choice([2, 5, 10])} | draw.choice([{}, {}, apart, spread])
    pod = m.pod(f"new{number}", f"{draw.randint(4000, 8000)}m", labels={"app": "new"}, **fields)
    if draw.random() < 0.3:
        pod["spec"]["containers"][0]["resources"]["limits"] = {m.GPU: str(draw.randint(1, 2))}
    return pod


@pytest.mark.parametrize("seed", range(3))
async def test_the_same_nodes_and_victims_are_chosen(seed, monkeypatch):
    outcomes = []
    for counts in ((), (1, 4)):
        monkeypatch.setattr(plugin, "_PROMISING", counts)
        draw, cluster = random.Random(seed), LocalCluster(shards=0)
        await cluster.lead()
        await cluster.configure(**{} if seed % 3 else STRICT)
        await cluster.schedule(*full_cluster(draw))
        for wave in range(3):
            await cluster.schedule(*(preemptor(20 * wave + n, draw) for n in range(20)))
            await cluster.delete("Node", f"n{wave}")
        outcomes.append((cluster.nodes(), cluster.victims()))
    assert outcomes[0] == outcomes[1] and len(outcomes[0][1]) > 10


async def test_a_few_nodes_suffice_when_victims_started_at_very_different_times(monkeypatch):
    draw, cluster, over_all_nodes = random.Random(1), LocalCluster(shards=0), []
    monkeypatch.setattr(plugin, "_PROMISING", (6,))
    monkeypatch.setattr(plugin.DefaultPreemption, "at_best", lambda *_: over_all_nodes.append(1))
    places = draw.sample(range(800), 800)
    running = [m.pod(f"old{at}", 1, node=f"n{at // 8}", priority=at % 2) for at in places]
    await cluster.lead()
    await cluster.schedule(*(m.node(f"n{n}", 8) for n in range(100)), *running)
    await cluster.schedule(*(m.pod(f"new{n}", 2 + n % 3, priority=9) for n in range(15)))
    assert len(cluster.victims()) == 45 and not over_all_nodes


_ARGS = {"name": "DefaultPreemption", "args": {"neverBreakDisruptionBudgets": True}}
STRICT = {"profiles": [{"pluginConfig": [_ARGS]}]}
