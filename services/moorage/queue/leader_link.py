"""Passes on the calls that only the leading coordinator can answer."""

from collections.abc import Callable
from typing import Any

from grpc import StatusCode

from moorage.runtime.rpc import Channels, Refused
from moorage.store import presence
from moorage.store.connection import Connection


class LeaderLink:
    def __init__(self, store: Connection) -> None:
        self._store, self._channels = store, Channels()

    async def stub(self, kind: Callable[[Any], Any]) -> Any:
        """Ask anew for each call, since another may lead by then."""
        address = await presence.leader(self._store)
        if address is None:
            raise Refused(StatusCode.UNAVAILABLE, "no coordinator leads")
        await self._channels.keep_only({address})
        return self._channels.stub(address, kind)

    async def close(self) -> None:
        await self._channels.keep_only(set())
