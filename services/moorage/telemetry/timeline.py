"""The last hour of a coordinator's work in slices of a few seconds, which the console draws."""

import math
import time
from collections import Counter, deque
from collections.abc import Iterable, Mapping, Sequence

import msgspec
import numpy as np
from msgspec import Struct, field

from moorage.framework.stopwatch import FIRST_SLOT
from moorage.telemetry.laps import Laps
from moorage.telemetry.pod_times import PodTimes

SLICE_SECONDS = 5
KEPT_SECONDS = 3600

_SLOWEST = 10
_SHORTEST_WAIT, _BUCKETS_A_DOUBLING = 0.001, 8


class SlowCycle(Struct):
    at: float
    seconds: float
    pods: int
    stage: str
    """The longest."""
    trace_id: str


class Slice(Struct):
    """The totals of a few seconds' cycles, sampled or not. Times are in nanoseconds."""

    start: int
    cycles: int = 0
    attempts: dict[str, int] = field(default_factory=dict)
    """By result."""
    waits: dict[int, int] = field(default_factory=dict)
    """The pods that were bound, by the bucket of their wait."""
    queues: dict[str, int] = field(default_factory=dict)
    stages: dict[str, int] = field(default_factory=dict)
    plugins: dict[str, int] = field(default_factory=dict)
    """By `Point/Plugin`, over all shards and the merge."""
    workers: dict[str, int] = field(default_factory=dict)
    slowest: list[SlowCycle] = field(default_factory=list)


decode_slice = msgspec.json.Decoder(Slice).decode


class Timeline:
    """Collects the slices. They are encoded as they end, so that handing them out is cheap."""

    def __init__(self) -> None:
        self._ended: deque[tuple[int, bytes]] = deque(maxlen=KEPT_SECONDS // SLICE_SECONDS)
        self._open: Slice | None = None

    def note_cycle(
        self,
        laps: Laps,
        times: PodTimes,
        workers: Iterable[tuple[str, int]],
        trace_id: str,
    ) -> None:
        current, whole = self._current(), laps.whole
        stages = {name: lap.end - lap.start for name, lap in laps.stages.items()}
        current.cycles += 1
        _add(current.stages, stages.items())
        _add(current.workers, workers)
        spent = times.rows[:, FIRST_SLOT:].sum(axis=0).tolist()
        _add(current.plugins, zip(times.slots, spent, strict=True))
        slowest = current.slowest
        if len(slowest) < _SLOWEST or whole.seconds > slowest[-1].seconds:
            stage = max(stages, key=stages.__getitem__)
            slowest.append(
                SlowCycle(whole.start / 1e9, whole.seconds, len(times.rows), stage, trace_id)
            )
            current.slowest = slowest_of(slowest)

    def note_attempts(self, result: str, pods: int) -> None:
        _add(self._current().attempts, [(result, pods)])

    def note_bound(self, queued: Sequence[float], now: float) -> None:
        waits = np.maximum(now - np.array(queued), _SHORTEST_WAIT)
        buckets = np.ceil(np.log2(waits / _SHORTEST_WAIT) * _BUCKETS_A_DOUBLING).astype(int)
        found = self._current().waits
        for bucket, pods in Counter(buckets.tolist()).items():
            found[bucket] = found.get(bucket, 0) + pods

    def note_queues(self, sizes: Mapping[str, int]) -> None:
        self._current().queues = {str(name): size for name, size in sizes.items()}

    def since(self, start: int) -> list[bytes]:
        """The slices that begin then or later. The last one may still grow."""
        found = [encoded for begins, encoded in self._ended if begins >= start]
        return [*found, msgspec.json.encode(self._open)] if self._open else found

    def _current(self) -> Slice:
        start = int(time.time()) // SLICE_SECONDS * SLICE_SECONDS
        if self._open is None or self._open.start != start:
            if self._open:
                self._ended.append((self._open.start, msgspec.json.encode(self._open)))
            self._open = Slice(start)
        return self._open


def slowest_of(cycles: Iterable[SlowCycle]) -> list[SlowCycle]:
    return sorted(cycles, key=lambda cycle: -cycle.seconds)[:_SLOWEST]


def wait_quantile(waits: Mapping[int, int], quantile: float) -> float | None:
    """Returns a quantile in seconds, rounded up to the end of its bucket: at most 9% more."""
    left = math.ceil(quantile * sum(waits.values()))
    for bucket in sorted(waits):
        if (left := left - waits[bucket]) <= 0:
            return _SHORTEST_WAIT * math.pow(2, bucket / _BUCKETS_A_DOUBLING)
    return None


def _add(totals: dict[str, int], more: Iterable[tuple[str, int]]) -> None:
    for name, amount in more:
        if amount:
            totals[name] = totals.get(name, 0) + amount
