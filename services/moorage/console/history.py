"""Gathers the coordinators' timelines. However many people look, each is asked as often."""

import asyncio
import math
import time

import grpc

from moorage.console.follower import Follower
from moorage.runtime.rpc import Channels
from moorage.store.presence import Registration
from moorage.telemetry.timeline import KEPT_SECONDS, SLICE_SECONDS, Slice, decode_slice
from moorage.v1.internal_pb2 import GetTimelineRequest
from moorage.v1.internal_pb2_grpc import CoordinatorStub

FRESH_SECONDS = float(SLICE_SECONDS)
_TIMEOUT_SECONDS = 1.5


class History:
    """What it has fetched stays for the hour, even if that coordinator has gone."""

    def __init__(self, follower: Follower, channels: Channels) -> None:
        self.problems: list[str] = []
        self._follower, self._channels = follower, channels
        self._slices: dict[str, dict[int, Slice]] = {}
        """By coordinator and start."""
        self._fetching, self._fetched_at = asyncio.Lock(), -math.inf

    async def slices(self) -> list[Slice]:
        async with self._fetching:
            if time.monotonic() - self._fetched_at >= FRESH_SECONDS:
                await self._fetch()
                # At the first visit, the follower may not have found the coordinators yet.
                self._fetched_at = time.monotonic() if self._follower.services else -math.inf
        return [each for own in self._slices.values() for each in own.values()]

    async def _fetch(self) -> None:
        coordinators = [each for each in self._follower.services if each.role == "coordinator"]
        await self._channels.keep_only({each.address for each in coordinators})
        self.problems = list(filter(None, await asyncio.gather(*map(self._ask, coordinators))))
        newest = max((max(own, default=0) for own in self._slices.values()), default=0)
        self._slices = {
            name: kept
            for name, own in self._slices.items()
            if (kept := {at: each for at, each in own.items() if at > newest - KEPT_SECONDS})
        }

    async def _ask(self, coordinator: Registration) -> str:
        """Returns what went wrong, if anything did."""
        own = self._slices.setdefault(coordinator.id, {})
        stub = self._channels.stub(coordinator.address, CoordinatorStub)
        request = GetTimelineRequest(since=max(own, default=0))
        try:
            response = await stub.GetTimeline(request, timeout=_TIMEOUT_SECONDS)
        except grpc.aio.AioRpcError as error:
            cause = error.code().name.lower().replace("_", " ")
            return f"The coordinator at {coordinator.address} did not give its timeline: {cause}."
        own.update((each.start, each) for each in map(decode_slice, response.slices))
        return ""
