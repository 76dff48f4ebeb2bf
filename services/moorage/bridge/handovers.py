"""Takes placements from the store, carries each out, and reports how it ended."""

import asyncio
import logging
import time
from collections import OrderedDict

from moorage.bridge.binding import Binder
from moorage.bridge.cache import Cache, Entry
from moorage.bridge.errand import Errand, find_pod
from moorage.bridge.errors import GivenUp
from moorage.bridge.eviction import Evictor
from moorage.bridge.link import Link
from moorage.bridge.metrics import Metrics
from moorage.bridge.notices import Notices
from moorage.bridge.reader import Reader
from moorage.bridge.trimming import Standing
from moorage.bridge.volumes import Volumes
from moorage.bridge.writer import WRITE_SECONDS, Writer
from moorage.client.operations import MAX_CALL_OBJECTS
from moorage.v1 import mirror_pb2 as pb

log = logging.getLogger(__name__)

_GATHERING_SECONDS = 0.05
# A handover may come again while its report is on the way, and must not be carried out twice.
_MEMORY_SECONDS = 120
_LONGEST_MESSAGE = 2000


async def decline_all(link: Link) -> None:
    """For a dry run, which holds no room, not even for what an earlier bridge left undone."""
    async for response in link.follow():
        await _send(link, [pb.Ending(handover=h.id, message="dry run") for h in response.handovers])


async def _send(link: Link, endings: list[pb.Ending]) -> None:
    for start in range(0, len(endings), MAX_CALL_OBJECTS):
        some = endings[start : start + MAX_CALL_OBJECTS]
        await link.call("Report", pb.ReportRequest(term=link.term, endings=some))


class Handovers:
    def __init__(
        self,
        cache: Cache,
        link: Link,
        reader: Reader,
        writer: Writer,
        notices: Notices,
        metrics: Metrics,
    ) -> None:
        self._cache, self._link, self._notices, self._metrics = cache, link, notices, metrics
        self._binder = Binder(cache, reader, writer, notices)
        self._evictor = Evictor(cache, writer, notices)
        self._volumes = Volumes(cache, writer)
        self._tasks = asyncio.TaskGroup()
        self._unreported: dict[str, asyncio.Task[None]] = {}
        self._reported: OrderedDict[str, float] = OrderedDict()
        self._errands: dict[Entry, Errand] = {}
        """By pod."""
        self._endings: list[pb.Ending] = []
        self._has_endings = asyncio.Event()
        self._inherited_doubt = 0.0
        metrics.handovers.set_function(lambda: len(self._unreported))

    async def run(self, earlier_term_ended: float | None) -> None:
        """The last Bindings of an earlier term may take effect for a while after its end."""
        if earlier_term_ended is not None:
            self._inherited_doubt = earlier_term_ended + WRITE_SECONDS
        async with self._tasks:
            self._tasks.create_task(self._report())
            async for response in self._link.follow():
                self._take(response)

    def _take(self, response: pb.FollowResponse) -> None:
        for handover in response.handovers:
            if handover.id not in self._unreported and handover.id not in self._reported:
                errand = Errand(handover, self._cache)
                if time.monotonic() < self._inherited_doubt:
                    errand.in_doubt_until = self._inherited_doubt
                self._errands.update(dict.fromkeys(errand.pods, errand))
                self._unreported[errand.id] = self._tasks.create_task(self._carry_out(errand))
        for failure in response.failures:
            pod = find_pod(self._cache, failure.pod)
            if pod and not pod.node and pod not in self._errands:
                self._notices.failed(pod, Standing(failure.reason, failure.message))

    async def _carry_out(self, errand: Errand) -> None:
        problem = ""
        with self._volumes.assuming(errand) as assumed:
            try:
                await self._stop_victims_on_their_way(errand)
                await self._evictor.clear_room(errand)
                await self._volumes.bind(errand, assumed)
                await self._binder.bind(errand)
            except GivenUp as error:
                problem = str(error)[:_LONGEST_MESSAGE]
                log.info("a placement was not carried out: %s", problem)
                await self._binder.resolve(errand)
        unbound = errand.unbound
        for pod in errand.pods:
            if self._errands.get(pod) is errand:
                del self._errands[pod]
        for pod in unbound:
            self._cache.promise(pod, "")
        bound = [pod.seen.uid for pod in errand.pods if pod not in unbound]
        self._metrics.bound.inc(len(bound))
        self._metrics.not_bound.inc(len(unbound))
        self._endings.append(pb.Ending(handover=errand.id, bound=bound, message=problem))
        self._has_endings.set()

    async def _stop_victims_on_their_way(self, errand: Errand) -> None:
        """A victim that is not bound yet need not be deleted, if it is kept from being bound."""
        earlier = []
        for pod, node, preemptor in errand.victims:
            if (other := self._errands.get(pod)) and other.pods[pod] == node:
                other.abandon(f"preempted by {preemptor}" if preemptor else "it lost its quota")
                earlier.append(self._unreported[other.id])
        if earlier:
            await asyncio.wait(earlier)

    async def _report(self) -> None:
        while True:
            await self._has_endings.wait()
            endings, self._endings = self._endings, []
            self._has_endings.clear()
            await _send(self._link, endings)
            now = time.monotonic()
            for ending in endings:
                del self._unreported[ending.handover]
                self._reported[ending.handover] = now
            while next(iter(self._reported.values())) < now - _MEMORY_SECONDS:
                self._reported.popitem(last=False)
            await asyncio.sleep(_GATHERING_SECONDS)
