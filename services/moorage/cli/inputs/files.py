"""From a path to the YAML or JSON documents in its files."""

import json
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from moorage.cli.inputs.limits import MAX_FILE_BYTES
from moorage.objects.errors import InvalidInput

STANDARD_INPUT = "-"
SUFFIXES = (".yaml", ".yml", ".json")

# Whatever its encoding, JSON has only a byte-order mark and space before its first bracket.
_STARTS_LIKE_JSON = re.compile(rb"[\xef\xbb\xbf\xff\xfe\x00\s]*[{\[]")
_SPACE = re.compile(r"\s*")


class Document(NamedTuple):
    file: str
    line: int
    value: Any


def read_documents(path: str) -> Iterator[Document]:
    """The documents of a file, of standard input, or of a folder's YAML and JSON files."""
    try:
        if path == STANDARD_INPUT:
            yield from _parse("standard input", _read("standard input", sys.stdin.buffer))
            return
        for file in _files_in(path) if os.path.isdir(path) else [path]:
            with open(file, "rb") as stream:
                data = _read(file, stream)
            yield from _parse(file, data)
    except OSError as error:
        raise InvalidInput(f"{error.filename or path}: {error.strerror}") from None


def _files_in(folder: str) -> list[str]:
    files = sorted(
        str(entry)
        for entry in Path(folder).iterdir()
        if entry.suffix.lower() in SUFFIXES and entry.name[0] != "." and not entry.is_dir()
    )
    if not files:
        raise InvalidInput(f"{folder}: the folder has no .yaml, .yml or .json file")
    return files


def _read(file: str, stream: BinaryIO) -> bytes:
    chunks: list[bytes] = []
    size = os.fstat(stream.fileno()).st_size
    read = 0
    while max(size, read) <= MAX_FILE_BYTES:
        if not (chunk := stream.read(max(size, 1 << 20))):
            return b"".join(chunks)
        chunks.append(chunk)
        read += len(chunk)
    raise InvalidInput(f"{file}: larger than {MAX_FILE_BYTES >> 30} GiB; divide it into files")


def _parse(file: str, data: bytes) -> list[Document]:
    named_json = file.lower().endswith(".json")
    if named_json or _STARTS_LIKE_JSON.match(data):
        try:
            return [Document(file, *document) for document in _json_documents(data)]
        except json.JSONDecodeError as error:
            # Otherwise it may be YAML in flow style.
            if named_json:
                place = f"line {error.lineno}, column {error.colno}"
                raise InvalidInput(f"{file}, {place}: not valid JSON: {error.msg}") from None
        except RecursionError:
            raise InvalidInput(f"{file}: nested too deeply") from None
        except UnicodeDecodeError as error:
            raise _not_text(file, error.start) from None
        except ValueError as error:
            raise InvalidInput(f"{file}: {error}") from None
    return _parse_yaml(file, data)


def _json_documents(data: bytes) -> Iterator[tuple[int, Any]]:
    """One value, or several in a row as `jq` writes them."""
    text = data.decode(json.detect_encoding(data))
    decoder = json.JSONDecoder(object_pairs_hook=_json_object, parse_constant=str)
    line, counted, end = 1, 0, 0
    while (space := _SPACE.match(text, end)) and (start := space.end()) < len(text):
        line, counted = line + text.count("\n", counted, start), start
        value, end = decoder.raw_decode(text, start)
        yield line, value


def _json_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        for key, value in pairs:
            if fields[key] != value:
                raise ValueError(f'"{key}" is given twice in one object, with different values')
    return fields


def _parse_yaml(file: str, data: bytes) -> list[Document]:
    import yaml

    from moorage.cli.inputs.yaml_documents import yaml_documents

    try:
        return [Document(file, *document) for document in yaml_documents(data)]
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        place = f", line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        problem = " ".join(filter(None, (error.problem, error.context)))
        if "cannot start any token" in problem:
            problem = "YAML allows no tab, ` or @ here; indent with spaces, and quote such text"
        raise InvalidInput(f"{file}{place}: {problem}") from None
    except yaml.reader.ReaderError as error:
        raise _not_text(file, error.position) from None


def _not_text(file: str, position: int) -> InvalidInput:
    return InvalidInput(f"{file}, byte {position}: not UTF-8 or UTF-16 text; save it as UTF-8")
