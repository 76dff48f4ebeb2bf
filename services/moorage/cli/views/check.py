"""`moorage check`: what was compared in each part, and what was found."""

from collections.abc import Iterable

from msgspec import Struct

from moorage.cli.errors import CommandFailed
from moorage.cli.terminal import Styled, Text, heading, paragraph, print_data, table
from moorage.v1.maintenance_pb2 import CheckResponse
from moorage.wording import count

_SHOWN = 20


class _Part(Struct):
    part: str
    checked: int = 0
    skipped: int = 0
    findings: list[str] = []
    notes: list[str] = []
    incomplete: str | None = None


def show_check(steps: Iterable[CheckResponse], output: str) -> None:
    by_name: dict[str, _Part] = {}
    for step in steps:
        part = by_name.setdefault(step.part, _Part(step.part))
        part.checked += step.checked
        part.skipped += step.skipped
        part.findings += step.findings
        part.notes += step.notes
        part.incomplete = step.incomplete or None
    parts = list(by_name.values())
    for part in parts:
        # A scan may come upon an object twice.
        part.findings, part.notes = sorted(set(part.findings)), sorted(set(part.notes))
    if not print_data({"parts": parts}, output):
        rows: list[list[Text]] = [
            [part.part, f"{part.checked:,}", f"{part.skipped:,}", _result(part)] for part in parts
        ]
        table(["PART", "CHECKED", "SKIPPED", "RESULT"], rows, right=(1, 2))
        for part in parts:
            _list("Findings", part.part, part.findings)
            _list("Notes", part.part, part.notes)
    if findings := sum(len(part.findings) for part in parts):
        raise CommandFailed(count(findings, "finding"))
    if unchecked := sum(bool(part.incomplete) for part in parts):
        raise CommandFailed(f"{count(unchecked, 'part')} could not be checked to the end")


def _result(part: _Part) -> Styled:
    if part.findings:
        return Styled(count(len(part.findings), "finding"), "bad")
    if part.incomplete:
        return Styled(f"incomplete: {part.incomplete}", "attention")
    return Styled("ok", "good")


def _list(title: str, part: str, lines: list[str]) -> None:
    if lines:
        heading(title, part)
    for line in lines[:_SHOWN]:
        paragraph(line, 2)
    if rest := lines[_SHOWN:]:
        paragraph(f"and {len(rest):,} more, which -o json lists", 2, style="faint")
