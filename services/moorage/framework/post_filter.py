"""What becomes of a pod that fits nowhere: a preemption, or a message."""

from moorage.framework.cycle_state import CycleState
from moorage.framework.diagnosis import Diagnosis, PreemptionCandidate
from moorage.framework.outcomes import Failure
from moorage.framework.profiles import Profiles
from moorage.framework.stopwatch import Times
from moorage.objects.shape import PodInfo, PodShape

NO_NODES = Failure("no nodes available to schedule pods")
NO_PROFILE = "spec.schedulerName: no profile is named"
_UNSAID = Failure("")


def unknown_profile(pod: PodShape, profiles: Profiles) -> Failure:
    known = ", ".join(sorted(profiles.config.profiles))
    return Failure(f'{NO_PROFILE} "{pod.profile}"; there are: {known}')


def post_filter(
    pod: PodInfo,
    cycle_state: CycleState,
    diagnosis: Diagnosis,
    times: Times,
    may_preempt: bool = True,
    always_says: bool = False,
) -> tuple[Failure, PreemptionCandidate | None]:
    """Takes a diagnosis over all nodes, and changes nothing.

    With a preemption, the failure has a message only if it `always_says`.
    """
    rejection = diagnosis.rejection
    if rejection and rejection.gated:
        return Failure(rejection.reason, frozenset([rejection.plugin]), rejection), None
    if not cycle_state.cluster.nodes:
        return NO_NODES, None
    clauses, rejected_by, preemption = [], diagnosis.plugins, None
    for stage in cycle_state.pipeline.post_filters if may_preempt else ():
        started = stage.start()
        try:
            result = stage.call(pod, cycle_state, diagnosis)
        except Exception as error:
            raise stage.failed(error) from error
        stage.stop(started, times)
        if result is not None:
            clauses += [result.message] if result.message else []
            rejected_by |= result.rejected_by
            preemption = result.preemption
            if preemption or result.final:
                break
    if preemption and not always_says:
        return _UNSAID, preemption
    message = f"{diagnosis.message(len(cycle_state.cluster.nodes))} {', '.join(clauses)}".rstrip()
    return Failure(message, frozenset(rejected_by), rejection), preemption
