"""Places one pod: over its shortlists if they can answer for it, and else over all nodes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from moorage.cluster.arrays import Ints, Mask
from moorage.cluster.assigned_pods import AssignedPod
from moorage.cluster.journal import Savepoint
from moorage.cluster.node_set import NodeSet
from moorage.framework.cycle_state import CycleState
from moorage.framework.diagnosis import Diagnosis, PreemptionCandidate
from moorage.framework.listing import MergedShortlists
from moorage.framework.outcomes import Failure, Placement
from moorage.framework.plugin import Unschedulable
from moorage.framework.post_filter import post_filter, unknown_profile
from moorage.framework.profiles import PluginError
from moorage.framework.ranking import best_node
from moorage.framework.stopwatch import EXAMINED, FEASIBLE, Times, untimed
from moorage.objects.resource_claims import ResourceClaim
from moorage.objects.shape import PodInfo, PodShape
from moorage.scheduler.capacity import replicas_by_node
from moorage.scheduler.claims import left_by
from moorage.scheduler.state import SchedulerState
from moorage.scheduler.unit import UnitPod

# Work is counted in looks at one node, so that the machine's speed changes no result.
POD_WORK, _PREEMPTION_WORK = 2_000, 20_000


class Miss(NamedTuple):
    """Why a pod got no node."""

    shape: PodShape
    failure: Failure
    diagnosis: Diagnosis | None = None


class Placer:
    """Makes its changes through the journal. With a listing it is part of a cycle, and timed."""

    def __init__(
        self, state: SchedulerState, listing: MergedShortlists | None = None, cluster_size: int = 0
    ) -> None:
        self.state = state
        self.times: dict[str, Times] = {}
        """By pod, in the order of the stopwatch's rows."""
        self.work = self.over_all_nodes = self.preemption_attempts = 0
        self.unlisted = 0
        """How many pods were judged over all nodes only for lack of a turn in the shortlists."""
        self._cluster, self._journal, self._profiles = state.cluster, state.journal, state.profiles
        self._listing, self._is_timed = listing, listing is not None
        self._turns = listing.turns if listing is not None else None
        self._only: Mask | None = None
        self._deallocated: dict[str, ResourceClaim] = {}
        self._cycle_states: dict[PodShape, tuple[CycleState, bool]] = {}
        self._traits_version = self._cluster.pod_index.traits_version
        self._is_sampled = {
            name: profile.sampling.nodes_to_find(cluster_size) < cluster_size
            for name, profile in state.profiles.config.profiles.items()
        }

    def place(self, pod: UnitPod, preempts: bool, among: Mask | None = None) -> Placement | Miss:
        """`among` limits it to some rows."""
        self.work += POD_WORK
        if self._only is not None:
            among = self._only if among is None else among & self._only[: len(among)]
        try:
            return self._place(pod, preempts, among, self.times_of(pod.info.key))
        except PluginError as error:
            return Miss(pod.shape, Failure(str(error), is_error=True))

    def renew(self, placement: Placement) -> bool:
        """Whether a placement's node still passes all filters. If so, it gets its devices anew."""
        shape, row = placement.judged_as, self._cluster.nodes.rows.get(placement.node)
        try:
            found = self._cycle_state(shape, untimed())
            if row is None or found is None or found[0].rejection:
                return False
            if not found[0].filter(NodeSet(self._cluster, np.array([row])), untimed())[0]:
                return False
            devices = found[0].allocate_devices(placement.pod, placement.node, untimed())
        except (PluginError, Unschedulable):
            return False
        placement.pod = replace(placement.pod, devices=devices)
        return True

    def room_for(self, pod: UnitPod, among: Mask) -> Ints:
        """By row, at most how many such pods a node holds. Raises PluginError."""
        shape, listing, times = pod.shape, self._listing, self.times_of(pod.info.key)
        among = among if self._only is None else among & self._only[: len(among)]
        room = np.zeros(len(among), np.int64)
        if listing is not None and shape in listing.errors:
            raise PluginError(listing.errors[shape])
        if (found := self._cycle_state(shape, times)) is None or found[0].rejection:
            return room
        cycle_state, is_listed = found
        nodes = listing.candidates(shape, False) if listing is not None and is_listed else None
        if nodes is None:
            self.over_all_nodes += 1
            diagnosis = cycle_state.diagnose(everywhere := NodeSet(self._cluster), times)
            rows = np.flatnonzero(diagnosis.feasible & everywhere.take(among))
        else:
            rows = nodes.rows_at(
                np.flatnonzero(cycle_state.filter(nodes, times) & nodes.take(among))
            )
        self.work += len(self._cluster.nodes) * (1 + len(shape.levels))
        room[rows] = 1
        return replicas_by_node(cycle_state, cycle_state.pipeline.needs(shape), room)

    def diagnose(self, pod: UnitPod, among: Mask) -> Diagnosis:
        """For a pod that has a profile. Raises PluginError."""
        found, nodes = self._cycle_state(pod.shape, untimed()), NodeSet(self._cluster)
        assert found is not None
        return found[0].diagnose(nodes, untimed(), nodes.take(among))

    def why_nowhere(self, pod: UnitPod, among: Mask | None) -> Failure | None:
        """The failure of a pod that no node would take even if it were alone."""
        savepoint, order = self._journal.savepoint(), self.state.next_order
        outcome = self.place(pod, False, among)
        self.rollback(savepoint)
        self.state.next_order = order
        return outcome.failure if isinstance(outcome, Miss) else None

    def evict(self, key: str) -> AssignedPod | None:
        """The claims that only it and earlier victims used lose their devices with it."""
        self.work += POD_WORK // 8
        if (victim := self._journal.remove_pod(key)) is None:
            return None
        self.touch(victim.node)
        claims = list(left_by(victim.pod, self._cluster, self._journal))
        for claim in claims:
            self._deallocated[claim.key] = claim
            self._journal.put_object(claim.deallocated())
            self.forget_cycle_states()
        if claims or victim.pod.devices:
            self._note_freed_devices(victim, claims)
        return victim

    def take_deallocated(self) -> list[ResourceClaim]:
        """The claims that `evict` has deallocated, as they were, but for those rolled back."""
        found, self._deallocated = self._deallocated.values(), {}
        return [claim for claim in found if self._cluster.find(claim.kind, claim.key) is not claim]

    def _note_freed_devices(self, victim: AssignedPod, claims: list[ResourceClaim]) -> None:
        """Other nodes may pass now, if the devices or the claims were not the victim's alone."""
        results = [each.result for each in victim.pod.devices]
        results += filter(None, (claim.status.allocation for claim in claims))
        devices = (each.id for result in results for each in result.devices.results)
        is_shared = any(not use.template for use in victim.pod.shape.resource_claims)
        if self._turns and (is_shared or self._cluster.devices.only_node(devices) != victim.node):
            self._turns.clear()

    def touch(self, node: str) -> None:
        """For a change that was made during `without_lists`, or directly in the journal."""
        if self._listing is not None:
            self._listing.touch(node)

    def rollback(self, savepoint: Savepoint) -> None:
        for node in self._journal.rollback(savepoint):
            if node:
                self.touch(node)
            else:
                self.forget_cycle_states()

    def forget_cycle_states(self) -> None:
        """Call it when an object that plugins read has changed."""
        self._cycle_states.clear()

    @contextmanager
    def without_lists(self) -> Iterator[None]:
        """For trials, which would use up the turns. Afterwards, `touch` what stays changed."""
        listing, self._listing = self._listing, None
        try:
            yield
        finally:
            self._listing = listing

    @contextmanager
    def only_on(self, rows: Mask | None) -> Iterator[None]:
        """Keeps every pod that is placed meanwhile to these rows. None allows all."""
        before, self._only = self._only, rows
        try:
            yield
        finally:
            self._only = before

    @property
    def is_narrowed(self) -> bool:
        return self._only is not None

    def note_placed(self, placement: Placement) -> None:
        """Tells the listing of a placement. The workers' classes ignore an unlisted pod."""
        if (listing := self._listing) is not None:
            listing.touch(placement.node)
            if placement.judged_as.traits and placement.judged_as not in listing.shapes:
                listing.turns.clear()

    def times_of(self, key: str) -> Times:
        """Starts or resumes the pod's turn on the stopwatch."""
        if not self._is_timed:
            return untimed()
        if (times := self.times.get(key)) is None:
            times = self.times[key] = self._profiles.stopwatch.next_pod()
        else:
            self._profiles.stopwatch.resume(times)
        return times

    def _place(
        self, pod: UnitPod, preempts: bool, among: Mask | None, times: Times
    ) -> Placement | Miss:
        shape, listing, cluster = pod.shape, self._listing, self._cluster
        if listing is not None and shape in listing.errors:
            raise PluginError(listing.errors[shape])
        if (found := self._cycle_state(shape, times)) is None:
            return Miss(shape, unknown_profile(shape, self._profiles))
        cycle_state, is_listed = found
        lacks_turn, listed = False, None
        some: NodeSet | None = None
        if is_listed and listing is not None and among is None:
            listed = listing.candidates(shape, self._is_sampled[shape.profile])
            some = NodeSet(cluster, cycle_state.named[1]) if cycle_state.named else listed
            lacks_turn = some is None
        elif is_listed and not cycle_state.named:
            some = NodeSet(cluster, None if among is None else np.flatnonzero(among))
            self.work += some.size
            self.over_all_nodes += among is None
        if some is not None:
            feasible, totals, count = cycle_state.judge(some, times)
            times[EXAMINED] += some.size
            times[FEASIBLE] = count
            if count:
                node = best_node(some, feasible, totals)
                if not (lacks_turn := bool(listed and listed.is_miscounted)):
                    return self._put(pod, cycle_state, node, times)

        nodes = NodeSet(cluster)
        diagnosis = cycle_state.diagnose(nodes, times, None if among is None else nodes.take(among))
        self.work += nodes.size
        self.over_all_nodes += some is None or some.rows is not None
        times[EXAMINED] += len(cluster.nodes)
        times[FEASIBLE] = int(np.count_nonzero(diagnosis.feasible))
        if times[FEASIBLE]:
            self.unlisted += lacks_turn
            totals = cycle_state.totals(nodes, diagnosis.feasible, times)
            return self._put(pod, cycle_state, best_node(nodes, diagnosis.feasible, totals), times)
        judged = PodInfo(pod.info.key, pod.info.uid, shape, gang=pod.info.gang)
        failure, preemption = post_filter(judged, cycle_state, diagnosis, times, preempts)
        if preempts and cycle_state.pipeline.post_filters:
            self.preemption_attempts += 1
            if cluster.assigned_pods.any_below(shape.priority):
                self.work += _PREEMPTION_WORK + (0 if preemption else 4 * len(cluster.pods))
        if preemption is None:
            return Miss(shape, failure, diagnosis)
        return self._put(pod, cycle_state, preemption.node, times, preemption)

    def _cycle_state(self, shape: PodShape, times: Times) -> tuple[CycleState, bool] | None:
        """With whether shortlists can answer for the shape. None if it has no profile."""
        if self._traits_version != self._cluster.pod_index.traits_version:
            self._traits_version = self._cluster.pod_index.traits_version
            self._cycle_states.clear()
        if (found := self._cycle_states.get(shape)) is None:
            if (pipeline := self._profiles.pipeline(shape.profile)) is None:
                return None
            cycle_state = CycleState(shape, pipeline, self._cluster, times)
            found = cycle_state, not cycle_state.rejection and cycle_state.classes_hold(times)
            # A state that no later pod needs is let go, so that the next one reuses its memory.
            if self._listing is None or len(self._listing.turns[shape]) != 1:
                self._cycle_states[shape] = found
        return found

    def _put(
        self,
        pod: UnitPod,
        cycle_state: CycleState,
        node: str,
        times: Times,
        evicts: PreemptionCandidate | None = None,
    ) -> Placement | Miss:
        state, journal = self.state, self._journal
        placement = Placement(pod.info, node, state.next_order, cycle_state.pipeline, pod.shape)
        savepoint, changed = journal.savepoint(), [*evicts.objects] if evicts else []
        if evicts:
            placement.victims = evicts.victims
            for victim in evicts.victims:
                self.evict(victim.pod.key)
        if pod.shape.has_resource_claims or self._cluster.devices.extended:
            try:
                devices = cycle_state.allocate_devices(pod.info, node, times)
            except (PluginError, Unschedulable) as error:
                self.rollback(savepoint)
                return Miss(pod.shape, Failure.raised(cycle_state.pipeline.allocators[0], error))
            placement.pod = replace(pod.info, devices=devices)
        journal.put_pod(placement.pod, node, placement.order)
        state.next_order += 1
        self.note_placed(placement)
        try:
            for stage in cycle_state.pipeline.assumers:
                started = stage.start()
                changed += stage.call(pod.info, node) or ()
                stage.stop(started, times)
        except Exception as error:
            self.rollback(savepoint)
            return Miss(pod.shape, Failure.raised(stage, error))
        if changed:
            placement.objects = [(journal.put_object(obj), obj) for obj in changed]
            self.forget_cycle_states()
        return placement
