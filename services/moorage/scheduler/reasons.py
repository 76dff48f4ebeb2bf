"""What a gang's waiting pods say, and which of them ask an autoscaler for nodes.

Autoscalers make room for the pods that are Unschedulable. So in a real cluster that reason is only
for as many pods as the quota would admit, and all others are SchedulingGated.
"""

from itertools import islice

from moorage.framework.outcomes import Failure
from moorage.quota.explanation import why_without_quota
from moorage.quota.provisioning import prospects
from moorage.scheduler.gangs import Gang
from moorage.scheduler.plan import Decision
from moorage.scheduler.state import GROWTH, SchedulerState, why_not_ready
from moorage.scheduler.unit import Unit
from moorage.scheduler.units import Unplaceable, unit_of, unit_to_admit
from moorage.store.records import PodRecord

_BEYOND_QUOTA = " It asks for no nodes, since the quota would not admit it as well as those ahead."


def note_failure(unit: Unit, gang: Gang, failure: Failure, state: SchedulerState) -> Failure:
    """Returns the failure as the gang's pods are to be told of it."""
    gang.message = failure.message
    if not state.is_copy:
        gang.unschedulable = set(gang.waiting)
    elif not unit.needs_admission:
        gang.unschedulable = {pod.record.key for pod in unit.pods}
    elif gang.flavors is not None:
        # It stays so until `review` has looked at it again.
        gang.unschedulable = {key for key, (was, _) in gang.told.items() if was}
    message = gang.status_message
    return Failure(
        message, failure.rejected_by, failure.rejection, failure.is_error, failure.had_node
    )


def untold(gang: Gang) -> list[PodRecord]:
    """The waiting pods whose stored status is not the gang's."""
    message, told, unschedulable = gang.status_message, gang.told, gang.unschedulable
    return [
        record
        for key, record in gang.waiting.items()
        if told.get(key, (False, "")) != (key in unschedulable, message)
    ]


def telling(gang: Gang, state: SchedulerState) -> Decision | None:
    """Brings the status of a gang's pods up to date, without an attempt."""
    if gang.retry_at is not None or not (pods := untold(gang)):
        return None
    return Decision(
        unit_of(gang, (), 1, state),
        failure=Failure(gang.status_message),
        failed=pods,
        unschedulable=gang.unschedulable,
        is_attempt=False,
    )


def awaits_review(gang: Gang, state: SchedulerState) -> bool:
    """Whether `review` will come to it. Until then its pods keep what they were told."""
    if not (gang.workloads and state.admits) or why_not_ready(gang):
        return False
    unexplained, known = state.quota.snapshot.unexplained, state.quota.workloads
    for key in gang.workloads:
        if known.get(key) in unexplained or known.get(key + GROWTH) in unexplained:
            return True
    return False


def is_review_due(state: SchedulerState) -> bool:
    """It waits until quota has nothing more to decide, since most reasons would not last."""
    if not (state.admits and state.quota.workloads) or state.gangs.changed or state.quota.head():
        return False
    snapshot = state.quota.snapshot
    is_stale = state.is_copy and snapshot.has_changed and (snapshot.roomless or state.prospects)
    return bool(snapshot.unexplained or is_stale)


def review(state: SchedulerState, limit: int) -> list[Gang]:
    """Finds the reasons of about that many gangs that wait in queues, and returns those gangs."""
    snapshot, gangs = state.quota.snapshot, []
    for workload in list(islice(snapshot.unexplained, limit)):
        del snapshot.unexplained[workload]
        gang = state.in_hand = state.gang_of(workload)
        gangs.append(gang)
        if not (workload.lacks_room or why_not_ready(gang) or gang.retry_at is not None):
            gang.message, gang.unschedulable = why_without_quota(workload, state.quota), ()
    if state.is_copy and snapshot.has_changed:
        snapshot.has_changed = False
        gangs += _review_prospects(state)
    return gangs


def _review_prospects(state: SchedulerState) -> list[Gang]:
    roomless = {each: state.gang_of(each) for each in state.quota.snapshot.roomless}
    growth = {workload: len(gang.waiting) for workload, gang in roomless.items() if workload.grows}
    before, found = state.prospects, prospects(state.quota, state.prospects, growth)
    state.prospects = {workload.key: prospect for workload, prospect in found.items()}
    for key in before.keys() - state.prospects.keys():
        if gang := state.gangs.of_workload.get(key.removesuffix(GROWTH)):
            gang.flavors = None
    changed = []
    for workload, gang in roomless.items():
        prospect, message = found.get(workload), gang.message.removesuffix(_BEYOND_QUOTA)
        message += "" if prospect else _BEYOND_QUOTA
        is_settled = bool(prospect) == bool(gang.unschedulable) and message == gang.message
        if is_settled and prospect == before.get(workload.key):
            continue
        changed.append(gang)
        gang.message, gang.unschedulable = message, ()
        if prospect is None:
            continue
        if gang.flavors != prospect.flavors:
            gang.flavors, gang.told = prospect.flavors, {}
        try:
            if unit := unit_to_admit(gang, workload, prospect.flavors, state):
                pods = unit.pods[: prospect.times] if workload.grows else unit.pods
                gang.unschedulable = {pod.record.key for pod in pods}
        except Unplaceable:
            continue
    return changed
