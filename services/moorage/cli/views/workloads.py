"""Explains and describes a workload: its place in line, its quota, and room for its pods."""

import msgspec

from moorage.cli.targets import Stored, Targets, reference_to
from moorage.cli.terminal import field, print_data, say
from moorage.cli.views.explanation import Ask, asker, explain_pods
from moorage.cli.views.outlook import show_nodes, show_outlook
from moorage.cli.views.times import expected_starts, show_held_nodes, show_start
from moorage.client import Client, InvalidRequest, Outlook, Shortage, WorkloadExplanation
from moorage.objects.errors import InvalidInput
from moorage.objects.gangs import QUEUE_LABEL
from moorage.objects.jobs import GANG_KINDS, JOB_KINDS
from moorage.objects.kueue import Workload
from moorage.objects.quantity import format_amount
from moorage.wording import some

_STYLES = {"Admitted": "good", "Waiting": "attention"}


def explain_workloads(
    client: Client, words: list[str], namespace: str, output: str, node: str, *, is_copy: bool
) -> None:
    references = Targets(words, namespace, all_namespaces=False, selector="").named
    if others := [each.kind for each in references if each.kind not in GANG_KINDS]:
        raise InvalidInput(f"a {others[0]} cannot be explained together with workloads")
    try:
        explanations = [client.explain_workload(reference) for reference in references]
    except InvalidRequest:
        # A Job that is in no queue is no workload, and its pods are placed one by one.
        if all(each.kind == "Job" and not is_gang(client.get(each)) for each in references):
            return explain_pods(client, words, [], namespace, output, node, is_copy=is_copy)
        raise
    outlooks = [_outlook(asker(client, output, node), each) for each in explanations]
    both = list(zip(explanations, outlooks, strict=True))
    starts = expected_starts(client, [e.workload for e in explanations if e.state == "Waiting"])
    data = [
        msgspec.to_builtins(each) | {"outlook": outlook, "expectedStart": starts.get(each.workload)}
        for each, outlook in both
    ]
    if print_data({"workloads": data}, output):
        return None
    for index, (explanation, outlook) in enumerate(both):
        if index:
            say()
        show_workload(explanation)
        if start := starts.get(explanation.workload):
            show_start(start)
        if outlook and node:
            show_nodes(outlook, "The node")
        elif outlook and outlook.message:
            show_outlook(outlook, wide=output == "wide")
    return None


def _outlook(ask: Ask, found: WorkloadExplanation) -> Outlook | None:
    try:
        return ask(found.workload).outlook if found.room else None
    except InvalidRequest:
        # Its pods have stopped waiting since.
        return None


def describe_workload(client: Client, stored: Stored) -> None:
    workload = msgspec.convert(stored, Workload)
    show_workload(client.explain_workload(reference_to(stored)))
    field("Pod sets", *(f"{each.name}: {each.count:,}" for each in workload.spec.pod_sets))
    if eviction := workload.status.holds("Evicted"):
        field("Evicted", eviction.message or eviction.reason)
    field("Created", workload.metadata.creation_timestamp)


def is_gang(stored: Stored) -> bool:
    is_queued = stored["metadata"].get("labels", {}).get(QUEUE_LABEL)
    return stored["kind"] == "PodGroup" or (stored["kind"] in JOB_KINDS and bool(is_queued))


def describe_gang(client: Client, stored: Stored) -> None:
    show_workload(client.explain_workload(reference_to(stored)))
    for name in ("minMember", "parallelism", "completions"):
        if name in stored.get("spec", {}):
            field(name[0].upper() + name[1:], f"{stored['spec'][name]:,}")
    field("Created", stored["metadata"]["creationTimestamp"])


def show_workload(found: WorkloadExplanation) -> None:
    subject = found.workload
    field(subject.kind, f"{subject.namespace}/{subject.name}", style="strong")
    field("Status", found.state, style=_STYLES.get(found.state, "faint"))
    if found.local_queue:
        cluster_queue = f" (ClusterQueue {found.cluster_queue})" if found.cluster_queue else ""
        field("Queue", found.local_queue + cluster_queue)
        field("Priority", str(found.priority))
    if found.position:
        kind = f"queue with {found.backfill} backfill" if found.backfill else "StrictFIFO queue"
        blocked = f", behind {found.blocked_by} in a {kind}" if found.blocked_by else ""
        field("In line", f"{found.position:,} of {found.waiting:,}{blocked}")
    if found.blocked_by and found.backfill and not (found.shortages or found.room):
        field("Backfill", "not now, since it could delay that job", style="attention")
    if found.held_back:
        field("Held back", found.held_back, style="attention")
    if found.shortages:
        field("Lacks quota", *map(_shortage, found.shortages), style="attention")
    elif found.flavors and found.state == "Waiting":
        by = f", by preempting {some(found.victims)}" if found.victims else ""
        field("Quota", f"enough{by}", style="good")
    field("Flavors", *(_choice(name, chosen) for name, chosen in found.flavors.items()))
    if found.room:
        field("Lacks room", *found.room.splitlines(), style="attention")
    show_held_nodes(found.held_nodes)


def _choice(pod_set: str, flavors: dict[str, str]) -> str:
    return f"{pod_set}: {', '.join(f'{name}={flavor}' for name, flavor in sorted(flavors.items()))}"


def _shortage(shortage: Shortage) -> str:
    pod_set, flavor, resource = shortage.pod_set, shortage.flavor, shortage.resource
    if resource is None:
        return f"pod set {pod_set} cannot use {flavor}: {shortage.reason}"
    needs = f"pod set {pod_set} needs {format_amount(resource, shortage.requested)} {resource}"
    if flavor is None:
        return f"{needs}: {shortage.reason}"
    free, most = (format_amount(resource, each) for each in (shortage.free, shortage.capacity))
    return f"{needs} of {flavor}, with {free} of {most} free: {shortage.reason}"
