"""Decodes a pod from an earlier one whose text differs only in the name, or also in the resources.

That covers replicas, and most batch work. Whatever would give an error or a warning is left to be
decoded in full, so that this changes no result.
"""

from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from moorage.objects import limits
from moorage.objects.decode import resized
from moorage.objects.errors import InvalidInput
from moorage.objects.pod import Pod
from moorage.objects.scalars import read_name

_MOST_REMEMBERED, _LONGEST_REMEMBERED = 4096, 8192


class _Outline(Struct, forbid_unknown_fields=True, rename="camel", gc=False):
    api_version: Literal["v1"]
    kind: Literal["Pod"]
    metadata: dict[str, Raw]
    spec: dict[str, Raw]
    status: Raw = Raw(b"null")


class Keys(NamedTuple):
    """A manifest without its name, and without its containers' resources too."""

    nameless: bytes
    sizeless: bytes


_parse_outline = msgspec.json.Decoder(_Outline).decode
_parse_name = msgspec.json.Decoder(str).decode
_parse_containers = msgspec.json.Decoder(list[dict[str, Any]]).decode
_encode = msgspec.json.Encoder().encode

_decoded: dict[bytes, Pod] = {}


def find(manifest: str) -> Pod | Keys | None:
    """If there is no such pod yet, the keys under which to remember this one, if any."""
    if len(manifest) > _LONGEST_REMEMBERED:
        return None
    try:
        outline = _parse_outline(manifest)
        name = read_name(_parse_name(outline.metadata.pop("name")))
        nameless = _encode(outline)
        pod = _decoded.get(nameless)
        if pod is None:
            containers = _parse_containers(outline.spec.pop("containers"))
            resources = [container.pop("resources", None) for container in containers]
            keys = Keys(nameless, _encode((outline, containers)))
            if (other := _decoded.get(keys.sizeless)) and limits.is_flat(manifest):
                pod = resized(other, resources)
            if pod is None:
                return keys if name else None
            remember(keys, pod)
    except (msgspec.DecodeError, RecursionError, KeyError, InvalidInput):
        return None
    return replace(pod, metadata=replace(pod.metadata, name=name)) if name else None


def remember(keys: Keys, pod: Pod) -> None:
    if len(_decoded) >= 2 * _MOST_REMEMBERED:
        _decoded.clear()
    _decoded[keys.nameless] = _decoded[keys.sizeless] = pod
