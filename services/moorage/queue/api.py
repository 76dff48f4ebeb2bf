"""The public API. protos/moorage/v1/scheduler.proto says what each call promises."""

from collections import Counter
from collections.abc import AsyncIterator
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from moorage.controllers import template_pod
from moorage.controllers.jobs import pods_at_work
from moorage.objects.controllers import Controller, Job
from moorage.objects.errors import InvalidInput, InvalidObject
from moorage.objects.gangs import membership_of
from moorage.objects.jobs import GANG_KINDS
from moorage.objects.kinds import KINDS, key_of
from moorage.objects.pod import Pod
from moorage.objects.selectors import parse_selector
from moorage.objects.shape import encode_shape, shape_of
from moorage.queue.decoding import checked_namespace, item_of, items_of, key_for, require_few
from moorage.queue.leader_link import LeaderLink
from moorage.queue.log_tail import LogTail
from moorage.queue.reads import Reads, not_found
from moorage.queue.views import LISTED_MESSAGE
from moorage.queue.watching import outcome_of, watch
from moorage.runtime.host import Host
from moorage.runtime.questions import ask_about_stored
from moorage.runtime.rpc import answering, handler
from moorage.store import intake
from moorage.store.decode_cache import DecodeCache
from moorage.store.keys import PodQueue
from moorage.store.pacing import paced
from moorage.store.reading import load_stored, read
from moorage.store.writing import why_gated
from moorage.telemetry.forcing import ALWAYS, request_in
from moorage.telemetry.queue_metrics import incoming_pods
from moorage.v1 import scheduler_pb2 as pb
from moorage.v1.internal_pb2 import JudgeRequest
from moorage.v1.internal_pb2_grpc import CoordinatorStub

_ACTIONS = {
    "created": pb.Applied.CREATED,
    "configured": pb.Applied.CONFIGURED,
    "unchanged": pb.Applied.UNCHANGED,
}
_POD_EVENTS = {"created": "PodAdd", "configured": "UnscheduledPodUpdate"}
_MAX_WARNINGS = 100


class Api(Reads):
    def __init__(self, host: Host, tail: LogTail, leader: LeaderLink) -> None:
        super().__init__(host.store, host.settings.jaeger_url)
        self._coordinator = partial(leader.stub, CoordinatorStub)
        self._tail = tail
        self._decode_cache = DecodeCache()
        self._incoming = incoming_pods(host.metrics)

    async def Apply(self, request: pb.ApplyRequest, context: Any) -> pb.ApplyResponse:
        caller = request_in(dict(context.invocation_metadata()).get("traceparent", ""))
        async with answering(context):
            return await self._apply(request, caller or (ALWAYS if request.trace else ""))

    async def _apply(self, request: pb.ApplyRequest, trace: str) -> pb.ApplyResponse:
        require_few(len(request.objects) + len(request.manifests))
        warnings: list[str] = []
        decoded = await paced(
            items_of([*request.objects, *request.manifests], warnings.append, self._decode_cache)
        )
        items, caches = [item for item, _ in decoded], [cache for _, cache in decoded]
        results, revision = await intake.apply(self._store, items, caches=caches, trace=trace)

        response = pb.ApplyResponse(revision=revision, warnings=warnings[:_MAX_WARNINGS])
        add, queued = response.results.add, Counter[tuple[str, str]]()
        for result in results:
            action, pod = result.action, result.pod
            namespace, _, name = result.key.rpartition("/")
            if pod:
                pod.message = pod.message[:LISTED_MESSAGE]
            outcome = outcome_of(pod) if pod else {}
            add(
                kind=result.kind,
                namespace=namespace,
                name=name,
                uid=result.uid,
                action=_ACTIONS[action],
                **outcome,
            )
            if pod and action in _POD_EVENTS and not (pod.binding or pod.record.finished):
                queued[PodQueue.GATED if pod.reason else PodQueue.ACTIVE, _POD_EVENTS[action]] += 1
        for labels, count in queued.items():
            self._incoming.labels(*labels).inc(count)
        return response

    @handler
    async def Delete(self, request: pb.DeleteRequest) -> pb.DeleteResponse:
        require_few(len(request.objects))
        references = [key_for(reference) for reference in request.objects]
        return pb.DeleteResponse(found=await intake.delete(self._store, references))

    @handler
    async def Finish(self, request: pb.FinishRequest) -> pb.FinishResponse:
        def finished(pod: Pod) -> Pod:
            phase = "Failed" if request.failed else "Succeeded"
            return pod if pod.finished else replace(pod, status=replace(pod.status, phase=phase))

        key = key_of("Pod", checked_namespace(request.namespace), request.name)
        if not await intake.change_pod(self._store, key, finished):
            raise not_found("Pod", key)
        return pb.FinishResponse()

    async def Watch(
        self, request: pb.WatchRequest, context: Any
    ) -> AsyncIterator[pb.WatchResponse]:
        revision = request.revision if request.HasField("revision") else None
        async with answering(context):
            namespace = checked_namespace(request.namespace)
            selector = parse_selector(request.label_selector)
            async for response in watch(self._store, self._tail, revision, namespace, selector):
                yield response

    @handler
    async def Sync(self, request: pb.SyncRequest) -> Any:
        return await (await self._coordinator()).Sync(request)

    @handler
    async def ListUsage(self, request: pb.ListUsageRequest) -> Any:
        return await (await self._coordinator()).ListUsage(request)

    @handler
    async def Explain(self, request: pb.ExplainRequest) -> Any:
        question = JudgeRequest(alone=request.alone, nearest=request.nearest, node=request.node)
        which = request.WhichOneof("pod")
        if which is None:
            raise InvalidInput("pod: give a stored pod, an object or a manifest")
        if which != "stored":
            await self._ask_about(item_of(getattr(request, which), 0, lambda _: None), question)
            return await (await self._coordinator()).Explain(question)
        request.stored.kind = request.stored.kind or "Pod"
        kind, question.key = key_for(request.stored)
        if kind == "Pod":
            ask_about_stored(await self._pod(question.key), question)
            return await (await self._coordinator()).Explain(question)
        stored = (await read(self._store, [(kind, question.key)])).objects.get((kind, question.key))
        if stored is None:
            raise not_found(kind, question.key)
        question.owner.kind = kind
        question.owner.namespace, _, question.owner.name = question.key.rpartition("/")
        subject = load_stored(kind, stored) if kind in KINDS else None
        if isinstance(subject, Controller) or kind not in GANG_KINDS:
            await self._ask_about(subject, question)
        return await (await self._coordinator()).Explain(question)

    async def _ask_about(self, subject: object, question: JudgeRequest) -> None:
        """Fills in the pod that a manifest, or a controller's template, stands for."""
        pod = await intake.admitted(self._store, _pod_for(subject))
        question.key, question.gate = pod.key, why_gated(pod)
        question.gated = bool(question.gate)
        question.shape = encode_shape(replace(shape_of(pod), node_name=pod.spec.node_name))
        if (joins := membership_of(pod)) and joins.queue:
            if isinstance(subject, Job) and joins.kind == "Job":
                joins = replace(joins, size=pods_at_work(subject, 0, 0))
            question.membership = msgspec.json.encode(joins)


def _pod_for(subject: object) -> Pod:
    if isinstance(subject, Pod):
        return subject
    if isinstance(subject, Controller):
        return template_pod(subject)
    name = getattr(subject, "subject", "the configuration")
    raise InvalidObject(name, "kind", "only a pod or a controller can be explained")
