"""Turns the API's messages into plain values."""

from datetime import UTC

from moorage.client import values
from moorage.v1 import scheduler_pb2 as api

_ACTIONS: dict[int, values.Action] = {
    api.Applied.CREATED: "created",
    api.Applied.CONFIGURED: "configured",
    api.Applied.UNCHANGED: "unchanged",
}


def applied(message: api.Applied) -> values.Applied:
    state: values.PodState | None
    match message.WhichOneof("outcome"):
        case "bound":
            state = values.Bound(message.bound.node)
        case "pending":
            state = _pending(message.pending)
        case "finished":
            state = values.Finished()
        case _:
            state = values.Queued() if message.kind == "Pod" else None
    action = _ACTIONS[message.action]
    return values.Applied(message.kind, message.namespace, message.name, message.uid, action, state)


def pod_events(message: api.WatchResponse) -> list[values.PodEvent]:
    return [event for event in map(_pod_event, message.events) if event]


def _pod_event(message: api.PodEvent) -> values.PodEvent | None:
    """Converts an event. Returns None for a kind of event that only a newer server knows."""
    state: values.PodState
    match message.WhichOneof("event"):
        case "queued":
            state = values.Queued()
        case "bound":
            state = values.Bound(message.bound.node)
        case "pending":
            state = _pending(message.pending)
        case "evicted":
            evicted = message.evicted
            state = values.Evicted(evicted.node, evicted.preemptor or None, evicted.replaced)
        case "deleted":
            state = values.Deleted()
        case "finished":
            state = values.Finished()
        case _:
            return None
    return values.PodEvent(message.namespace, message.name, message.uid, state)


def explanation(message: api.ExplainResponse) -> values.Explanation:
    preemption = values.Preemption(message.preemption.node, list(message.preemption.victims))
    return values.Explanation(
        namespace=message.namespace,
        name=message.name,
        node=message.node or None,
        message=message.message or None,
        nodes=[_verdict(node) for node in message.nodes],
        preemption=preemption if message.HasField("preemption") else None,
        devices=[*map(device, message.devices)],
        outlook=_outlook(message.outlook) if message.HasField("outlook") else None,
    )


def _outlook(message: api.Outlook) -> values.Outlook:
    def cause(c: api.Cause) -> values.Cause:
        return values.Cause(c.plugin, c.code, c.subject, c.wanted, c.found, list(c.pods), c.text)

    def fix(each: api.Fix) -> values.Fix:
        changes = [values.Change(c.action, c.subject, c.old, c.new, c.text) for c in each.changes]
        return values.Fix(changes, list(each.nodes), list(each.victims))

    return values.Outlook(
        gang=message.gang or None,
        workload=message.workload or None,
        flavors=list(message.flavors),
        needed=message.needed,
        fitting=message.fitting,
        domain=message.domain or None,
        nodes=list(message.nodes),
        victims=list(message.victims),
        held_back=message.held_back or None,
        message=message.message or None,
        rules=[
            values.FailedRule(r.plugin, r.code, r.subject, r.nodes, r.only, r.text)
            for r in message.rules
        ],
        nearest=[values.NearNode(n.name, [*map(cause, n.causes)]) for n in message.nearest],
        fixes=[*map(fix, message.fixes)],
        cut_short=message.cut_short,
        sample=message.sample or None,
        quota_victims=list(message.quota_victims),
    )


def node_usage(message: api.NodeUsage) -> values.NodeUsage:
    return values.NodeUsage(
        message.name,
        dict(message.allocatable),
        dict(message.requested),
        dict(message.devices),
        dict(message.devices_in_use),
    )


def device(message: api.Device) -> values.Device:
    names = message.request, message.driver, message.pool, message.device
    return values.Device(message.claim or None, *names)


def queue(message: api.Queue) -> values.Queue:
    return values.Queue(message.name, message.size, [progress(pod) for pod in message.pods])


def progress(message: api.PodProgress) -> values.PodProgress:
    return values.PodProgress(
        namespace=message.namespace,
        name=message.name,
        queue=message.queue or None,
        position=message.position,
        priority=message.priority,
        attempts=message.attempts,
        pending=_pending(message.pending) if message.HasField("pending") else None,
        rejected_by=list(message.rejected_by),
        wakes_on=list(message.wakes_on),
        next_try=message.next_try.ToDatetime(UTC) if message.HasField("next_try") else None,
        moves=[values.Move(m.time.ToDatetime(UTC), m.to, m.cause) for m in message.moves],
        trace_id=message.trace_id or None,
        trace_url=message.trace_url or None,
    )


def _pending(message: api.Pending) -> values.Pending:
    return values.Pending(message.reason, message.message)


def _verdict(message: api.NodeVerdict) -> values.NodeVerdict:
    return values.NodeVerdict(
        name=message.name,
        feasible=message.feasible,
        plugin=message.plugin or None,
        reasons=list(message.reasons),
        scores=dict(sorted(message.scores.items())),
        total=message.total,
    )
