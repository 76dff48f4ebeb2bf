"""The flags of the commands for operators. Each imports its work when called."""

from typing import Annotated, Literal

import typer
from typer import Option

from moorage.cli.commands import Commands
from moorage.cli.option_groups import grouped
from moorage.cli.options import Server

app = Commands()

Format = Annotated[Literal["table", "json"], Option("--output", "-o", help="The output's format.")]


@app.command()
@grouped
def status(output: Format = "table", *, server: Server) -> None:
    """Show the services and the store, and what is missing."""
    from moorage.cli.maintenance import get_status
    from moorage.cli.views.status import show_status

    found = get_status(server)
    show_status(found, output)
    if found.problems:
        raise typer.Exit(1)


@app.command()
@grouped
def check(output: Format = "table", *, server: Server) -> None:
    """Check the store, and each service's copy against it."""
    from moorage.cli.maintenance import check_steps
    from moorage.cli.views.check import show_check

    show_check(check_steps(server), output)


@app.command()
@grouped
def export(*, server: Server) -> None:
    """Print everything as manifests that `apply` restores."""
    from moorage.cli.maintenance import print_export

    print_export(server)
