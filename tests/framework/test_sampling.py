"""Profiles that score only some of the nodes."""

import json
import subprocess
import sys
from collections import Counter

import pytest
import yaml

from moorage.framework.cycle_state import CycleState
from tests.support.harness import Harness
from tests.support.manifests import ZONE, node, pod, spread
from tests.support.programs import ROOT


def nodes(count):
    return [node(f"n{index}") for index in range(count)]


def pods(count, **fields):
    return [pod(f"p{index}", "100m", **fields) for index in range(count)]


def record_sizes(monkeypatch, *methods):
    """The number of nodes in each call of some of CycleState's methods, by cluster."""
    calls = []

    def recording(original):
        def call(self, nodes, *rest, **options):
            calls.append((self.cluster, nodes.size))
            return original(self, nodes, *rest, **options)

        return call

    for name in methods:
        monkeypatch.setattr(CycleState, name, recording(getattr(CycleState, name)))
    return calls


def in_workers(calls, harness):
    return sum(size for cluster, size in calls if cluster is not harness.cluster)


COUNTS = {
    "unset means all": ({}, 1000),
    "0 is the adaptive share": ({"percentageOfNodesToScore": 0}, 420),
    "a percentage": ({"percentageOfNodesToScore": 25}, 250),
    "never below the floor": ({"percentageOfNodesToScore": 1}, 100),
    "a lower floor": ({"percentageOfNodesToScore": 1, "minFeasibleNodesToFind": 11}, 11),
    "a count overrides both": ({"percentageOfNodesToScore": 50, "numFeasibleNodesToFind": 2}, 2),
    "the profile's wins": (
        {"percentageOfNodesToScore": 50, "profiles": [{"percentageOfNodesToScore": 20}]},
        200,
    ),
}


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize(("config", "scored"), COUNTS.values(), ids=COUNTS)
def test_the_count_of_scored_nodes_is_cluster_wide(config, scored, workers, monkeypatch):
    calls = record_sizes(monkeypatch, "judge_shard")
    harness = Harness(nodes(1000), config=config, workers=workers)
    harness.schedule(pods(1))
    assert in_workers(calls, harness) == scored


def test_a_sample_examines_only_as_many_nodes_as_it_needs(monkeypatch):
    calls = record_sizes(monkeypatch, "filter_shard", "judge", "diagnose")
    harness = Harness(nodes(1000), config={"numFeasibleNodesToFind": 6}, workers=3)
    harness.schedule(pods(10))
    assert in_workers(calls, harness) == 60
    assert sum(size for _, size in calls) <= 60 + 10 * 3


@pytest.mark.parametrize("batch", [1, 2, 7, 64])
@pytest.mark.parametrize("workers", [1, 2, 3, 4])
def test_first_fit_rotates_over_shards_and_over_each_shards_nodes(workers, batch):
    harness = Harness(nodes(24), config={"numFeasibleNodesToFind": 1}, workers=workers, batch=batch)
    placed = Counter(harness.place(pods(168)))
    by_shard = [[placed[name] for name in shard.cluster.nodes.rows] for shard in harness.shards]
    for counts in by_shard:
        assert sum(counts) == pytest.approx(168 / workers, abs=2)
        assert max(counts) - min(counts) <= 1


def test_the_rotation_goes_on_while_nodes_join():
    harness = Harness(nodes(10), config={"numFeasibleNodesToFind": 1}, workers=1)
    placed = []
    for index, waiting in enumerate(pods(10)):
        harness.apply([node(f"new{index}")])
        placed += harness.place([waiting])
    assert placed == [f"n{index}" for index in range(10)]


@pytest.mark.parametrize("workers", [1, 2, 4])
def test_the_only_node_with_room_is_found_whichever_shard_has_the_turn(workers):
    small = [node(f"n{index}", cpu="50m") for index in range(200)]
    config = {"numFeasibleNodesToFind": 1}
    harness = Harness([*small, node("large", cpu="1")], config=config, workers=workers)
    *fitting, last = harness.place(pods(11))
    assert fitting == ["large"] * 10
    assert last.startswith("0/201 nodes are available: 201 Insufficient cpu.")


def test_a_pod_whose_sample_fails_in_the_merge_is_tried_over_all_nodes():
    cluster = [node(f"a{index}", zone="a") for index in range(50)] + [node("b0", zone="b")]
    harness = Harness(cluster, config={"numFeasibleNodesToFind": 2})
    rule = spread({"app": "web"}, ZONE)
    placed = harness.place(pods(8, labels={"app": "web"}, topologySpreadConstraints=[rule]))
    assert Counter(name[0] for name in placed) == {"a": 4, "b": 4}


def test_in_the_example_pods_land_together_only_under_the_profile_that_scores_all_nodes():
    folder = ROOT / "examples" / "profiles"
    items = json.loads(subprocess.check_output([sys.executable, folder / "generate.py"]))["items"]
    config = yaml.safe_load((folder / "config.yaml").read_text("utf-8"))
    harness = Harness([item for item in items if item["kind"] == "Node"], config=config)
    used = {"web": set(), "batch": set()}
    for placement in harness.schedule([item for item in items if item["kind"] == "Pod"]):
        used[placement.pod.shape.labels["app"]].add(placement.node)
    assert len(harness.cluster.nodes) == 5000
    assert len(used["web"]) == 1
    assert len(used["batch"]) == 20
    assert not any(plan.over_all_nodes for plan in harness.plans)
