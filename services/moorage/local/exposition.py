"""Several services' Prometheus metrics as one exposition."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from prometheus_client import Metric, generate_latest
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.registry import Collector

_ADDITIVE = ("counter", "histogram")


class _Families(Collector):
    def __init__(self, families: list[Metric]) -> None:
        self._families = families

    def collect(self) -> Iterable[Metric]:
        return self._families


def merge(expositions: Mapping[str, str]) -> str:
    """Sums counters and histograms. Anything else that several export gets a `service` label."""
    by_name: dict[tuple[str, str], dict[str, Metric]] = defaultdict(dict)
    for service, text in expositions.items():
        for family in text_string_to_metric_families(text):
            by_name[family.name, family.type][service] = family
    return generate_latest(_Families([_merge_family(one) for one in by_name.values()])).decode()


def _merge_family(by_service: dict[str, Metric]) -> Metric:
    first = next(iter(by_service.values()))
    exporters = sum(1 for family in by_service.values() if family.samples)
    keep_apart = first.type not in _ADDITIVE and exporters > 1

    totals: dict[tuple[str, frozenset[tuple[str, str]]], float] = defaultdict(float)
    for service, family in by_service.items():
        for sample in family.samples:
            labels = sample.labels | {"service": service} if keep_apart else sample.labels
            totals[sample.name, frozenset(labels.items())] += sample.value

    merged = Metric(first.name, first.documentation, first.type)
    for (name, pairs), total in totals.items():
        merged.add_sample(name, dict(pairs), total)
    return merged
