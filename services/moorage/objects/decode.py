"""Turns manifests into objects, and objects into bytes and back."""

from collections.abc import Callable
from typing import Any

import msgspec

from moorage.objects import kueue_v1beta1
from moorage.objects.defaults import with_defaults, without_plain_volumes
from moorage.objects.errors import InvalidField, InvalidObject, quoted
from moorage.objects.kinds import KINDS, kind_of, subject_of
from moorage.objects.meta import Object
from moorage.objects.reader import reader_of
from moorage.objects.validation.objects import check_identity, check_object

_ENCODER = msgspec.json.Encoder(order="deterministic")
_DECODERS = {name: msgspec.json.Decoder(kind.type) for name, kind in KINDS.items()}
_OPENINGS = {
    kind.type: f'{{"apiVersion":"{kind.api_version}","kind":"{name}",'.encode()
    for name, kind in KINDS.items()
}


def decode(document: dict[str, Any], warn: Callable[[str], None]) -> Object:
    """A manifest as a typed, defaulted and valid object. Raises InvalidInput.

    An object from a real cluster takes up room whatever Moorage thinks of it, and the cluster may
    be newer. So there an unknown field, or a rule that scheduling can do without, is only passed
    to `warn`.
    """
    kind = kind_of(document)
    if kind is None:
        raise InvalidObject(subject_of(document), "kind", "has no bearing on scheduling")
    if document["apiVersion"] == kueue_v1beta1.API_VERSION:
        document = kueue_v1beta1.upgraded(document)
    remarks: list[InvalidField] = []
    try:
        obj = reader_of(kind.type)(document, remarks)
        if remarks:
            if obj is None or not obj.metadata.resource_version:
                raise remarks[0]
            check_identity(obj)
        obj = with_defaults(obj, kind)
        waived = _check(obj)
    except InvalidField as error:
        raise InvalidObject(subject_of(document), error.field, error.problem) from None
    for remark in remarks:
        outcome = "ignored" if remark.instead is None else f"read as {quoted(str(remark.instead))}"
        warn(f"{obj.subject}: {remark.field} ({outcome}): {remark.problem}")
    if waived:
        warn(f"{obj.subject}: {waived.field} (kept): {waived.problem}")
    return without_plain_volumes(obj)


def trimmed(document: dict[str, Any], warn: Callable[[str], None]) -> str:
    """A manifest cut down to what scheduling reads, as JSON. Raises InvalidInput.

    Applying it is the same as applying the whole, and manifests that say the same give equal text.
    """
    return encode(decode(document, warn)).decode()


def _check(obj: Object) -> InvalidField | None:
    """Returns the first problem that is let through because a real cluster did."""
    try:
        check_object(obj, lenient=False)
    except InvalidField as error:
        if not obj.metadata.resource_version:
            raise
        check_object(obj, lenient=True)
        return error
    return None


def encode(obj: Object) -> bytes:
    """The object as Kubernetes JSON, with the keys of its maps sorted."""
    return _OPENINGS[type(obj)] + _ENCODER.encode(obj)[1:]


def load(kind_name: str, data: bytes) -> Object:
    """Reads back what `encode` wrote, without checking it."""
    return _DECODERS[kind_name].decode(data)
