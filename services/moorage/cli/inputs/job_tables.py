"""Reads traces that have one job a row, as CSV or in the Standard Workload Format."""

import csv
import gzip
import math
import re
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import tee
from typing import Any, TextIO

from moorage.objects.controllers import MAX_REPLICAS
from moorage.objects.errors import InvalidInput, nearest, quoted
from moorage.objects.quantity import milli
from moorage.objects.scalars import read_label_key, read_name, read_short_name

GPU = "nvidia.com/gpu"
_SWF_FIELDS = 18
_SWF_COLUMNS = {
    1: "job number",
    2: "submit time",
    4: "run time",
    5: "allocated processors",
    8: "requested processors",
    9: "requested time",
    12: "user",
}
_LATEST = 2**32
_LONGEST_LINE = 65_536
_SEPARATORS = ",;\t|"
_COMMENT = re.compile(r"#(?![A-Z][A-Z/0]*[!?]|N/A)")
"""A row that starts with a spreadsheet's error, such as #DIV/0!, is no comment."""
_GROUPED = re.compile(r"[1-9]\d{0,2}\.\d{3}")
"""Where spreadsheets separate columns with semicolons, 1.500 may mean 1500."""
_WHOLE = re.compile(r"-?\d+(\.0*)?")


@dataclass(slots=True)
class Row:
    line: int
    name: str = ""
    submitted: int = 0
    """In seconds since 1970, or since any other moment."""
    run: int = 0
    limit: int = 0
    pods: int = 1
    requests: dict[str, str] = field(default_factory=dict)
    """Of each pod."""
    queue: str = ""
    namespace: str = ""
    priority: int | str = ""
    user: str = ""
    topology: str = ""
    claim: str = ""


def is_table(path: str) -> bool:
    return path.lower().removesuffix(".gz").endswith((".csv", ".swf"))


def read_rows(path: str, warnings: list[str]) -> Iterator[Row]:
    """Raises InvalidInput, with the line and the column."""
    opened: Any = gzip.open if path.lower().endswith(".gz") else open
    read = _csv_rows if path.lower().removesuffix(".gz").endswith(".csv") else _swf_rows
    remarks: list[str] = []
    try:
        with opened(path, "rt", encoding="utf-8-sig", newline="") as stream:
            yield from read(_lines(stream), remarks)
    except UnicodeDecodeError:
        raise InvalidInput(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except (OSError, EOFError, zlib.error) as error:
        raise InvalidInput(f"{path}: {getattr(error, 'strerror', None) or error}") from None
    except InvalidInput as error:
        raise InvalidInput(f"{path}, {error}") from None
    warnings += [f"{path}: {remark}" for remark in remarks]


def read_requests(given: Mapping[str, str]) -> dict[str, str]:
    """For `--pod-requests`, which names resources as the columns do."""
    requests = {}
    for name, text in given.items():
        try:
            if "/" not in name and _READERS.get(name) is not _quantity:
                raise InvalidInput("is not cpu, memory, gpus or a name with a /")
            requests[GPU if name == "gpus" else read_label_key(name)] = _quantity(text)
        except InvalidInput as error:
            raise InvalidInput(f"--pod-requests, {quoted(name)}: {error}") from None
    return requests


def _lines(stream: TextIO) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: stream.readline(_LONGEST_LINE + 1), ""), 1):
        if len(line) > _LONGEST_LINE:
            raise InvalidInput(f"line {number}: is longer than {_LONGEST_LINE:,} characters")
        yield line


def _csv_rows(lines: Iterator[str], remarks: list[str]) -> Iterator[Row]:
    lines, ahead = tee("\n" if _COMMENT.match(line) else line for line in lines)
    separator = max(_SEPARATORS, key=next(filter(str.strip, ahead), "").count)
    del ahead
    reader = csv.reader(lines, delimiter=separator, strict=True)
    columns: list[str] = []
    is_dated: bool | None = None
    try:
        for cells in ([cell.strip() for cell in row] for row in reader):
            if not any(cells):
                continue
            if not columns:
                columns = _header(cells, reader.line_num, remarks)
                continue
            row = _csv_row(columns, cells, reader.line_num, separator)
            has_date = ":" in cells[columns.index("submitted")]
            if is_dated not in (None, has_date):
                problem = "is a time in some rows and a number of seconds in others"
                raise InvalidInput(f"line {row.line}, column submitted: {problem}")
            is_dated = has_date
            yield row
    except csv.Error as error:
        raise InvalidInput(f"line {reader.line_num}: {error}") from None


def _header(cells: list[str], line: int, remarks: list[str]) -> list[str]:
    columns = [cell if "/" in cell else cell.lower() for cell in cells]
    for name in ("submitted", "run"):
        if name not in columns:
            raise InvalidInput(f'line {line}: the first row must name a column "{name}"')
    for name in filter(None, columns):
        if columns.count(name) > 1:
            raise InvalidInput(f"line {line}: there are two columns {quoted(name)}")
        if name not in _READERS and "/" not in name:
            remarks.append(f"the column {quoted(name)} is not read{nearest(name, _READERS)}")
    return columns


def _csv_row(columns: list[str], cells: list[str], line: int, separator: str) -> Row:
    if len(cells) < len(columns) - columns.count("") or any(cells[len(columns) :]):
        raise InvalidInput(f"line {line}: has {len(cells)} columns, and the header {len(columns)}")
    row = Row(line, f"job-{line}")
    for name, text in zip(columns, cells, strict=False):
        read = _quantity if "/" in name else _READERS.get(name)
        try:
            if not text and name in ("submitted", "run"):
                raise InvalidInput("is required")
            if separator == ";" and read not in (None, str) and _GROUPED.fullmatch(text):
                problem = "could have a decimal point or a separator of thousands"
                raise InvalidInput(f"{quoted(text)} {problem}; save the file with commas")
            if text and read is _quantity:
                row.requests[GPU if name == "gpus" else read_label_key(name)] = _quantity(text)
            elif text and read:
                setattr(row, name, read(text))
        except InvalidInput as error:
            raise InvalidInput(f"line {line}, column {name}: {error}") from None
    return row


def _swf_rows(lines: Iterator[str], remarks: list[str]) -> Iterator[Row]:
    skipped = 0
    for line, text in enumerate(lines, 1):
        if not (cells := text.partition(";")[0].split()):
            continue
        if len(cells) != _SWF_FIELDS:
            raise InvalidInput(f"line {line}: has {len(cells)} fields, and SWF has {_SWF_FIELDS}")
        number, submitted, run, given, asked, limit, user = (
            _swf_field(cells, column, line) for column in _SWF_COLUMNS
        )
        pods = asked if asked > 0 else given
        if pods > MAX_REPLICAS:
            raise InvalidInput(f"line {line}: has more than {MAX_REPLICAS:,} processors")
        if min(run, pods) > 0 and submitted >= 0:
            name, who = f"job-{number if number >= 0 else line:06}", f"user-{user}" * (user >= 0)
            yield Row(line, name, submitted, run, max(limit, 0), pods, user=who)
        else:
            skipped += 1
    if skipped:
        remarks.append(f"{skipped:,} jobs are left out, since they never ran")


def _swf_field(cells: list[str], column: int, line: int) -> int:
    try:
        return _seconds(cells[column - 1], least=-1)
    except InvalidInput as error:
        raise InvalidInput(
            f"line {line}, column {column} ({_SWF_COLUMNS[column]}): {error}"
        ) from None


def _seconds(text: str, least: int = 0, most: int = 2**31 - 1) -> int:
    """A fraction is rounded up, since the clock has whole seconds."""
    try:
        number = math.ceil(float(text))
    except (ValueError, OverflowError):
        raise InvalidInput(f"{quoted(text)} is not a number") from None
    if not least <= number <= most:
        raise InvalidInput(f"{quoted(text)} is not from {least} to {most:,}")
    return number


def _moment(text: str) -> int:
    if ":" not in text:
        return _seconds(text, most=_LATEST)
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise InvalidInput(f"{quoted(text)} is not a time such as 2026-01-31T12:00:00Z") from None
    seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    if not 0 <= seconds <= _LATEST:
        raise InvalidInput(f"{quoted(text)} is not between 1970 and 2106")
    return math.ceil(seconds)


def _pods(text: str) -> int:
    if (number := _seconds(text, 1, MAX_REPLICAS)) != float(text):
        raise InvalidInput(f"{quoted(text)} is not a whole number")
    return number


def _quantity(text: str) -> str:
    if milli(text) < 0:
        raise InvalidInput(f"{quoted(text)} must not be negative")
    return text


def _priority(text: str) -> int | str:
    return _seconds(text, -(2**31), 10**9) if _WHOLE.fullmatch(text) else read_name(text)


_READERS: dict[str, Callable[[str], object]] = {
    "name": read_name,
    "submitted": _moment,
    "run": _seconds,
    "limit": _seconds,
    "pods": _pods,
    "cpu": _quantity,
    "memory": _quantity,
    "gpus": _quantity,
    "queue": read_name,
    "namespace": read_short_name,
    "priority": _priority,
    "user": str,
    "topology": read_label_key,
    "claim": read_name,
}
