"""The flags of `moorage snapshot`."""

from typing import Annotated

from typer import Argument

from moorage.cli.bridge_command import Context, Kubeconfig
from moorage.cli.commands import Commands

app = Commands()


@app.command()
def snapshot(
    file: Annotated[
        str, Argument(metavar="FILE", help="Where to save it, as JSON; - for standard output.")
    ],
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Save what simulate needs from a Kubernetes cluster."""
    from moorage.cli.snapshot import save_snapshot

    save_snapshot(file, kubeconfig, context)
