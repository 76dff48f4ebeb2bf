from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from moorage.local.exposition import merge

AWKWARD = 'a "profile"\\\n'


def service(seconds, pending=None):
    registry = CollectorRegistry()
    Counter("attempts", "Attempts.", ["profile"], registry=registry).labels(AWKWARD).inc()
    Histogram("seconds", "Time.", buckets=[1, 10], registry=registry).observe(seconds)
    Gauge("revision", "Revision.", registry=registry).set(seconds)
    queues = Gauge("pending", "Pods.", ["queue"], registry=registry)
    if pending:
        queues.labels("active").set(pending)
    return generate_latest(registry).decode()


def test_counts_are_summed_and_shared_gauges_are_kept_apart():
    text = merge({"coordinator-1": service(0.5, pending=4), "worker-1": service(3)})
    families = list(text_string_to_metric_families(text))
    found = {
        family.name: [(sample.name, sample.labels, sample.value) for sample in family.samples]
        for family in families
    }
    assert len(found) == len(families)
    assert found["attempts"] == [("attempts_total", {"profile": AWKWARD}, 2)]
    assert found["seconds"] == [
        ("seconds_bucket", {"le": "1.0"}, 1),
        ("seconds_bucket", {"le": "10.0"}, 2),
        ("seconds_bucket", {"le": "+Inf"}, 2),
        ("seconds_count", {}, 2),
        ("seconds_sum", {}, 3.5),
    ]
    assert found["revision"] == [
        ("revision", {"service": "coordinator-1"}, 0.5),
        ("revision", {"service": "worker-1"}, 3),
    ]
    assert found["pending"] == [("pending", {"queue": "active"}, 4)]
