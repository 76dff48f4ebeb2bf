"""All that was measured of one cycle, from which its metrics and its trace are made."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from moorage.framework.outcomes import Plan, Rejection
from moorage.objects.shape import PodInfo
from moorage.telemetry.framework_metrics import Verdict
from moorage.telemetry.laps import Laps
from moorage.telemetry.pod_times import PodTimes
from moorage.v1 import internal_pb2 as pb

if TYPE_CHECKING:
    from moorage.coordinator.commit import Batch


@dataclass
class FinishedCycle:
    sampled: bool
    laps: Laps
    response: pb.DispatchResponse
    members: Sequence[pb.Member]
    cluster_size: int
    batch: "Batch"
    pods: Sequence[PodInfo]
    plan: Plan
    """As far as it was committed."""
    had_conflict: bool
    shards: Sequence[PodTimes]
    merge: PodTimes
    profiles: frozenset[str]
    """The names that the configuration has."""

    @property
    def seconds_since_take(self) -> float:
        """From Redis's reading of its clock to the end of the commit, but for network time."""
        waited = self.response.answered_at - self.response.taken_at
        return (waited + self.laps.whole.end - self.laps.stages["dispatch"].end) / 1e9

    def pods_by_verdict(self) -> dict[Verdict, list[int]]:
        """Positions in the batch. A pod that was returned untried has still cost its time."""
        failures = {
            turn: outcome.failure
            for turn, outcome in enumerate(self.plan.outcomes)
            if type(outcome) is Rejection
        }
        fine: defaultdict[str, list[int]] = defaultdict(list)
        verdicts: defaultdict[Verdict, list[int]] = defaultdict(list)
        for turn, pod in enumerate(self.pods):
            if turn in failures:
                verdicts[Verdict.of(self.label_for(pod.shape.profile), failures[turn])].append(turn)
            else:
                fine[pod.shape.profile].append(turn)
        for profile, turns in fine.items():
            verdicts[Verdict(self.label_for(profile))] += turns
        return verdicts

    def label_for(self, profile: str) -> str:
        """Any pod can name an unknown profile, and must not make a series by it."""
        return profile if profile in self.profiles else ""
