"""Runs a simulation: reads its input, plays the steps, and reports the result."""

import gc
import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import typer

from moorage.cli.errors import NOT_YES
from moorage.cli.input_options import InputOptions
from moorage.cli.simulation.owners import Owners
from moorage.cli.simulation.player import Player
from moorage.cli.simulation.report import Result, print_result
from moorage.cli.simulation.steps import SimulationPlan, SimulationStep, read_plan
from moorage.cli.simulation.why import explain_pending
from moorage.cli.simulation.workloads import final_workloads
from moorage.cli.terminal import Styled, note, print_remarks, print_warnings
from moorage.client import Client, Reference
from moorage.local.cluster import Addresses, LocalCluster, LocalClusterError
from moorage.objects.errors import InvalidInput

_QUESTION_TIMEOUT = 300.0

Position = tuple[str, int, int]


def run_simulation(
    cluster: LocalCluster,
    arguments: list[str],
    config: str | None,
    inputs: InputOptions,
    *,
    fail_on: list[str],
    explain: bool,
    why: bool,
    fair_sharing: bool,
    metrics: Path | None,
    output: str,
) -> None:
    if metrics and not metrics.parent.is_dir():
        raise InvalidInput(f"--metrics: the folder {metrics.parent} does not exist")
    # Reading may make millions of objects, with no cycles for the collector to find.
    gc.disable()
    plan = read_plan(arguments, config, fair_sharing, inputs)
    gc.freeze()
    gc.enable()
    print_remarks(plan.skipped, plan.warnings)

    # The services may have a line to print as they start, so the bar comes after them.
    simulation = _Simulation(cluster, cluster.wait_ready(), plan)
    with _progress(lambda: simulation.position(), shown=output != "json"):
        result = simulation.run(explain=explain, why=why)
    if metrics:
        metrics.write_text(cluster.scrape(), encoding="utf-8")
    known = set(plan.warnings)
    print_warnings([warning for warning in result.warnings if warning not in known])
    print_result(result, output)
    counts = result.counts()
    if failed := [f"{name} ({counts[name]:,})" for name in fail_on if counts[name]]:
        note(Styled("failed on: ", "bad"), ", ".join(failed))
        raise typer.Exit(NOT_YES)


def _progress(position: Callable[[], Position], *, shown: bool) -> AbstractContextManager[None]:
    if not (shown and sys.stderr.isatty()):
        return nullcontext()
    from moorage.cli.simulation.progress import progress_bar

    return progress_bar(position)


class _Simulation:
    def __init__(self, cluster: LocalCluster, addresses: Addresses, plan: SimulationPlan) -> None:
        self.position: Callable[[], Position] = lambda: ("Connecting", 0, 0)
        self._cluster, self._addresses = cluster, addresses
        self._plan = plan

    def run(self, *, explain: bool, why: bool) -> Result:
        server, player = self._addresses.server, Player(self._addresses)
        threading.Thread(target=self._abort_on_failure, args=[player], daemon=True).start()
        with player, Client(server, timeout=_QUESTION_TIMEOUT) as client:
            play = player.load if explain else player.play
            if self._plan.configuration:
                play(self._plan.configuration)
            played = []
            for step in self._plan.steps:
                self._track(step, player)
                played.append((step, play(step)))

            if not explain:
                self.position = lambda: ("Trying the pending pods once more", 0, 0)
                player.refresh_messages()
            tracker, plan = player.tracker, self._plan
            warnings = list(dict.fromkeys(plan.warnings + player.warnings))
            owners = Owners(plan.objects())
            result = Result(played, tracker.pods(), tracker.evictions, warnings, owners)
            result.skipped, result.unknown = plan.skipped, plan.unknown
            result.usage = client.usage()
            # Where nothing is bound, no rollout gets anywhere.
            stuck = client.stuck_controllers()
            result.stuck = [each for each in stuck if not explain or each.reason == "FailedCreate"]
            result.workloads = final_workloads(client, self._plan)
            if explain:
                explained = result.explanations = []
                self.position = lambda: ("Explaining", len(explained), len(result.pods))
                for pod in result.pods:
                    explained.append(
                        client.explain(Reference("Pod", pod.name, pod.namespace), alone=True)
                    )
            if why and not explain:
                self.position = lambda: ("Explaining", 0, 0)
                result.why = explain_pending(client, result.pods)
            return result

    def _track(self, step: SimulationStep, player: Player) -> None:
        tracker = player.tracker
        sent, arrivals, outcomes = player.sent, tracker.arrivals, tracker.first_outcomes

        def position() -> Position:
            if player.sent - sent < step.size and not step.order_suffices:
                return f"Sending {step.source}", player.sent - sent, step.size
            total = max(tracker.arrivals - arrivals, step.size if step.order_suffices else 0)
            return f"Scheduling {step.source}", tracker.first_outcomes - outcomes, total

        self.position = position

    def _abort_on_failure(self, player: Player) -> None:
        try:
            self._cluster.wait()
        except LocalClusterError as failure:
            player.abort(failure)
