"""Runs PreFilter or PreScore, but not again where an earlier pod's states still serve."""

from typing import Any, NamedTuple

from moorage.cluster.state import Cluster
from moorage.config.model import Point
from moorage.framework.diagnosis import Veto
from moorage.framework.plugin import Unschedulable
from moorage.framework.profiles import Pipeline, Stage
from moorage.framework.stopwatch import Times, clock
from moorage.objects.shape import PodShape

Prepared = tuple[Stage, Any]
"""A stage that has something to do for the pod, with its state."""

_MAX_REUSED = 4096


class _Reusable(NamedTuple):
    states: dict[str, Any]
    veto: Veto | None
    to_run: list[Stage]
    """The preparing stages that each shape needs anew."""
    unskipped: list[Stage]
    """The stages that follow, without those that the reused states skip."""


def prepare(
    pod: PodShape,
    pipeline: Pipeline,
    preparers: list[Stage],
    stages: list[Stage],
    cluster: Cluster,
    times: Times,
) -> tuple[list[Prepared], Veto | None]:
    """Pairs the stages with the states that the preparers give, and leaves out those skipped."""
    if pipeline.reused_version != cluster.version or len(pipeline.reused) > _MAX_REUSED:
        pipeline.reused, pipeline.reused_version = {}, cluster.version
    key = pod.rules or pod, id(preparers)
    reusable = pipeline.reused.get(key)
    if reusable is None:
        reusable = pipeline.reused[key] = _reusable(pod, preparers, stages, times)
    shared, shared_veto, to_run, unskipped = reusable
    states = shared.copy()
    if veto := _run(to_run, pod, states, times) or shared_veto:
        return [], veto
    return [(s, state) for s in unskipped if (state := states.get(s.name, pod)) is not None], None


def _reusable(
    pod: PodShape, preparers: list[Stage], stages: list[Stage], times: Times
) -> _Reusable:
    states: dict[str, Any] = {}
    to_run, veto = [], None
    for stage in preparers:
        if stage.point is Point.PRE_ENQUEUE or not _can_reuse(stage, pod):
            to_run.append(stage)
        elif veto := _run([stage], pod, states, times):
            break
    unskipped = [stage for stage in stages if states.get(stage.name, pod) is not None]
    return _Reusable(states, veto, to_run, unskipped)


def _can_reuse(stage: Stage, pod: PodShape) -> bool:
    try:
        return stage.plugin.can_reuse(pod)
    except Exception as error:
        raise stage.failed(error) from error


def _run(stages: list[Stage], pod: PodShape, states: dict[str, Any], times: Times) -> Veto | None:
    started = clock()
    for stage in stages:
        try:
            state = stage.call(pod)
        except Unschedulable as refusal:
            times[stage.slot] += clock() - started
            return Veto(stage.name, str(refusal), gated=stage.point is Point.PRE_ENQUEUE)
        except Exception as error:
            raise stage.failed(error) from error
        if stage.point is not Point.PRE_ENQUEUE:
            states[stage.name] = state
        now = clock()
        times[stage.slot] += now - started
        started = now
    return None
