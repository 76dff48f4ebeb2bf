import numpy as np

from moorage.cluster.arrays import Ints, Mask
from moorage.cluster.node_set import NodeSet
from moorage.framework.compiled import operations
from moorage.framework.compiled.operations import Operation
from moorage.framework.compiled.program import CompiledScore
from moorage.framework.plugin import MAX_SCORE, ClassKeys, Uniform
from moorage.objects.shape import PodShape

_LEAST = 23 * 2**20
_MOST_A_CONTAINER = 1000 * 2**20
_NOWHERE = Uniform(0)


class ImageLocality(CompiledScore):
    """Favours nodes that have a pod's images, the more so the larger and commoner those are."""

    reusable = True

    def pre_score(self, pod: PodShape) -> tuple[str, ...] | Uniform:
        cached = self.cluster.nodes.images
        if not cached:
            return _NOWHERE
        images = tuple(map(_with_tag, pod.images))
        return images if any(image in cached for image in images) else _NOWHERE

    def score_operation(self, state: tuple[str, ...]) -> Operation:
        scores = self.cluster.nodes.derived(("image scores", state), lambda: self._scores(state))
        return operations.as_given(scores)

    def score_classes(self, state: tuple[str, ...], nodes: NodeSet) -> ClassKeys:
        # An image's weight depends on its share of all nodes, which a shard does not know.
        cached = self.cluster.nodes.images
        return [nodes.take(self._holders(image)) for image in set(state) if image in cached]

    def _scores(self, images: tuple[str, ...]) -> Ints:
        nodes = self.cluster.nodes
        sums = np.zeros(nodes.capacity, np.int64)
        most = _MOST_A_CONTAINER * len(images)
        for image in images:
            if sizes := nodes.images.get(image):
                # Nodes may disagree on the size. Upstream keeps the first that it lists.
                size = sizes[min(sizes, key=nodes.names.__getitem__)]
                weight = int(size * (len(sizes) / len(nodes)))
                sums[self._holders(image)] += max(0, min(weight, most))
        scores: Ints = MAX_SCORE * (sums.clip(_LEAST, most) - _LEAST) // (most - _LEAST)
        return scores

    def _holders(self, image: str) -> Mask:
        nodes = self.cluster.nodes

        def build() -> Mask:
            mask = np.zeros(nodes.capacity, np.bool_)
            mask[list(nodes.images[image])] = True
            return mask

        return nodes.derived(("image", image), build)


def _with_tag(image: str) -> str:
    return image if image.rfind(":") > image.rfind("/") else f"{image}:latest"
