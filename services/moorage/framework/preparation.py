"""Runs PreFilter or PreScore, but not again where an earlier pod's states still serve."""

from collections.abc import Iterator
from typing import Any

from moorage.cluster.state import Cluster
from moorage.config.model import Point
from moorage.framework.compiled.operations import ADD, COUNT, LAP, START, Operation, among
from moorage.framework.compiled.program import CompiledFilter, CompiledScore, Program
from moorage.framework.diagnosis import PreFilterStatus
from moorage.framework.plugin import Uniform, Unschedulable
from moorage.framework.profiles import Pipeline, Stage
from moorage.framework.stopwatch import Times, clock
from moorage.objects.shape import PodShape

Prepared = tuple[Stage, Any]
"""A stage that has something to do for the pod, with its state."""
States = dict[str, Any]
"""By plugin. One that has no entry takes the pod itself for its state."""

_MAX_PREPARATIONS = 4096
_UNCHARGED = -1
# Looking a member up in its enum costs as much as a call.
_PRE_ENQUEUE = Point.PRE_ENQUEUE


class SharedStages:
    """The filters or the scorers, as far as they are the same for all pods of a Preparation."""

    __slots__ = (
        "_cluster",
        "_compiled",
        "_filters",
        "_programs",
        "called",
        "classes_hold",
        "in_merge",
        "rejection",
        "stages",
        "states",
        "to_prepare",
    )

    def __init__(
        self, pod: PodShape, pipeline: Pipeline, cluster: Cluster, filters: bool, times: Times
    ) -> None:
        preparers = pipeline.pre_filters if filters else pipeline.pre_scorers
        self._cluster, self._filters = cluster, filters
        reusable = [stage for stage in preparers if _can_reuse(stage, pod)]
        self.states: States = {}
        self.rejection = prepare(reusable, pod, self.states, times)
        if self.rejection:
            # Only a plugin that comes earlier can give the pod another reason.
            last = next(stage for stage in reusable if stage.name == self.rejection.plugin)
            preparers = preparers[: preparers.index(last)]
        self.to_prepare = [stage for stage in preparers if stage not in reusable]
        """The preparing stages that each shape needs anew."""
        stages = [] if self.rejection else pipeline.filters if filters else pipeline.scorers
        self.stages = [stage for stage in stages if self.states.get(stage.name, pod) is not None]
        """Without those that the shared states skip."""
        active = with_states(self.stages, self.states, pod)
        self._compiled = [(stage, state) for stage, state in active if _is_compiled(stage)]
        self.called = [stage for stage, _ in active if not _is_compiled(stage)]
        """Those that are called one by one, from Python."""
        self.in_merge = [each for each in self._compiled if not each[0].is_local]
        """The compiled stages that only give a worker class keys."""
        self.classes_hold: bool | None = None
        """What those say, once they have been asked."""
        self._programs: list[Program | None] = [None, None]

    def program(self, in_worker: bool) -> Program:
        program = self._programs[in_worker]
        if program is None:
            program = self._programs[in_worker] = Program(self._operations(in_worker))
        return program

    def _operations(self, in_worker: bool) -> Iterator[Operation]:
        if self._filters:
            yield Operation(START)
            if self._cluster.nodes.free_rows:
                yield among(self._cluster.nodes.present)
            yield Operation(LAP, [_UNCHARGED])
        for stage, state in self._compiled:
            if in_worker and not stage.is_local:
                continue
            plugin: Any = stage.plugin
            try:
                if self._filters:
                    yield from plugin.filter_operations(state)
                else:
                    yield from (plugin.score_operation(state), Operation(ADD, [stage.weight]))
            except Exception as error:
                raise stage.failed(error) from error
            yield Operation(LAP, [stage.slot])
        if self._filters:
            yield Operation(COUNT)


class Preparation:
    """What all pods of one profile have in common that differ only in the amounts they request."""

    # Not the pipeline, which holds this: as a cycle, both would outlast their configuration.
    __slots__ = ("_terms", "_traits_version", "filters", "scorers")

    def __init__(self, pod: PodShape, pipeline: Pipeline, cluster: Cluster, times: Times) -> None:
        self._traits_version = cluster.pod_index.traits_version
        self._terms = cluster.pod_index.terms_matching(pod)
        self.filters = SharedStages(pod, pipeline, cluster, True, times)
        self.scorers: SharedStages | None = None
        """Left to the first pod that is scored."""

    @staticmethod
    def of(pod: PodShape, pipeline: Pipeline, cluster: Cluster, times: Times) -> "Preparation":
        known, version = pipeline.preparations, cluster.version
        if pipeline.prepared_at != version or len(known) > _MAX_PREPARATIONS:
            known.clear()
            pipeline.prepared_at = version
        key = pod.rules or pod, *pod.requests
        found: Preparation | None = known.get(key)
        if found is None or (
            found._traits_version != cluster.pod_index.traits_version
            and not found._outlasts_traits(pod, cluster)
        ):
            found = known[key] = Preparation(pod, pipeline, cluster, times)
        return found

    def _outlasts_traits(self, pod: PodShape, cluster: Cluster) -> bool:
        """Traits come and go all the time, and most are nothing to this pod."""
        has_only_terms = len(pod.traits) == len(pod.terms)
        if not (has_only_terms and self._terms == cluster.pod_index.terms_matching(pod)):
            return False
        self._traits_version = cluster.pod_index.traits_version
        return True


def with_states(stages: list[Stage], states: States, pod: PodShape) -> list[Prepared]:
    """Those of the stages that can tell one node from another for this pod."""
    found = [(stage, states.get(stage.name, pod)) for stage in stages]
    return [each for each in found if each[1] is not None and type(each[1]) is not Uniform]


def prepare(
    stages: list[Stage], pod: PodShape, states: States, times: Times
) -> PreFilterStatus | None:
    """Adds the stages' states, up to the first that turns the pod away."""
    started = clock()
    for stage in stages:
        try:
            state = stage.call(pod)
        except Unschedulable as refusal:
            stage.lap(started, times)
            return PreFilterStatus(stage.name, str(refusal), gated=stage.point is _PRE_ENQUEUE)
        except Exception as error:
            raise stage.failed(error) from error
        if stage.point is not _PRE_ENQUEUE and state is not pod:
            states[stage.name] = state
        started = stage.lap(started, times)
    return None


def _can_reuse(stage: Stage, pod: PodShape) -> bool:
    try:
        return stage.plugin.can_reuse(pod)
    except Exception as error:
        raise stage.failed(error) from error


def _is_compiled(stage: Stage) -> bool:
    """A meter reads the clock of the thread's CPU around each call, which the pass does not."""
    if stage.meter or stage.point is Point.PRE_FILTER:
        return False
    return isinstance(stage.plugin, CompiledScore if stage.point is Point.SCORE else CompiledFilter)
