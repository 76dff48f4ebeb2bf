"""Turns manifests into objects, and objects into bytes and back."""

from collections.abc import Callable
from typing import Any

import msgspec

from moorage.objects import kueue_v1beta1
from moorage.objects.defaults import with_defaults, without_plain_volumes
from moorage.objects.errors import InvalidField, InvalidObject
from moorage.objects.kinds import KINDS, kind_of, subject_of
from moorage.objects.meta import Object
from moorage.objects.reader import reader_of
from moorage.objects.validation.objects import check_object

_ENCODER = msgspec.json.Encoder(order="deterministic")
_DECODERS = {name: msgspec.json.Decoder(kind.type) for name, kind in KINDS.items()}
_OPENINGS = {
    kind.type: f'{{"apiVersion":"{kind.api_version}","kind":"{name}",'.encode()
    for name, kind in KINDS.items()
}


def decode(document: dict[str, Any], warn: Callable[[str], None]) -> Object:
    """A manifest as a typed, defaulted and valid object. Raises InvalidInput.

    An unknown field is refused. In an object from a real cluster, which may be newer than
    Moorage, it is only passed to `warn`.
    """
    kind = kind_of(document)
    if kind is None:
        raise InvalidObject(subject_of(document), "kind", "has no bearing on scheduling")
    if document["apiVersion"] == kueue_v1beta1.API_VERSION:
        document = kueue_v1beta1.upgraded(document)
    unknown: list[InvalidField] = []
    try:
        obj = reader_of(kind.type)(document, unknown)
        if unknown and not obj.metadata.resource_version:
            raise unknown[0]
        obj = with_defaults(obj, kind)
        check_object(obj)
    except InvalidField as error:
        raise InvalidObject(subject_of(document), error.field, error.problem) from None
    for field in unknown:
        warn(f"{obj.subject}: {field.field}: ignored {field.problem}")
    return without_plain_volumes(obj)


def encode(obj: Object) -> bytes:
    """The object as Kubernetes JSON, with the keys of its maps sorted."""
    return _OPENINGS[type(obj)] + _ENCODER.encode(obj)[1:]


def load(kind_name: str, data: bytes) -> Object:
    """Reads back what `encode` wrote, without checking it."""
    return _DECODERS[kind_name].decode(data)
