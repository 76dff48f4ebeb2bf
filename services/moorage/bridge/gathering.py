"""Waits for concurrent requests without cutting any of them off."""

import asyncio
from collections.abc import Awaitable, Iterable


async def gather_all(steps: Iterable[Awaitable[None]]) -> None:
    """Runs the steps concurrently, and raises the first failure once all of them have ended."""
    for failure in await asyncio.gather(*steps, return_exceptions=True):
        if failure is not None:
            raise failure
