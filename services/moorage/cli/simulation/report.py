"""The outcome of a simulation, as JSON or as a summary."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

from moorage.cli.inputs.other_kinds import UnknownObject
from moorage.cli.simulation.outcomes import Eviction, Outcome
from moorage.cli.simulation.owners import Owners
from moorage.cli.simulation.player import Played
from moorage.cli.simulation.steps import SimulationStep
from moorage.cli.simulation.why import show_why
from moorage.cli.simulation.workloads import show_workloads, workload_data
from moorage.cli.terminal import (
    ROWS_SHOWN,
    Styled,
    heading,
    paragraph,
    print_json,
    say,
    say_rest,
    table,
)
from moorage.cli.views.explanation import device_names, explanation_data, show_explanations
from moorage.cli.views.fullness import show_fullness
from moorage.cli.views.reasons import show_pending
from moorage.client import Explanation, NodeUsage, StuckController
from moorage.objects.kueue import Workload
from moorage.wording import NOT_TRIED, count, some


@dataclass
class Result:
    steps: list[tuple[SimulationStep, Played]]
    pods: list[Outcome]
    evictions: list[Eviction]
    warnings: list[str]
    owners: Owners
    skipped: Counter[str] = field(default_factory=Counter)
    unknown: list[UnknownObject] = field(default_factory=list)
    stuck: list[StuckController] = field(default_factory=list)
    usage: list[NodeUsage] = field(default_factory=list)
    explanations: list[Explanation] | None = None
    workloads: list[Workload] = field(default_factory=list)
    why: list[Explanation] = field(default_factory=list)
    """Explanations of the pods that are left pending."""

    def lost(self) -> list[Eviction]:
        gone = (each for each in self.evictions if not each.preemptor and not each.replaced)
        return [
            each for each in gone if not self.owners.belongs_to_its_node(_key(each), each.owner)
        ]

    def stopped_short(self) -> list[StuckController]:
        return [each for each in self.stuck if each.reason != "RolloutHeld"]

    def counts(self) -> dict[str, int]:
        """For each condition of `--fail-on`, how often it is met."""
        pods = self.pods if self.explanations is None else self.explanations
        waiting = sum(not pod.node for pod in pods)
        if self.explanations is None:
            waiting = waiting or sum(not (w.admission or w.finished) for w in self.workloads)
        return {
            "pending": waiting or len(self.stopped_short()),
            "lost": len(self.lost()),
            "preempted": sum(bool(each.preemptor) for each in self.evictions),
            "unknown": len(self.unknown),
            "warnings": len(self.warnings),
        }


def print_result(result: Result, output: str) -> None:
    if output == "json":
        print_json(_result_data(result))
    elif result.explanations:
        show_explanations(result.explanations, wide=output == "wide")
        _show_stuck(result.stuck, None)
    elif result.explanations is not None:
        say("There is no pod to explain: none was given without a node.")
        _show_stuck(result.stuck, None)
    else:
        _show_summary(result, limit=None if output == "wide" else ROWS_SHOWN)


def _result_data(result: Result) -> dict[str, Any]:
    if result.explanations is None:
        why = {(each.namespace, each.name): {"outlook": each.outlook} for each in result.why}
        pods = [_pod_data(pod) | why.get((pod.namespace, pod.name), {}) for pod in result.pods]
    else:
        pods = [explanation_data(each) | {"victims": []} for each in result.explanations]
    for data, pod in zip(pods, result.pods, strict=True):
        data["owner"] = result.owners.top(pod.namespace, pod.owner) or None
    return {
        "pods": pods,
        "lost": [{"namespace": e.namespace, "name": e.name, "node": e.node} for e in result.lost()],
        "workloads": [workload_data(workload) for workload in result.workloads],
        "steps": [played for _, played in result.steps],
        "stuck": [_stuck_data(each) for each in result.stuck],
        "nodes": result.usage,
        "skipped": dict(result.skipped),
        "unknown": [
            {"kind": e.kind, "namespace": e.namespace or None, "name": e.name, "reason": e.reason}
            for e in result.unknown
        ],
        "warnings": result.warnings,
    }


def _stuck_data(stuck: StuckController) -> dict[str, str]:
    named = stuck.controller
    identity = {"kind": named.kind, "namespace": named.namespace, "name": named.name}
    return identity | {"reason": stuck.reason, "message": stuck.message}


def _pod_data(pod: Outcome) -> dict[str, Any]:
    return {
        "namespace": pod.namespace,
        "name": pod.name,
        "node": pod.node,
        "message": pod.message,
        "victims": pod.victims,
    } | ({"devices": pod.devices} if pod.devices else {})


def _show_summary(result: Result, limit: int | None) -> None:
    _show_steps(result.steps)
    show_workloads(result.workloads, limit)
    bound = [[_key(pod), pod.node, device_names(pod.devices)] for pod in result.pods if pod.node]
    if bound and (limit is None or len(bound) <= limit):
        heading("Bound", count(len(bound), "pod"))
        width = 3 if any(devices for *_, devices in bound) else 2
        table(["POD", "NODE", "DEVICES"][:width], [row[:width] for row in bound], indent=2)
    _show_preemptions([each for each in result.evictions if each.preemptor], limit)
    _show_node_losses(result, limit)
    pending = {_key(pod): pod.message or NOT_TRIED for pod in result.pods if not pod.node}
    if pending:
        heading("Pending", count(len(pending), "pod"))
        show_pending(pending, every_reason=limit is None)
        show_why(result.why, len(pending), wide=limit is None)
    _show_stuck(result.stuck, limit)
    empty = sum(not node.requested.get("pods") for node in result.usage)
    heading("Nodes", f"{len(result.usage):,}" + (f", {empty:,} of them empty" if empty else ""))
    if result.usage:
        show_fullness(result.usage)
    say()
    _show_verdict(result, len(pending))


def _show_steps(steps: list[tuple[SimulationStep, Played]]) -> None:
    rows = [
        [
            step.source,
            f"{step.size:,}",
            f"{played.pods:,}",
            f"{played.bound:,}",
            f"{played.seconds:.2f}",
        ]
        for step, played in steps
    ]
    say(Styled("Steps", "strong"))
    table(["INPUT", "OBJECTS", "NEW PODS", "BOUND", "SECONDS"], rows, right=range(1, 5), indent=2)


def _show_preemptions(evictions: list[Eviction], limit: int | None) -> None:
    if not evictions:
        return
    victims: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for eviction in evictions:
        victims[eviction.preemptor, eviction.node].append(_key(eviction))
    heading("Preempted", count(len(evictions), "pod"))
    rows = [[*place, some(pods, 3 if limit else len(pods))] for place, pods in victims.items()]
    table(["FOR", "EVICTED FROM", "VICTIMS"], rows[:limit], indent=2)
    say_rest(len(rows) - len(rows[:limit]), "preemption")


def _show_node_losses(result: Result, limit: int | None) -> None:
    lost = [_key(each) for each in result.lost()]
    replaced = [_key(each) for each in result.evictions if each.replaced and not each.preemptor]
    if lost or replaced:
        heading("On deleted nodes", count(len(lost) + len(replaced), "pod"))
    for pods, fate in ((lost, "lost"), (replaced, "replaced by their controllers")):
        if pods:
            paragraph(f"{len(pods):,} {fate}: {some(pods, 3 if limit else len(pods))}", 2)


def _show_stuck(stuck: list[StuckController], limit: int | None) -> None:
    if stuck:
        heading("Stuck", count(len({each.controller for each in stuck}), "controller"))
    for each in stuck[:limit]:
        named = each.controller
        paragraph(f"{named.kind} {named.namespace}/{named.name}: {each.message}", 2)
    say_rest(len(stuck) - len(stuck[:limit]))


def _show_verdict(result: Result, pending: int) -> None:
    total, stuck = len(result.pods), {each.controller for each in result.stopped_short()}
    doubts = [f"{count(len(stuck), 'controller')} stuck"] if stuck else []
    doubts += [f"{count(len(result.unknown), 'object')} not modelled"] if result.unknown else []
    ending = Styled(
        f", with {' and '.join(doubts)}." if doubts else ".", "attention" * bool(doubts)
    )
    if not total:
        say("No pod was given without a node", ending)
        return
    placing = [played for _, played in result.steps if played.pods or played.bound]
    seconds = sum(played.seconds for played in placing)
    bindings = sum(played.bound for played in placing)
    # A rate says little about a handful of pods.
    rate = f" ({bindings / seconds:,.0f} a second)" if bindings >= 1000 else ""
    bound = f"{total - pending:,} of {count(total, 'pod')} bound"
    say(
        Styled(bound, "attention" if pending or doubts else "good"),
        f" in {seconds:.2f} s{rate}",
        ending,
    )


def _key(pod: Outcome | Eviction) -> str:
    return f"{pod.namespace}/{pod.name}"
