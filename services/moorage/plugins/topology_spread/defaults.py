"""The selector by which a pod without constraints of its own is spread."""

from moorage.cluster.changes import Change, Event
from moorage.cluster.selector_index import SelectorIndex
from moorage.cluster.state import Cluster
from moorage.objects.controllers import ReplicaSet, ReplicationController, StatefulSet
from moorage.objects.policy import Service
from moorage.objects.selectors import (
    Requirement,
    Selector,
    selector_from_labels,
    selector_from_requirements,
    selector_of,
)
from moorage.objects.shape import PodShape


class ServiceIndex:
    follows = frozenset([Event.SELECTOR_CHANGED])

    def __init__(self, cluster: Cluster) -> None:
        self._index: SelectorIndex[tuple[str, Selector]] = SelectorIndex()
        for service in cluster.objects(Service).values():
            self._add(service)

    def update(self, change: Change) -> None:
        if isinstance(change.old, Service):
            self._index.discard((change.old.key, selector_from_labels(change.old.spec.selector)))
        if isinstance(change.new, Service):
            self._add(change.new)

    def requirements(self, pod: PodShape) -> list[Requirement]:
        """Those of every Service that selects the pod."""
        return [
            requirement
            for _, selector in self._index.candidates(pod.namespace, pod.labels)
            if selector.matches(pod.labels)
            for requirement in selector.requirements
        ]

    def _add(self, service: Service) -> None:
        if service.spec.selector:
            selector = selector_from_labels(service.spec.selector)
            self._index.add((service.key, selector), [service.metadata.namespace], selector)


def default_selector(pod: PodShape, cluster: Cluster) -> Selector | None:
    """What the pod's Services and its controller all select, or None if it has neither."""
    requirements = cluster.index(ServiceIndex).requirements(pod) if cluster.objects(Service) else []
    if pod.owner:
        kind, _, name = pod.owner.partition("/")
        owner = cluster.find(kind, f"{pod.namespace}/{name}")
        if isinstance(owner, ReplicationController):
            # Upstream lets only this kind's values replace the Services' for the same keys.
            requirements = [each for each in requirements if each.key not in owner.spec.selector]
            requirements += selector_from_labels(owner.spec.selector).requirements
        elif isinstance(owner, ReplicaSet | StatefulSet):
            requirements += (selector_of(owner.spec.selector) or Selector()).requirements
    return selector_from_requirements(requirements) if requirements else None
