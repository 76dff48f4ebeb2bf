"""What the shortlist and the merge both do around a batch."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from moorage.cluster.state import Cluster
from moorage.objects.shape import PodInfo


@contextmanager
def announced(cluster: Cluster, pods: Iterable[PodInfo]) -> Iterator[None]:
    """Makes the pods' affinity terms and ports known before any of them is placed.

    A judge then covers the traits of earlier pods in the batch, and stays valid throughout.
    """
    cluster.sweep()
    shapes = dict.fromkeys(pod.shape for pod in pods)
    groups = [cluster.census.hold(shape) for shape in shapes if shape.traits]
    try:
        yield
    finally:
        for group in groups:
            cluster.census.release(group)
