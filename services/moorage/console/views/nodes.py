"""The Cluster view: every node on one map, and one node with what is on it."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from heapq import nlargest
from itertools import islice

import numpy as np

from moorage.cluster.arrays import Ints
from moorage.cluster.node_set import NodeSet
from moorage.cluster.resources import BASIC_LINES
from moorage.cluster.state import Cluster
from moorage.console.cache import ConsoleCache
from moorage.console.views.values import Data, NotFound, amounts, by_interest, seconds_or_zero, use
from moorage.objects.held_room import HeldRoom
from moorage.objects.node import ZONE, Node
from moorage.objects.resources import amounts as read_amounts
from moorage.plugins.gpu_packing import GPUArgs, GPUCounter
from moorage.wording import amount

GPUS = "GPUs"
"""Stands for extended resources and devices together, as the packing plugins count them."""

_MOST_PODS = 500
_MOST_RESOURCES = 32
_NUMBER = re.compile(r"\d+")


def node_map(cache: ConsoleCache, label: str | None, resource: str | None) -> Data:
    """An empty label makes one group. For None, a label and a resource are chosen."""
    cluster, table = cache.cluster, cache.cluster.nodes
    names = table.derived("names for people", lambda: sorted(table.rows, key=_naturally))
    rows = np.array([table.rows[name] for name in names], np.int64)
    gpus, free_gpus, stranded = _gpus(cluster, rows)
    columns = _columns(cluster, names, rows)
    if gpus.any():
        columns = {GPUS: (gpus - free_gpus, gpus), **columns}
    labels = table.derived("values of labels", lambda: _count_values(cluster))
    label = _usual_label(labels, len(names)) if label is None else label
    if resource is None or resource not in columns:
        resource = GPUS if 2 * np.count_nonzero(gpus) > len(names) else "cpu"
    used, total = (column.tolist() for column in columns[resource])

    nodes = [table.node(row) for row in rows.tolist()]
    held = {each.name for hold in cluster.objects(HeldRoom).values() for each in hold.spec.nodes}
    states = [
        _states(cluster, each, lost, each.metadata.name in held)
        for each, lost in zip(nodes, stranded.tolist(), strict=True)
    ]
    members: defaultdict[str | None, list[int]] = defaultdict(list)
    for at, each in enumerate(nodes):
        members[each.metadata.labels.get(label)].append(at)

    def cell(at: int) -> tuple[str, int | None, str, str]:
        percent = _percent(used[at], total[at])
        text = f"{amount(resource, used[at])} of {amount(resource, total[at])}"
        return names[at], percent, text, " ".join(states[at])

    groups = [
        {
            "value": value,
            "use": use(resource, sum(used[at] for at in own), sum(total[at] for at in own)),
            "nodes": list(map(cell, own)),
        }
        for value in sorted(members, key=lambda value: (value is None, _naturally(value or "")))
        for own in [members[value]]
    ]
    is_usable = ~table.cordoned[rows] & (stranded == 0)
    return {
        "by": label,
        "colour": resource,
        "labels": sorted(labels.items(), key=lambda item: (item[1] == len(names), item[0])),
        "resources": [use(name, *map(_sum, column)) for name, column in columns.items()],
        "nodes": len(names),
        "pods": len(cluster.pods),
        "states": Counter(state for own in states for state in own),
        "strandedGPUs": _sum(stranded),
        "freeGPUNodes": int(np.count_nonzero((gpus > 0) & (gpus == free_gpus) & is_usable)),
        "groups": groups,
    }


def node(cache: ConsoleCache, name: str) -> Data:
    cluster = cache.cluster
    if (row := cluster.nodes.rows.get(name)) is None:
        raise NotFound(f"There is no node {name}.")
    found, rows = cluster.nodes.node(row), np.array([row], np.int64)
    stranded = _sum(_gpus(cluster, rows)[2])
    pods, held = cluster.pods_on(name), _held_room(cluster, name)
    return {
        "name": name,
        "states": _states(cluster, found, stranded, bool(held)),
        "held": held,
        "strandedGPUs": stranded,
        "resources": [
            use(resource, _sum(used), _sum(offered))
            for resource, (used, offered) in _columns(cluster, [name], rows).items()
            if used.any() or offered.any()
        ],
        "labels": sorted(found.metadata.labels.items()),
        "taints": list(map(str, found.spec.taints)),
        "podCount": len(pods),
        "pods": [
            {
                "name": key,
                "requests": amounts(pods[key].pod.shape.requests),
                "priority": pods[key].pod.shape.priority,
                "reserved": key in cluster.reserved,
            }
            for key in islice(sorted(pods, key=_naturally), _MOST_PODS)
        ],
        "devices": _devices(cluster, name),
    }


def _held_room(cluster: Cluster, name: str) -> list[Data]:
    return [
        {
            "kind": kind,
            "name": key,
            "holds": amounts(read_amounts(each.requests)) + ["all devices"] * each.devices,
            "start": seconds_or_zero(hold.spec.expected_start),
        }
        for hold in cluster.objects(HeldRoom).values()
        for kind, _, key in [hold.holder.partition(" ")]
        for each in hold.spec.nodes
        if each.name == name
    ]


def _devices(cluster: Cluster, name: str) -> list[Data]:
    holders = defaultdict(list)
    for key, assigned in cluster.pods_on(name).items():
        for claim in assigned.pod.devices:
            for result in claim.result.devices.results:
                holders[result.id].append(key)
    return [
        {
            "driver": device.id[0],
            "name": device.id[2],
            "inUse": device.id in cluster.devices.held,
            "pods": holders[device.id],
        }
        for pool in cluster.devices.local.get(name, {}).values()
        for device in pool.devices
    ]


def _columns(cluster: Cluster, names: list[str], rows: Ints) -> dict[str, tuple[Ints, Ints]]:
    """What is used and what is offered on each node, by resource or by the devices' driver."""
    table, devices = cluster.resources, cluster.devices
    commonest = nlargest(_MOST_RESOURCES, table.others(), key=lambda each: len(each[1]))
    lines = {name: table.line(name) for name in (*BASIC_LINES, *(each[0] for each in commonest))}
    columns = {
        name: (table.requested[line, rows], table.allocatable[line, rows])
        for name, line in lines.items()
        if name == "cpu" or table.allocatable[line].any()
    }
    for at, name in enumerate(names if devices.local else ()):
        for (driver, _), pool in devices.local.get(name, {}).items():
            if driver not in columns:
                columns[driver] = np.zeros_like(rows), np.zeros_like(rows)
            columns[driver][0][at] += devices.held.in_use(pool)
            columns[driver][1][at] += len(pool.devices)
    return {name: columns[name] for name in sorted(columns, key=by_interest)}


def _gpus(cluster: Cluster, rows: Ints) -> tuple[Ints, Ints, Ints]:
    """How many each node has, how many are free, and how many of those are stranded."""
    nodes, counter = NodeSet(cluster, rows), GPUCounter(GPUArgs(), cluster)
    total, free = counter.on(nodes)
    served = np.floor(counter.served(nodes, total) + 1e-9).astype(np.int64)
    return total, free, np.maximum(free - served, 0)


def _states(cluster: Cluster, found: Node, stranded: int, is_held: bool) -> list[str]:
    """A node is wholly free if it takes pods, and has none but those that every node has."""
    owners = (each.pod.shape.owner for each in cluster.pods_on(found.metadata.name).values())
    states = ["stranded"] if stranded else []
    states += ["held"] if is_held else []
    if found.spec.unschedulable:
        states.append("cordoned")
    elif not is_held and all(owner.startswith(("DaemonSet/", "Node/")) for owner in owners):
        states.append("free")
    return states


def _count_values(cluster: Cluster) -> dict[str, int]:
    nodes = filter(None, cluster.nodes.objects)
    pairs = {pair for each in nodes for pair in each.metadata.labels.items()}
    return Counter(key for key, _ in pairs)


def _usual_label(values: Mapping[str, int], nodes: int) -> str:
    """The zone, or else the label that divides the nodes into the fewest groups."""
    dividing = {key: count for key, count in values.items() if 1 < count < nodes}
    return min(dividing, key=lambda key: (key != ZONE, dividing[key], key), default="")


def _percent(used: int, total: int) -> int | None:
    """Only an empty node has 0, and only a full one 100."""
    if not total:
        return None
    return used * 100 // total or int(used > 0)


def _sum(column: Ints) -> int:
    return sum(column.tolist())


def _naturally(name: str) -> str:
    """Sorts rack-2 before rack-10."""
    return _NUMBER.sub(lambda number: number[0].zfill(12), name)
