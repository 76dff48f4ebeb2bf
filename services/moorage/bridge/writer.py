"""Everything that is written to a cluster goes through here. A dry run has no Writer."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from http import HTTPStatus
from typing import Any

import msgspec

from moorage.backoff import Backoff, Result
from moorage.bridge.connection import PROTOBUF, ApiServerConnection
from moorage.bridge.errors import Declined, Unanswered
from moorage.bridge.metrics import BridgeMetrics
from moorage.bridge.queue_client import QueueClient

WRITE_SECONDS = 15
"""The API server gives up on a write after this long. Until then, one may still take effect."""
_SERVER_ERRORS = 3
"""This many server errors count as a refusal, since a failing webhook fails every attempt."""

_QUERY = {"timeout": f"{WRITE_SECONDS}s", "fieldManager": "moorage"}
_DRY_QUERY = _QUERY | {"dryRun": "All"}
_BURST_SECONDS = 0.1
_PATCH = "application/strategic-merge-patch+json"


async def until_answered(task: str, attempt: Callable[[], Awaitable[Result]]) -> Result:
    """Repeats an attempt at a write while it raises Unanswered, and raises Declined if refused."""
    server_errors = 0

    def is_refusal(error: Unanswered) -> bool:
        nonlocal server_errors
        server_errors += bool(error.status)
        return server_errors == _SERVER_ERRORS

    try:
        return await Backoff(task).retry(attempt, Unanswered, is_refusal)
    except Unanswered as error:
        raise Declined(str(error), error.status) from None


class Writer:
    """Sends writes within the rate limit, and only while the bridge's term is known to last."""

    def __init__(
        self, connection: ApiServerConnection, queue: QueueClient, qps: int, metrics: BridgeMetrics
    ) -> None:
        self._connection, self._queue, self._metrics = connection, queue, metrics
        self._interval = 1 / qps if qps else 0.0
        self._next_turn = self._paused_until = 0.0
        self._is_closed = False
        self.in_doubt_until = 0.0
        """Until then, a write that was not answered may still take effect."""
        self._in_flight = 0
        self._quiet = asyncio.Event()

    async def send(
        self,
        method: str,
        path: str,
        body: dict[str, Any] | bytes,
        *,
        dry_run: bool = False,
        check: Callable[[], None] | None = None,
    ) -> None:
        """Sends one write, within the rate limit. A body of bytes is in protobuf.

        Raises Unanswered, or Declined if the request itself was refused. `check` is called just
        before each attempt, and may raise.
        """
        query = _DRY_QUERY if dry_run else _QUERY
        if isinstance(body, bytes):
            data, media = body, PROTOBUF
        else:
            data = msgspec.json.encode(body)
            media = _PATCH if method == "PATCH" else "application/json"
        while True:
            await self._turn()
            if check:
                check()
            self._in_flight += 1
            deadline = time.monotonic() + WRITE_SECONDS
            try:
                async with self._connection.answered():
                    sending = self._connection.send(
                        method, path, query, data, media, seconds=WRITE_SECONDS + 1
                    )
                    await (await sending).read()
                return
            except Declined as error:
                if error.status == HTTPStatus.TOO_MANY_REQUESTS:
                    self._metrics.throttled.inc()
                elif error.status != HTTPStatus.UNAUTHORIZED:
                    raise
                self._pause(error.retry_after or 1)
            except Unanswered as error:
                self.in_doubt_until = max(self.in_doubt_until, deadline)
                self._pause(error.retry_after)
                raise
            finally:
                self._in_flight -= 1
                if not self._in_flight:
                    self._quiet.set()

    async def send_with_retries(self, method: str, path: str, body: dict[str, Any]) -> None:
        """Repeats a write until it is answered, so it must be idempotent. Raises only Declined."""
        await until_answered(f"write to {path}", partial(self.send, method, path, body))

    async def update(self, path: str, manifest: dict[str, Any] | bytes) -> bool:
        """Writes an object back as it was read and then changed. False if it has changed since."""
        try:
            await self.send("PUT", path, manifest)
        except Declined as error:
            if error.status not in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                raise
            return False
        return True

    async def close(self) -> None:
        """Starts no more requests, and waits for those under way."""
        self._is_closed = True
        if self._in_flight:
            self._quiet.clear()
            await self._quiet.wait()

    def _pause(self, seconds: float) -> None:
        """Pauses all writes, since an overloaded server is not the fault of one request."""
        self._paused_until = max(self._paused_until, time.monotonic() + seconds)

    async def _turn(self) -> None:
        while True:
            now = time.monotonic()
            self._next_turn = max(self._next_turn, self._paused_until, now - _BURST_SECONDS)
            delay = self._next_turn - now
            self._next_turn += self._interval
            if delay > 0:
                await asyncio.sleep(delay)
            if self._is_closed or not self._queue.leads:
                await self._queue.renewal()
            elif time.monotonic() >= self._paused_until:
                return
