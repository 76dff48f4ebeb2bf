"""Writes text for people. Text from users is sanitised, so that it cannot control the terminal."""

import os
import shutil
import sys
import textwrap
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TextIO

import typer

from moorage.escaping import printable, printable_json
from moorage.wording import count, some

_STYLES: dict[str, dict[str, Any]] = {
    "strong": {"bold": True},
    "faint": {"dim": True},
    "good": {"fg": "green"},
    "attention": {"fg": "yellow"},
    "bad": {"fg": "red"},
}
FIELD_WIDTH = 15
ROWS_SHOWN = 20
"""Of a long list, without `-o wide`."""
_WARNINGS_SHOWN = 20
_GAP = "   "
_WIDEST_PARAGRAPH = 100


class Styled(NamedTuple):
    text: str
    style: str = ""


Text = str | Styled
Columns = dict[str, Text]
"""One row of a table, by the titles of its columns."""

NONE = Styled("<none>", "faint")


def say(*parts: Text) -> None:
    """One line on standard output."""
    _write(sys.stdout, parts)


def note(*parts: Text) -> None:
    """One line on standard error."""
    sys.stdout.flush()
    _write(sys.stderr, parts)


def warn(message: str) -> None:
    note(Styled("warning: ", "attention"), message)


def print_warnings(warnings: Iterable[str]) -> None:
    """Prints warnings. Those that say the same about different objects share one line."""
    alike: dict[str, list[str]] = {}
    for warning in dict.fromkeys(warnings):
        alike.setdefault(warning.split(": ", 1)[-1], []).append(warning)
    distinct = [
        f"{first} (and {len(others):,} more like it)" if others else first
        for first, *others in alike.values()
    ]
    for warning in distinct[:_WARNINGS_SHOWN]:
        warn(warning)
    if rest := distinct[_WARNINGS_SHOWN:]:
        warn(f"and {len(rest):,} more")


def print_remarks(skipped: Counter[str], warnings: Iterable[str]) -> None:
    """Prints the skipped kinds and the warnings for input that was accepted."""
    if skipped:
        kinds = some([f"{number:,} {kind}" for kind, number in skipped.most_common()], 6)
        objects = count(skipped.total(), "object")
        note(Styled(f"Skipped {objects} with no bearing on scheduling: {kinds}.", "faint"))
    print_warnings(warnings)


def heading(title: str, detail: str = "") -> None:
    say()
    say(Styled(title, "strong"), f": {detail}" if detail else "")


def paragraph(text: str, indent: int, *, label: Text = "", style: str = "") -> None:
    """Indented text, with the label in its margin. Wrapped only on a terminal, so grep works."""
    lines = [text]
    if sys.stdout.isatty():
        width = min(shutil.get_terminal_size().columns, _WIDEST_PARAGRAPH) - indent
        lines = textwrap.wrap(text, max(width, 20), break_on_hyphens=False, break_long_words=False)
    margin = _styled(label)
    for line in lines:
        say(Styled(margin.text.ljust(indent), margin.style), Styled(line, style))
        margin = Styled("")


def field(name: str, *values: str, style: str = "") -> None:
    """A name with its values beside it, one a line. Nothing if there is none."""
    for index, value in enumerate(values):
        label = Styled("" if index else f"{name}:", "faint")
        paragraph(value, max(FIELD_WIDTH, len(name) + 2), label=label, style=style)


def table(
    header: Sequence[str],
    rows: Iterable[Sequence[Text]],
    *,
    right: Iterable[int] = (),
    indent: int = 0,
) -> None:
    """Columns as kubectl prints them. `right` gives the positions of those that hold numbers."""
    lines = [[Styled(title, "faint") for title in header]] if header else []
    lines += [[Styled(printable(text), style) for text, style in map(_styled, row)] for row in rows]
    widths = [max(len(cell.text) for cell in column) for column in zip(*lines, strict=True)]
    right = set(right)
    for line in lines:
        while len(line) > 1 and not line[-1].text:
            line.pop()
        parts: list[Text] = [" " * indent]
        for position, (text, style) in enumerate(line):
            last = position == len(line) - 1
            if position in right:
                text = text.rjust(widths[position])
            parts.append(Styled(text if last else text.ljust(widths[position]) + _GAP, style))
        say(*parts)


def say_rest(hidden: int, noun: str = "") -> None:
    """Says how many rows of a list were left out, if any were."""
    if hidden > 0:
        rest = count(hidden, f"more {noun}") if noun else f"{hidden:,} more"
        paragraph(f"{rest}; -o wide lists all.", 2, style="faint")


def print_json(value: object, *, indent: bool = True) -> None:
    import msgspec

    encoded = printable_json(msgspec.json.encode(value))
    sys.stdout.flush()
    sys.stdout.buffer.write((msgspec.json.format(encoded) if indent else encoded) + b"\n")


def print_yaml(value: object) -> None:
    import msgspec
    import yaml

    plain = msgspec.json.decode(msgspec.json.encode(value))
    yaml.dump(plain, sys.stdout, Dumper=yaml.CSafeDumper, sort_keys=False, width=1 << 20)


def print_data(value: object, output: str) -> bool:
    """Prints the value if the output format is one for programs, and says whether it was."""
    if output == "json":
        print_json(value)
    elif output == "yaml":
        print_yaml(value)
    return output in ("json", "yaml")


def _styled(text: Text) -> Styled:
    return Styled(text) if isinstance(text, str) else text


def _write(stream: TextIO, parts: Iterable[Text]) -> None:
    colour = stream.isatty() and not os.environ.get("NO_COLOR")
    line = ""
    for text, style in map(_styled, parts):
        text = printable(text)
        line += typer.style(text, **_STYLES[style]) if style and colour else text
    stream.write(line + "\n")
