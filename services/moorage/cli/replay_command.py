"""The flags of `moorage replay`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, BadParameter, Option

from moorage.cli.commands import Commands
from moorage.cli.options import Config, Seed

app = Commands()


def _pairs(given: list[str], flag: str, form: str) -> list[tuple[str, str]]:
    pairs = [each.partition("=")[::2] for each in given]
    if not all(name and value for name, value in pairs):
        raise BadParameter(f"write it as {form}", param_hint=flag)
    return pairs


@app.command()
def replay(
    cluster: Annotated[
        list[str], Argument(metavar="CLUSTER", help="Files or folders with nodes and queues.")
    ],
    jobs: Annotated[
        str, Option(metavar="FILE", help="Manifests, or a .csv or .swf file, which may be .gz.")
    ],
    config: Config = None,
    backfill: Annotated[
        list[str] | None,
        Option(metavar="POLICY", help="Run with this policy on every ClusterQueue. Repeatable."),
    ] = None,
    compare: Annotated[
        list[str] | None,
        Option(metavar="NAME=PATH", help="Run again with these objects added or replaced."),
    ] = None,
    name: Annotated[
        str, Option("--name", metavar="NAME", help="The name of the run without --compare.")
    ] = "baseline",
    queue: Annotated[
        str | None, Option(metavar="NAME", help="The LocalQueue for rows that name none.")
    ] = None,
    pod_requests: Annotated[
        str, Option(metavar="RESOURCE=N,...", help="A pod's requests, for rows that have none.")
    ] = "cpu=1",
    html: Annotated[
        Path | None, Option(metavar="FILE", dir_okay=False, help="Write a page with charts.")
    ] = None,
    seed: Seed = 0,
    output: Annotated[
        Literal["table", "json"], Option("--output", "-o", help="json has each job's times too.")
    ] = "table",
) -> None:
    """Play a job trace in virtual time, to compare policies."""
    variants: dict[str, list[str]] = {}
    for variant, path in _pairs(compare or [], "--compare", "packing=packing.yaml"):
        variants.setdefault(variant, []).append(path)
    requests = dict(_pairs(pod_requests.split(","), "--pod-requests", "cpu=4,nvidia.com/gpu=1"))
    policies = [word for each in backfill or () for word in each.split(",")]

    from moorage.cli.replay_run import Replay, run_replay

    asked = Replay(cluster, jobs, config, policies, name, variants, queue, requests, seed)
    run_replay(asked, html, output)
