"""Reads a question's input, loads the cluster, and prints the answer."""

import asyncio
import gc
import logging
import os
import tempfile
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

import typer

from moorage.cli.errors import NOT_YES
from moorage.cli.inputs.checks import Checked, blame, check_manifests
from moorage.cli.inputs.clusters import ClusterInput, cluster_of, items_of
from moorage.cli.inputs.files import STANDARD_INPUT, name_of
from moorage.cli.inputs.manifests import ManifestSet, read_manifests
from moorage.cli.options import DEFAULT_ADDRESS, Server
from moorage.cli.plan_commands import CommonOptions
from moorage.cli.plan_progress import ProgressLine
from moorage.cli.terminal import print_remarks, print_warnings
from moorage.cli.views.plan import print_answer
from moorage.cluster.kernel import load_kernels
from moorage.coordinator import controller_manager
from moorage.framework.post_filter import NO_PROFILE
from moorage.objects.errors import InvalidInput
from moorage.objects.node import Node
from moorage.objects.references import missing_references
from moorage.planning.answer import Answer, Blocker
from moorage.planning.nodes import NodeType
from moorage.planning.scenario import Scenario
from moorage.planning.trials import trial
from moorage.store.intake import Item


class Question:
    def __init__(self, options: CommonOptions) -> None:
        self._options = options
        self._paths = [*(options.cluster or ()), options.config]
        self._read: list[ManifestSet] = []
        self._objects: list[Checked] = []
        self._warnings: list[str] = []
        given = options.server.server
        if options.cluster and given not in (DEFAULT_ADDRESS, os.environ.get("MOORAGE_SERVER")):
            raise InvalidInput("give the cluster either as files or with --server, not both")

    def read_release(self, path: str) -> list[Item]:
        return items_of(self._read_objects(path), self._warnings)

    def read_types(self, path: str) -> list[NodeType]:
        objects = [each.decoded for each in self._read_objects(path) if each.decoded]
        types = [NodeType(node, objects) for node in objects if isinstance(node, Node)]
        if not types:
            raise InvalidInput(f"{name_of(path)}: has no Node or NodePool")
        used = {id(part) for each in types for part in (each.node, *each.parts)}
        if other := next((each for each in objects if id(each) not in used), None):
            problem = "is not a node, nor the CSINode or a ResourceSlice of one in this file"
            raise InvalidInput(f"{name_of(path)}, {other.subject}: {problem}")
        return types

    def answer(self, ask: Callable[[Scenario], Answer]) -> None:
        with ProgressLine() as progress:
            scenario = self._load(progress)
            try:
                answer = ask(scenario)
            except InvalidInput as error:
                raise blame(error, self._objects) from None
        answer.outcome.warnings += scenario.warnings()
        ignores = self._options.inputs.ignores
        answer.unknown = [each for each in answer.unknown if not ignores(each.kind, "apps")]
        for each in (each for contents in self._read for each in contents.unknown):
            key = "/".join(filter(None, (each.namespace, each.name)))
            reason = f"It is not modelled: {each.reason}. --ignore-kind {each.kind} accepts that."
            answer.unknown.append(Blocker(each.kind, key, reason))
        answer.unknown += _of_other_schedulers(answer.outcome.pending)
        print_warnings(answer.outcome.warnings)
        warnings = list(dict.fromkeys(self._warnings + answer.outcome.warnings))
        waited = sorted(record.key for record in scenario.waited_before.values())
        print_answer(answer, waited, warnings, self._options.output)
        if answer.verdict != "yes":
            raise typer.Exit(NOT_YES)

    def _load(self, progress: ProgressLine) -> Scenario:
        self._require_one_reader()
        # The answer names the controllers that are refused. Each trial would log them again.
        logging.getLogger(controller_manager.__name__).setLevel(logging.ERROR)
        progress("Reading the cluster", 0, 0)
        cluster = self._read_cluster()
        cluster.imply_profiles(self._objects)
        given = [each.decoded for each in cluster.objects if each.decoded]
        if not any(isinstance(each, Node) for each in given):
            cluster.warnings.append("the cluster has no nodes")
        total = len(cluster.objects)
        loading = cluster.load(
            self._options.seed, on_stored=lambda n: progress("Loading", n, total)
        )
        driver = asyncio.run(loading)
        # Before any fork, or each trial would load them again.
        load_kernels()
        gc.freeze()
        gc.enable()

        others = [each.decoded for each in self._objects if each.decoded]
        self._warnings += cluster.warnings
        self._warnings += missing_references(given + others) if others else ()
        progress.clear()
        print_remarks(sum((each.skipped for each in self._read), Counter()), self._warnings)
        scenario = Scenario(driver, given, progress)
        if self._options.inputs.autoscale == "max":
            scenario.count_autoscaled_pods()
        return scenario

    def _read_cluster(self) -> ClusterInput:
        options = self._options
        with tempfile.TemporaryDirectory() as folder:
            if not (paths := options.cluster):
                # In a process of its own, since one that has used gRPC must not fork.
                paths = [os.path.join(folder, "export.json")]
                trial(partial(_save_export, options.server, Path(paths[0])))
            self._read.append(contents := read_manifests(paths, options=options.inputs))
            return cluster_of(contents, options.config)

    def _read_objects(self, path: str) -> list[Checked]:
        self._paths.append(path)
        self._require_one_reader()
        self._read.append(contents := read_manifests([path], options=self._options.inputs))
        objects = check_manifests(contents)
        self._objects += objects
        self._warnings += contents.warnings
        return objects

    def _require_one_reader(self) -> None:
        if self._paths.count(STANDARD_INPUT) > 1:
            raise InvalidInput("standard input (-) can be read only once")


def _of_other_schedulers(pending: dict[str, str]) -> list[Blocker]:
    """One pod for each scheduler that has no profile here, and may well place its pods."""
    last = {message: key for key, message in pending.items() if NO_PROFILE in message}
    reason = "It names a scheduler that has no profile here. --config can give it one."
    return [Blocker("Pod", key, reason) for key in last.values()]


def _save_export(server: Server, path: Path) -> None:
    from moorage.cli.maintenance import get_status, warn_if_stale, write_export

    warn_if_stale(get_status(server))
    with path.open("wb") as file:
        write_export(server, file)
