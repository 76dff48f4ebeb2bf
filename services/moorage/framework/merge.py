"""The coordinator's half of a cycle: places a batch pod by pod, as one serial scheduler would."""

from collections.abc import Sequence

import numpy as np

from moorage.cluster.arrays import Mask
from moorage.cluster.node_set import NodeSet
from moorage.framework.batch import announced
from moorage.framework.diagnosis import Preemption
from moorage.framework.judge import Judge
from moorage.framework.listing import Listing
from moorage.framework.outcomes import Failure, Placement, Plan, Rejection, own_error
from moorage.framework.plugin import Unschedulable
from moorage.framework.post_filter import post_filter, unknown_profile
from moorage.framework.profiles import PluginError, Profiles
from moorage.framework.ranking import best_position
from moorage.framework.shortlist import Shortlist
from moorage.framework.stopwatch import EXAMINED, FEASIBLE, Times, clock
from moorage.objects.shape import PodInfo, PodShape


class MergeError(Exception):
    """A bug outside any plugin, after which the cluster may be half changed."""

    def __init__(self, turn: int, message: str) -> None:
        super().__init__(message)
        self.turn = turn


def merge(
    pods: Sequence[PodInfo],
    shortlists: Sequence[Shortlist],
    profiles: Profiles,
    cluster_size: int,
    first_order: int,
) -> Plan:
    """Leaves the placements in the cluster; `Plan.cut` takes them back.

    `cluster_size` is the count from which the workers derived their samples.
    """
    cluster = profiles.cluster
    listing = Listing(shortlists, cluster)
    plan = Plan(listed=len(listing))
    last_turns = {pod.shape: turn for turn, pod in enumerate(pods)}
    merger = _Merger(profiles, listing, plan, cluster_size, last_turns)
    with announced(cluster, pods):
        for turn, pod in enumerate(pods):
            times = profiles.stopwatch.next_pod()
            try:
                outcome = merger.decide(pod, turn, first_order + turn, times)
            except PluginError as error:
                outcome = Failure(str(error), is_error=True)
            except Exception as error:
                raise MergeError(turn, own_error(error)) from error
            if outcome is None:
                break
            if isinstance(outcome, Failure):
                plan.outcomes.append(Rejection(pod, outcome, len(cluster.changes or ())))
            else:
                plan.outcomes.append(outcome)
        profiles.stopwatch.stop()
    return plan


class _Merger:
    def __init__(
        self,
        profiles: Profiles,
        listing: Listing,
        plan: Plan,
        cluster_size: int,
        last_turns: dict[PodShape, int],
    ) -> None:
        self._last_turns = last_turns
        self._profiles = profiles
        self._cluster = profiles.cluster
        self._listing = listing
        self._plan = plan
        self._judges: dict[PodShape, tuple[Judge, bool]] = {}
        self._samples = {
            name: profile.sampling.nodes_to_find(cluster_size) < cluster_size
            for name, profile in profiles.config.profiles.items()
        }
        self._failures: dict[PodShape, Failure] = {}
        """Since the last placement, so that a run of replicas is diagnosed once."""
        self._lists_are_exact = True
        """False once a node that may be unlisted has changed."""
        self._highest_victim: int | None = None
        """A priority. The victim's replacement must be queued before the batch gets that far."""

    def decide(
        self, pod: PodInfo, turn: int, order: int, times: Times
    ) -> Placement | Failure | None:
        """None cuts the batch before this pod."""
        shape = pod.shape
        if turn in self._listing.errors:
            raise PluginError(self._listing.errors[turn])
        if self._highest_victim is not None and shape.priority <= self._highest_victim:
            return None
        if shape in self._failures:
            return self._failures[shape]
        if known := self._judges.get(shape):
            judge, is_listed = known
        else:
            pipeline = self._profiles.pipeline(shape.profile)
            if pipeline is None:
                return unknown_profile(shape, self._profiles)
            judge = Judge(shape, pipeline, self._cluster, times)
            is_listed = not judge.veto and judge.classes_hold(times)
            # A judge that no later pod needs is let go, so that the next one reuses its memory.
            if turn < self._last_turns[shape]:
                self._judges[shape] = judge, is_listed

        is_sampled = self._samples[shape.profile]
        needs_exact_lists = is_listed and not is_sampled
        if is_listed and (is_sampled or self._lists_are_exact):
            if judge.named:
                nodes = NodeSet(self._cluster, judge.named[1])
            else:
                nodes = self._listing.own(turn) if is_sampled else self._listing.up_to(turn)
            feasible = judge.filter(nodes, times)
            times[EXAMINED], times[FEASIBLE] = nodes.size, int(np.count_nonzero(feasible))
            if times[FEASIBLE]:
                return self._place(pod, judge, pick(judge, nodes, feasible, times), order, times)

        nodes = NodeSet(self._cluster)
        diagnosis = judge.diagnose(nodes, times)
        times[EXAMINED] += len(self._cluster.nodes)
        fits = times[FEASIBLE] = int(np.count_nonzero(diagnosis.feasible))
        if fits and needs_exact_lists and not self._lists_are_exact:
            return None
        self._plan.over_all_nodes += 1
        if fits:
            self._lists_are_exact = False
            node = pick(judge, nodes, diagnosis.feasible, times)
            return self._place(pod, judge, node, order, times)
        failure, preemption = post_filter(pod, judge, diagnosis, times)
        self._plan.preemption_attempts += bool(judge.pipeline.post_filters)
        if preemption is None:
            self._failures[shape] = failure
            return failure
        self._lists_are_exact = False
        highest = max(victim.pod.shape.priority for victim in preemption.victims)
        if self._highest_victim is None or highest > self._highest_victim:
            self._highest_victim = highest
        return self._place(pod, judge, preemption.node, order, times, preemption)

    def _place(
        self,
        pod: PodInfo,
        judge: Judge,
        node: str,
        order: int,
        times: Times,
        preemption: Preemption | None = None,
    ) -> Placement | Failure:
        if self._failures:
            self._failures.clear()
        outcome = None
        try:
            return (outcome := place(pod, judge, node, order, times, preemption))
        finally:
            self._listing.refresh(node)
            for victim in preemption.victims if preemption else ():
                if victim.node != node and victim.node in self._cluster.nodes.rows:
                    self._listing.refresh(victim.node)
            if not isinstance(outcome, Placement) or outcome.objects:
                self._judges.clear()


def pick(judge: Judge, nodes: NodeSet, feasible: Mask, times: Times) -> str:
    position = best_position(nodes, feasible, judge.totals(nodes, feasible, times))
    return judge.cluster.nodes.names[nodes.row(position)]


def place(
    pod: PodInfo,
    judge: Judge,
    node: str,
    order: int,
    times: Times,
    preemption: Preemption | None = None,
) -> Placement | Failure:
    """Puts the pod on the node and runs Reserve. Judges lapse if it changes any object."""
    cluster, pipeline = judge.cluster, judge.pipeline
    placement = Placement(pod, node, order, pipeline)
    if preemption:
        placement.victims = preemption.victims
        for victim in preemption.victims:
            cluster.remove_pod(victim.pod.key)
        placement.store(cluster, preemption.objects)
    cluster.put_pod(pod, node, order)
    try:
        for stage in pipeline.reservers:
            started = clock()
            if changed := stage.call(pod, node):
                placement.store(cluster, changed)
            times[stage.slot] += clock() - started
        for stage in pipeline.waiters:
            if stage.plugin.waits(pod):
                placement.waits_for = [*placement.waits_for, stage]
    except Unschedulable as refusal:
        placement.undo(cluster)
        return Failure.by(stage, str(refusal))
    except Exception as error:
        placement.undo(cluster)
        raise stage.failed(error) from error
    return placement
