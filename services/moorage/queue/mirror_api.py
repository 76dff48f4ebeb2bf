"""The bridge's API. protos/moorage/v1/mirror.proto says what each call promises."""

from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
from grpc import StatusCode
from msgspec.structs import replace

from moorage.objects import admission
from moorage.objects.errors import InvalidInput
from moorage.objects.gangs import Owned
from moorage.objects.meta import Object
from moorage.objects.pod import Pod
from moorage.queue.decoding import item_of, key_for, kind_named, require_few
from moorage.runtime.rpc import Refused, answering, handler
from moorage.store import bind_requests, copying, keys, log, mirror, records
from moorage.store.bind_requests import (
    BIND_REQUEST_KIND,
    BindResult,
    PodOnNode,
    decode_bind_request,
)
from moorage.store.configuration import read_config
from moorage.store.connection import Connection
from moorage.store.mirror import MIRROR_KIND, Mirror, OtherContents, TermOver
from moorage.store.pacing import paced
from moorage.store.reading import PAGE, read_pods
from moorage.store.records import LogChange, ObjectChange, PodChange
from moorage.v1 import mirror_pb2 as pb

_decode_owned = msgspec.json.Decoder(Owned).decode


class MirrorApi:
    def __init__(self, store: Connection) -> None:
        self._store = store

    @handler
    async def Lead(self, request: pb.LeadRequest) -> pb.LeadResponse:
        response = pb.LeadResponse(leads=True, seconds=mirror.TERM_SECONDS)
        with _term_refusals():
            if request.renew:
                await mirror.renew_term(self._store, request.term.id, response.seconds)
                return response
            optional = [*map(kind_named, request.optional_kinds)]
            response.applied_kinds.extend(await mirror.applied_kinds(self._store, optional))
            response.withheld_kinds.extend(mirror.withheld_kinds(optional, response.applied_kinds))
            kinds = [k for k in map(kind_named, request.kinds) if k not in response.withheld_kinds]
            schedulers, term = tuple(request.schedulers), request.term.id
            wanted = Mirror(request.cluster, tuple(kinds), schedulers, request.kueue_runs, term)
            wanted = replace(wanted, writable_kinds=tuple(request.writable_kinds))
            response.leads = await mirror.begin_term(self._store, wanted)
        return response

    @handler
    async def Resign(self, term: pb.Term) -> pb.ResignResponse:
        with _term_refusals():
            await mirror.renew_term(self._store, term.id, 0)
        return pb.ResignResponse()

    @handler
    async def Inventory(self, request: pb.InventoryRequest) -> pb.InventoryResponse:
        with _term_refusals():
            await mirror.read_in_term(self._store, request.term.id)
        table = keys.table_of(kind_named(request.kind))
        cursor, page = await self._store.scan(table, int(request.page_token or 0), PAGE)
        return pb.InventoryResponse(keys=page.keys(), next_page_token=str(cursor or ""))

    @handler
    async def Put(self, request: pb.PutRequest) -> pb.PutResponse:
        require_few(len(request.manifests) + len(request.deleted))
        response = pb.PutResponse()
        objects = await paced(_readable(request.manifests, response))
        gone = [key_for(reference) for reference in request.deleted]
        owned = {key: _decode_owned(each) for key, each in request.owned.items()}
        with _term_refusals():
            await copying.copy(self._store, request.term.id, objects, gone, owned)
        return response

    @handler
    async def Open(self, term: pb.Term) -> pb.OpenResponse:
        with _term_refusals():
            await mirror.open_term(self._store, term.id)
        return pb.OpenResponse()

    @handler
    async def Report(self, request: pb.ReportRequest) -> pb.ReportResponse:
        require_few(len(request.results))
        results = {e.request_id: BindResult(set(e.bound), e.message) for e in request.results}
        with _term_refusals():
            config = await read_config(self._store)
            await bind_requests.end(self._store, request.term.id, results, config)
        return pb.ReportResponse()

    async def Follow(self, term: pb.Term, context: Any) -> AsyncIterator[pb.FollowResponse]:
        async with answering(context):
            with _term_refusals():
                async for changes in self._changes(term.id):
                    response = _response(changes)
                    if response.bind_requests or response.failures:
                        yield response

    async def _changes(self, term: str) -> AsyncIterator[list[LogChange]]:
        store, position = self._store, await log.head(self._store)
        await mirror.read_in_term(store, term)
        standing = [
            ObjectChange(BIND_REQUEST_KIND, key, records.decode_stored(stored))
            async for page in log.pages(store, keys.objects(BIND_REQUEST_KIND))
            for key, stored in page.items()
        ]
        standing.sort(key=lambda change: change.key)
        for start in range(0, len(standing), PAGE):
            yield [*standing[start : start + PAGE]]
        async for page in log.pages(store, keys.HISTORIES):
            yield [
                PodChange(
                    "failed", pod.record, None, said.reason, said.message, additions=said.additions
                )
                for pod in (await read_pods(store, [*page])).pods.values()
                if (said := pod.history) and not (pod.binding or pod.record.finished)
            ]
        while True:
            for entry in await log.entries_after(store, position, wait=True):
                position, changes = position._replace(revision=entry.revision), entry.changes()
                if isinstance(changes[0], ObjectChange) and changes[0].kind == MIRROR_KIND:
                    await mirror.read_in_term(store, term)
                yield changes


@contextmanager
def _term_refusals() -> Iterator[None]:
    try:
        yield
    except TermOver as error:
        raise Refused(StatusCode.ABORTED, str(error)) from None
    except OtherContents as error:
        raise Refused(StatusCode.FAILED_PRECONDITION, str(error)) from None


def _readable(manifests: Iterable[bytes], response: pb.PutResponse) -> Iterator[Object]:
    for index, manifest in enumerate(manifests):
        try:
            obj = item_of(manifest.decode(), index, lambda _: None)
            if isinstance(obj, Object):
                yield admission.admit(obj, {}, {}) if isinstance(obj, Pod) else obj
        except (InvalidInput, Refused) as error:
            response.problems[index] = str(error)


def _response(changes: Iterable[LogChange]) -> pb.FollowResponse:
    response = pb.FollowResponse()
    for change in changes:
        if isinstance(change, PodChange):
            # The API server itself says so on a pod that has gates.
            if change.reason and not change.record.is_gated:
                response.failures.add(
                    pod=_reference(change.record),
                    reason=change.reason,
                    message=change.message,
                    additions=_encoded(change.additions),
                )
        elif change.kind == BIND_REQUEST_KIND and change.stored:
            found = decode_bind_request(change.stored.manifest)
            request = response.bind_requests.add(id=found.id, volume_seconds=found.volume_seconds)
            request.volumes.extend(map(bytes, found.volumes))
            request.stranded.extend(map(bytes, found.stranded))
            request.device_seconds = found.device_seconds
            for each in found.pods:
                request.assignments.add(
                    pod=_reference(each),
                    node=each.node,
                    additions=_encoded(each.additions),
                    devices=_encoded(each.devices),
                )
            for each in found.victims:
                request.victims.add(
                    pod=_reference(each),
                    node=each.node,
                    preemptor=each.preemptor,
                    is_in_gang=each.is_in_gang,
                )
    return response


def _encoded(value: object) -> bytes:
    return records.encode(value) if value else b""


def _reference(pod: PodOnNode | records.PodRecord) -> pb.PodReference:
    namespace, _, name = pod.key.partition("/")
    return pb.PodReference(namespace=namespace, name=name, uid=pod.uid)
