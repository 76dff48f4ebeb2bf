"""The Quota view: the tree of cohorts, and one queue with its line."""

from heapq import nlargest
from itertools import islice

from moorage.console.cache import ConsoleCache
from moorage.console.views.values import Data, NotFound, by_interest
from moorage.console.views.waiting import describe, waiters
from moorage.coordinator.quota_answers import quota_tree
from moorage.objects.kueue import Workload
from moorage.quota.tree import CohortNode, QueueNode
from moorage.v1 import quota_pb2 as pb
from moorage.wording import amount

_MOST_WORKLOADS, _MOST_EVICTIONS = 200, 20


def tree(cache: ConsoleCache) -> Data:
    """Parents come before their children."""
    quota = cache.state.quota
    entries = {(each.kind, each.name): each for each in quota_tree(quota.tree).nodes}
    stack = [node for node in reversed(quota.tree.parent_names) if node.parent is None]
    shown = []
    while stack:
        node = stack.pop()
        shown.append(_node(node, entries[node.kind, node.name]))
        stack += reversed(node.children)
    return {
        "admits": cache.state.admits,
        "fairSharing": quota.fair_sharing,
        "nodes": shown,
        "evictions": _evictions(cache),
    }


def queue(cache: ConsoleCache, name: str) -> Data:
    state = cache.state
    if (node := state.quota.tree.queues.get(name)) is None:
        raise NotFound(f"There is no ClusterQueue {name}.")
    entries = quota_tree(state.quota.tree).nodes
    entry = next(each for each in entries if (each.kind, each.name) == (node.kind, name))
    line = [
        each
        for each in waiters(cache)
        if each.workload and each.position and state.quota.snapshot.queue_of(each.workload) is node
    ]
    line.sort(key=lambda each: each.position)
    return _node(node, entry) | {
        "strategy": "StrictFIFO" if node.is_strict else "BestEffortFIFO",
        "line": [
            describe(each, state) | {"cause": each.cause, "message": each.message}
            for each in line[:_MOST_WORKLOADS]
        ],
        "running": [
            {
                "name": each.key,
                "priority": each.priority,
                "since": each.held.time / 1e6,
                "holds": [
                    f"{amount(resource, held)} {resource}"
                    for (_, resource), held in sorted(
                        each.held.usage.items(), key=lambda item: by_interest(item[0][1])
                    )
                ],
            }
            for each in islice(reversed(node.admitted), _MOST_WORKLOADS)
        ],
        "evictions": _evictions(cache, name),
    }


def _node(node: CohortNode, entry: pb.QuotaNode) -> Data:
    is_weightless, ratio = node.share()
    resources = sorted(entry.resources, key=lambda each: (by_interest(each.resource), each.flavor))
    return {
        "isQueue": isinstance(node, QueueNode),
        "name": node.name,
        "path": [above.name for above in node.path()][:0:-1],
        "stopped": entry.stopped,
        "admitted": entry.admitted,
        "waiting": entry.waiting,
        "weight": node.weight / 1000,
        "share": None if is_weightless else ratio,
        "resources": [_resource(each) for each in resources],
    }


def _resource(given: pb.ResourceQuota) -> Data:
    """The parts are of a bar as long as its quota, or as its use if that is more."""
    figures = {name: getattr(given, name) for name in ("quota", "reserved", "borrowed", "free")}
    whole = max(given.quota, given.reserved, 1)
    return {
        "flavor": given.flavor,
        "resource": given.resource,
        "ownPart": max(given.reserved - given.borrowed, 0) / whole,
        "borrowedPart": given.borrowed / whole,
        **{name: amount(given.resource, each) for name, each in figures.items()},
    }


def _evictions(cache: ConsoleCache, queue_name: str = "") -> list[Data]:
    quota, found = cache.state.quota, []
    for each in cache.evictions.values():
        workload = quota.workloads.get(each.workload)
        if not each.cluster_queue and workload and (node := quota.snapshot.queue_of(workload)):
            each = each._replace(cluster_queue=node.name)
        if queue_name in ("", each.cluster_queue):
            found.append(each)
    stored = cache.cluster.objects(Workload)
    newest = nlargest(_MOST_EVICTIONS, found)
    return [each._asdict() | {"exists": each.workload in stored} for each in newest]
