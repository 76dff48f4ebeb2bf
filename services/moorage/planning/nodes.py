"""Chooses nodes, changes their state, and makes new ones like them."""

import math
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from moorage.objects.controllers import DaemonSet
from moorage.objects.devices import ResourceSlice
from moorage.objects.errors import InvalidInput, InvalidObject, nearest, quoted
from moorage.objects.meta import Object, ObjectMeta
from moorage.objects.node import HOSTNAME, PRICE, ZONE, Node, NodeSpec
from moorage.objects.selectors import parse_selector
from moorage.objects.storage import CSINode
from moorage.planning.answer import Blocker
from moorage.planning.scenario import Scenario, is_daemon

NODE_NAME_KEYS = ("/node", "/nodename", "/hostname")
"""How the keys end of the labels that hold a node's own name."""

_PASSING_TAINTS = ("node.kubernetes.io/", "ToBeDeletedBy", "DeletionCandidateOf")
"""These describe one machine's state, and not its pool."""


def select_nodes(nodes: Sequence[Node], text: str | None) -> list[str]:
    """Takes names with commas between them, whose order it keeps, or a selector. None means all."""
    if text is None:
        return [node.key for node in nodes]
    known, words = {node.key for node in nodes}, text.replace(",", " ").split()
    if set(text).isdisjoint("(=!") and not known.isdisjoint(words):
        if missing := next((word for word in words if word not in known), None):
            raise InvalidInput(
                f"--nodes: there is no node {quoted(missing)}{nearest(missing, known)}"
            )
        return list(dict.fromkeys(words))
    try:
        selector = parse_selector(text)
    except InvalidInput as error:
        raise InvalidInput(f"--nodes: {error}") from None
    if chosen := [node.key for node in nodes if selector.matches(node.metadata.labels)]:
        return chosen
    problem = f"no node has the name or the labels {quoted(text)}{nearest(text, known)}"
    raise InvalidInput(f"--nodes: {problem}")


def zone_of(node: Node) -> str:
    return node.metadata.labels.get(ZONE, "")


def price_of(node: Node) -> float | None:
    if (text := node.metadata.annotations.get(PRICE)) is None:
        return None
    try:
        price = float(text)
    except ValueError:
        price = math.nan
    if not 0 <= price < 1e12:
        problem = f'{quoted(text)} is not a price; write what an hour costs, such as "0.38"'
        raise InvalidObject(node.subject, f"metadata.annotations[{PRICE}]", problem)
    return price


class NodeType:
    """A node to make copies of, with its limits on volumes and the devices that it publishes."""

    def __init__(self, node: Node, others: Iterable[Object]) -> None:
        self.node, self.name = node, node.key
        self.parts = [each for each in others if _node_of(each) == node.key]

    def copy(self, name: str, labels: dict[str, str] | None = None) -> list[Object]:
        """A new, healthy node of this type, and then the objects that go with it."""
        meta, status = self.node.metadata, self.node.status
        taints = (t for t in self.node.spec.taints if not t.key.startswith(_PASSING_TAINTS))
        # CSI drivers of local disks label each node with its own name, too.
        own = {key: name for key, value in meta.labels.items() if _names_node(key, value, meta)}
        node = Node(
            metadata=ObjectMeta(
                name=name,
                labels=(labels or {}) | meta.labels | own | {HOSTNAME: name},
                annotations=meta.annotations,
            ),
            spec=NodeSpec(taints=tuple(taints)),
            status=replace(status, images=(), conditions=()),
        )
        made: list[Object] = [node]
        for part in self.parts:
            if isinstance(part, ResourceSlice):
                pool = replace(part.spec.pool, name=f"{name}.{part.spec.pool.name}")
                spec = replace(part.spec, node_name=name, pool=pool)
                made.append(
                    ResourceSlice(metadata=ObjectMeta(name=f"{name}.{part.key}"), spec=spec)
                )
            else:
                made.append(replace(part, metadata=ObjectMeta(name=name)))
        return made


def free_names(stem: str, scenario: Scenario) -> Iterator[str]:
    """STEM-1, STEM-2 and so on, without those that nodes have."""
    number = 0
    while True:
        number += 1
        if (name := f"{stem}-{number}") not in scenario.cluster.nodes.rows:
            yield name


def missing_daemon_sets(scenario: Scenario) -> list[Blocker]:
    """The DaemonSets that have pods but were not given, so that a new node would seem too empty."""
    keys = {key for node in scenario.cluster.nodes.rows for key in daemons_on(scenario, node)}
    reason = "It has pods, but is not in the input, so new nodes would lack them. Include it."
    missing = keys - scenario.cluster.objects(DaemonSet).keys()
    return [Blocker("DaemonSet", key, reason) for key in sorted(missing)]


def daemons_on(scenario: Scenario, node: str) -> set[str]:
    """The keys of the DaemonSets that have a pod there."""
    shapes = (pod.pod.shape for pod in scenario.cluster.pods_on(node).values())
    return {f"{s.namespace}/{s.owner.partition('/')[2]}" for s in shapes if is_daemon(s.owner)}


def absent_daemons(scenario: Scenario, node: str, expected: set[str]) -> list[str]:
    """Warns of DaemonSets that skip a new node, whose type may lack a label of the real ones."""
    given = scenario.cluster.objects(DaemonSet).keys()
    return [
        f"DaemonSet {key}: has no pod on a new node, so the node's labels may be incomplete"
        for key in sorted((expected & given) - daemons_on(scenario, node))
    ]


def _node_of(obj: Object) -> str:
    if isinstance(obj, ResourceSlice):
        return obj.spec.node_name
    return obj.key if isinstance(obj, CSINode) else ""


def _names_node(key: str, value: str, meta: ObjectMeta) -> bool:
    return value == meta.name and key.endswith(NODE_NAME_KEYS)
