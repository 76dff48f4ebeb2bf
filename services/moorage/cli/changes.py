"""`moorage apply`, `delete` and `finish`."""

from collections import Counter
from collections.abc import Iterable

from moorage.cli.errors import CommandFailed
from moorage.cli.inputs.checks import Checked, blame, check_manifests, deletion_order
from moorage.cli.inputs.files import name_of
from moorage.cli.inputs.manifests import ManifestSet, label, read_manifests
from moorage.cli.inputs.stored import check_admission, stalled_in, unmet_references
from moorage.cli.inputs.templates import Stalled
from moorage.cli.terminal import heading, print_remarks, say, table
from moorage.cli.views.events import state_detail
from moorage.cli.views.reasons import show_pending
from moorage.client import (
    ApplyResult,
    Bound,
    Client,
    Deleted,
    Evicted,
    InvalidRequest,
    Pending,
    Queued,
    Reference,
)
from moorage.client.operations import split_calls
from moorage.objects.controllers import Controller, DaemonSet, Job
from moorage.objects.errors import InvalidInput
from moorage.objects.kinds import KINDS
from moorage.objects.operators import Operator
from moorage.wording import NOT_TRIED, count, some

# Past this many objects, counts say more than a line for each.
_LINES_SHOWN = 30
_CONTROLLERS = {
    name for name, kind in KINDS.items() if issubclass(kind.type, Controller | Operator)
}


def apply_files(
    client: Client, files: list[str], namespace: str | None, *, trace: bool
) -> tuple[ApplyResult, list[Stalled]]:
    contents = read_manifests(files, namespace)
    objects = check_manifests(contents)
    _require_some(files, len(objects), contents)
    remarks = contents.warnings + unmet_references(client, objects)
    applied = apply_objects(client, objects, trace=trace)
    stalled = stalled_in(client, objects)
    remarks += applied.warnings + [each.warning for each in stalled]
    print_remarks(contents.skipped, remarks)
    _show_changes([(each.kind, each.name, each.action) for each in applied.objects])
    return applied, stalled


def apply_objects(client: Client, objects: list[Checked], *, trace: bool = False) -> ApplyResult:
    texts = [each.text for each in objects]
    # One call is all or none by itself.
    if len(next(split_calls(texts), texts)) < len(texts):
        check_admission(client, objects)
    try:
        return client.apply(texts, trace=trace)
    except InvalidRequest as error:
        raise blame(error, objects) from None


def await_pods(
    client: Client, applied: ApplyResult, stalled: list[Stalled], timeout: float
) -> None:
    states = client.wait(applied, timeout=timeout)
    bound = {pod: state.node for pod, state in states.items() if isinstance(state, Bound)}
    gone = {pod: state for pod, state in states.items() if isinstance(state, Evicted | Deleted)}
    waiting = {
        pod: state.message if isinstance(state, Pending) else NOT_TRIED
        for pod, state in states.items()
        if isinstance(state, Pending | Queued)
    }
    if bound:
        heading("Bound", count(len(bound), "pod"))
        if len(bound) <= _LINES_SHOWN:
            table(["POD", "NODE"], bound.items(), indent=2)
    if gone:
        heading("Gone", count(len(gone), "pod"))
        rows = [[pod, f"{type(s).__name__} {state_detail(s)}".strip()] for pod, s in gone.items()]
        table([], rows[:_LINES_SHOWN], indent=2)
    if waiting:
        heading("Pending", count(len(waiting), "pod"))
        show_pending(waiting)
        unbound = f"{len(waiting):,} of {count(len(states), 'pod')}"
        raise CommandFailed(f"{unbound} had no node after {timeout:g} s")
    names = {(each.kind, each.namespace, each.name) for each in applied.objects}
    has_controllers = any(each.kind in _CONTROLLERS for each in applied.objects)
    for each in client.stuck_controllers() if has_controllers and not stalled else ():
        identity = each.controller.kind, each.controller.namespace, each.controller.name
        if identity in names and each.reason != "RolloutHeld":
            raise CommandFailed(f"{label(*identity)}: {each.message}")
    if gone:
        raise CommandFailed(f"{len(gone):,} of {count(len(states), 'pod')} no longer exist")
    if idle := [
        each.controller.subject for each in stalled if _lacks_pods(each.controller, states)
    ]:
        raise CommandFailed(f"no pods could be made for {some(idle)}")


def _lacks_pods(controller: Controller | Operator, pods: Iterable[str]) -> bool:
    if isinstance(controller, Job):
        wants = controller.spec.parallelism > 0 and not (
            controller.spec.suspend or controller.finished
        )
    elif isinstance(controller, Operator):
        wants = not controller.finished
    else:
        wants = isinstance(controller, DaemonSet) or controller.spec.replicas > 0
    return wants and not any(pod.startswith(f"{controller.key}-") for pod in pods)


def named_in_files(files: list[str], namespace: str | None) -> list[Reference]:
    contents = read_manifests(files, namespace)
    named = deletion_order(contents)
    _require_some(files, len(named), contents)
    print_remarks(contents.skipped, contents.warnings)
    return [Reference(kind, name, namespace) for kind, namespace, name in named]


def delete_objects(client: Client, references: list[Reference], *, ignore_not_found: bool) -> None:
    outcomes = list(zip(references, client.delete(references), strict=True))
    _show_changes([(each.kind, each.name, "deleted") for each, found in outcomes if found])
    missing = [f"{each.kind.lower()}/{each.name}" for each, found in outcomes if not found]
    if missing and not ignore_not_found:
        raise CommandFailed(f"not found: {some(missing)}")


def finish_pods(client: Client, pods: list[Reference], *, failed: bool) -> None:
    # A pod cannot be made to run again, so a misspelt name must stop the command before the first.
    for pod in pods[1:]:
        client.get(pod)
    for pod in pods:
        client.finish(pod.name, namespace=pod.namespace, failed=failed)
        say(f"pod/{pod.name} {'failed' if failed else 'finished'}")


def _require_some(files: list[str], found: int, contents: ManifestSet) -> None:
    if not (found or contents.skipped or contents.unknown):
        raise InvalidInput(f"{', '.join(map(name_of, files))}: has no objects")


def _show_changes(changes: list[tuple[str, str, str]]) -> None:
    if len(changes) <= _LINES_SHOWN:
        for kind, name, action in changes:
            say(f"{kind.lower()}/{name} {action}")
        return
    for (kind, action), number in Counter((kind, action) for kind, _, action in changes).items():
        noun = kind.lower() if number == 1 else KINDS[kind].plural
        say(f"{number:,} {noun} {action}")
