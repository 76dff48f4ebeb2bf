"""The coordinator's metrics."""

import asyncio
import collections
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

from prometheus_client import Counter

from moorage.config.model import Config
from moorage.framework.outcomes import Placement, Plan
from moorage.runtime.host import Host
from moorage.store import queues
from moorage.store.errors import StoreError
from moorage.store.keys import Queue
from moorage.telemetry.queue_metrics import QueueGauges, incoming_pods

if TYPE_CHECKING:
    from moorage.coordinator.commit import Batch
    from moorage.coordinator.parking import Parking

_SCRAPE_SECONDS = 5


class Metrics:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._incoming = incoming_pods(host.metrics)
        self._attempts = Counter(
            "scheduler_schedule_attempts",
            "Attempts to schedule a pod, by result.",
            ["result", "profile"],
            registry=host.metrics,
        )
        self._after_flush = Counter(
            "scheduler_pod_scheduled_after_flush",
            "Pods that got a node only because they had been parked for too long.",
            registry=host.metrics,
        )

    @contextmanager
    def leading(self, parking: "Parking") -> Iterator[None]:
        """Only the leader has the gauges, so that a sum over all coordinators is right."""
        loop = asyncio.get_running_loop()

        async def by_plugin() -> Mapping[tuple[str, str], int]:
            return parking.index.by_plugin()

        gauges = QueueGauges(
            self._sizes,
            lambda: asyncio.run_coroutine_threadsafe(by_plugin(), loop).result(_SCRAPE_SECONDS),
        )
        self._host.metrics.register(gauges)
        try:
            yield
        finally:
            self._host.metrics.unregister(gauges)

    def count_moves(self, moves: Mapping[tuple[Queue, str], int]) -> None:
        for labels, count in moves.items():
            if count:
                self._incoming.labels(*labels).inc(count)

    def count_take(self, flushed: int, early: int) -> None:
        if flushed or early:
            self.count_moves(
                {
                    (Queue.ACTIVE, "BackoffComplete"): flushed,
                    (Queue.ACTIVE, "PopFromBackoffQ"): early,
                }
            )

    def count_attempts(self, batch: "Batch", plan: Plan, config: Config) -> None:
        results: collections.Counter[tuple[str, str]] = collections.Counter()
        for outcome, history in zip(plan.outcomes, batch.histories, strict=False):
            if isinstance(outcome, Placement):
                result = "scheduled"
                if history and history.moves and history.moves[-1].cause == "UnschedulableTimeout":
                    self._after_flush.inc()
            else:
                result = "error" if outcome.failure.is_error else "unschedulable"
            results[result, outcome.pod.shape.profile] += 1
        for (result, profile), count in results.items():
            # Any pod can name an unknown profile, and must not make a series by it.
            self._attempts.labels(result, profile if profile in config.profiles else "").inc(count)

    def _sizes(self) -> Mapping[str, int]:
        sizes: collections.Counter[str] = collections.Counter()
        try:
            for queue, size in queues.sizes(self._host.store).items():
                sizes[queue.shown_as] += size
        except StoreError:
            return {}
        return sizes
