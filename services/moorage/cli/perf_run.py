"""Runs `moorage perf`: plays each workload, prints its line, and writes the results."""

import re
import sys
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from moorage.cli.errors import CommandFailed
from moorage.cli.terminal import Styled, say, table, warn
from moorage.cli.views.perf import show_results
from moorage.objects.errors import InvalidInput
from moorage.perf.errors import WorkloadFailed
from moorage.perf.loading import read_config
from moorage.perf.noise import compare
from moorage.perf.player import play
from moorage.perf.report import render_report
from moorage.perf.results import (
    UPSTREAM_PREFIX,
    Item,
    Results,
    items_of,
    medians,
    read_results,
    shortfall,
    write_results,
)
from moorage.perf.windows import Window, windows_of, with_spread
from moorage.perf.workload import PerfWorkload
from moorage.wording import count, some

REPORT = "report.html"

_NEEDS_REPEATS = "--max-regression: two single runs cannot tell a change from noise; use --repeat"


def list_workloads(workloads: list[PerfWorkload]) -> None:
    rows = [
        (each.name, f"{each.nodes:,}", _threshold(each), ",".join(each.labels))
        for each in workloads
    ]
    table(("WORKLOAD", "NODES", "THRESHOLD", "LABELS"), rows, right=(1, 2))


@dataclass(frozen=True)
class RunOptions:
    workers: int
    timeout: float
    repeat: int
    plugin_cpu: bool
    compare: Path | None
    most_regression: float | None
    """As a share."""


def print_skipped(skipped: dict[str, str]) -> None:
    for reason in skipped.values():
        warn(f"skipped {reason}")


def configured(workloads: list[PerfWorkload], config: str) -> list[PerfWorkload]:
    """With this configuration in place of their own."""
    document = read_config(Path(config))
    if own := [each.name for each in workloads if each.config]:
        warn(f"--config replaces the configuration of {some(own)}")
    return [replace(each, config=document) for each in workloads]


def run_workloads(
    workloads: list[PerfWorkload], skipped: dict[str, str], topic: str, out: Path, how: RunOptions
) -> None:
    earlier = read_results(how.compare) if how.compare else None
    if how.most_regression is not None and how.repeat == 1 and earlier and not earlier.runs:
        raise InvalidInput(_NEEDS_REPEATS)
    _make_folder(out)
    topic = re.sub(r"[^\w-]", "-", topic, flags=re.ASCII)[:60]
    started = datetime.now(UTC)
    # Without colons, which some file systems and artifact stores refuse.
    path = out / f"{UPSTREAM_PREFIX}_benchmark_{topic}_{started:%Y-%m-%dT%H-%M-%SZ}.json"
    title = f"{started:%Y-%m-%d %H:%M} UTC, {count(how.workers, 'worker')}"
    title += f", medians of {how.repeat} runs" if how.repeat > 1 else ""
    title += f", compared with {how.compare.name}" if how.compare else ""
    rounds: list[list[Item]] = [[] for _ in range(how.repeat)] if how.repeat > 1 else []
    results = Results("v1", [], skipped=skipped, runs=rounds)
    width = max(len(each.name) for each in workloads)
    say(Styled(_line("WORKLOAD", width, "PODS/S", "CPU µs/POD", "THRESHOLD") + "RESULT", "faint"))
    try:
        for workload in workloads:
            sys.stdout.flush()
            runs, failure = _run(workload, how)
            own = Results("v1", medians(runs), runs=runs)
            results.data_items += own.data_items
            for items, more in zip(rounds, runs, strict=False):
                items += more
            if failure:
                results.failures[workload.name] = failure
            measured = (each for each in windows_of(own).values() if each.rate)
            slowest = min(measured, key=lambda each: each.rate or 0, default=Window())
            figures = with_spread(slowest.rates), with_spread(slowest.cpus), _threshold(workload)
            verdict = Styled(failure, "bad") if failure else Styled("ok", "good")
            say(_line(workload.name, width, *figures), verdict)
    finally:
        # An interrupted run keeps what it has measured.
        write_results(results, path)
        (out / REPORT).write_text(render_report(results, title, earlier), encoding="utf-8")
    show_results(results, earlier)
    say()
    if skipped:
        say(f"Skipped: {some(list(skipped))}")
    say(f"Results: {path}")
    say(f"Report:  {out / REPORT}")
    if failed := list(results.failures):
        total = count(len(workloads), "workload")
        raise CommandFailed(f"{len(failed)} of {total} failed: {some(failed)}")
    if earlier and how.most_regression is not None:
        _fail_on_regressions(earlier, results, how.most_regression)


def compare_runs(first: Path, second: Path, out: Path, most_regression: float | None) -> None:
    earlier, later = read_results(first), read_results(second)
    if most_regression is not None and not (earlier.runs or later.runs):
        raise InvalidInput(_NEEDS_REPEATS)
    _make_folder(out)
    page = render_report(later, f"{second.name}, compared with {first.name}", earlier)
    (out / REPORT).write_text(page, encoding="utf-8")
    show_results(later, earlier)
    say()
    say(f"Report: {out / REPORT}")
    if most_regression is not None:
        _fail_on_regressions(earlier, later, most_regression)


def _run(workload: PerfWorkload, how: RunOptions) -> tuple[list[list[Item]], str | None]:
    try:
        runs = [play(workload, how.workers, how.timeout, how.plugin_cpu) for _ in range(how.repeat)]
    except WorkloadFailed as failure:
        return [], str(failure)
    return [items_of(workload, each) for each in runs], shortfall(workload.threshold, runs)


def _fail_on_regressions(earlier: Results, later: Results, most: float) -> None:
    before, after, found = windows_of(earlier), windows_of(later), []
    if not (shared := [name for name in after if name in before]):
        raise CommandFailed("the two results have no workload in common, so none was compared")
    for name in shared:
        old, new = before[name], after[name]
        for what, sign, moved in (
            ("pods/s", -1, compare(old.rates, new.rates)),
            ("CPU", 1, compare(old.cpus, new.cpus)),
        ):
            if moved and moved.is_real and sign * moved.share > most:
                found.append(f"{name} {what} {moved}")
    if found:
        raise CommandFailed(f"worse by more than {most:.0%} and the noise: {some(found)}")


def _make_folder(out: Path) -> None:
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InvalidInput(f"--out: {out}: {error.strerror}") from None


def _threshold(workload: PerfWorkload) -> str:
    return "-" if workload.threshold is None else f"{workload.threshold:,g}"


def _line(name: str, width: int, rate: str, cpu: str, threshold: str) -> str:
    return f"{name:{max(width, 8)}}   {rate:>11}   {cpu:>11}   {threshold:>9}   "
