"""`moorage get`."""

from collections import Counter

import msgspec

from moorage.cli.targets import Stored, Targets, reference_to
from moorage.cli.terminal import NONE, Columns, Styled, note, print_data, say, table, warn
from moorage.cli.views.quota import node_rows, workload_rows
from moorage.cli.views.times import history_columns, hold_columns
from moorage.client import Bound, Client, NodeUsage, Pending, Queued, Unavailable
from moorage.client.watching import pod_state
from moorage.objects.kinds import Kind
from moorage.objects.node import ZONE
from moorage.objects.rules import Taint
from moorage.wording import amount, count, share, some

_MOST_EXTRAS = 3


def show_objects(client: Client, targets: Targets, output: str) -> None:
    found = [(kind, targets.fetch(client, kind)) for kind in targets.kinds]
    items = [stored for _, objects in found for stored in objects]
    data = {"apiVersion": "v1", "kind": "List", "items": items}
    if print_data(items[0] if len(targets.named) == 1 else data, output):
        return
    if not items:
        note(targets.nothing_found())
    for index, (kind, objects) in enumerate(entry for entry in found if entry[1]):
        if index:
            say()
        rows = _rows(client, kind, objects, output == "wide")
        prefix = f"{kind.name.lower()}/" if len(found) > 1 else ""
        for position, reference in enumerate(map(reference_to, objects)):
            names: Columns = {"NAME": prefix + reference.name}
            if kind.namespaced and not targets.namespace:
                names = {"NAMESPACE": reference.namespace, **names}
            rows[position] = names | rows[position]
        table(list(rows[0]), [list(row.values()) for row in rows])


def _rows(client: Client, kind: Kind, objects: list[Stored], wide: bool) -> list[Columns]:
    match kind.name:
        case "Pod":
            return [_pod_columns(pod, wide) for pod in objects]
        case "Node":
            return _node_rows(objects, usage_by_node(client), wide)
        case "Cohort" | "ClusterQueue":
            return node_rows(client, kind.name, objects, wide)
        case "LocalQueue":
            return [{"CLUSTERQUEUE": stored["spec"]["clusterQueue"]} for stored in objects]
        case "Workload":
            return workload_rows(client, objects)
        case "HeldRoom":
            return list(map(hold_columns, objects))
        case "RunHistory":
            return list(map(history_columns, objects))
        case "ResourceClaim":
            return [_claim_columns(stored.get("status", {})) for stored in objects]
        case "ResourceSlice":
            return [_slice_columns(stored["spec"]) for stored in objects]
        case "PriorityClass" | "WorkloadPriorityClass":
            return [{"VALUE": str(stored.get("value", 0))} for stored in objects]
        case "Deployment" | "ReplicaSet" | "StatefulSet":
            return [{"REPLICAS": str(stored["spec"].get("replicas", 1))} for stored in objects]
    return [{} for _ in objects]


def usage_by_node(client: Client) -> dict[str, NodeUsage]:
    """Fetches each node's usage, or nothing if no coordinator leads. Nodes can still be shown."""
    try:
        return {node.name: node for node in client.usage()}
    except Unavailable as error:
        warn(f"cannot tell how full the nodes are: {error}")
        return {}


def pod_status(pod: Stored) -> Styled:
    match pod_state(pod):
        case Bound():
            return Styled("Bound", "good")
        case Pending(reason):
            return Styled(reason, "attention")
        case Queued():
            return Styled("Queued")
    return Styled(pod["status"]["phase"], "faint")


def node_status(node: Stored) -> Styled:
    if node.get("spec", {}).get("unschedulable"):
        return Styled("Cordoned", "attention")
    return Styled("Schedulable", "good")


def taints(node: Stored) -> list[str]:
    return list(map(str, msgspec.convert(node.get("spec", {}).get("taints", ()), list[Taint])))


def _pod_columns(pod: Stored, wide: bool) -> Columns:
    spec = pod["spec"]
    columns: Columns = {
        "STATUS": pod_status(pod),
        "NODE": spec.get("nodeName") or NONE,
        "PRIORITY": str(spec.get("priority", 0)),
    }
    if wide:
        state = pod_state(pod)
        columns["SCHEDULER"] = spec.get("schedulerName", "default-scheduler")
        columns["MESSAGE"] = state.message if isinstance(state, Pending) else ""
    return columns


def _claim_columns(status: Stored) -> Columns:
    results = status.get("allocation", {}).get("devices", {}).get("results", ())
    return {
        "STATE": "allocated" if "allocation" in status else "pending",
        "DEVICES": some([f"{each['pool']}/{each['device']}" for each in results]) or NONE,
        "RESERVED FOR": some([each["name"] for each in status.get("reservedFor", ())]) or NONE,
    }


def _slice_columns(spec: Stored) -> Columns:
    return {
        "NODE": spec.get("nodeName") or NONE,
        "DRIVER": spec["driver"],
        "POOL": spec["pool"]["name"],
        "DEVICES": f"{len(spec.get('devices', ())):,}",
    }


def _node_rows(nodes: list[Stored], usage: dict[str, NodeUsage], wide: bool) -> list[Columns]:
    """The commonest extended resources and drivers get a column each, or with `wide` all do."""
    listed = [usage.get(node["metadata"]["name"]) for node in nodes]
    extras = [_extras(each) if each else {} for each in listed]
    names = Counter(name for each in extras for name in sorted(each))
    shown = sorted(name for name, _ in names.most_common(None if wide else _MOST_EXTRAS))
    if len(shown) < len(names):
        note(f"Use -o wide to see {count(len(names) - len(shown), 'more resource')}.")
    return [
        _node_columns(node, each, {name.upper(): own.get(name, NONE) for name in shown}, wide)
        for node, each, own in zip(nodes, listed, extras, strict=True)
    ]


def _extras(node: NodeUsage) -> Columns:
    resources = (name for name, offered in node.allocatable.items() if offered and "/" in name)
    columns: Columns = {name: _fullness(node, name) for name in resources}
    return columns | {
        driver: _part(driver, node.devices_in_use.get(driver, 0), total)
        for driver, total in node.devices.items()
    }


def _node_columns(node: Stored, usage: NodeUsage | None, extras: Columns, wide: bool) -> Columns:
    columns: Columns = {"STATUS": node_status(node)}
    for resource in ("cpu", "memory", "pods"):
        columns[resource.upper()] = _fullness(usage, resource) if usage else "<unknown>"
    columns |= extras
    if wide:
        labels = node["metadata"].get("labels", {})
        columns["ZONE"] = labels.get(ZONE) or NONE
        columns["TAINTS"] = ",".join(taints(node)) or NONE
    return columns


def _fullness(node: NodeUsage, resource: str) -> Styled:
    return _part(resource, node.requested.get(resource, 0), node.allocatable.get(resource, 0))


def _part(resource: str, used: int, room: int) -> Styled:
    part = share(used, room)
    text = f"{amount(resource, used)}/{amount(resource, room)} ({part:.0%})"
    return Styled(text, "attention" if part >= 0.9 else "")
