"""kube-scheduler's metrics of the queues. Gauges are computed when scraped, so cannot drift."""

from collections.abc import Callable, Container, Iterable, Mapping
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Counter
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

PENDING_QUEUES = ("active", "backoff", "unschedulable", "gated")


def incoming_pods(registry: CollectorRegistry) -> Counter:
    """Makes the counter of moves. Each service counts its own, so a sum counts nothing twice."""
    return Counter(
        "scheduler_queue_incoming_pods",
        "Pods added to each scheduling queue, by the event that moved them.",
        ["queue", "event"],
        registry=registry,
    )


class CacheCounts(NamedTuple):
    """What the leader's copy holds."""

    nodes: int
    pods: int
    parked: Mapping[tuple[str, str], int]
    """By plugin and profile."""
    profiles: Container[str]


class LeaderGauges(Collector):
    """The gauges that only the leader exports. The callables run on the scraping thread."""

    def __init__(
        self, sizes: Callable[[], Mapping[str, int]], counts: Callable[[], CacheCounts]
    ) -> None:
        self._sizes = sizes
        self._counts = counts
        self._ever_parked: dict[tuple[str, str], int] = {}
        """While its profile lasts, a series that was scraped goes to zero rather than missing."""

    def collect(self) -> Iterable[Metric]:
        sizes, counts = self._sizes(), self._counts()
        pending = GaugeMetricFamily(
            "scheduler_pending_pods", "Pods in each scheduling queue.", labels=["queue"]
        )
        for queue, size in sizes.items():
            if queue in PENDING_QUEUES:
                pending.add_metric([queue], size)
        rejected = GaugeMetricFamily(
            "scheduler_unschedulable_pods",
            "Parked pods that each plugin rejected. A pod counts for every such plugin.",
            labels=["plugin", "profile"],
        )
        seen = (*self._ever_parked, *counts.parked)
        self._ever_parked = {labels: 0 for labels in seen if labels[1] in counts.profiles}
        for labels, pods in {**self._ever_parked, **counts.parked}.items():
            rejected.add_metric(labels, pods)
        cache = GaugeMetricFamily(
            "scheduler_cache_size",
            "Nodes, the pods on them, and those of the pods that are only reserved.",
            labels=["type"],
        )
        cache.add_metric(["nodes"], counts.nodes)
        cache.add_metric(["pods"], counts.pods)
        if sizes:
            cache.add_metric(["assumed_pods"], sizes["reserved"])
        return pending, rejected, cache
