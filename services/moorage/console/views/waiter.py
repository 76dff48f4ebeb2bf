"""One pod or job: where it stands, what each node says of it, and what has happened to it."""

from contextlib import suppress
from itertools import islice

from moorage.console.cache import ConsoleCache
from moorage.console.settings import ConsoleSettings
from moorage.console.views.values import Data, NotFound, amounts, seconds_or_zero, trace_url
from moorage.console.views.waiting import describe, place_among_pods, waiters
from moorage.coordinator import answers
from moorage.coordinator.quota_answers import explain_workload
from moorage.objects.held_room import HeldRoom
from moorage.queue.views import progress
from moorage.runtime.questions import ask_about_stored
from moorage.runtime.rpc import Refused
from moorage.scheduler.gangs import Gang
from moorage.store import queues
from moorage.store.reading import StoredPod, read_pods
from moorage.v1 import quota_pb2
from moorage.v1.internal_pb2 import JudgeRequest
from moorage.wording import amount

_MOST_PODS, _NEAREST = 100, 50


async def pod(cache: ConsoleCache, key: str, node: str, settings: ConsoleSettings) -> Data:
    """`node` is one whose verdict is wanted in place of the nearest ones'."""
    if (stored := (await read_pods(cache.store, [key])).pods.get(key)) is None:
        raise NotFound(f"There is no pod {key}. It may have been deleted or preempted.")
    record, binding = stored.record, stored.binding
    shape, history = record.info().shape, await _progress(cache, stored, settings)
    # The log may have moved on while the store was read.
    cache.observe()
    gang = cache.state.gangs.of_pod.get(key)
    waits = not (binding or record.finished)
    is_in_line = waits and key in cache.unplaced and not (record.gang or record.is_gated)
    state = "Waiting" if not binding else "Reserved" if binding.reserved else "Bound"
    return {
        "kind": "Pod",
        "name": key,
        "state": record.finished or state,
        "waits": waits,
        "node": binding and binding.node,
        "asks": amounts(shape.requests),
        "priority": shape.priority,
        "since": record.created,
        "message": stored.history.message if waits and stored.history else "",
        "job": f"{gang.kind}/{gang.key}" if gang and gang.kind != "Pod" else "",
        "standing": _standing(cache, gang) if gang and record.gang else None,
        "hold": _hold(cache, key) if waits else None,
        "place": place_among_pods(cache, record) if is_in_line else None,
        "progress": history,
        "outlook": _outlook(cache, stored, node) if waits else None,
    }


async def job(cache: ConsoleCache, name: str, node: str, settings: ConsoleSettings) -> Data:
    """`name` is a gang's kind and key, or a Workload's."""
    state, (kind, _, key) = cache.state, name.partition("/")
    gang = state.gangs.by_name.get((kind, key))
    if gang is None and kind == "Workload":
        gang = state.gangs.of_workload.get(key)
    if gang is None and not (kind == "Workload" and cache.cluster.find(kind, key)):
        missing = f"{kind} {key}" if key else f"job {name}"
        raise NotFound(f"There is no {missing}. It may have been deleted.")
    gang = gang or Gang(kind, key, workloads={key})
    standing = _standing(cache, gang)
    waiter = next((w for w in waiters(cache) if (w.kind, w.key) == (gang.kind, gang.key)), None)
    running = "Finished" if gang.demand.is_over else "Running"
    shown: Data = {
        "kind": gang.kind,
        "name": gang.key,
        "state": standing["state"] if standing else running,
        "waits": waiter is not None,
        "standing": standing,
        "podCount": len(gang.members),
        "members": [
            {"name": each, "node": on_node and on_node.node, "finished": record.finished}
            for each, record in islice(gang.members.items(), _MOST_PODS)
            for on_node in [cache.cluster.pods.get(each)]
        ],
    }
    if waiter:
        shown |= describe(waiter, state) | {"message": waiter.message}
        if shown["state"] != "Inactive":
            shown["state"] = "Evicted" if shown["eviction"] else "Waiting"
    first = waiter.first.record.key if waiter and waiter.first else next(iter(gang.members), "")
    if stored := (await read_pods(cache.store, [first])).pods.get(first):
        shown["progress"] = await _progress(cache, stored, settings)
        cache.observe()
        shown["outlook"] = _outlook(cache, stored, node) if waiter else None
    return shown


async def _progress(cache: ConsoleCache, stored: StoredPod, settings: ConsoleSettings) -> Data:
    place = await queues.place_of(cache.store, stored.record.ticket)
    found = progress(stored, place, cache.profiles.config)
    return {
        "pod": stored.record.key,
        "wakesOn": list(found.wakes_on),
        "traceId": found.trace_id,
        "traceUrl": trace_url(settings.jaeger_url, found.trace_id),
        "moves": [
            {"at": move.time.ToMicroseconds() / 1e6, "to": move.to, "cause": move.cause}
            for move in reversed(found.moves)
        ],
    }


def _hold(cache: ConsoleCache, key: str) -> Data | None:
    """The room that is held for a lone pod."""
    for hold in cache.cluster.objects(HeldRoom).values():
        if hold.spec.unit == key:
            nodes = [each.name for each in hold.spec.nodes]
            return {"nodes": nodes, "start": seconds_or_zero(hold.spec.expected_start)}
    return None


def _standing(cache: ConsoleCache, gang: Gang) -> Data | None:
    """None for pods that are neither in a queue nor placed together."""
    kind, key = ("Workload", min(gang.workloads)) if gang.workloads else gang.owner
    with suppress(Refused):
        found = explain_workload(cache.state, kind, key)
        return {
            "name": f"{kind}/{key}",
            "state": found.state,
            "backfill": found.backfill,
            "heldNodes": list(found.held_nodes),
            "clusterQueue": found.cluster_queue,
            "position": found.position,
            "waiting": found.waiting,
            "blockedBy": found.blocked_by,
            "flavors": sorted({each.flavor for each in found.flavors}),
            "victims": list(found.victims),
            "shortages": list(map(_shortage, found.shortages)),
        }
    return None


def _shortage(given: quota_pb2.Shortage) -> Data:
    figures = {
        "requested": given.requested,
        "free": given.free,
        "missing": given.requested - given.free,
    }
    return {
        "podSet": given.pod_set,
        "flavor": given.flavor,
        "resource": given.resource,
        "reason": given.reason,
        **{name: amount(given.resource, each) for name, each in figures.items()},
    }


def _outlook(cache: ConsoleCache, stored: StoredPod, node: str) -> Data:
    """What the nodes say of the pod, or of its gang if it waits in one."""
    is_known = node in cache.cluster.nodes.rows
    request = JudgeRequest(nearest=_NEAREST, node=node if is_known else "")
    ask_about_stored(stored, request)
    found = answers.explanation(cache, request, cache.now).outlook
    return {
        "heldBack": found.held_back,
        "unknownNode": "" if is_known else node,
        "nodeCount": len(cache.cluster.nodes),
        "needed": found.needed,
        "fitting": found.fitting,
        "domain": found.domain,
        "nodes": list(found.nodes),
        "victims": list(found.victims),
        "quotaVictims": list(found.quota_victims),
        "isCutShort": found.cut_short,
        "fixes": [
            {
                "changes": [change.text for change in fix.changes],
                "nodes": list(fix.nodes),
                "victims": list(fix.victims),
            }
            for fix in found.fixes
        ],
        "rules": [{"text": r.text, "nodes": r.nodes, "only": r.only} for r in found.rules],
        "nearest": [
            {"name": each.name, "causes": [cause.text for cause in each.causes]}
            for each in found.nearest
        ],
    }
