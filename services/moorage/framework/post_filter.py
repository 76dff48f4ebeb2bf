"""What becomes of a pod that fits nowhere: a preemption, or a message."""

from moorage.framework.diagnosis import Diagnosis, Preemption
from moorage.framework.judge import Judge
from moorage.framework.outcomes import Failure
from moorage.framework.profiles import Profiles
from moorage.framework.stopwatch import Times, clock
from moorage.objects.shape import PodInfo, PodShape

_OUTRANKED = "preemption: a victim's gang has a pod whose priority is not lower."
NO_NODES = Failure("no nodes available to schedule pods")


def unknown_profile(pod: PodShape, profiles: Profiles) -> Failure:
    known = ", ".join(sorted(profiles.config.profiles))
    return Failure(f'spec.schedulerName: no profile is named "{pod.profile}"; there are: {known}')


def post_filter(
    pod: PodInfo, judge: Judge, diagnosis: Diagnosis, times: Times
) -> tuple[Failure, Preemption | None]:
    """Takes a diagnosis over all nodes, and changes nothing."""
    veto = diagnosis.veto
    if veto and veto.gated:
        return Failure(veto.reason, frozenset([veto.plugin]), veto), None
    if not judge.cluster.nodes:
        return NO_NODES, None
    clauses, rejected_by, preemption = [], diagnosis.plugins, None
    for stage in judge.pipeline.post_filters:
        started = clock()
        try:
            remedy = stage.call(pod, judge, diagnosis)
        except Exception as error:
            raise stage.failed(error) from error
        times[stage.slot] += clock() - started
        if remedy is not None:
            clauses += [remedy.message] if remedy.message else []
            rejected_by |= remedy.rejected_by
            preemption = remedy.preemption and _with_whole_gangs(remedy.preemption, pod, judge)
            if remedy.preemption and not preemption:
                clauses.append(_OUTRANKED)
            if preemption or remedy.final:
                break
    message = f"{diagnosis.message(len(judge.cluster.nodes))} {', '.join(clauses)}".rstrip()
    return Failure(message, frozenset(rejected_by), veto), preemption


def _with_whole_gangs(preemption: Preemption, pod: PodInfo, judge: Judge) -> Preemption | None:
    cluster, chosen = judge.cluster, {victim.pod.key for victim in preemption.victims}
    others = {key for victim in chosen for key in cluster.fellows(victim)} - chosen
    fellows = [cluster.pods[key] for key in sorted(others) if key in cluster.pods]
    if any(fellow.pod.shape.priority >= pod.shape.priority for fellow in fellows):
        return None
    return preemption._replace(victims=[*preemption.victims, *fellows])
