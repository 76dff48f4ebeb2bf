"""`moorage console`."""

import os
import sys
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from moorage.cli.commands import Commands
from moorage.cli.flag_values import address
from moorage.cli.input_options import Inputs
from moorage.cli.option_groups import grouped
from moorage.cli.options import (
    AllowHosts,
    Config,
    JaegerUrl,
    LogLevel,
    Prefix,
    RedisAccess,
    Seed,
    ServiceAccess,
    option,
)
from moorage.cli.terminal import Styled, note, print_remarks, say
from moorage.runtime.settings import ANY_LOOPBACK_PORT, Settings
from moorage.wording import count

if TYPE_CHECKING:
    from moorage.store.connection import Connection

app = Commands()

_NOTHING_TO_SHOW = (
    "name the files to show, or a running cluster's store with --redis URL. "
    "`moorage up` serves a console of its own, and prints its address"
)


@app.command()
@grouped
def console(
    files: Annotated[
        list[str] | None,
        Argument(metavar="FILE", help="Manifests, folders or a snapshot, as one cluster."),
    ] = None,
    listen: Annotated[
        str,
        option(
            "listen", "HOST:PORT", "Where to serve the page. Port 0 is a free one.", parser=address
        ),
    ] = ANY_LOOPBACK_PORT,
    allow_host: AllowHosts = None,
    redis: Annotated[
        str | None,
        Option(metavar="URL", help="Without files, follow the cluster here. Or set MOORAGE_REDIS."),
    ] = None,
    prefix: Prefix = Settings.prefix,
    jaeger_url: JaegerUrl = None,
    metrics_listen: Annotated[
        str | None,
        option(
            "metrics-listen", "HOST:PORT", "Where to serve /metrics and /healthz.", parser=address
        ),
    ] = None,
    config: Config = None,
    seed: Seed = 0,
    log_level: LogLevel = "warning",
    *,
    inputs: Inputs,
    complete_url: RedisAccess,
    access: ServiceAccess,
) -> None:
    """Serve the web console, for files or for a running cluster."""
    if files and redis:
        raise typer.BadParameter("give files or --redis, not both")
    if config and not files:
        raise typer.BadParameter("--config is for files; a running cluster has its own")
    url = "" if files else redis or os.environ.get("MOORAGE_REDIS", "")
    if not (files or url):
        raise typer.BadParameter(_NOTHING_TO_SHOW)
    url = url and complete_url(url)

    from moorage.cli.inputs.clusters import cluster_of
    from moorage.cli.inputs.files import name_of
    from moorage.cli.inputs.manifests import read_manifests
    from moorage.console import server, settings

    given = settings.ConsoleSettings(
        url, prefix, listen, allow_host or (), access, jaeger_url, metrics_listen, seed, log_level
    )
    listener, page = settings.listen(given)

    async def load() -> "Connection":
        found = cluster_of(read_manifests(files or (), options=inputs), config)
        found.imply_profiles()
        note(Styled(f"Loading {count(len(found.objects), 'object')}.", "faint"))
        cluster = await found.load(seed)
        print_remarks(found.skipped, found.warnings)
        await cluster.cycles.settle()
        cluster.cycles.close()
        return cluster.store

    def greet() -> None:
        say("The console is at ", Styled(page, "good"), " until Ctrl-C stops it.")
        sys.stdout.flush()

    shown = server.Files(list(map(name_of, files)), load) if files else None
    server.run(given, listener, shown, greet)
