"""What Kubernetes' node lifecycle and taint eviction controllers would do.

The scheduler reads no condition of a node, and evicts nothing for a taint. A question must count
both, since a real cluster does.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from moorage.objects.node import Node
from moorage.objects.rules import Taint
from moorage.objects.shape import PodShape

_PREFIX = "node.kubernetes.io/"


def _both(name: str) -> tuple[Taint, Taint]:
    key = _PREFIX + name
    return Taint(key=key, effect="NoSchedule"), Taint(key=key, effect="NoExecute")


UNREACHABLE = _both("unreachable")
OUT_OF_SERVICE = Taint(key=f"{_PREFIX}out-of-service", value="nodeshutdown", effect="NoExecute")

_CORDON = Taint(key=f"{_PREFIX}unschedulable", effect="NoSchedule")
_FOR_CONDITIONS = {
    ("Ready", "False"): _both("not-ready"),
    ("Ready", "Unknown"): UNREACHABLE,
    ("MemoryPressure", "True"): _both("memory-pressure")[:1],
    ("DiskPressure", "True"): _both("disk-pressure")[:1],
    ("PIDPressure", "True"): _both("pid-pressure")[:1],
    ("NetworkUnavailable", "True"): _both("network-unavailable")[:1],
}


def tainted(node: Node, *taints: Taint) -> Node:
    added = tuple(taint for taint in taints if taint not in node.spec.taints)
    if not added:
        return node
    return replace(node, spec=replace(node.spec, taints=node.spec.taints + added))


def cordoned(node: Node) -> Node:
    return tainted(replace(node, spec=replace(node.spec, unschedulable=True)), _CORDON)


def with_condition_taints(node: Node) -> Node:
    """The node itself if it has them already, as one from a real cluster does."""
    found = (_FOR_CONDITIONS.get((each.type, each.status), ()) for each in node.status.conditions)
    return tainted(node, *(taint for taints in found for taint in taints))


def evicting_taint(taints: Iterable[Taint], shape: PodShape) -> Taint | None:
    """The first NoExecute taint that the pod does not tolerate, or tolerates only for a time."""
    for taint in taints:
        if taint.effect == "NoExecute":
            toleration = next((each for each in shape.tolerations if each.tolerates(taint)), None)
            if toleration is None or toleration.toleration_seconds is not None:
                return taint
    return None
