"""Answers to questions that only the coordinator's copy of the cluster can settle."""

from bisect import bisect_right
from collections import Counter

import msgspec
from grpc import StatusCode
from msgspec.structs import replace

from moorage.cluster.resources import BASIC_LINES
from moorage.cluster.state import Cluster
from moorage.coordinator.cache import CoordinatorCache
from moorage.coordinator.outlook_message import outlook_message
from moorage.framework.explain import explain
from moorage.objects.gangs import Membership
from moorage.objects.quantity import MOST
from moorage.objects.resource_claims import listed
from moorage.objects.shape import PodInfo, decode_shape, encode_shape
from moorage.runtime.rpc import Refused
from moorage.scheduler.explain.outlook import Outlook, outlook_of
from moorage.scheduler.explain.subjects import waiting_gang
from moorage.scheduler.gangs import Gang
from moorage.scheduler.pod_sets import in_line
from moorage.scheduler.state import SchedulerState
from moorage.v1 import scheduler_pb2 as pb
from moorage.v1.internal_pb2 import JudgeRequest

_USAGE_PAGE = 2000
_NEAREST = 5
_NOT_ADMITTED = "waiting for the admission of its job"


def explanation(
    cache: CoordinatorCache, request: JudgeRequest, now: float | None = None
) -> pb.ExplainResponse:
    if request.node and request.node not in cache.cluster.nodes.rows:
        raise Refused(StatusCode.NOT_FOUND, f"Node {request.node} does not exist")
    gang = _gang_of(cache.state, request)
    pod, is_stored = _pod_of(cache, request, gang)
    found = explain(pod, cache.profiles, is_stored=is_stored)
    joins = request.membership and not request.alone
    refusal = "" if gang else cache.state.controllers.why_refused(_owner_of(request))
    outlook = Outlook(held_back=refusal or _gate_of(cache, request))
    if request.alone or not outlook.held_back:
        outlook = outlook_of(
            cache.state,
            gang if gang and not request.alone else pod,
            now=now,
            is_stored=is_stored,
            joins=msgspec.json.decode(request.membership, type=Membership) if joins else None,
            nearest=request.nearest or _NEAREST,
            node=request.node,
        )
    namespace, _, name = pod.key.partition("/")
    response = pb.ExplainResponse(
        namespace=namespace,
        name=name,
        node=found.node,
        message=found.message,
        devices=[pb.Device(**each) for each in listed(found.devices)],
        outlook=outlook_message(outlook),
    )
    for verdict in found.verdicts:
        response.nodes.add(
            name=verdict.name,
            feasible=not verdict.plugin,
            plugin=verdict.plugin,
            reasons=verdict.reasons,
            scores=verdict.scores,
            total=sum(verdict.scores.values()),
        )
    if found.preemption:
        response.preemption.node = found.preemption.node
        response.preemption.victims.extend(victim.pod.key for victim in found.preemption.victims)
    return response


def waiting_pod_of(state: SchedulerState, request: JudgeRequest) -> str:
    """The key of the pod that stands for a controller, if one waits outside gangs and queues."""
    return "" if _gang_of(state, request) else state.controllers.first_waiting(_owner_of(request))


def _gate_of(cache: CoordinatorCache, request: JudgeRequest) -> str:
    """A pod that is only left to another scheduler has none, since that one does try it."""
    if request.gate or not request.gated:
        return request.gate
    is_ours = not cache.mirror or decode_shape(request.shape).profile in cache.mirror.schedulers
    return _NOT_ADMITTED if is_ours else ""


def _owner_of(request: JudgeRequest) -> tuple[str, str]:
    return request.owner.kind, f"{request.owner.namespace}/{request.owner.name}"


def _gang_of(state: SchedulerState, request: JudgeRequest) -> Gang | None:
    if request.owner.kind:
        return waiting_gang(state, *_owner_of(request))
    return waiting_gang(state, "Pod", request.key) if request.stored else None


def _pod_of(
    cache: CoordinatorCache, request: JudgeRequest, gang: Gang | None
) -> tuple[PodInfo, bool]:
    """With whether it is stored. A gang's first waiting pod stands for its owner."""
    if gang and request.owner.kind:
        return in_line(gang.waiting.values())[0].info(), True
    if not request.shape:
        problem = f"{request.owner.kind} {request.key} has no pod that waits"
        raise Refused(StatusCode.INVALID_ARGUMENT, problem)
    shape, profiles = decode_shape(request.shape), cache.profiles.config.profiles
    if cache.mirror and shape.profile not in (*profiles, *cache.mirror.schedulers):
        # Another scheduler's pod is judged as if it were Moorage's.
        shape = decode_shape(encode_shape(replace(shape, profile=next(iter(profiles)))))
    return PodInfo(request.key, "", shape), request.stored


def usage(cluster: Cluster, after: str) -> pb.ListUsageResponse:
    nodes, resources = cluster.nodes, cluster.resources
    names = nodes.derived("sorted names", lambda: sorted(nodes.rows))
    start = bisect_right(names, after)
    page = names[start : start + _USAGE_PAGE]
    response = pb.ListUsageResponse(
        next_page_token=page[-1] if names[start + _USAGE_PAGE :][:1] else ""
    )
    rows = [nodes.rows[name] for name in page]
    offers: dict[int, dict[str, int]] = {row: {} for row in rows}
    holds: dict[int, dict[str, int]] = {row: {} for row in rows}
    for resource, line in BASIC_LINES.items():
        columns = (
            table[line, rows].tolist() for table in (resources.allocatable, resources.requested)
        )
        for row, offered, held in zip(rows, *columns, strict=True):
            if offered or held:
                offers[row][resource], holds[row][resource] = offered, held
    for resource, offered_on, held_on in resources.others():
        for row in (offers.keys() & offered_on.keys()) | (offers.keys() & held_on.keys()):
            offers[row][resource] = offered_on.get(row, 0)
            holds[row][resource] = min(held_on.get(row, 0), MOST)
    for name, row in zip(page, rows, strict=True):
        devices, in_use = Counter[str](), Counter[str]()
        for (driver, _), pool in cluster.devices.local.get(name, {}).items():
            devices[driver] += len(pool.devices)
            in_use[driver] += cluster.devices.held.in_use(pool)
        response.nodes.add(
            name=name,
            devices=+devices,
            devices_in_use=+in_use,
            allocatable=offers[row],
            requested=holds[row],
        )
    return response
