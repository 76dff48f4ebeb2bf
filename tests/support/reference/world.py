"""The reference's whole state: nodes, the pods on them, and other objects."""

from collections import defaultdict
from typing import NamedTuple

from tests.support.reference import amounts

HOSTNAME = "kubernetes.io/hostname"


class Refused(NamedTuple):
    reasons: list[str]
    resolvable: bool = False


class Pod:
    def __init__(self, obj):
        self.key, self.meta, self.spec = obj.key, obj.metadata, obj.spec
        self.namespace, self.labels = obj.metadata.namespace, obj.metadata.labels
        self.priority, self.start_time = obj.spec.priority, obj.status.start_time
        self.requests = amounts.requests(obj.spec)
        self.held_for_scoring = amounts.held_for_scoring(obj.spec)
        self.node, self.order = None, None


class Node:
    def __init__(self, obj):
        self.name, self.labels = obj.metadata.name, obj.metadata.labels
        self.spec, self.images = obj.spec, obj.status.images
        self.allocatable = {
            resource: amounts.rounded(resource, amounts.exact(text))
            for resource, text in obj.status.allocatable.items()
        }


class World:
    def __init__(self, nodes, pods, objects):
        self.nodes, self.objects = nodes, objects
        self.pods = [pod for pod in pods if pod.node in nodes]
        self._on = defaultdict(list)
        for pod in self.pods:
            self._on[pod.node].append(pod)

    def pods_on(self, node):
        return self._on[node.name]

    def without(self, gone):
        return World(self.nodes, [pod for pod in self.pods if pod not in gone], self.objects)

    def in_namespace(self, kind, namespace):
        return [o for o in self.objects[kind].values() if o.metadata.namespace == namespace]

    def namespace_labels(self, name):
        namespace = self.objects["Namespace"].get(name)
        labels = namespace.metadata.labels if namespace else {}
        return labels | {"kubernetes.io/metadata.name": name}
