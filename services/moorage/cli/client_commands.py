"""The flags of the commands that talk to a cluster. Each imports its work when called."""

from typing import Annotated, Literal

import typer
from typer import Argument, Option

from moorage.cli.commands import Commands
from moorage.cli.flag_values import seconds
from moorage.cli.option_groups import grouped
from moorage.cli.options import FileNamespace, Server

_WHAT = "Kinds and names, as in kubectl: `pods`, `nodes,pods`, `pod web db`, `pod/web node/n1`."
_ONE_FILE_EACH = "each file needs its own -f, or name their folder"
_POD = "A stored pod, as NAME or NAMESPACE/NAME."

app = Commands()


Namespace = Annotated[str, Option("--namespace", "-n", metavar="NAME", help="The namespace.")]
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


@app.command(context_settings={"allow_extra_args": True})
@grouped
def apply(
    context: typer.Context,
    files: Annotated[list[str], _FILES],
    namespace: FileNamespace = None,
    wait: Annotated[bool, Option("--wait", help="Wait until every pod has a node.")] = False,
    timeout: Annotated[
        float,
        Option(parser=seconds, metavar="SECONDS", help="How long --wait waits before it fails."),
    ] = 60,
    trace: Annotated[bool, Option("--trace", help="Trace the cycles that try these pods.")] = False,
    *,
    server: Server,
) -> None:
    """Create or update the objects in files."""
    from moorage.cli.changes import apply_files, await_pods

    if context.args:
        raise typer.BadParameter(f"{context.args[0]!r} has no flag; {_ONE_FILE_EACH}")
    with server.connect() as client:
        applied, stalled = apply_files(client, files, namespace, trace=trace)
        if wait:
            await_pods(client, applied, stalled, timeout)


@app.command()
@grouped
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
    *,
    server: Server,
) -> None:
    """Delete objects by name, by labels, or as files name them."""
    from moorage.cli.changes import delete_objects, named_in_files
    from moorage.cli.targets import Targets

    if bool(words) == bool(files):
        raise typer.BadParameter(f"give either a kind or -f; {_ONE_FILE_EACH}")
    if files and (selector or everything or all_namespaces):
        raise typer.BadParameter("-f does not go with -l, -A or --all")
    with server.connect() as client:
        if files:
            references = named_in_files(files, namespace)
        else:
            targets = Targets(words or [], namespace or "default", all_namespaces, selector)
            if [bool(targets.named), bool(selector.strip()), everything].count(True) != 1:
                raise typer.BadParameter("give one of: names, -l, --all")
            references = targets.references(client)
        delete_objects(client, references, ignore_not_found=ignore_not_found)


@app.command()
@grouped
def finish(
    pods: Annotated[list[str], Argument(metavar="POD", help=_POD)],
    namespace: Namespace = "default",
    failed: Annotated[bool, Option("--failed", help="Mark them Failed, not Succeeded.")] = False,
    *,
    server: Server,
) -> None:
    """Mark pods as finished, which frees their room."""
    from moorage.cli.changes import finish_pods
    from moorage.cli.targets import named_pods

    with server.connect() as client:
        finish_pods(client, named_pods(pods, namespace), failed=failed)


@app.command()
@grouped
def get(
    words: Annotated[list[str], Argument(metavar="WHAT", help=_WHAT)],
    namespace: Namespace = "default",
    all_namespaces: AllNamespaces = False,
    selector: Selector = "",
    output: Format = "table",
    *,
    server: Server,
) -> None:
    """List pods, nodes or other stored objects."""
    from moorage.cli.targets import Targets
    from moorage.cli.views.listing import show_objects

    with server.connect() as client:
        show_objects(client, Targets(words, namespace, all_namespaces, selector), output)


@app.command()
@grouped
def describe(
    words: Annotated[list[str], Argument(metavar="WHAT", help=_WHAT)],
    namespace: Namespace = "default",
    all_namespaces: AllNamespaces = False,
    selector: Selector = "",
    *,
    server: Server,
) -> None:
    """Show a pod with its recent moves, or a node with its pods."""
    from moorage.cli.targets import Targets
    from moorage.cli.views.description import describe_objects

    with server.connect() as client:
        describe_objects(client, Targets(words, namespace, all_namespaces, selector))


@app.command()
@grouped
def watch(
    namespace: Namespace = "default",
    all_namespaces: AllNamespaces = False,
    selector: Selector = "",
    output: Annotated[
        Literal["table", "json"], Option("--output", "-o", help="json is one event a line.")
    ] = "table",
    *,
    server: Server,
) -> None:
    """Print what happens to pods from now on."""
    from moorage.cli.views.events import show_events

    with server.connect() as client:
        show_events(client, "" if all_namespaces else namespace, selector, output)


@app.command()
@grouped
def explain(
    pods: Annotated[
        list[str] | None,
        Argument(metavar="POD", help=f"{_POD} Or such as: deployment/web, job/train, workload/w."),
    ] = None,
    files: Annotated[list[str] | None, _FILES] = None,
    namespace: FileNamespace = None,
    node: Annotated[
        str, Option("--node", metavar="NAME", help="Show every rule that this node fails.")
    ] = "",
    output: Format = "table",
    *,
    server: Server,
) -> None:
    """Show where a pod or job would go, or why it waits."""
    from moorage.cli.maintenance import get_status, warn_if_stale
    from moorage.cli.targets import names_kind
    from moorage.cli.views.explanation import explain_pods
    from moorage.cli.views.workloads import explain_workloads
    from moorage.objects.jobs import GANG_KINDS

    if bool(pods) == bool(files):
        raise typer.BadParameter(f"give either a stored pod's name or -f; {_ONE_FILE_EACH}")
    with server.connect() as client:
        warn_if_stale(status := get_status(server))
        is_copy = status.HasField("bridge")
        if pods and names_kind(pods, GANG_KINDS):
            explain_workloads(client, pods, namespace or "default", output, node, is_copy=is_copy)
        else:
            explain_pods(client, pods or [], files or [], namespace, output, node, is_copy=is_copy)


@app.command()
@grouped
def quota(
    name: Annotated[
        str | None, Argument(metavar="NAME", help="Show only this cohort or ClusterQueue.")
    ] = None,
    output: Annotated[
        Literal["table", "json", "yaml"], Option("--output", "-o", help="The output's format.")
    ] = "table",
    *,
    server: Server,
) -> None:
    """Draw the cohorts and queues, with their quota and workloads."""
    from moorage.cli.views.quota import show_quota

    with server.connect() as client:
        show_quota(client, name, output)


@app.command()
@grouped
def queues(
    pods: Annotated[list[str] | None, Argument(metavar="POD", help=_POD)] = None,
    namespace: Namespace = "default",
    limit: Annotated[
        int, Option(min=0, max=1000, metavar="N", help="How many pods to show from each queue.")
    ] = 10,
    output: Format = "table",
    *,
    server: Server,
) -> None:
    """Show the scheduling queues, or what a pod waits for."""
    from moorage.cli.targets import named_pods
    from moorage.cli.views.queues import show_pods, show_queues

    with server.connect() as client:
        if pods:
            show_pods(client, named_pods(pods, namespace), output)
        else:
            show_queues(client, limit, output)
