"""kube-scheduler's metrics of the queues. Gauges are computed when scraped, so they cannot drift."""

from collections.abc import Callable, Iterable, Mapping

from prometheus_client import CollectorRegistry, Counter
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

PENDING_QUEUES = ("active", "backoff", "unschedulable", "gated")


def incoming_pods(registry: CollectorRegistry) -> Counter:
    """Each service counts the moves that it makes, so a sum over all counts nothing twice."""
    return Counter(
        "scheduler_queue_incoming_pods",
        "Pods added to each scheduling queue, by the event that moved them.",
        ["queue", "event"],
        registry=registry,
    )


class QueueGauges(Collector):
    """For the leading coordinator alone. The callables run on the scraping thread."""

    def __init__(
        self,
        sizes: Callable[[], Mapping[str, int]],
        by_plugin: Callable[[], Mapping[tuple[str, str], int]],
    ) -> None:
        self._sizes = sizes
        self._by_plugin = by_plugin

    def collect(self) -> Iterable[Metric]:
        pending = GaugeMetricFamily(
            "scheduler_pending_pods", "Pods in each scheduling queue.", labels=["queue"]
        )
        for queue, size in self._sizes().items():
            if queue in PENDING_QUEUES:
                pending.add_metric([queue], size)
        rejected = GaugeMetricFamily(
            "scheduler_unschedulable_pods",
            "Parked pods that each plugin rejected. A pod counts for every such plugin.",
            labels=["plugin", "profile"],
        )
        for labels, pods in self._by_plugin().items():
            rejected.add_metric(labels, pods)
        return pending, rejected
