"""Pauses between attempts, and logs an outage without filling the log."""

import asyncio
import logging
import random
import time

log = logging.getLogger(__name__)

_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 2.0
_QUIET_SECONDS = 2.0
_REMINDER_SECONDS = 60.0


class Patience:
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
