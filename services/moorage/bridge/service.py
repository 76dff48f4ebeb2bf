"""A bridge's life: check what it needs, then one term after another."""

import asyncio
import logging
import time
from contextlib import AsyncExitStack
from typing import NamedTuple

from moorage.access.credentials import Credentials
from moorage.bridge import rights
from moorage.bridge.errors import ClusterError, TermOver
from moorage.bridge.link import Link
from moorage.bridge.metrics import Metrics
from moorage.bridge.patience import Patience
from moorage.bridge.reader import Reader, connect
from moorage.bridge.resources import Resource
from moorage.bridge.settings import BridgeSettings
from moorage.bridge.term import Term
from moorage.runtime.metrics_port import serve_metrics
from moorage.runtime.rpc import Channels
from moorage.v1 import mirror_pb2 as pb

log = logging.getLogger(__name__)

SURVEY_SECONDS = 5.0
_STANDBY_SECONDS = 0.5


class Survey(NamedTuple):
    """What a term takes for granted."""

    cluster: str
    resources: tuple[Resource, ...]
    kueue_runs: bool


class Bridge:
    def __init__(self, settings: BridgeSettings) -> None:
        self._settings = settings
        self.metrics = Metrics()

    async def run(self) -> None:
        """Until it is cancelled, or meets an error that trying again would not cure."""
        settings, credentials = self._settings, Credentials(self._settings.access)
        credentials.check_calling(settings.server)
        async with AsyncExitStack() as stack:
            channels = Channels(credentials)
            stack.push_async_callback(channels.keep_only, set())
            connection = await stack.enter_async_context(
                connect(settings.kubeconfig, settings.context)
            )
            self._reader = Reader(connection)
            self._survey = await self._take_survey()
            await rights.require_reading(self._reader, self._survey.resources)
            if settings.schedulers:
                await rights.require_scheduling(connection)
            await Link(channels, settings.server).check()
            # Only now, so that a probe of /healthz keeps a bridge that cannot work from replacing
            # one that does.
            host, port = serve_metrics(self.metrics.registry, settings.metrics_listen, stack)
            log.info("following %s, metrics at http://%s:%d/metrics", connection.server, host, port)
            while True:
                link = Link(channels, settings.server)
                term = Term(settings, connection, link, self.metrics)
                try:
                    await self._serve_term(link, term)
                except TermOver as reason:
                    log.warning("starting again: %s", reason)
                if term.writer:
                    await asyncio.sleep(term.writer.in_doubt_until - time.monotonic())

    async def _serve_term(self, link: Link, term: Term) -> None:
        leading = asyncio.Event()
        work = self._lead(link, leading), self._act(term, leading), self._notice_changes()
        tasks = [asyncio.create_task(each) for each in work]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            error = done.pop().exception()
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            if error:
                raise error
        finally:
            self.metrics.end_term()
            try:
                if term.writer:
                    await term.writer.close()
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)
            await link.resign()

    async def _act(self, term: Term, leading: asyncio.Event) -> None:
        await leading.wait()
        await term.run(self._survey.resources)

    async def _lead(self, link: Link, leading: asyncio.Event) -> None:
        survey = self._survey
        request = pb.LeadRequest(
            cluster=survey.cluster,
            kinds=[resource.kind for resource in survey.resources],
            schedulers=self._settings.schedulers,
            kueue_runs=survey.kueue_runs,
        )
        if not await link.try_to_lead(request):
            log.info("standing by while another bridge leads")
            while not await link.try_to_lead(request):
                await asyncio.sleep(_STANDBY_SECONDS)
        log.info("leading; Kueue %s", "runs" if survey.kueue_runs else "does not run")
        leading.set()
        await link.keep_leading()

    async def _notice_changes(self) -> None:
        patience = Patience("ask what the cluster has installed")
        latest = self._survey
        while True:
            await asyncio.sleep(SURVEY_SECONDS)
            try:
                before, latest = latest, await self._take_survey()
            except ClusterError as error:
                await patience.after(error)
                continue
            patience.succeeded()
            # Twice, since an API server that is starting may not know its custom kinds yet.
            if before == latest != self._survey:
                self._survey = latest
                raise TermOver("what is installed in the cluster has changed")

    async def _take_survey(self) -> Survey:
        reader, mode = self._reader, self._settings.kueue
        cluster, served = await reader.cluster_id(), await reader.served()
        kueue_runs = mode == "runs"
        if mode == "auto" and any(resource.kind == "Workload" for resource in served):
            kueue_runs = await reader.kueue_runs()
        # Where Moorage admits, it keeps Workloads of its own.
        copied = tuple(each for each in served if kueue_runs or each.kind != "Workload")
        return Survey(cluster, copied, kueue_runs)
