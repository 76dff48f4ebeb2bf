"""Checks what requests carry, and turns it into objects and keys."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, cast

import msgspec
from google.protobuf import json_format, struct_pb2
from grpc import StatusCode
from msgspec import Raw, Struct
from msgspec.structs import replace

from moorage.config.load import load_config
from moorage.objects import limits
from moorage.objects.decode import decode
from moorage.objects.errors import InvalidInput, quoted
from moorage.objects.kinds import KINDS, find_kind, key_of
from moorage.objects.pod import Pod
from moorage.objects.scalars import read_name, read_short_name
from moorage.plugins.registry import catalog
from moorage.runtime.rpc import Refused
from moorage.store.configuration import CONFIG_KEY, CONFIG_KIND, StoredConfig
from moorage.store.intake import Item
from moorage.v1 import scheduler_pb2 as pb

MAX_OBJECTS = 1000

_MOST_REMEMBERED, _LONGEST_REMEMBERED = 2048, 8192
_originals: dict[bytes, Pod] = {}
"""By a manifest without its name."""

_parse = msgspec.json.Decoder(dict[str, Any]).decode


class _Outline(Struct, forbid_unknown_fields=True, rename="camel", gc=False):
    api_version: Literal["v1"]
    kind: Literal["Pod"]
    metadata: dict[str, Raw]
    spec: Raw
    status: Raw = Raw(b"null")


_parse_outline = msgspec.json.Decoder(_Outline).decode
_parse_name = msgspec.json.Decoder(str).decode


def items_of(
    manifests: Iterable[str | struct_pb2.Struct], warn: Callable[[str], None]
) -> Iterator[Item]:
    """Pods whose text differs only in the name are decoded once."""
    for index, given in enumerate(manifests):
        is_short = isinstance(given, str) and len(given) <= _LONGEST_REMEMBERED
        name, rest = _name_and_rest(cast(str, given)) if is_short else ("", b"")
        if name and (original := _originals.get(rest)):
            yield replace(original, metadata=replace(original.metadata, name=name))
            continue
        warnings: list[str] = []
        item = item_of(given, index, warnings.append)
        for warning in warnings:
            warn(warning)
        if name and isinstance(item, Pod) and not warnings:
            if len(_originals) >= _MOST_REMEMBERED:
                _originals.clear()
            _originals[rest] = item
        yield item


def _name_and_rest(manifest: str) -> tuple[str, bytes]:
    """Empty for anything but a pod with a valid name; `item_of` says what is wrong with those."""
    try:
        outline = _parse_outline(manifest)
        name = read_name(_parse_name(outline.metadata.pop("name")))
    except (msgspec.DecodeError, RecursionError, KeyError, InvalidInput):
        return "", b""
    return name, msgspec.json.encode(outline)


def require_few(count: int) -> None:
    if count > MAX_OBJECTS:
        details = f"a call takes at most {MAX_OBJECTS:,} objects, not {count:,}"
        raise Refused(StatusCode.RESOURCE_EXHAUSTED, details)


def item_of(given: str | struct_pb2.Struct, index: int, warn: Callable[[str], None]) -> Item:
    document = _document(given, f"object {index + 1}")
    if document.get("kind") != CONFIG_KIND:
        return decode(document, warn)
    config = load_config(document, catalog())
    for setting in config.ignored:
        warn(f"{CONFIG_KIND}: {setting} has no effect here")
    return StoredConfig(document, config)


def _document(given: str | struct_pb2.Struct, subject: str) -> dict[str, Any]:
    size = limits.byte_length(given) if isinstance(given, str) else given.ByteSize()
    if size > limits.MAX_OBJECT_BYTES:
        raise Refused(StatusCode.RESOURCE_EXHAUSTED, f"{subject} {limits.TOO_LARGE}")
    try:
        document = _parse(given) if isinstance(given, str) else json_format.MessageToDict(given)
    except RecursionError:
        raise Refused(StatusCode.RESOURCE_EXHAUSTED, f"{subject} {limits.TOO_DEEP}") from None
    except (msgspec.DecodeError, ValueError, json_format.Error) as error:
        raise InvalidInput(f"{subject} is not a JSON object: {error}") from None
    is_flat = isinstance(given, str) and given.count("{") + given.count("[") <= limits.MAX_DEPTH
    if not is_flat and limits.is_too_deep(document):
        raise Refused(StatusCode.RESOURCE_EXHAUSTED, f"{subject} {limits.TOO_DEEP}")
    return document


def kind_named(word: str) -> str:
    if word.lower() == CONFIG_KIND.lower():
        return CONFIG_KIND
    return word if word in KINDS else find_kind(word).name


def checked_namespace(namespace: str) -> str:
    try:
        return namespace and read_short_name(namespace)
    except InvalidInput as error:
        raise InvalidInput(f"namespace: {error}") from None


def key_for(reference: pb.Reference) -> tuple[str, str]:
    kind = kind_named(reference.kind)
    if kind == CONFIG_KIND:
        return kind, CONFIG_KEY
    if not reference.name or "/" in reference.name:
        raise InvalidInput(f"{kind}: {quoted(reference.name)} is not a name")
    return kind, key_of(kind, checked_namespace(reference.namespace), reference.name)
