"""A NodePool is a short way to write alike nodes. It exists only in files, and is read as Nodes."""

from collections.abc import Iterator
from itertools import cycle
from typing import Annotated, Any

import msgspec
from msgspec import field

from moorage.objects.errors import InvalidField, InvalidInput, quoted
from moorage.objects.meta import Model, ObjectMeta
from moorage.objects.node import HOSTNAME, PRICE, ZONE
from moorage.objects.reader import reader_of
from moorage.objects.rules import Taint
from moorage.objects.scalars import Labels, LabelValue, ResourceList, integer, mismatch

API_VERSION, KIND = "moorage.io/v1", "NodePool"
POOL_LABEL = "moorage.io/pool"

_MOST_NODES = 20_000
_KUBELET_DEFAULTS = {"pods": "110"}
_OS_LABEL = {"kubernetes.io/os": "linux"}


def _read_price(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < 1e12:
        raise mismatch(value, "what an hour costs, as a number above 0")
    return value


class _Spec(Model, frozen=True, kw_only=True):
    allocatable: ResourceList
    count: Annotated[int, integer(0, _MOST_NODES)] | None = None
    zones: tuple[LabelValue, ...] = ()
    labels: Labels = field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    price: Annotated[float, _read_price] | None = None


class _NodePool(Model, frozen=True, kw_only=True):
    api_version: str
    kind: str
    metadata: ObjectMeta
    spec: _Spec


def is_node_pool(document: dict[str, Any]) -> bool:
    return (document.get("apiVersion"), document["kind"].lower()) == (API_VERSION, KIND.lower())


def nodes_of(document: dict[str, Any], place: str) -> Iterator[dict[str, Any]]:
    """`count` nodes named POOL-ZONE-N, dealt out over the zones, or else a POOL-ZONE in each."""
    remarks: list[InvalidField] = []
    try:
        pool: _NodePool = reader_of(_NodePool)(document, remarks)
        if remarks:
            raise remarks[0]
        if pool.kind != KIND:
            raise InvalidField("kind", f'{quoted(pool.kind)} is not a kind; did you mean "{KIND}"?')
        if not pool.metadata.name:
            raise InvalidField("metadata.name", "is required")
    except InvalidField as error:
        raise InvalidInput(f"{place}, {KIND}: {error}") from None
    meta, spec = pool.metadata, pool.spec
    zones = tuple(dict.fromkeys(spec.zones)) or ("",)
    total = len(zones) if spec.count is None else spec.count
    for number, zone in zip(range(total), cycle(zones)):
        ordinal = "" if spec.count is None else str(number // len(zones) + 1)
        name = "-".join(filter(None, (meta.name, zone.lower().replace("_", "-"), ordinal)))
        labels = _OS_LABEL | {POOL_LABEL: meta.name} | meta.labels | spec.labels
        labels |= {HOSTNAME: name} | ({ZONE: zone} if zone else {})
        annotations = meta.annotations | ({PRICE: str(spec.price)} if spec.price else {})
        yield {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name, "labels": labels, "annotations": annotations},
            "spec": {"taints": msgspec.json.decode(msgspec.json.encode(spec.taints))},
            "status": {"allocatable": _KUBELET_DEFAULTS | spec.allocatable},
        }
