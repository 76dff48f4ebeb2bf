"""Lets `moorage status` and `moorage check` look at a worker's or a coordinator's copy."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from functools import partial
from time import perf_counter
from typing import Any, TypeVar

from grpc import StatusCode

from moorage.cluster.audit import audit_node, audit_tally
from moorage.config.load import default_config
from moorage.objects.kinds import KINDS
from moorage.objects.shape import PodInfo, encode_shape
from moorage.plugins.registry import catalog
from moorage.runtime.cache import Cache
from moorage.runtime.host import Host
from moorage.runtime.rpc import Refused, answering, handler
from moorage.store import keys, records
from moorage.store.audit import STEP, LaterChanges, Step, steps_of
from moorage.store.configuration import CONFIG_KEY, CONFIG_KIND, decode_config
from moorage.store.reading import load_stored, read_fields
from moorage.v1 import inspection_pb2 as pb
from moorage.v1.inspection_pb2_grpc import add_InspectionServicer_to_server
from moorage.v1.maintenance_pb2 import CheckRequest, CheckResponse

INSPECTION = "moorage.v1.Inspection"

Item = TypeVar("Item")
Look = Callable[[Callable[[], Any]], Awaitable[Any]]
"""Runs a function at a moment when the copy holds nothing that the store does not."""

_SECONDS_A_STEP = 0.01


class Inspection:
    """The gRPC service that compares a copy with the store.

    A check never moves the copy on, and leaves out what changed between the two readings.
    """

    def __init__(self, host: Host, copy: Callable[[], Cache | None]) -> None:
        """`copy` gives None while the service loads."""
        self._copy = copy
        add_InspectionServicer_to_server(self, host.server)  # type: ignore[arg-type]

    @handler
    async def Describe(self, _: pb.DescribeRequest) -> pb.DescribeResponse:
        if (copy := self._copy()) is None:
            return pb.DescribeResponse()
        (epoch, revision), nodes = copy.position, len(copy.cluster.nodes)
        return pb.DescribeResponse(loaded=True, epoch=epoch, revision=revision, nodes=nodes)

    async def Check(self, _: CheckRequest, context: Any) -> AsyncIterator[CheckResponse]:
        async with answering(context):
            if (copy := self._copy()) is None:
                raise Refused(StatusCode.ABORTED, "it has not loaded a copy yet")
            async for step in self.steps(copy, partial(self._look, copy)):
                yield CheckResponse(**step._asdict())

    async def steps(self, copy: Cache, look: Look) -> AsyncIterator[Step]:
        cluster, changes = copy.cluster, LaterChanges(copy.store, copy.position)
        for kind in (CONFIG_KIND, *KINDS):
            async for names in _names_in_either(copy, kind):
                yield await _compare(copy, look, changes, kind, names)
        async for step in recount(look, cluster.nodes.rows, partial(audit_node, cluster)):
            yield step
        async for step in recount(look, cluster.pod_index.tallies(), partial(audit_tally, cluster)):
            yield step

    async def when_quiet(self, read: Callable[[], Item]) -> Item:
        await asyncio.sleep(0)
        return read()

    async def _look(self, copy: Cache, read: Callable[[], Item]) -> Item:
        def checked() -> Item:
            if self._copy() is not copy:
                raise Refused(StatusCode.ABORTED, "it loaded a new copy meanwhile")
            return read()

        return await self.when_quiet(checked)


async def recount(
    look: Look, items: Iterable[Item], audit: Callable[[Item], Iterable[str]]
) -> AsyncIterator[Step]:
    """Audits the items in short steps. An item may be gone by its turn."""
    left = list(items)

    def some() -> Step:
        findings: list[str] = []
        before, deadline = len(left), perf_counter() + _SECONDS_A_STEP
        while left and perf_counter() < deadline:
            findings += audit(left.pop())
        return Step(findings, before - len(left))

    while left:
        yield await look(some)


async def _names_in_either(copy: Cache, kind: str) -> AsyncIterator[list[str]]:
    unseen, table = set(_held_names(copy, kind)), keys.objects(kind)
    async for page in steps_of(copy.store, keys.BINDINGS if kind == "Pod" else table):
        unseen -= page.keys()
        if names := [key for key in page if kind == "Pod" or _should_hold(copy, kind, key)]:
            yield names
    while unseen:
        yield [unseen.pop() for _ in range(min(STEP, len(unseen)))]


async def _compare(
    copy: Cache, look: Look, changes: LaterChanges, kind: str, names: Sequence[str]
) -> Step:
    revision, held = await look(
        lambda: (copy.position.revision, [_held(copy, kind, key) for key in names])
    )
    tables = (keys.RECORDS, keys.BINDINGS) if kind == "Pod" else (keys.objects(kind),)
    stored = await read_fields(copy.store, dict.fromkeys(tables, names))
    await changes.follow()
    findings, skipped = [], 0
    for key, have, *values in zip(names, held, *stored, strict=True):
        if changes.has(kind, key, after=revision):
            skipped += 1
        elif kind == "Pod":
            findings += [f"Pod {key}: {each}" for each in _pod_differences(copy, have, *values)]
        elif have != (want := _wanted(copy, kind, key, *values)):
            problem = "is missing" if not have else "differs" if want else "should not be held"
            findings.append(f"{kind} {key}: {problem}")
    return Step(findings, len(names) - skipped, skipped)


def _should_hold(copy: Cache, kind: str, key: str) -> bool:
    return kind == CONFIG_KIND or copy.holds_object(kind, key)


def _held_names(copy: Cache, kind: str) -> Iterable[str]:
    cluster = copy.cluster
    if kind == CONFIG_KIND:
        # Unless one is stored, a mirror's follows from its bridge's flags.
        return [] if copy.mirror else [CONFIG_KEY]
    if kind == "Pod":
        return cluster.pods
    return cluster.nodes.rows if kind == "Node" else cluster.objects(KINDS[kind].type)


def _held(copy: Cache, kind: str, key: str) -> object:
    """Returns what the copy holds of an object, as a value that does not change later."""
    cluster = copy.cluster
    if kind == CONFIG_KIND:
        return copy.profiles.config
    if kind == "Pod":
        return (assigned := cluster.pods.get(key)) and (assigned.node, assigned.pod)
    if kind == "Node":
        return cluster.nodes.node(cluster.nodes.rows[key]) if key in cluster.nodes.rows else None
    return cluster.find(kind, key)


def _wanted(copy: Cache, kind: str, key: str, stored: bytes | None) -> object:
    if kind != CONFIG_KIND:
        return load_stored(kind, stored) if stored and copy.holds_object(kind, key) else None
    if stored:
        return decode_config(records.decode_stored(stored).manifest).config
    return default_config(catalog())


def _pod_differences(
    copy: Cache, held: tuple[str, PodInfo] | None, stored: bytes | None, bound: bytes | None
) -> Iterator[str]:
    record = records.decode_record(stored) if stored else None
    binding = records.decode_binding(bound) if record and bound and not record.finished else None
    node, devices = (binding.node, binding.devices) if binding else ("", ())
    if not (record and node and (record.has_terms or devices or copy.holds_node(node))):
        if held:
            yield f"is held on Node {held[0]}, but should not be"
    elif held is None:
        yield f"is missing from Node {node}"
    elif held[0] != node:
        yield f"is held on Node {held[0]}, but is bound to Node {node}"
    elif not _is_same(held[1], record.info(0, devices)):
        yield "differs"


def _is_same(pod: PodInfo, other: PodInfo) -> bool:
    return (pod.uid, pod.started, pod.devices) == (other.uid, other.started, other.devices) and (
        pod.shape is other.shape or encode_shape(pod.shape) == encode_shape(other.shape)
    )
