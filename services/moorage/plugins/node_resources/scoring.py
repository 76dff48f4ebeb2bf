"""The resources that a plugin scores by."""

from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta

from moorage.cluster.resources import CPU, MEMORY, SCORED_CPU, SCORED_MEMORY, ResourceTable
from moorage.framework.compiled import operations
from moorage.framework.compiled.operations import Ask
from moorage.framework.plugin import Arguments
from moorage.objects.shape import PodShape

_ALWAYS_SCORED = ("cpu", "memory", "ephemeral-storage")


class ResourceWeight(Arguments, frozen=True, kw_only=True):
    name: str
    weight: Annotated[int, Meta(ge=0, le=100)] = 1
    """0 counts as 1."""


CPU_AND_MEMORY = (ResourceWeight(name="cpu"), ResourceWeight(name="memory"))


def asks_of(
    pod: PodShape, resources: Sequence[ResourceWeight], table: ResourceTable, with_defaults: bool
) -> list[Ask]:
    """Other resources than the basic three count only for a pod that requests them."""
    places = {name: at for at, name in enumerate(pod.requests, operations.FIRST_REQUEST)}
    asks = []
    for resource in resources:
        name, weight = resource.name, resource.weight or 1
        if with_defaults and name == "cpu":
            asks.append(Ask(CPU, SCORED_CPU, operations.CPU_FOR_SCORING, weight))
        elif with_defaults and name == "memory":
            asks.append(Ask(MEMORY, SCORED_MEMORY, operations.MEMORY_FOR_SCORING, weight))
        elif name in places or name in _ALWAYS_SCORED:
            line = table.line(name)
            asks.append(Ask(line, line, places.get(name, operations.ZERO), weight))
    return asks
