"""The flags of `moorage snapshot`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

app = typer.Typer()


@app.command()
def snapshot(
    file: Annotated[
        str, Argument(metavar="FILE", help="Where to save it, as JSON; - for standard output.")
    ],
    kubeconfig: Annotated[
        Path | None,
        Option(metavar="FILE", help="Otherwise $KUBECONFIG, the pod's account, or ~/.kube/config."),
    ] = None,
    context: Annotated[
        str | None, Option(metavar="NAME", help="A context other than the current one.")
    ] = None,
) -> None:
    """Save what simulate needs from a Kubernetes cluster."""
    from moorage.cli.snapshot import save_snapshot

    save_snapshot(file, kubeconfig, context)
