"""A plugin whose every call takes a set time."""

from time import perf_counter

import numpy as np

from moorage.extend import Plugin

SECONDS = {"Filter": 500e-6, "Score": 200e-6, "Reserve": 100e-6}


class KnownCost(Plugin):
    node_local = True

    def filter(self, state, nodes):
        return _after("Filter", perf_counter(), nodes.present())

    def score(self, state, nodes, feasible):
        return _after("Score", perf_counter(), np.zeros(nodes.size, np.int64))

    def reserve(self, pod, node):
        _after("Reserve", perf_counter(), None)


def _after(point, started, result):
    end = started + SECONDS[point]
    while perf_counter() < end:
        pass
    return result
