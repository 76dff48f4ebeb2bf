"""The flags of `moorage bridge`. It imports its work only when it is called."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from moorage.bridge.settings import BridgeSettings, KueueMode
from moorage.cli.commands import Commands
from moorage.cli.option_groups import grouped
from moorage.cli.options import (
    DEFAULT_ADDRESS,
    CallerAccess,
    LogLevel,
    MetricsListen,
    ServerAddress,
    option,
)
from moorage.runtime.settings import ANY_LOOPBACK_PORT

app = Commands()

Kubeconfig = Annotated[
    Path | None,
    Option(
        metavar="FILE", help="Without it: $KUBECONFIG, ~/.kube/config, the pod's service account."
    ),
]
Context = Annotated[str | None, Option(metavar="NAME", help="The kubeconfig's context to use.")]


@app.command()
@grouped
def bridge(
    *,
    server: ServerAddress = DEFAULT_ADDRESS,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    dry_run: Annotated[
        bool, option("dry-run", None, "Follow the cluster, and write nothing.")
    ] = False,
    scheduler_name: Annotated[
        list[str] | None,
        option(
            "scheduler-name",
            "NAME",
            "Place the pods that name this scheduler, instead of moorage. Repeatable.",
        ),
    ] = None,
    replace_default_scheduler: Annotated[
        bool,
        option(
            "replace-default-scheduler",
            None,
            "Place the pods of default-scheduler too. Stop kube-scheduler first.",
        ),
    ] = False,
    config: Annotated[
        str | None,
        option(
            "config",
            "FILE",
            "A KubeSchedulerConfiguration, applied whenever this bridge takes the lead.",
        ),
    ] = None,
    kueue: Annotated[
        KueueMode, option("kueue", None, "Whether Kueue runs there. If not, Moorage admits.")
    ] = "auto",
    qps: Annotated[
        int,
        option("qps", "N", "The most writes a second to the API server; 0 for no limit.", min=0),
    ] = 2000,
    metrics_listen: MetricsListen = ANY_LOOPBACK_PORT,
    access: CallerAccess,
    log_level: LogLevel = "info",
) -> None:
    """Schedule a Kubernetes cluster's pods."""
    from moorage.bridge.process import run

    schedulers = _schedulers(scheduler_name or [], replace_default_scheduler)
    settings = BridgeSettings(
        server=server,
        access=access,
        kubeconfig=kubeconfig,
        context=context,
        schedulers=() if dry_run else schedulers,
        configuration=_configuration(config) if config else None,
        kueue=kueue,
        qps=qps,
        metrics_listen=metrics_listen,
    )
    run(settings, log_level)


def _schedulers(names: list[str], replace_default: bool) -> tuple[str, ...]:
    from moorage.objects.pod import DEFAULT_SCHEDULER, OWN_SCHEDULER

    names = names or [OWN_SCHEDULER]
    if "" in names:
        raise typer.BadParameter("it is empty", param_hint="--scheduler-name")
    if replace_default:
        names = [*names, DEFAULT_SCHEDULER]
    elif DEFAULT_SCHEDULER in names:
        problem = f"to place the pods of {DEFAULT_SCHEDULER}, give --replace-default-scheduler"
        raise typer.BadParameter(problem, param_hint="--scheduler-name")
    return tuple(dict.fromkeys(names))


def _configuration(path: str) -> str:
    from moorage.cli.inputs.checks import check_manifests
    from moorage.cli.inputs.manifests import read_configuration

    (checked,) = check_manifests(read_configuration(path))
    return checked.text
