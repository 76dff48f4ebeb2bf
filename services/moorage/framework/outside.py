"""Checks what plugins from other packages return, since kernels trust their arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from moorage.cluster.arrays import Ints, Mask
from moorage.cluster.node_set import NodeSet
from moorage.framework.plugin import MAX_SCORE, ClassKeys, Plugin


def checked(plugin: type[Plugin]) -> type[Plugin]:
    def score(self: Plugin, state: Any, nodes: NodeSet, feasible: Mask) -> Ints:
        scores = _one_a_node(plugin.score(self, state, nodes, feasible), nodes)
        scores[~feasible] = 0
        if len(scores) and not 0 <= scores.min() <= scores.max() <= MAX_SCORE:
            raise ValueError(f"scores run from {scores.min()} to {scores.max()}, not 0 to 100")
        return scores

    def classes(method: str) -> Any:
        def call(self: Plugin, state: Any, nodes: NodeSet) -> ClassKeys | None:
            keys = getattr(plugin, method)(self, state, nodes)
            return None if keys is None else [_one_a_node(key, nodes) for key in keys]

        return call

    methods = {name: classes(name) for name in ("filter_classes", "score_classes")}
    if plugin.overrides("score"):
        methods["score"] = score
    return type(plugin.__name__, (plugin,), methods)


def _one_a_node(values: NDArray[Any], nodes: NodeSet) -> Ints:
    array = np.asarray(values)
    if array.shape != (nodes.size,):
        raise ValueError(f"got an array of shape {array.shape} for {nodes.size} nodes")
    return array.astype(np.int64, casting="same_kind")
