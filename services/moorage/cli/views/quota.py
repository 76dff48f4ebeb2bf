"""`moorage quota`, and the rows of `moorage get` for Kueue's objects."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import msgspec

from moorage.cli.targets import Stored
from moorage.cli.terminal import NONE, Columns, Styled, Text, note, print_data, say, table, warn
from moorage.cli.views.times import age, expected_starts, starts_when
from moorage.client import Client, NotFound, QuotaNode, ResourceQuota, Unavailable
from moorage.objects.errors import nearest, quoted
from moorage.objects.kueue import Workload
from moorage.objects.pod import Pod
from moorage.objects.requests import requests_of
from moorage.wording import amount, count

_HEADER = ("NAME", "ADMITTED", "WAITING", "FLAVOR", "RESOURCE", "QUOTA", "RESERVED", "BORROWED")


def show_quota(client: Client, name: str | None, output: str) -> None:
    nodes = client.quota_tree()
    drawn = list(_drawn(nodes, name))
    if name and not drawn:
        advice = nearest(name, (node.name for node in nodes))
        raise NotFound(f"there is no cohort or ClusterQueue {quoted(name)}{advice}")
    if print_data({"nodes": [node for *_, node in drawn]}, output):
        return
    if not drawn:
        note("No cohorts or clusterqueues found.")
        return
    rows: list[list[Text]] = []
    for branch, beneath, node in drawn:
        title = Styled(branch + node.name, "strong" if node.kind == "Cohort" else "")
        waiting = Styled(f"{node.waiting:,}", "attention" if node.waiting else "")
        head: list[Text] = [title, f"{node.admitted:,}", waiting]
        for figures in [_figures(each) for each in node.resources] or [[""] * 6]:
            rows.append([*head, *figures])
            head = [beneath, "", ""]
    table([*_HEADER, "FREE"], rows, right=(1, 2, 5, 6, 7, 8))
    for index, node in enumerate(node for *_, node in drawn if node.stopped):
        if not index:
            say()
        say(f"{node.kind} {node.name} ", Styled("admits nothing", "bad"), f": {node.stopped}")


def _drawn(nodes: list[QuotaNode], name: str | None) -> Iterator[tuple[str, str, QuotaNode]]:
    """Walks the tree depth first. Yields each node with its branch lines and its margin lines."""
    children: defaultdict[str | None, list[QuotaNode]] = defaultdict(list)
    rooted: set[str] = set()
    for node in nodes:
        # A node in or under a cycle is drawn on its own.
        children[node.parent if node.parent in rooted else None].append(node)
        if node.kind == "Cohort" and not node.stopped:
            rooted.add(node.name)
    tops = [node for node in nodes if node.name == name] if name else children[None]
    stack = [("", "", top) for top in reversed(tops)]
    while stack:
        branch, margin, node = stack.pop()
        below = children[node.name] if node.kind == "Cohort" else []
        yield branch, margin + ("│" if below else ""), node
        for index, child in enumerate(reversed(below)):
            fork, rail = ("├─ ", "│  ") if index else ("└─ ", "   ")
            stack.append((margin + fork, margin + rail, child))


def _figures(quota: ResourceQuota) -> list[str]:
    amounts = quota.quota, quota.reserved, quota.borrowed, quota.free
    return [quota.flavor, quota.resource, *(amount(quota.resource, each) for each in amounts)]


def node_rows(client: Client, kind: str, objects: list[Stored], wide: bool) -> list[Columns]:
    try:
        nodes = {node.name: node for node in client.quota_tree() if node.kind == kind}
    except Unavailable as error:
        warn(f"cannot count the workloads: {error}")
        nodes = {}
    rows = []
    for stored in objects:
        spec, node = stored.get("spec", {}), nodes.get(stored["metadata"]["name"])
        row: Columns = {"PARENT": spec.get("parentName") or NONE}
        if kind == "ClusterQueue":
            row = {
                "COHORT": spec.get("cohortName") or NONE,
                "STRATEGY": spec.get("queueingStrategy") or "BestEffortFIFO",
            }
        row["ADMITTED"] = f"{node.admitted:,}" if node else "<unknown>"
        row["WAITING"] = f"{node.waiting:,}" if node else "<unknown>"
        row["STATUS"] = _node_status(node)
        if wide:
            row["REASON"] = (node and node.stopped) or ""
        rows.append(row)
    return rows


def _node_status(node: QuotaNode | None) -> Text:
    if node is None:
        return "<unknown>"
    return Styled("Stopped", "bad") if node.stopped else Styled("Active", "good")


def workload_rows(client: Client, objects: list[Stored]) -> list[Columns]:
    try:
        listed = client.waiting_workloads()
    except Unavailable as error:
        warn(f"cannot tell why workloads wait: {error}")
        listed = []
    waiting = {f"{each.workload.namespace}/{each.workload.name}": each for each in listed}
    workloads, rows = msgspec.convert(objects, list[Workload]), list[Columns]()
    starts = expected_starts(
        client, [waiting[w.key].workload for w in workloads if w.key in waiting]
    )
    for workload in workloads:
        found = waiting.get(workload.key)
        start = starts.get(found.workload) if found and workload.spec.active else None
        rows.append(
            {
                "QUEUE": workload.spec.queue_name or NONE,
                **workload_columns(workload),
                "SIZE": _size(workload),
                "PRIORITY": str(workload.spec.priority or 0),
                "AGE": age(workload.metadata.creation_timestamp),
                "IN LINE": f"{found.position:,}" if found and found.position else NONE,
                "STARTS": starts_when(start) if start else NONE,
                "REASON": found.reason if found else workload.why_no_quota,
            }
        )
    return rows


def _size(workload: Workload) -> str:
    """Its pods, and their claims and extended resources, or failing those their CPUs."""
    total, claims = Counter[str](), 0
    for each in workload.spec.pod_sets:
        pod = Pod(metadata=workload.metadata, spec=each.template.spec)
        total.update({name: n * each.count for name, n in requests_of(pod)[0].items()})
        claims += each.count * len(pod.spec.resource_claims)
    parts = [f"{amount(name, n)} {name}" for name, n in sorted(total.items()) if "/" in name]
    parts += [count(claims, "claim")] if claims else []
    parts = parts or [f"{amount('cpu', total['cpu'])} cpu"] * bool(total["cpu"])
    return ", ".join([count(sum(each.count for each in workload.spec.pod_sets), "pod"), *parts])


def workload_columns(workload: Workload) -> Columns:
    admission = workload.admission
    assignments = admission.pod_set_assignments if admission else ()
    flavors = {flavor for each in assignments for flavor in each.flavors.values()}
    return {
        "STATUS": _workload_status(workload),
        "RESERVED IN": admission.cluster_queue if admission else NONE,
        "FLAVORS": ",".join(sorted(flavors)) or NONE,
    }


def _workload_status(workload: Workload) -> Styled:
    if workload.admission:
        return Styled("Admitted", "good")
    if workload.finished or not workload.spec.active:
        return Styled("Finished" if workload.finished else "Inactive", "faint")
    return Styled("Evicted" if workload.status.holds("Evicted") else "Waiting", "attention")
