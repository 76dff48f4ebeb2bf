"""Keeps long work from holding up the event loop."""

import asyncio
from collections.abc import Iterable
from time import perf_counter
from typing import TypeVar

Item = TypeVar("Item")

_SLICE = 0.0005


async def paced(work: Iterable[Item]) -> list[Item]:
    """Like `list`. A dispatch takes many turns of the loop, and would wait out a call at each."""
    done, deadline = [], perf_counter() + _SLICE
    for item in work:
        done.append(item)
        if perf_counter() > deadline:
            await asyncio.sleep(0)
            deadline = perf_counter() + _SLICE
    return done
