"""The flags of the commands that talk to a cluster. Each imports its work when called."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from moorage.cli.cluster_commands import DEFAULT_ADDRESS
from moorage.cli.errors import CommandFailed

if TYPE_CHECKING:
    from moorage.client import Client

REQUEST_TIMEOUT = 10.0
_WHAT = "Such as: pods; nodes,pods; pod web db; pod/web node/n1."
_POD = "A stored pod, as NAME or NAMESPACE/NAME."

app = typer.Typer()


def _seconds(text: str | float) -> float:
    if not (match := re.fullmatch(r"(\d{1,7}(?:\.\d+)?)([smh]?)", str(text))):
        raise typer.BadParameter(f"{text!r} is not a time such as 30, 30s or 5m")
    return float(match[1]) * {"m": 60, "h": 3600}.get(match[2], 1)


Server = Annotated[
    str,
    Option("--server", "-s", metavar="HOST:PORT", envvar="MOORAGE_SERVER", help="A queue service."),
]
RequestTimeout = Annotated[
    float,
    Option(
        parser=_seconds,
        metavar="SECONDS",
        envvar="MOORAGE_REQUEST_TIMEOUT",
        help="How long one call may take, retries included.",
    ),
]
Namespace = Annotated[str, Option("--namespace", "-n", metavar="NAME", help="The namespace.")]
FileNamespace = Annotated[
    str | None,
    Option("--namespace", "-n", metavar="NAME", help="For objects that name no namespace."),
]
AllNamespaces = Annotated[bool, Option("--all-namespaces", "-A", help="In every namespace.")]
Selector = Annotated[
    str, Option("--selector", "-l", metavar="LABELS", help="Such as 'app=web,tier in (a,b)'.")
]
_FILES = Option(
    "--filename",
    "-f",
    metavar="PATH",
    help="A file, a folder, or - for standard input. Repeatable.",
)
Format = Annotated[
    Literal["table", "wide", "json", "yaml"], Option("--output", "-o", help="The output's format.")
]


@contextmanager
def _connect(server: str, timeout: float) -> Iterator["Client"]:
    from moorage.client import Client, Unavailable

    try:
        with Client(server, timeout=timeout) as client:
            yield client
    except Unavailable as error:
        if "failed to connect" not in str(error):
            raise
        advice = "start a cluster with `moorage up`, or name one with --server"
        raise CommandFailed(f"cannot connect to {server}; {advice}") from None


@app.command()
def apply(
    files: Annotated[list[str], _FILES],
    namespace: FileNamespace = None,
    wait: Annotated[bool, Option("--wait", help="Wait until every pod has a node.")] = False,
    timeout: Annotated[
        float, Option(parser=_seconds, metavar="SECONDS", help="When --wait gives up and fails.")
    ] = 60,
    trace: Annotated[bool, Option("--trace", help="Trace the cycles that try these pods.")] = False,
    server: Server = DEFAULT_ADDRESS,
    request_timeout: RequestTimeout = REQUEST_TIMEOUT,
) -> None:
    """Create or update the objects in files."""
    from moorage.cli.changes import apply_files, await_pods

    with _connect(server, request_timeout) as client:
        applied = apply_files(client, files, namespace, trace=trace)
        if wait:
            await_pods(client, applied, timeout)


@app.command()
def delete(
    words: Annotated[list[str] | None, Argument(metavar="WHAT", help=_WHAT)] = None,
    files: Annotated[list[str] | None, _FILES] = None,
    namespace: FileNamespace = None,
    all_namespaces: AllNamespaces = False,
    selector: Selector = "",
    everything: Annotated[bool, Option("--all", help="Every object of the kind.")] = False,
    ignore_not_found: Annotated[
        bool, Option("--ignore-not-found", help="Succeed even if an object does not exist.")
    ] = False,
    server: Server = DEFAULT_ADDRESS,
    request_timeout: RequestTimeout = REQUEST_TIMEOUT,
) -> None:
    """Delete objects by name, by labels, or as files name them."""
    from moorage.cli.changes import delete_objects, named_in_files
    from moorage.cli.targets import Targets

    if bool(words) == bool(files):
        raise typer.BadParameter("give either a kind or -f")
    if files and (selector or everything or all_namespaces):
        raise typer.BadParameter("-f does not go with -l, -A or --all")
    with _connect(server, request_timeout) as client:
        if files:
            references = named_in_files(files, namespace)
        else:
            targets = Targets(words or [], namespace or "default", all_namespaces, selector)
            if [bool(targets.named), bool(selector), everything].count(True) != 1:
                raise typer.BadParameter("give one of: names, -l, --all")
            references = targets.references(client)
        delete_objects(client, references, ignore_not_found=ignore_not_found)


@app.command()
def finish(
    pods: Annotated[list[str], Argument(metavar="POD", help=_POD)],
    namespace: Namespace = "default",
    failed: Annotated[bool, Option("--failed", help="As failed, not succeeded.")] = False,
    server: Server = DEFAULT_ADDRESS,
    request_timeout: RequestTimeout = REQUEST_TIMEOUT,
) -> None:
    """Mark pods as finished, which frees their room."""
    from moorage.cli.changes import finish_pods
    from moorage.cli.targets import named_pods

    with _connect(server, request_timeout) as client:
        finish_pods(client, named_pods(pods, namespace), failed=failed)


@app.command()
def get(
    words: Annotated[list[str], Argument(metavar="WHAT", help=_WHAT)],
    namespace: Namespace = "default",
    all_namespaces: AllNamespaces = False,
    selector: Selector = "",
    output: Format = "table",
    server: Server = DEFAULT_ADDRESS,
    request_timeout: RequestTimeout = REQUEST_TIMEOUT,
) -> None:
    """List pods, nodes or other stored objects."""
    from moorage.cli.targets import Targets
    from moorage.cli.views.listing import show_objects

    with _connect(server, request_timeout) as client:
        show_objects(client, Targets(words, namespace, all_namespaces, selector), output)


@app.command()
def describe(
    words: Annotated[list[str], Argument(metavar="WHAT", help=_WHAT)],
    namespace: Namespace = "default",
    all_namespaces: AllNamespaces = False,
    selector: Selector = "",
    server: Server = DEFAULT_ADDRESS,
    request_timeout: RequestTimeout = REQUEST_TIMEOUT,
) -> None:
    """Show a pod with its recent moves, or a node with its pods."""
    from moorage.cli.targets import Targets
    from moorage.cli.views.description import describe_objects

    with _connect(server, request_timeout) as client:
        describe_objects(client, Targets(words, namespace, all_namespaces, selector))


@app.command()
def watch(
    namespace: Namespace = "default",
    all_namespaces: AllNamespaces = False,
    selector: Selector = "",
    output: Annotated[
        Literal["table", "json"], Option("--output", "-o", help="json is one event a line.")
    ] = "table",
    server: Server = DEFAULT_ADDRESS,
    request_timeout: RequestTimeout = REQUEST_TIMEOUT,
) -> None:
    """Print what happens to pods from now on."""
    from moorage.cli.views.events import show_events

    with _connect(server, request_timeout) as client:
        show_events(client, "" if all_namespaces else namespace, selector, output)


@app.command()
def explain(
    pods: Annotated[list[str] | None, Argument(metavar="POD", help=_POD)] = None,
    files: Annotated[list[str] | None, _FILES] = None,
    namespace: FileNamespace = None,
    output: Format = "table",
    server: Server = DEFAULT_ADDRESS,
    request_timeout: RequestTimeout = REQUEST_TIMEOUT,
) -> None:
    """Show each node's verdict and scores for a pod, or why a workload, Job or PodGroup waits."""
    from moorage.cli.views.explanation import explain_pods
    from moorage.cli.views.workloads import explain_workloads, names_workloads

    if bool(pods) == bool(files):
        raise typer.BadParameter("give either a stored pod's name or -f")
    with _connect(server, request_timeout) as client:
        if pods and names_workloads(pods):
            explain_workloads(client, pods, namespace or "default", output)
        else:
            explain_pods(client, pods or [], files or [], namespace, output)


@app.command()
def quota(
    name: Annotated[
        str | None, Argument(metavar="NAME", help="Only this cohort or ClusterQueue, and beneath.")
    ] = None,
    output: Format = "table",
    server: Server = DEFAULT_ADDRESS,
    request_timeout: RequestTimeout = REQUEST_TIMEOUT,
) -> None:
    """Draw the tree of cohorts and queues, with quota and workloads at each level."""
    from moorage.cli.views.quota import show_quota

    with _connect(server, request_timeout) as client:
        show_quota(client, name, output)


@app.command()
def queues(
    pods: Annotated[list[str] | None, Argument(metavar="POD", help=_POD)] = None,
    namespace: Namespace = "default",
    limit: Annotated[
        int, Option(min=0, max=1000, metavar="N", help="How many pods to show from each queue.")
    ] = 10,
    output: Format = "table",
    server: Server = DEFAULT_ADDRESS,
    request_timeout: RequestTimeout = REQUEST_TIMEOUT,
) -> None:
    """Show the scheduling queues, or what a pod waits for."""
    from moorage.cli.targets import named_pods
    from moorage.cli.views.queues import show_pods, show_queues

    with _connect(server, request_timeout) as client:
        if pods:
            show_pods(client, named_pods(pods, namespace), output)
        else:
            show_queues(client, limit, output)
