"""Reads a simulation's arguments into steps."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from moorage.cli.input_options import DEFAULT_INPUT, InputOptions
from moorage.cli.inputs.checks import Checked, check_manifests, deletion_order
from moorage.cli.inputs.files import STANDARD_INPUT, name_of
from moorage.cli.inputs.manifests import (
    Identity,
    ManifestSet,
    default_configuration,
    read_configuration,
    read_manifests,
)
from moorage.cli.inputs.other_kinds import UnknownObject
from moorage.cli.inputs.profiles import implied_configuration
from moorage.cli.inputs.templates import stalled_controllers
from moorage.cli.simulation.node_warnings import node_warnings
from moorage.objects.controllers import Controller
from moorage.objects.default_queue import DEFAULT_QUEUE
from moorage.objects.errors import InvalidInput
from moorage.objects.gangs import membership_of
from moorage.objects.meta import Object
from moorage.objects.operators import Operator
from moorage.objects.pod import Pod
from moorage.objects.references import missing_references

_DELETE = "delete:"


@dataclass
class SimulationStep:
    source: str
    objects: list[Checked] = field(default_factory=list)
    deletions: list[Identity] = field(default_factory=list)
    order_suffices: bool = False
    """Whether trying its pods as they arrive gives the same result as applying it whole first."""

    @property
    def size(self) -> int:
        return len(self.objects) + len(self.deletions)


@dataclass
class SimulationPlan:
    configuration: SimulationStep | None = None
    steps: list[SimulationStep] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)
    unknown: list[UnknownObject] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def objects(self) -> list[Object]:
        return [each.decoded for step in self.steps for each in step.objects if each.decoded]


def read_plan(
    arguments: list[str],
    config: str | None,
    fair_sharing: bool = False,
    inputs: InputOptions = DEFAULT_INPUT,
) -> SimulationPlan:
    paths = [argument.removeprefix(_DELETE) for argument in arguments]
    if [*paths, config].count(STANDARD_INPUT) > 1:
        raise InvalidInput("standard input (-) can be read only once")
    if "" in paths:
        raise InvalidInput(f"a path is missing after {_DELETE}")
    plan = SimulationPlan()
    if config:
        plan.configuration = _configuration_step(read_configuration(config), fair_sharing)

    applied: set[Identity] = set()
    has_controllers = has_default_queue = False
    for argument, path in zip(arguments, paths, strict=True):
        contents = read_manifests([path], options=inputs)
        step = SimulationStep(argument)
        if argument.startswith(_DELETE):
            step.deletions = deletion_order(contents)
        else:
            step.objects = check_manifests(contents)
            # A controller's answer to a preemption would be queued among the step's own pods.
            step.order_suffices = not (has_controllers or has_default_queue) and (
                _only_alike_new_pods(step.objects, applied)
            )
            has_default_queue = has_default_queue or any(
                each.identity[::2] == ("LocalQueue", DEFAULT_QUEUE) for each in step.objects
            )
            applied.update(each.identity for each in step.objects)
            has_controllers = has_controllers or any(map(_is_controlled, step.objects))
        if not (step.size or contents.skipped or contents.unknown):
            contents.warnings.append(f"{name_of(path)}: has no objects")
        plan.steps.append(step)
        plan.skipped += contents.skipped
        plan.unknown = list(dict.fromkeys(plan.unknown + contents.unknown))
        plan.warnings += contents.warnings

    given = [each for step in plan.steps for each in step.objects]
    if not config and ((implied := implied_configuration(given)) or fair_sharing):
        plan.configuration = _configuration_step(implied or default_configuration(), fair_sharing)
    decoded = plan.objects()
    plan.warnings += node_warnings(decoded)
    plan.warnings += missing_references(decoded)
    plan.warnings += _adoptions(plan.steps)
    plan.warnings += [each.warning for each in stalled_controllers(given, decoded)]
    return plan


def _configuration_step(contents: ManifestSet, fair_sharing: bool) -> SimulationStep:
    (manifest,) = contents.manifests
    if fair_sharing:
        manifest.document["fairSharing"] = True
    return SimulationStep(manifest.file, check_manifests(contents))


def _adoptions(steps: list[SimulationStep]) -> Iterator[str]:
    """Warns of each controller that comes a step after its pods, as its template is not tried."""
    owners: set[tuple[str, str]] = set()
    known: set[tuple[str, str]] = set()
    for earlier, step in pairwise(steps):
        for obj in (each.decoded for each in earlier.objects):
            if isinstance(obj, Controller):
                known.add((obj.kind, obj.key))
            elif isinstance(obj, Pod) and obj.owner:
                kind, _, name = obj.owner.partition("/")
                if kind == "ReplicaSet":
                    kind, name = "Deployment", name.rpartition("-")[0]
                owners.add((kind, f"{obj.metadata.namespace}/{name}"))
        for obj in (each.decoded for each in step.objects):
            is_new = isinstance(obj, Controller) and (obj.kind, obj.key) not in known
            if obj and is_new and (obj.kind, obj.key) in owners:
                yield (
                    f"{obj.subject}: an earlier step has its pods without it, so they count as up "
                    "to date; include it there to see its rollout"
                )


def _only_alike_new_pods(objects: list[Checked], applied: set[Identity]) -> bool:
    """Whether all are new and waiting, and either plain pods of one priority or all in queues.

    The former are tried in their order. The latter only get their Workloads until all are there.
    """
    lines: set[object] = set()
    for each in objects:
        pod = each.decoded
        if not isinstance(pod, Pod) or each.identity in applied or _is_controlled(each):
            return False
        if any(volume.ephemeral for volume in pod.spec.volumes):
            return False
        if pod.spec.node_name or pod.spec.scheduling_gates or pod.finished:
            return False
        if (gang := membership_of(pod)) and gang.kind != "Pod":
            return False
        lines.add("queues" if gang else (pod.spec.priority, pod.spec.priority_class_name))
    return len(lines) == 1


def _is_controlled(each: Checked) -> bool:
    """Whether it is a controller, or a pod that one would replace."""
    decoded = each.decoded
    return isinstance(decoded, Controller | Operator) or (
        isinstance(decoded, Pod) and bool(decoded.owner)
    )
