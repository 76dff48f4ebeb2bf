"""The kernels that list and pick nodes, against sorting."""

from collections import defaultdict

import numpy as np
import pytest

from moorage.cluster.node_set import NodeSet
from moorage.cluster.resources import PODS
from moorage.cluster.state import Cluster
from moorage.framework.ranking import Ranking, best_node
from tests.support.manifests import decoded, node

SIZE = 700
KEYS = {
    "one class": [],
    "a few": [[0, 1], [3, 4, 9]],
    "wide and negative keys": [[-(2**63), -1, 0, 2**40, 2**63 - 1], [0, 1]],
    "hundreds": [range(100), range(5)],
}


@pytest.fixture(scope="module")
def cluster():
    cluster = Cluster()
    for index in range(SIZE):
        cluster.put_object(decoded(node(f"n{index}")))
    return cluster


@pytest.mark.parametrize("whole", [True, False], ids=["a shard", "some rows"])
@pytest.mark.parametrize("values", KEYS.values(), ids=KEYS)
def test_each_class_is_listed_by_score_then_pods_then_lot(cluster, values, whole):
    rng = np.random.default_rng(len(values))
    pods, lots = cluster.resources.requested[PODS], cluster.nodes.lots
    pods[:SIZE] = rng.integers(0, 3, SIZE)
    # Many lots differ only in their last bits.
    lots[:SIZE] = (rng.integers(0, 4, SIZE) << 54) + rng.permutation(SIZE)
    rows = np.arange(SIZE) if whole else rng.permutation(SIZE)[:600]
    nodes = NodeSet(cluster, None if whole else rows)
    totals, feasible = rng.integers(0, 4, nodes.size), rng.random(nodes.size) < 0.8
    keys = [rng.choice(np.array(choices), nodes.size) for choices in values]

    ranked = sorted(
        np.flatnonzero(feasible), key=lambda i: (-totals[i], pods[rows[i]], lots[rows[i]])
    )
    assert best_node(nodes, feasible, totals) == cluster.nodes.names[rows[ranked[0]]]
    unlisted = defaultdict(list)
    for position in ranked:
        unlisted[tuple(key[position] for key in keys)].append(rows[position])

    ranking, listed = Ranking(nodes, feasible, totals, keys), np.zeros(SIZE, np.bool_)
    for _ in range(max(map(len, unlisted.values())) + 1):
        expected = [(members.pop(0), len(members)) for members in unlisted.values() if members]
        ranking.list_best(listed, entries := [])
        assert sorted(zip(entries[::2], entries[1::2], strict=True)) == sorted(expected)
