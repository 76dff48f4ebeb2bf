"""A plugin whose every call takes a set time."""

from time import perf_counter

import numpy as np

from moorage.extend import Arguments, Plugin


class KnownCost(Plugin):
    node_local = True

    class Args(Arguments):
        microseconds: int = 0

    def filter(self, state, nodes):
        return self._after(perf_counter(), nodes.present())

    def score(self, state, nodes, feasible):
        return self._after(perf_counter(), np.zeros(nodes.size, np.int64))

    def reserve(self, pod, node):
        self._after(perf_counter(), None)

    def _after(self, started, result):
        end = started + self.args.microseconds / 1e6
        while perf_counter() < end:
            pass
        return result
