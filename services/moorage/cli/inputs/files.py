"""Reads the YAML or JSON documents in the files at a path."""

import io
import json
import os
import re
import sys
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from moorage.cli.inputs.json_documents import NotJson, json_documents
from moorage.cli.inputs.limits import MAX_FILE_BYTES
from moorage.cli.inputs.lists import Parsed
from moorage.objects.errors import InvalidInput
from moorage.objects.limits import TOO_DEEP

STANDARD_INPUT = "-"
SUFFIXES = (".yaml", ".yml", ".json")

# Whatever its encoding, JSON has only a byte-order mark and space before its first bracket.
_STARTS_LIKE_JSON = re.compile(rb"[\xef\xbb\xbf\xff\xfe\x00\s]*[{\[]")
_NOT_TEXT = "not UTF-8 or UTF-16 text; save it as UTF-8"


class InputDocument(NamedTuple):
    file: str
    line: int
    value: Any
    item: int | None
    """Its index, if it is an item of a List. Those come one by one, before the rest of the List."""


def name_of(path: str) -> str:
    return "standard input" if path == STANDARD_INPUT else path


def read_documents(
    path: str, recursive: bool = False, warn: Callable[[str], None] = lambda _: None
) -> Iterator[InputDocument]:
    """The documents of a file, of standard input, or of a folder's YAML and JSON files."""
    try:
        if path == STANDARD_INPUT:
            yield from _read(name_of(path), sys.stdin.buffer)
            return
        for file in _files_in(path, recursive, warn) if os.path.isdir(path) else [path]:
            with open(file, "rb") as stream:
                yield from _read(file, stream)
    except OSError as error:
        raise InvalidInput(f"{error.filename or path}: {error.strerror}") from None


def _files_in(folder: str, recursive: bool, warn: Callable[[str], None]) -> list[str]:
    files, seen = [], {os.path.realpath(folder)}
    for entry in _entries(Path(folder)):
        if not entry.is_dir():
            files.append(str(entry))
        elif recursive:
            files += _files_below(entry, seen)
        elif any(_files_below(entry, seen)):
            warn(f"{entry}: this subfolder is not read; name it too")
    if not files:
        advice = "" if recursive else " of its own"
        raise InvalidInput(f"{folder}: the folder has no .yaml, .yml or .json file{advice}")
    return files


def _files_below(folder: Path, seen: set[str]) -> Iterator[str]:
    """`seen` keeps a link to a folder from being followed for ever."""
    if (real := os.path.realpath(folder)) not in seen:
        seen.add(real)
        for entry in _entries(folder):
            yield from _files_below(entry, seen) if entry.is_dir() else [str(entry)]


def _entries(folder: Path) -> list[Path]:
    shown = (entry for entry in folder.iterdir() if entry.name[0] != ".")
    return sorted(entry for entry in shown if entry.suffix.lower() in SUFFIXES or entry.is_dir())


def _read(file: str, stream: BinaryIO) -> Iterator[InputDocument]:
    if not stream.seekable():
        pipe, stream = stream, io.BytesIO()
        while stream.tell() <= MAX_FILE_BYTES and (piece := pipe.read(1 << 20)):
            stream.write(piece)
    size = stream.seek(0, os.SEEK_END)
    if size > MAX_FILE_BYTES:
        raise InvalidInput(f"{file}: larger than {MAX_FILE_BYTES >> 30} GiB; divide it into files")
    try:
        for parsed in _parse(stream, size, named_json=file.lower().endswith(".json")):
            yield InputDocument(file, *parsed)
    except UnicodeDecodeError:
        raise InvalidInput(f"{file}: {_NOT_TEXT}") from None
    except RecursionError:
        raise InvalidInput(f"{file}: {TOO_DEEP}") from None
    except InvalidInput as error:
        raise InvalidInput(f"{file}, {error}") from None


def _parse(stream: BinaryIO, size: int, *, named_json: bool) -> Iterator[Parsed]:
    stream.seek(0)
    start, done = stream.read(4096), 0
    if named_json or _STARTS_LIKE_JSON.match(start):
        stream.seek(0)
        text = io.TextIOWrapper(stream, json.detect_encoding(start), newline="")
        try:
            for parsed in json_documents(text):
                done += 1
                yield parsed
            return
        except NotJson:
            # Otherwise it may be YAML in flow style, which reads the same up to here.
            if named_json:
                raise
        finally:
            text.detach()
    stream.seek(0)
    yield from islice(_parse_yaml(stream, size), done, None)


def _parse_yaml(stream: BinaryIO, size: int) -> Iterator[Parsed]:
    import yaml

    from moorage.cli.inputs.yaml_documents import yaml_documents

    try:
        yield from yaml_documents(stream, size)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        place = f"line {mark.line + 1}, column {mark.column + 1}" if mark else "YAML"
        problem = " ".join(filter(None, (error.problem, error.context)))
        if "cannot start any token" in problem:
            problem = "YAML allows no tab, ` or @ here; indent with spaces, and quote such text"
        raise InvalidInput(f"{place}: {problem}") from None
    except yaml.reader.ReaderError as error:
        problem = error.reason if "control characters" in error.reason else _NOT_TEXT
        raise InvalidInput(f"byte {error.position}: {problem}") from None
