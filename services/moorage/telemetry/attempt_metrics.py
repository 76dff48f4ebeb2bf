"""kube-scheduler's metrics of attempts and their outcomes."""

from collections.abc import Sequence

import numpy as np
from prometheus_client import CollectorRegistry, Counter

from moorage.telemetry.histogram import Histogram, exponential

_ATTEMPT_BUCKETS = exponential(0.001, 2, 15)
_MOST_ATTEMPTS = 15


class AttemptMetrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        self._attempts = Counter(
            "scheduler_schedule_attempts",
            "Attempts to schedule a pod, by result.",
            ["result", "profile"],
            registry=registry,
        )
        self._attempt_duration = Histogram(
            registry,
            "scheduler_scheduling_attempt_duration_seconds",
            "From the take of a pod's batch until its outcome is stored.",
            _ATTEMPT_BUCKETS,
            ["result", "profile"],
        )
        self._end_to_end = Histogram(
            registry,
            "scheduler_pod_scheduling_sli_duration_seconds",
            "From a pod's entering the active queue until it is bound, over all its attempts.",
            exponential(0.01, 2, 20),
            ["attempts"],
        )
        self._attempts_a_pod = Histogram(
            registry,
            "scheduler_pod_scheduling_attempts",
            "How many attempts each bound pod took.",
            exponential(1, 2, 5),
        )
        self.algorithm = Histogram(
            registry,
            "scheduler_scheduling_algorithm_duration_seconds",
            "One pod's own turns in all shards and in the merge.",
            _ATTEMPT_BUCKETS,
        )
        self.permit_wait = Histogram(
            registry,
            "scheduler_permit_wait_duration_seconds",
            "How long a reserved pod waited for its Permit plugins.",
            _ATTEMPT_BUCKETS,
            ["result"],
        )
        self.after_flush = Counter(
            "scheduler_pod_scheduled_after_flush",
            "Pods that got a node only because they had been parked for too long.",
            registry=registry,
        )
        self.preemptions = Counter(
            "scheduler_preemption_attempts",
            "Times that PostFilter looked for victims.",
            registry=registry,
        )
        self.victims = Histogram(
            registry,
            "scheduler_preemption_victims",
            "How many pods each preemption evicted.",
            exponential(1, 2, 7),
        )

    def observe_attempts(self, result: str, profile: str, pods: int, seconds: float) -> None:
        self._attempts.labels(result, profile).inc(pods)
        self._attempt_duration.observe(seconds, (result, profile), pods)

    def forget_profile(self, profile: str) -> None:
        self._attempts.remove_by_labels({"profile": profile})
        self._attempt_duration.forget("profile", profile)

    def observe_bound(self, attempts: int, queued: Sequence[float], now: float) -> None:
        """For pods that took the same number of attempts."""
        label = str(attempts) if attempts < _MOST_ATTEMPTS else f"{_MOST_ATTEMPTS}+"
        self._end_to_end.observe_all(np.maximum(now - np.array(queued), 0), (label,))
        self._attempts_a_pod.observe(attempts, times=len(queued))
