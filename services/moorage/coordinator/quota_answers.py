"""The Quota API, answered from the leader's copy."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from heapq import nsmallest
from typing import Any

from grpc import StatusCode

from moorage.coordinator.leader import Leader
from moorage.objects.held_room import HeldRoom
from moorage.objects.jobs import GANG_KINDS, JOB_KINDS, gang_kind
from moorage.objects.kueue import Workload
from moorage.objects.run_times import NEVER
from moorage.objects.suspension import is_paused
from moorage.quota.explanation import places_in_line, standing_of, why_without_quota
from moorage.quota.flavors import Mode
from moorage.quota.state import Quota
from moorage.quota.totals import totals_of
from moorage.quota.tree import CohortNode, QueueNode, Tree
from moorage.quota.workload import Flavors, WorkloadInfo
from moorage.runtime.rpc import Refused, handler
from moorage.scheduler.demand import demand_of
from moorage.scheduler.gangs import Gang
from moorage.scheduler.place import Placer
from moorage.scheduler.planner import Planner
from moorage.scheduler.room import NodeRoom
from moorage.scheduler.state import GROWTH, SchedulerState, why_not_ready
from moorage.scheduler.workloads import workload_of
from moorage.v1 import quota_pb2 as pb

_Job = Callable[[Leader], Awaitable[Any]]
_PAGE = 1000
_LARGEST = 2**63 - 1


class QuotaAnswers:
    def __init__(self, between_cycles: Callable[[_Job], Awaitable[Any]]) -> None:
        self._between_cycles = between_cycles

    @handler
    async def GetTree(self, _: pb.GetTreeRequest) -> Any:
        async def job(leader: Leader) -> pb.GetTreeResponse:
            await leader.catch_up()
            return quota_tree(leader.state.quota.tree)

        return await self._between_cycles(job)

    @handler
    async def ExplainWorkload(self, request: pb.ExplainWorkloadRequest) -> Any:
        """The queue service has checked the reference and filled it in."""
        kind, key = request.workload.kind, f"{request.workload.namespace}/{request.workload.name}"

        async def job(leader: Leader) -> pb.ExplainWorkloadResponse:
            await leader.catch_up()
            return explain_workload(leader.state, kind, key)

        return await self._between_cycles(job)

    @handler
    async def EstimateStarts(self, _: pb.EstimateStartsRequest) -> Any:
        raise Refused(StatusCode.UNIMPLEMENTED, "a queue service estimates starts")

    @handler
    async def ListWaiting(self, request: pb.ListWaitingRequest) -> Any:
        async def job(leader: Leader) -> pb.ListWaitingResponse:
            await leader.catch_up()
            return waiting_workloads(leader.state, request.page_token)

        return await self._between_cycles(job)


def waiting_workloads(state: SchedulerState, after: str) -> pb.ListWaitingResponse:
    quota, stored = state.quota, state.cluster.objects(Workload)
    keys = (key for key, each in quota.workloads.items() if key > after and not each.admission)
    page = nsmallest(_PAGE, (key for key in keys if key in stored))
    response = pb.ListWaitingResponse(next_page_token=page[-1] if len(page) == _PAGE else "")
    workloads = [quota.workloads[key] for key in page]
    places = places_in_line(workloads, quota)
    for workload in workloads:
        position, blocked_by = places.get(workload, (0, ""))
        gang = state.gangs.of_workload.get(workload.key)
        had_quota = workload.lacks_room or (gang and gang.retry_at is not None)
        reason = (
            (gang.message if gang and had_quota else "")
            or why_without_quota(workload, quota)
            or (blocked_by and _behind(blocked_by, quota.snapshot.queue_of(workload)))
            or (gang.message if gang else "")
            or "waiting for its turn"
        )
        namespace, _, name = workload.key.partition("/")
        response.workloads.add(namespace=namespace, name=name, position=position, reason=reason)
    return response


def _behind(head: str, queue: QueueNode | None) -> str:
    if queue and queue.backfill not in ("", NEVER):
        return f"behind {head}: it has no room, or could delay that job"
    return f"behind {head} in a StrictFIFO queue"


def quota_tree(tree: Tree) -> pb.GetTreeResponse:
    response, totals = pb.GetTreeResponse(), totals_of(tree)
    rooted = [node for root in tree.roots for node in root.walk()]
    for node in rooted + [node for node in totals if node.cycle]:
        total, borrowed = totals[node], node.borrowed
        entry = response.nodes.add(
            kind=node.kind,
            name=node.name,
            parent=tree.parent_names[node],
            stopped=_why_stopped(node),
            admitted=total.admitted,
            waiting=total.waiting,
        )
        for slot in node.subtree | total.reserved.positive():
            entry.resources.add(
                flavor=slot[0],
                resource=slot[1],
                quota=_capped(node.subtree[slot]),
                reserved=_capped(total.reserved[slot]),
                borrowed=_capped(borrowed[slot]),
                free=_capped(node.free(slot)),
            )
    return response


def _why_stopped(node: CohortNode) -> str:
    if isinstance(node, QueueNode):
        return node.stopped
    return node.cycle and f"cohorts form a cycle: {node.cycle}"


def explain_workload(state: SchedulerState, kind: str, key: str) -> pb.ExplainWorkloadResponse:
    quota = state.quota
    if kind not in GANG_KINDS:
        raise Refused(StatusCode.INVALID_ARGUMENT, f"a {kind} is not a Workload, Job or PodGroup")
    if not state.admits and (given := _kueues_workload(state, kind, key)):
        return _explain_beneath_kueue(state, given)
    if kind != "Workload":
        return _explain_gang(state, kind, key)
    if workload := quota.workloads.get(key):
        room = NodeRoom(Planner(Placer(state), 0))
        response = _explanation(workload, quota, room)
        gang = state.gangs.of_workload.get(key)
        if workload.admission and gang and gang.waiting:
            if more := quota.workloads.get(key + GROWTH):
                response.shortages.extend(_explanation(more, quota, room).shortages)
            response.room = "" if response.shortages else gang.message
        elif gang and gang.retry_at is not None:
            response.room = gang.message
        if workload.admission and gang:
            response.held_back = gang.demand.problem
        response.held_nodes.extend(_held_nodes(gang, state))
        return response
    if state.cluster.find(kind, key):
        return pb.ExplainWorkloadResponse(state="Finished")
    raise Refused(StatusCode.NOT_FOUND, f"{kind} {key} does not exist")


def _kueues_workload(state: SchedulerState, kind: str, key: str) -> Workload | None:
    """Of several, the first that waits."""
    stored, (namespace, _, name) = state.cluster.objects(Workload), key.partition("/")
    if kind == "Workload":
        return stored.get(key)
    owned = [
        each
        for each in stored.values()
        if each.metadata.namespace == namespace
        and any(
            (owner.kind, owner.name) == (kind, name) for owner in each.metadata.owner_references
        )
    ]
    return min(
        owned, key=lambda each: (each.finished, bool(each.admission), each.key), default=None
    )


def _explain_beneath_kueue(state: SchedulerState, given: Workload) -> pb.ExplainWorkloadResponse:
    """Only Kueue knows why it gives no quota, and only Moorage why the pods have no room."""
    response = pb.ExplainWorkloadResponse(
        state="Finished" if given.finished else "Waiting" if given.spec.active else "Inactive",
        local_queue=given.spec.queue_name,
        priority=given.spec.priority or 0,
    )
    if admission := given.admission:
        response.state, response.cluster_queue = "Admitted", admission.cluster_queue
        _add_flavors(response, {each.name: each.flavors for each in admission.pod_set_assignments})
        gangs = (
            state.gangs.by_name.get(("Workload", given.key)),
            state.gangs.of_workload.get(given.key),
        )
        if gang := next((each for each in gangs if each and each.waiting), None):
            response.held_back = why_not_ready(gang)
            response.room = "" if response.held_back else gang.message
    elif not given.finished:
        reason = given.why_no_quota or "it gives no reason"
        response.held_back = f"Kueue has not admitted it: {reason}"
    return response


def _explain_gang(state: SchedulerState, kind: str, key: str) -> pb.ExplainWorkloadResponse:
    name = gang_kind(kind), key
    # Of a LeaderWorkerSet's gangs, the first that waits.
    gangs = (each for each in state.gangs.by_name.values() if each.owner == name)
    gang = state.gangs.by_name.get(name) or min(
        gangs, key=lambda each: (not each.waiting, len(each.key), each.key), default=Gang(*name)
    )
    if not (gang.members or state.cluster.find(kind, key)):
        raise Refused(StatusCode.NOT_FOUND, f"{kind} {key} does not exist")
    demand = demand_of(gang, state)
    if kind in JOB_KINDS and not (demand.queue or demand.together):
        raise Refused(StatusCode.INVALID_ARGUMENT, f"{kind} {key} is in no queue; explain its pods")
    if kind in JOB_KINDS and (job := state.cluster.find(kind, key)) and is_paused(job):
        held_back = "its user has suspended it"
        return pb.ExplainWorkloadResponse(
            state="Inactive", local_queue=demand.queue, held_back=held_back
        )
    if demand.queue and (workload := workload_of(gang, state)):
        return explain_workload(state, "Workload", workload.key)
    response = pb.ExplainWorkloadResponse(state="Waiting", local_queue=demand.queue)
    if demand.is_over and (gang.members or kind in JOB_KINDS):
        response.state = "Finished"
    elif reason := why_not_ready(replace(gang, demand=demand)):
        response.held_back = reason
    elif not demand.queue:
        response.state = "Admitted" if gang.running else "Waiting"
        response.room = gang.message if gang.waiting else ""
        response.held_nodes.extend(_held_nodes(gang, state))
    return response


def _held_nodes(gang: Gang | None, state: SchedulerState) -> list[str]:
    holds = (each.spec for each in state.cluster.objects(HeldRoom).values())
    return [
        node.name for hold in holds if gang and hold.unit == gang.subject for node in hold.nodes
    ]


def _explanation(
    workload: WorkloadInfo, quota: Quota, room: NodeRoom
) -> pb.ExplainWorkloadResponse:
    queue = quota.snapshot.queue_of(workload)
    response = pb.ExplainWorkloadResponse(
        state="Waiting" if workload.active else "Inactive",
        local_queue=workload.queue_name,
        cluster_queue=queue.name if queue else "",
        priority=workload.priority,
        backfill=queue.backfill if queue and queue.backfill != NEVER else "",
    )
    if workload.admission:
        response.state, response.cluster_queue = "Admitted", workload.admission.queue
        _add_flavors(response, workload.admission.flavors)
    elif workload.active:
        standing = standing_of(workload, quota, room)
        response.position, response.waiting = standing.position, standing.waiting
        response.blocked_by, response.held_back = standing.blocked_by, standing.held_back
        if assignment := standing.assignment:
            _add_flavors(response, assignment.flavors)
            response.victims.extend(victim.workload.key for victim in assignment.victims)
            if assignment.mode is Mode.NO_ROOM:
                response.room = "\n".join(room.reasons())
        for shortage in standing.shortages:
            response.shortages.add(
                pod_set=shortage.pod_set,
                flavor=shortage.flavor,
                resource=shortage.resource,
                requested=_capped(shortage.requested),
                free=_capped(shortage.free),
                capacity=_capped(shortage.capacity),
                reason=shortage.reason,
            )
    else:
        response.held_back = why_without_quota(workload, quota)
    return response


def _add_flavors(response: pb.ExplainWorkloadResponse, flavors: Flavors) -> None:
    for pod_set, by_resource in flavors.items():
        for resource, flavor in by_resource.items():
            response.flavors.add(pod_set=pod_set, resource=resource, flavor=flavor)


def _capped(amount: int) -> int:
    return max(0, min(amount, _LARGEST))
