"""Reads a manifest's plain data into the types, guided by their annotations.

msgspec's own conversion would not do: manifests have nulls for absent fields and numbers for
quantities, and a misspelt field must be told from one that is only of no interest.
"""

from collections.abc import Callable
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from msgspec import NODEFAULT, structs

from moorage.objects.errors import InvalidField, InvalidInput, nearest, quoted
from moorage.objects.ignored import OPEN_TYPES, ignored_fields
from moorage.objects.meta import Model
from moorage.objects.scalars import integer, mismatch, read_flag, read_text

# Called with a value, and, unless it reads a scalar, a list to which it adds unknown fields.
Reader = Callable[..., Any]

_PLAIN: dict[object, Reader] = {str: read_text, bool: read_flag, int: integer(-(2**63), 2**63 - 1)}


@cache
def reader_of(model: type[Model]) -> Callable[[object, list[InvalidField]], Any]:
    """A function that builds `model` from plain data, and lists the unknown fields that it met."""
    hints = get_type_hints(model, include_extras=True)
    fields = structs.fields(model)
    readers = {f.encode_name: (f.name, *_compile(hints[f.name]), f.default) for f in fields}
    required = [(f.encode_name, f.name) for f in fields if f.required]
    ignored = ignored_fields(model)
    is_open = model in OPEN_TYPES

    def read(data: object, unknown: list[InvalidField]) -> Model:
        if not isinstance(data, dict):
            raise mismatch(data, "a map")
        values = {}
        for key, value in data.items():
            entry = readers.get(key)
            if entry is None:
                if not (is_open or key in ignored or value is None):
                    unknown.append(_unknown_field(key, [*readers, *ignored]))
            elif value is not None:
                name, read_value, is_scalar, default = entry
                try:
                    if is_scalar:
                        values[name] = read_value(value)
                        continue
                    seen = len(unknown)
                    value = read_value(value, unknown)
                except InvalidInput as error:
                    raise _within(key, error) from None
                if unknown:
                    unknown[seen:] = [_within(key, error) for error in unknown[seen:]]
                # Only the default itself is left out when encoding, not a value equal to it.
                if default is NODEFAULT or value != default:
                    values[name] = value
        for key, name in required:
            if values.get(name, "") == "":
                strays = [k for k in data if k not in readers and k not in ignored]
                if misspelt := [k for k in strays if nearest(str(k), [key])]:
                    raise _unknown_field(misspelt[0], [key])
                raise InvalidField(key, "is required")
        return model(**values)

    return read


def _compile(hint: Any) -> tuple[Reader, bool]:
    """The reader for an annotation, and whether it reads a scalar."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return arguments[1], True
    if origin in (Union, UnionType):
        (present,) = (argument for argument in arguments if argument is not NoneType)
        return _compile(present)
    if origin is tuple:
        return _list_reader(*_compile(arguments[0])), False
    if origin is dict:
        return _map_reader(_compile(arguments[0])[0], _compile(arguments[1])[0]), True
    if hint in _PLAIN:
        return _PLAIN[hint], True
    return reader_of(hint), False


def _list_reader(read_item: Reader, is_scalar: bool) -> Reader:
    def read(data: object, unknown: list[InvalidField]) -> tuple[Any, ...]:
        if type(data) is not list and not isinstance(data, list | tuple):
            raise mismatch(data, "a list")
        items = []
        for index, item in enumerate(data):
            seen = len(unknown)
            try:
                items.append(read_item(item) if is_scalar else read_item(item, unknown))
            except InvalidInput as error:
                raise _within(f"[{index}]", error) from None
            if unknown:
                unknown[seen:] = [_within(f"[{index}]", error) for error in unknown[seen:]]
        return tuple(items)

    return read


def _map_reader(read_key: Reader, read_value: Reader) -> Reader:
    def read(data: object) -> dict[str, Any]:
        if not isinstance(data, dict):
            raise mismatch(data, "a map")
        entries = {}
        for key, value in data.items():
            if value is not None:
                key = read_key(key)
                try:
                    entries[key] = read_value(value)
                except InvalidInput as error:
                    raise _within(_field_name(key), error) from None
        return entries

    return read


def _field_name(key: object) -> str:
    text = str(key)
    return text if text and text.isprintable() and len(text) <= 320 else quoted(text)


def _unknown_field(key: object, valid: list[str]) -> InvalidField:
    return InvalidField(_field_name(key), f"unknown field{nearest(str(key), valid)}")


def _within(parent: str, error: InvalidInput) -> InvalidField:
    """The same problem, as seen from one level up. Paths cost nothing until one is needed."""
    if not isinstance(error, InvalidField):
        return InvalidField(parent, str(error))
    separator = "" if error.field.startswith("[") else "."
    return InvalidField(f"{parent}{separator}{error.field}", error.problem)
