"""A Prometheus histogram that takes a whole batch of observations at once."""

import threading
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from prometheus_client import CollectorRegistry
from prometheus_client.core import HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

Labels = tuple[str, ...]

NANOSECOND = 1e-9


def exponential(start: float, factor: float, count: int) -> list[float]:
    """Makes buckets by repeated multiplication, so that each `le` has the Go client's digits."""
    bounds = [float(start)]
    while len(bounds) < count:
        bounds.append(bounds[-1] * factor)
    return bounds


class Histogram(Collector):
    def __init__(
        self,
        registry: CollectorRegistry,
        name: str,
        description: str,
        bounds: list[float],
        labels: Sequence[str] = (),
    ) -> None:
        self._name = name
        self._description = description
        self._label_names = labels
        self._bounds = bounds
        self._bounds_array = np.array(bounds)
        self._width = len(bounds) + 1
        self._rows: dict[Labels, int] = {}
        self._counts = np.zeros((0, self._width), np.int64)
        self._sums = np.zeros(0)
        self._scraping = threading.Lock()
        if not labels:
            self._row(())
        registry.register(self)

    def observe(self, value: float, labels: Labels = (), times: int = 1) -> None:
        with self._scraping:
            row = self._row(labels)
            self._counts[row, bisect_left(self._bounds, value)] += times
            self._sums[row] += value * times

    def observe_all(self, values: NDArray[Any], labels: Labels = ()) -> None:
        counts = np.bincount(self._bounds_array.searchsorted(values), minlength=self._width)
        with self._scraping:
            row = self._row(labels)
            self._counts[row] += counts
            self._sums[row] += values.sum()

    def observe_columns(self, nanoseconds: NDArray[Any], labels: Sequence[Labels]) -> None:
        """Observes a matrix whose columns each have their own labels. A zero is no observation."""
        pods, columns = nanoseconds.nonzero()
        buckets = self._bounds_array.searchsorted(nanoseconds[pods, columns] * NANOSECOND)
        counts = np.bincount(columns * self._width + buckets, minlength=len(labels) * self._width)
        sums = nanoseconds.sum(axis=0)
        (used,) = sums.nonzero()
        with self._scraping:
            rows = [self._row(labels[column]) for column in used.tolist()]
            self._counts[rows] += counts.reshape(-1, self._width)[used]
            self._sums[rows] += sums[used] * NANOSECOND

    def forget(self, label: str, value: str) -> None:
        """Ends the series in which a label has this value."""
        at = self._label_names.index(label)
        with self._scraping:
            kept = {labels: row for labels, row in self._rows.items() if labels[at] != value}
            rows = list(kept.values())
            self._rows = {labels: row for row, labels in enumerate(kept)}
            self._counts, self._sums = self._counts[rows], self._sums[rows]

    def collect(self) -> Iterable[Metric]:
        family = HistogramMetricFamily(self._name, self._description, labels=self._label_names)
        with self._scraping:
            series = list(self._rows), self._counts.cumsum(axis=1).tolist(), self._sums.tolist()
        bounds = [*(repr(bound).removesuffix(".0") for bound in self._bounds), "+Inf"]
        for labels, counts, total in zip(*series, strict=True):
            family.add_metric(labels, list(zip(bounds, counts, strict=True)), total)
        return [family]

    def _row(self, labels: Labels) -> int:
        if labels not in self._rows:
            self._rows[labels] = len(self._rows)
            self._counts = np.vstack([self._counts, np.zeros(self._width, np.int64)])
            self._sums = np.append(self._sums, 0.0)
        return self._rows[labels]
