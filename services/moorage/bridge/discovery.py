"""Finds out what a cluster has installed, and which of it the bridge can read."""

import logging
from collections.abc import Iterable
from http import HTTPStatus
from typing import NamedTuple

from moorage.bridge import rbac
from moorage.bridge.connection import ApiServerConnection
from moorage.bridge.errors import ClusterError, Declined
from moorage.bridge.gathering import gather_all
from moorage.bridge.reader import Reader
from moorage.bridge.resources import BUILT_IN, DRA, Resource
from moorage.bridge.settings import KueueMode
from moorage.objects import kueue
from moorage.objects.jobs import SUSPENDABLE_KINDS
from moorage.objects.kinds import KINDS

log = logging.getLogger(__name__)


class Discovery(NamedTuple):
    """What is installed in the cluster. A change to it ends the term."""

    cluster: str
    resources: tuple[Resource, ...]
    kueue_runs: bool
    writable: tuple[str, ...]
    """The kinds that the bridge is to update, and may."""


class Discoverer:
    """Asks the API server which kinds it serves. Its methods raise ClusterError.

    An optional kind that cannot be read is left out with a warning, and tried again at each call.
    The right to it may be missing, or it may be listed before it is served.
    """

    def __init__(
        self, reader: Reader, mode: KueueMode, connection: ApiServerConnection | None
    ) -> None:
        """A dry run gives no connection, and is not asked what it may write."""
        self._reader, self._mode, self._connection = reader, mode, connection
        self._readable: set[Resource] = set()
        self._warnings: set[str] = set()

    async def discover_anew(self) -> Discovery:
        """Like `discover`, but tries every kind again. A built-in one must be readable."""
        self._readable.clear()
        discovery = await self.discover()
        await rbac.require_reading(self._reader, BUILT_IN)
        return discovery

    async def discover(self) -> Discovery:
        cluster, wanted = await self._reader.cluster_id(), await self._reader.served()
        warnings: dict[str, object] = {}
        kueue_runs = self._mode == "runs"
        if self._mode == "auto" and any(resource.kind == "Workload" for resource in wanted):
            try:
                kueue_runs = await self._reader.kueue_runs()
            except Declined as error:
                if error.status != HTTPStatus.FORBIDDEN:
                    raise
                # Without their queues, Moorage admits none of the pods that Kueue may be admitting.
                warnings["Kueue's kinds, since only --kueue can say whether it runs"] = error
                wanted = [each for each in wanted if KINDS[each.kind].group != kueue.GROUP]
        # Where Moorage admits, it keeps Workloads of its own.
        wanted = [each for each in wanted if kueue_runs or each.kind != "Workload"]
        self._readable.intersection_update(wanted)
        unread = await self._try_reading(set(wanted).difference(BUILT_IN, self._readable))
        warnings |= {f"kind {each.kind} for now": why for each, why in unread.items()}
        resources, writable = tuple(each for each in wanted if each not in unread), []
        served = {each.kind for each in wanted}.intersection(DRA)
        if served and (why := await self._why_no_devices(served, unread)):
            warnings["dynamic resource allocation"] = why
            resources = tuple(each for each in resources if each.kind not in DRA)
        for kind in (each.kind for each in resources if each.kind in ("Pod", *SUSPENDABLE_KINDS)):
            if self._connection is None or kueue_runs:
                break
            if lacking := await rbac.lacking_to_update(self._connection, kind):
                loss = f"suspending, resuming or evicting the gang of any {kind}"
                loss = "writing flavors to pods" if kind == "Pod" else loss
                warnings[loss] = f"these credentials may not {', '.join(lacking)}"
            else:
                writable.append(kind)
        self._warn(warnings)
        return Discovery(cluster, resources, kueue_runs, tuple(writable))

    async def _why_no_devices(self, served: set[str], unread: Iterable[Resource]) -> str:
        """Says why dynamic resource allocation cannot be used, or returns "" if it can.

        With only some of its kinds, a device that is taken or tainted would look free.
        """
        missing = set(DRA) - served - {"DeviceTaintRule"}
        if missing := missing.union(each.kind for each in unread if each.kind in DRA):
            return f"cannot read {', '.join(sorted(missing))}"
        lacking = await rbac.lacking_to_allocate(self._connection) if self._connection else ()
        return f"these credentials may not {', '.join(lacking)}" if lacking else ""

    async def _try_reading(self, resources: Iterable[Resource]) -> dict[Resource, ClusterError]:
        """Returns those that cannot be read, and why."""
        unread = {}

        async def attempt(resource: Resource) -> None:
            try:
                await rbac.require_reading(self._reader, [resource])
                # A conversion webhook that is down may fail only a later object.
                await self._reader.list_all(resource, lambda _: None)
                self._readable.add(resource)
            except ClusterError as error:
                if not error.status:
                    raise
                unread[resource] = error

        await gather_all(map(attempt, resources))
        return unread

    def _warn(self, warnings: dict[str, object]) -> None:
        for subject in sorted(warnings.keys() - self._warnings):
            log.warning("going on without %s: %s", subject, warnings[subject])
        self._warnings = set(warnings)
