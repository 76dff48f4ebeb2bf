"""The flags of the commands that run services. Each imports its work only when it is called."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from moorage.cli.commands import Commands
from moorage.cli.flag_values import address, seconds
from moorage.cli.input_options import Inputs
from moorage.cli.option_groups import grouped
from moorage.cli.options import (
    DEFAULT_ADDRESS,
    AllowHosts,
    Config,
    JaegerUrl,
    Listen,
    LogLevel,
    RedisAccess,
    Seed,
    ServiceAccess,
    ServiceSettings,
    Workers,
    option,
)
from moorage.cli.simulation.failing import conditions
from moorage.runtime.settings import ANY_LOOPBACK_PORT, Role, Settings

app = Commands()

MaxBatch = Annotated[
    int, option("max-batch", "N", "The most pods in a cycle.", min=1, max=Settings.max_batch)
]
_SAMPLED = "The share of cycles that are sampled for traces and plugin metrics."
TraceRate = Annotated[float, option("trace-rate", "R", _SAMPLED, min=0, max=1)]
SlowCycle = Annotated[
    float,
    option("slow-cycle", "SECONDS", "A cycle that takes longer is always traced.", parser=seconds),
]


@app.command()
@grouped
def simulate(
    steps: Annotated[
        list[str],
        Argument(
            metavar="STEP",
            help="A file or folder of manifests, or - for standard input. "
            "delete:PATH deletes the objects that PATH names.",
        ),
    ],
    inputs: Inputs,
    fail_on: Annotated[
        list[str] | None,
        Option(
            metavar="WHAT",
            help="Exit with status 3 on any of: pending, lost, preempted, unknown, warnings, any.",
        ),
    ] = None,
    config: Config = None,
    workers: Workers = 2,
    redis: Annotated[
        str | None, Option(metavar="URL", help="Use throw-away keys in this Redis.")
    ] = None,
    seed: Seed = 0,
    explain: Annotated[
        bool, Option("--explain", help="Bind nothing; judge each pod alone against every node.")
    ] = False,
    why: Annotated[
        bool, Option("--why", help="Say why pods are left pending, and the smallest fixes.")
    ] = False,
    fair_sharing: Annotated[
        bool, Option("--fair-sharing", help="Have the queues of a cohort borrow by weight.")
    ] = False,
    metrics: Annotated[
        Path | None,
        Option(metavar="FILE", dir_okay=False, help="Write the services' metrics here at the end."),
    ] = None,
    output: Annotated[
        Literal["table", "wide", "json"],
        Option("--output", "-o", help="wide lists every pod, or with --explain every node."),
    ] = "table",
    trace_rate: TraceRate = Settings.trace_rate,
    log_level: LogLevel = "warning",
    *,
    complete_url: RedisAccess,
) -> None:
    """Play manifests against a private cluster."""
    from moorage.local.cluster import LocalCluster

    failing = conditions(fail_on)
    # The services start while this process imports the rest and reads the files.
    with LocalCluster(
        workers=workers,
        redis=redis and complete_url(redis),
        seed=seed,
        stepped=True,
        log_level=log_level,
        trace_rate=trace_rate,
    ) as cluster:
        from moorage.cli.simulation.run import run_simulation

        run_simulation(
            cluster,
            steps,
            config,
            inputs,
            fail_on=failing,
            explain=explain,
            why=why,
            fair_sharing=fair_sharing,
            metrics=metrics,
            output=output,
        )


@app.command()
@grouped
def up(
    listen: Listen = DEFAULT_ADDRESS,
    workers: Workers = 2,
    config: Config = None,
    data_dir: Annotated[
        Path | None,
        Option(metavar="DIR", file_okay=False, help="Keep the cluster's state in this folder."),
    ] = None,
    redis: Annotated[
        str | None, Option(metavar="URL", help="Keep the cluster's state in this Redis.")
    ] = None,
    seed: Seed = 0,
    trace_rate: TraceRate = Settings.trace_rate,
    slow_cycle: SlowCycle = Settings.slow_cycle,
    jaeger: Annotated[
        bool, Option("--jaeger", help="Start jaeger-all-in-one from PATH, and send traces to it.")
    ] = False,
    console_listen: Annotated[
        str, Option(parser=address, metavar="HOST:PORT", help="For the web console.")
    ] = ANY_LOOPBACK_PORT,
    allow_host: AllowHosts = None,
    log_level: LogLevel = "warning",
    *,
    complete_url: RedisAccess,
    access: ServiceAccess,
) -> None:
    """Run a local cluster in the foreground."""
    if data_dir and redis:
        raise typer.BadParameter("give --data-dir or --redis, not both")
    from moorage.cli.up import describe_state, run_cluster
    from moorage.local.cluster import LocalCluster

    cluster = LocalCluster(
        workers,
        redis and complete_url(redis),
        data_dir,
        listen,
        seed,
        log_level=log_level,
        trace_rate=trace_rate,
        jaeger=jaeger,
        access=access,
        slow_cycle=slow_cycle,
        console=console_listen,
        allowed_hosts=allow_host or (),
    )
    run_cluster(cluster, config, describe_state(data_dir, redis))


@app.command()
@grouped
def queue(
    settings: ServiceSettings,
    jaeger_url: JaegerUrl = None,
) -> None:
    """Run a queue service, which serves the API."""
    _serve("queue", replace(settings, jaeger_url=jaeger_url))


@app.command()
@grouped
def worker(
    settings: ServiceSettings,
) -> None:
    """Run a worker, which scores a shard of the nodes."""
    _serve("worker", settings)


@app.command()
@grouped
def coordinator(
    settings: ServiceSettings,
    seed: Seed = Settings.seed,
    max_batch: MaxBatch = Settings.max_batch,
    trace_rate: TraceRate = Settings.trace_rate,
    slow_cycle: SlowCycle = Settings.slow_cycle,
) -> None:
    """Run a coordinator, which binds pods."""
    settings = replace(
        settings, seed=seed, max_batch=max_batch, trace_rate=trace_rate, slow_cycle=slow_cycle
    )
    _serve("coordinator", settings)


def _serve(role: Role, settings: Settings) -> None:
    from moorage.runtime.process import run

    run(role, settings)


config_app = Commands(help="Work with a KubeSchedulerConfiguration.", no_args_is_help=True)
app.add_typer(config_app, name="config")


@config_app.command()
def check(
    file: Annotated[str, Argument(metavar="FILE", help="A KubeSchedulerConfiguration.")],
) -> None:
    """Check a configuration, and show each effective setting and where it came from."""
    from moorage.cli.views.configuration import show_configuration

    show_configuration(file)
