"""Places a gang on the coordinator's copy, pod by pod over all nodes: enough of it, or none."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from moorage.cluster.node_set import NodeSet
from moorage.cluster.state import Cluster
from moorage.framework.batch import announced
from moorage.framework.diagnosis import Diagnosis, Preemption
from moorage.framework.judge import Judge
from moorage.framework.merge import pick, place
from moorage.framework.outcomes import Failure, Placement
from moorage.framework.post_filter import NO_NODES, post_filter, unknown_profile
from moorage.framework.profiles import PluginError, Profiles
from moorage.framework.stopwatch import untimed
from moorage.objects.shape import PodInfo, PodShape


class Applicant(NamedTuple):
    pod: PodInfo
    judged_as: PodShape
    """Its shape, with what its flavors add."""


class Miss(NamedTuple):
    """Why a pod got no node once the others had theirs."""

    shape: PodShape
    failure: Failure
    diagnosis: Diagnosis | None = None


@dataclass
class GangPlan:
    placements: list[Placement] = field(default_factory=list)
    """Empty if too few pods fit."""
    fitted: int = 0
    misses: list[Miss] = field(default_factory=list)
    """One for each shape."""

    def undo(self, cluster: Cluster) -> None:
        while self.placements:
            self.placements.pop().undo(cluster)


def place_gang(
    applicants: Sequence[Applicant],
    least: int,
    profiles: Profiles,
    first_order: int,
    *,
    preempt_outside: Container[str] | None = None,
) -> GangPlan:
    """Leaves the placements in the cluster if there are at least that many, and else no trace.

    With `preempt_outside`, the gang's own pods, it may preempt other pods of lower priority.
    """
    cluster = profiles.cluster
    placer, recorded = _Placer(profiles, first_order), len(cluster.changes or ())
    # Small pods could take the only nodes that the large ones fit on.
    left = sorted(applicants, key=lambda applicant: _size(applicant.judged_as), reverse=True)
    with announced(cluster, (applicant.pod for applicant in applicants)):
        # A pod may need another one, such as a launcher to be near, to be placed first.
        while len(rest := [each for each in left if not placer.place(each)]) < len(left):
            left = rest
        if preempt_outside is not None:
            for applicant in left:
                if not placer.place(applicant):
                    placer.preempt(applicant, preempt_outside)
    plan = placer.plan
    plan.fitted, placed = len(plan.placements), {each.pod.key for each in plan.placements}
    missed = {each.judged_as: None for each in left if each.pod.key not in placed}
    plan.misses = [placer.misses[shape] for shape in missed]
    if plan.fitted < least:
        plan.undo(cluster)
    if cluster.changes and not plan.placements:
        del cluster.changes[recorded:]
    return plan


def _size(shape: PodShape) -> tuple[int, int, int]:
    requests = shape.requests
    devices = sum(amount for resource, amount in requests.items() if "/" in resource)
    return devices, requests.get("cpu", 0), requests.get("memory", 0)


class _Placer:
    def __init__(self, profiles: Profiles, first_order: int) -> None:
        self.plan = GangPlan()
        self.misses: dict[PodShape, Miss] = {}
        """Each shape's latest."""
        self._profiles = profiles
        self._cluster = profiles.cluster
        self._first_order = first_order
        self._times = untimed()
        self._judges: dict[PodShape, Judge] = {}
        self._hopeless: set[PodShape] = set()
        self._cannot_preempt: set[PodShape] = set()
        """Both since the last placement, so that a run of replicas fails once."""

    def place(self, applicant: Applicant) -> bool:
        shape = applicant.judged_as
        if shape in self._hopeless:
            return False
        try:
            miss = self._place(applicant)
        except PluginError as error:
            miss = Miss(shape, Failure(str(error), is_error=True))
        if miss:
            self.misses[shape] = miss
            self._hopeless.add(shape)
        return miss is None

    def preempt(self, applicant: Applicant, own: Container[str]) -> None:
        """For a pod that `place` has just failed."""
        shape, miss = applicant.judged_as, self.misses[applicant.judged_as]
        if miss.diagnosis is None or shape in self._cannot_preempt:
            return
        self._cannot_preempt.add(shape)
        judge = self._judges[shape]
        try:
            failure, preemption = post_filter(applicant.pod, judge, miss.diagnosis, self._times)
            if preemption and not any(victim.pod.key in own for victim in preemption.victims):
                failure = self._reserve(applicant, judge, preemption.node, preemption) or failure
        except PluginError as error:
            failure = Failure(str(error), is_error=True)
        self.misses[shape] = miss._replace(failure=failure)

    def _place(self, applicant: Applicant) -> Miss | None:
        shape, cluster, times = applicant.judged_as, self._cluster, self._times
        if shape not in self._judges:
            pipeline = self._profiles.pipeline(shape.profile)
            if pipeline is None:
                return Miss(shape, unknown_profile(shape, self._profiles))
            self._judges[shape] = Judge(shape, pipeline, cluster, times)
        judge = self._judges[shape]
        if not judge.veto:
            nodes = NodeSet(cluster, judge.named[1] if judge.named else None)
            feasible = judge.filter(nodes, times)
            if np.count_nonzero(feasible):
                failure = self._reserve(applicant, judge, pick(judge, nodes, feasible, times))
                return Miss(shape, failure) if failure else None
        if not cluster.nodes:
            return Miss(shape, NO_NODES)
        diagnosis = judge.diagnose(NodeSet(cluster), times)
        message = diagnosis.message(len(cluster.nodes))
        return Miss(shape, Failure(message, frozenset(diagnosis.plugins), judge.veto), diagnosis)

    def _reserve(
        self, applicant: Applicant, judge: Judge, node: str, preemption: Preemption | None = None
    ) -> Failure | None:
        order = self._first_order + len(self.plan.placements)
        outcome = place(applicant.pod, judge, node, order, self._times, preemption)
        if isinstance(outcome, Failure):
            return outcome
        if outcome.waits_for:
            outcome.undo(self._cluster)
            reason = "a pod that is in a gang or a queue cannot wait for a plugin"
            return Failure.by(outcome.waits_for[0], reason)
        self.plan.placements.append(outcome)
        self._hopeless.clear()
        self._cannot_preempt.clear()
        if outcome.objects:
            self._judges.clear()
        return None
