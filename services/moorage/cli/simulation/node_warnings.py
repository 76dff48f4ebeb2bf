"""Warns where a real cluster's node controllers would act, and a simulation has none."""

from collections.abc import Iterator, Sequence

from moorage.objects.meta import Object
from moorage.objects.node import Node
from moorage.objects.pod import Pod
from moorage.objects.rules import Taint
from moorage.objects.shape import shape_of
from moorage.planning.taints import evicting_taint, with_condition_taints
from moorage.wording import some


def node_warnings(objects: Sequence[Object]) -> Iterator[str]:
    """The objects come in the order in which they are applied."""
    untainted: set[str] = set()
    keeping_pods: set[str] = set()
    no_execute: dict[str, list[Taint]] = {}
    for obj in objects:
        if isinstance(obj, Node):
            if with_condition_taints(obj) is not obj:
                untainted.add(obj.key)
            taints = [taint for taint in obj.spec.taints if taint.effect == "NoExecute"]
            if any(taint not in no_execute.get(obj.key, taints) for taint in taints):
                keeping_pods.add(obj.key)
            no_execute[obj.key] = taints
        elif isinstance(obj, Pod) and not obj.finished:
            taints = no_execute.get(obj.spec.node_name, [])
            if taints and evicting_taint(taints, shape_of(obj)):
                keeping_pods.add(obj.spec.node_name)
    if untainted:
        yield (
            f"Node {some(sorted(untainted))}: status.conditions: a real cluster would add taints "
            "for these, and the scheduler reads only taints; add them, or ask `moorage plan`"
        )
    if keeping_pods:
        yield (
            f"Node {some(sorted(keeping_pods))}: spec.taints: a NoExecute taint evicts no pod in "
            "a simulation; `moorage plan fits` counts the evictions for a release that adds one"
        )
