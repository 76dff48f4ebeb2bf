"""The flags of `moorage perf`."""

import re
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from moorage.cli.commands import Commands
from moorage.cli.flag_values import positive_seconds
from moorage.cli.options import Config, Workers

app = Commands()

_LONGEST_TIMEOUT = 86400


def _timeout(text: str | float) -> float:
    if (value := positive_seconds(text)) > _LONGEST_TIMEOUT:
        raise typer.BadParameter("it must be at most 24h")
    return value


@app.command()
def perf(
    files: Annotated[
        list[Path] | None,
        Argument(
            metavar="FILE", help="scheduler_perf workload files; without any, the built-in one."
        ),
    ] = None,
    out: Annotated[
        Path | None,
        Option(metavar="DIR", file_okay=False, help="Write the dataItems and the report here."),
    ] = None,
    only: Annotated[
        str | None,
        Option(metavar="REGEX", help="Select workloads whose CASE/WORKLOAD name matches."),
    ] = None,
    labels: Annotated[
        str, Option(metavar="A,-B", help="Select workloads with label A and without B.")
    ] = "",
    max_nodes: Annotated[
        int | None, Option(min=0, metavar="N", help="Select workloads of up to N nodes.")
    ] = None,
    list_only: Annotated[
        bool, Option("--list", help="Check and list the selected workloads; run none.")
    ] = False,
    compare: Annotated[
        list[Path] | None,
        Option(
            metavar="JSON",
            help="Compare with these earlier results. Given twice, compare the two; run nothing.",
        ),
    ] = None,
    max_regression: Annotated[
        float | None,
        Option(
            min=0,
            max=1000,
            metavar="PERCENT",
            help="Fail if throughput or CPU time is worse than in --compare by more than this, "
            "and by more than the noise.",
        ),
    ] = None,
    repeat: Annotated[
        int, Option(min=1, max=100, metavar="N", help="Run each workload N times, for a spread.")
    ] = 1,
    plugin_cpu: Annotated[
        bool,
        Option("--plugin-cpu", help="Measure built-in plugins' CPU time too, which slows them."),
    ] = False,
    config: Config = None,
    workers: Workers = 2,
    timeout: Annotated[
        float,
        Option(parser=_timeout, metavar="SECONDS", help="How long an op waits for its pods."),
    ] = 600,
) -> None:
    """Measure speed and plugin cost on scheduler_perf workloads."""
    try:
        pattern = None if only is None else re.compile(only)
    except re.error as error:
        raise typer.BadParameter(str(error), param_hint="--only") from None
    compare = compare or []
    selects = files or only or labels or max_nodes is not None or list_only or config or repeat > 1
    if len(compare) > (1 if selects else 2):
        raise typer.BadParameter("give it once for a run, or twice alone", param_hint="--compare")
    if max_regression is not None and not (compare and max_regression >= 0):
        raise typer.BadParameter("it needs a number, and --compare", param_hint="--max-regression")
    most = None if max_regression is None else max_regression / 100

    from moorage.cli import perf_run
    from moorage.perf.loading import OWN_WORKLOADS, Selection, load_workloads

    files = files or [OWN_WORKLOADS]
    selection = Selection(pattern, tuple(labels.replace(",", " ").split()), max_nodes)
    if out is None and not list_only:
        raise typer.BadParameter("a folder for the results is required", param_hint="--out")
    if out and len(compare) == 2:
        return perf_run.compare_runs(compare[0], compare[1], out, most)
    skipped: dict[str, str] = {}
    workloads = load_workloads(files, selection, skipped)
    perf_run.print_skipped(skipped)
    workloads = perf_run.configured(workloads, config) if config else workloads
    if list_only or out is None:
        return perf_run.list_workloads(workloads)
    topic = "_".join(dict.fromkeys(file.resolve().parent.name for file in files))
    earlier = compare[0] if compare else None
    how = perf_run.RunOptions(workers, timeout, repeat, plugin_cpu, earlier, most)
    return perf_run.run_workloads(workloads, skipped, topic, out, how)
