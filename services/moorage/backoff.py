"""Exponential backoff between attempts, and the loop that repeats one until it succeeds."""

import asyncio
import logging
import random
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

log = logging.getLogger(__name__)

Result = TypeVar("Result")
Error = TypeVar("Error", bound=Exception)

_FIRST_PAUSE = 0.05
_QUIET_SECONDS = 2.0
_REMINDER_SECONDS = 60.0


class Backoff:
    """Pauses longer after each failure, for at most `longest` seconds.

    If it is told what the `task` is, it logs an outage that lasts, without filling the log.
    """

    def __init__(self, task: str = "", longest: float = 2.0) -> None:
        self._task, self._longest = task, longest
        self.reset()

    def reset(self) -> None:
        self._pause = min(_FIRST_PAUSE, self._longest)
        self._warning_due: float | None = None
        self.last_problem = ""

    def next_pause(self) -> float:
        """Returns the seconds to pause now. They vary, so that callers do not return together."""
        pause, self._pause = self._pause, min(2 * self._pause, self._longest)
        return pause * random.uniform(0.5, 1)

    async def wait(self, problem: object, at_least: float = 0.0) -> None:
        """Pauses after a failure, and for no less than the problem's own `retry_after`."""
        now, self.last_problem = time.monotonic(), str(problem)
        if self._warning_due is None:
            self._warning_due = now + _QUIET_SECONDS
        elif self._task and now > self._warning_due:
            log.warning("cannot %s, and will keep trying: %s", self._task, problem)
            self._warning_due = now + _REMINDER_SECONDS
        await asyncio.sleep(max(at_least, getattr(problem, "retry_after", 0), self.next_pause()))

    async def retry(
        self,
        attempt: Callable[[], Awaitable[Result]],
        passing: type[Error],
        is_final: Callable[[Error], bool] = lambda _: False,
    ) -> Result:
        """Repeats `attempt` while it raises a `passing` error, unless that error `is_final`."""
        while True:
            try:
                return await attempt()
            except passing as error:
                if is_final(error):
                    raise
                await self.wait(error)
