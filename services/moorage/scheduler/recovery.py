"""Evicts a gang that has lost a member and cannot replace it, so that it holds no room in vain."""

from moorage.quota.workload import Evict
from moorage.scheduler import workloads
from moorage.scheduler.alarms import Cause
from moorage.scheduler.gangs import Gang
from moorage.scheduler.plan import Decision, Victim
from moorage.scheduler.planner import Planner


def is_broken(gang: Gang) -> bool:
    """Whether fewer of its pods run than must run together, and it may be evicted for that."""
    return gang.lost > 0 and not gang.demand.is_protected


def evict_whole(gang: Gang, reason: str, message: str, planner: Planner) -> None:
    state = planner.state
    if gang.demand.queue and (obj := workloads.workload_of(gang, state)) and obj.admission:
        workload = state.quota.workloads[obj.key]
        planner.keep_eviction(Evict(workload, workload.held.queue, message, reason))
    else:
        evicted = filter(None, map(planner.placer.evict, sorted(gang.running)))
        planner.keep(Decision(evicted=[Victim.of(pod, "deleted") for pod in evicted]))
    state.gangs.changed[gang] = None


def await_recovery(gang: Gang, is_due: bool, planner: Planner) -> None:
    """Keeps the time for which a gang has been broken, and evicts it once that is up.

    `is_due` if it has pods that lack nothing but room. A gang that only lacks pods is left alone,
    since they may have finished and been deleted.
    """
    state, alarm = planner.state, (Cause.RECOVERY, gang.subject)
    if not (is_due and gang.demand.evicted_together != 0 and is_broken(gang)):
        if gang.broken_since is not None:
            gang.broken_since = None
            state.alarms.set(alarm, None)
        return
    gang.broken_since = planner.now if gang.broken_since is None else gang.broken_since
    seconds = state.profiles.config.gang_recovery
    if planner.now < gang.broken_since + seconds:
        state.alarms.set(alarm, gang.broken_since + seconds)
        return
    gang.broken_since = None
    message = f"A lost pod has had no node for {seconds:g} seconds"
    evict_whole(gang, "PodsReadyTimeout", message, planner)
    state.waiting.forget(gang.subject)
