"""Everything that is read from a cluster. A Reader has no way to change one."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from http import HTTPStatus
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from moorage.backoff import Backoff
from moorage.bridge.connection import PROTOBUF, ApiServerConnection
from moorage.bridge.errors import ClusterError, Declined
from moorage.bridge.kubeconfig import Target, choose
from moorage.bridge.resources import BUILT_IN, OPTIONAL, Resource, root_of
from moorage.objects import kueue
from moorage.objects.kinds import KINDS
from moorage.store.pacing import paced

Manifest = dict[str, Any]
Item = TypeVar("Item")

PAGE_SIZE = 500
# A connection can die in silence. The server ends each watch after this long, so that one which
# outlasts it is known to be dead.
WATCH_SECONDS = 30
_WATCH_SLACK = 5
_TRIES = 10
_RETRY_SECONDS = 3.0
"""The longest pause between two tries, unless the API server asks for more."""
_WEBHOOKS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"


class WatchEvent(msgspec.Struct):
    type: str
    object: Manifest


class _Page(msgspec.Struct):
    metadata: Manifest
    items: list[msgspec.Raw] | None
    """Each is parsed just before it is converted. A whole page of dicts doubles the cost."""


_MANIFEST, _PAGE = msgspec.json.Decoder(Manifest), msgspec.json.Decoder(_Page)
_EVENTS = msgspec.json.Decoder(WatchEvent)


@asynccontextmanager
async def connect(
    kubeconfig: Path | None, context: str | None, announce: Callable[[Target], None] | None = None
) -> AsyncIterator[ApiServerConnection]:
    """Chooses an API server as kubectl does, and opens a connection that stays with that server.

    `announce` is told the choice first, since an exec plugin may then ask for a password.
    """
    target = choose(kubeconfig, context)
    if announce:
        announce(target)
    connection = ApiServerConnection(target)
    await connection.open()
    try:
        yield connection
    finally:
        await connection.close()


class Reader:
    """Gets, lists and watches objects. Its methods raise ClusterError.

    A request that is throttled is tried again. With `retry_server_errors`, so is one that gets a
    5xx, for callers that have no retries of their own.
    """

    def __init__(self, connection: ApiServerConnection, retry_server_errors: bool = False) -> None:
        self._connection, self._retry_server_errors = connection, retry_server_errors

    async def get(self, path: str, query: Mapping[str, str] | None = None) -> Manifest:
        return await self._get(path, query, _MANIFEST)

    async def _get(
        self, path: str, query: Mapping[str, str] | None, decoder: msgspec.json.Decoder[Item]
    ) -> Item:
        tries = count(1)

        async def attempt() -> Item:
            async with self._connection.answered():
                response = await self._connection.send("GET", path, query)
                return decoder.decode(await response.read())

        def is_final(error: ClusterError) -> bool:
            is_passing = error.status == HTTPStatus.TOO_MANY_REQUESTS or (
                self._retry_server_errors and error.status >= HTTPStatus.INTERNAL_SERVER_ERROR
            )
            return not is_passing or next(tries) == _TRIES

        return await Backoff(longest=_RETRY_SECONDS).retry(attempt, ClusterError, is_final)

    async def find(self, path: str) -> Manifest | None:
        try:
            return await self.get(path)
        except Declined as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            return None

    async def get_protobuf(self, path: str) -> bytes:
        async with self._connection.answered():
            return await (await self._connection.send("GET", path, accept=PROTOBUF)).read()

    async def cluster_id(self) -> str:
        return str((await self.get("/api/v1/namespaces/kube-system"))["metadata"]["uid"])

    async def served(self) -> list[Resource]:
        """The kinds that scheduling reads and the cluster has, dependencies first."""
        plurals: dict[str, list[str]] = {}
        for version in {resource.api_version for resource in OPTIONAL}:
            listed = await self.find(root_of(version)) or {}
            plurals[version] = [entry["name"] for entry in listed.get("resources") or ()]
        found = {resource.kind: resource for resource in BUILT_IN}
        for resource in OPTIONAL:
            if KINDS[resource.kind].plural in plurals[resource.api_version]:
                found.setdefault(resource.kind, resource)
        return sorted(found.values(), key=lambda r: (KINDS[r.kind].rank, r.kind == "Pod"))

    async def kueue_runs(self) -> bool:
        """Whether Kueue's controller runs. This looks for its webhooks, as CRDs can exist alone."""
        return any(
            kueue.GROUP in rule.get("apiGroups", ())
            for configuration in (await self.get(_WEBHOOKS))["items"]
            for webhook in configuration.get("webhooks", ())
            for rule in webhook.get("rules", ())
        )

    async def list_all(
        self, resource: Resource, convert: Callable[[Manifest], Item]
    ) -> tuple[list[Item], str]:
        """All objects of a kind at one resource version, and that version.

        The API server works on the next page while one is converted, so at most two are held.
        `convert` may see an object twice, since a list whose continue token has expired is begun
        again.
        """
        items: list[Item] = []
        names = {"apiVersion": resource.api_version, "kind": KINDS[resource.kind].manifest_kind}

        def ask(token: str | None) -> asyncio.Task[_Page]:
            query = {"limit": str(PAGE_SIZE)} | ({"continue": token} if token else {})
            return asyncio.create_task(self._get(resource.path(), query, _PAGE))

        coming = ask(token := None)
        try:
            while True:
                try:
                    page = await coming
                except Declined as error:
                    if error.status != HTTPStatus.GONE or not token:
                        raise
                    items.clear()
                    coming = ask(token := None)
                    continue
                if token := page.metadata.get("continue"):
                    coming = ask(token)
                async with self._connection.answered():
                    manifests = map(_MANIFEST.decode, page.items or ())
                    items += await paced(convert(names | each) for each in manifests)
                if not token:
                    return items, page.metadata["resourceVersion"]
        finally:
            coming.cancel()

    async def watch(self, resource: Resource, version: str) -> AsyncGenerator[list[WatchEvent]]:
        """The events after `version` as they arrive, bookmarks too, until the server ends it.

        The first list is empty, and says that the watch was accepted.
        """
        query = {
            "watch": "true",
            "resourceVersion": version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(WATCH_SECONDS),
        }
        seconds = WATCH_SECONDS + _WATCH_SLACK
        async with (
            self._connection.answered(),
            await self._connection.send("GET", resource.path(), query, seconds=seconds) as response,
        ):
            yield []
            rest = b""
            async for chunk in response.content.iter_any():
                lines, _, rest = (rest + chunk).rpartition(b"\n")
                events = _EVENTS.decode_lines(lines)
                if events and events[-1].type == "ERROR":
                    yield events[:-1]
                    status = events[-1].object
                    raise Declined(status.get("message", ""), status.get("code", 0))
                yield events
