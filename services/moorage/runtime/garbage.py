"""Frees what only reference cycles keep: old copies of the cluster, profiles and tallies.

Python collects by the count of new objects, and in a service that count hardly rises.
"""

import asyncio
import gc
import time

_PERIOD = 60.0
_SHARE = 0.002
"""Of the time, at most, since a collection holds up the event loop."""


async def collect_garbage() -> None:
    """Runs until it is cancelled."""
    pause = _PERIOD
    while True:
        await asyncio.sleep(pause)
        started = time.thread_time()
        gc.collect()
        pause = max(_PERIOD, (time.thread_time() - started) / _SHARE)
