"""Ways to wait: between attempts, and for requests that run side by side."""

import asyncio
import logging
import random
import time
from collections.abc import Awaitable, Iterable

log = logging.getLogger(__name__)

_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 2.0
_QUIET_SECONDS = 2.0
_REMINDER_SECONDS = 60.0


class Patience:
    """Pauses longer after each failure, and logs an outage without filling the log."""

    def __init__(self, task: str) -> None:
        self._task = task
        self.succeeded()

    def succeeded(self) -> None:
        self._pause = _FIRST_PAUSE
        self._warning_due: float | None = None

    async def after(self, problem: object, at_least: float = 0.0) -> None:
        now = time.monotonic()
        if self._warning_due is None:
            self._warning_due = now + _QUIET_SECONDS
        elif now > self._warning_due:
            log.warning("cannot %s, and will keep trying: %s", self._task, problem)
            self._warning_due = now + _REMINDER_SECONDS
        pause, self._pause = self._pause, min(2 * self._pause, _LONGEST_PAUSE)
        await asyncio.sleep(max(at_least, pause * random.uniform(0.5, 1)))


async def side_by_side(steps: Iterable[Awaitable[None]]) -> None:
    """Raises the first failure only when all have ended, so that no request is cut off."""
    for failure in await asyncio.gather(*steps, return_exceptions=True):
        if failure is not None:
            raise failure
