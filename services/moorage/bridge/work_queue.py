"""Writes that no placement waits for, which are repeated until they succeed."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable

from moorage.backoff import Backoff
from moorage.bridge.errors import ClusterError

Work = Callable[[], Awaitable[object]]

_AT_ONCE = 8
_RETRY_SECONDS = 2.0


class WorkQueue:
    """Runs work in the background, by key.

    One key's work is never done twice at once, and newer work replaces what has not begun.
    """

    def __init__(self, task: str) -> None:
        self._waiting: dict[Hashable, Work] = {}
        self._running: set[Hashable] = set()
        self._has_work, self._backoff = asyncio.Event(), Backoff(task)

    def add(self, key: Hashable, work: Work) -> None:
        self._waiting[key] = work
        self._has_work.set()

    def discard(self, key: Hashable) -> None:
        self._waiting.pop(key, None)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            for _ in range(_AT_ONCE):
                group.create_task(self._work())

    async def _work(self) -> None:
        while True:
            key = next((key for key in self._waiting if key not in self._running), None)
            if key is None:
                self._has_work.clear()
                await self._has_work.wait()
                continue
            work = self._waiting.pop(key)
            self._running.add(key)
            try:
                await work()
                self._backoff.reset()
            except ClusterError as error:
                self._waiting.setdefault(key, work)
                await self._backoff.wait(error, at_least=_RETRY_SECONDS)
            finally:
                self._running.remove(key)
