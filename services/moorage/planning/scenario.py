"""A cluster on the in-process driver, with a record of what a question's changes do to its pods."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from functools import cache
from typing import cast

from moorage.cluster.assigned_pods import AssignedPod
from moorage.controllers.autoscalers import target_of
from moorage.local.in_process import InProcessCluster
from moorage.local.loading import play
from moorage.objects.autoscaling import HorizontalPodAutoscaler
from moorage.objects.decode import load
from moorage.objects.gangs import QUEUE_LABEL
from moorage.objects.meta import Object
from moorage.objects.node import Node
from moorage.objects.pod import MIRROR_ANNOTATION, Pod
from moorage.objects.policy import PodDisruptionBudget
from moorage.objects.rules import Taint
from moorage.planning.answer import Move, Outcome
from moorage.planning.readmission import refused_copies
from moorage.planning.stuck import StuckControllers
from moorage.planning.taints import evicting_taint, with_condition_taints
from moorage.scheduler.plan import Decision, Victim
from moorage.store import keys, records
from moorage.store.applier import Applier
from moorage.store.intake import Item
from moorage.store.keys import PodQueue
from moorage.store.reading import PAGE
from moorage.store.records import PodChange, PodRecord
from moorage.wording import NOT_TRIED, some

Progress = Callable[[str, int, int], None]
"""Is told what is going on, how much of it is done, and the total (0 if unknown)."""

_SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
_NOT_REPLACED = "It has no controller that would make it again."
_ABOUT_TO_EVICT = (
    "is not ready or has a NoExecute taint, so its pods are about to be evicted; "
    "the answer counts them as staying"
)


class Scenario:
    """The cluster that a question is about. Changes stay, so make them inside a `trial`."""

    def __init__(
        self,
        driver: InProcessCluster,
        given: Iterable[Object],
        progress: Progress = lambda *_: None,
    ) -> None:
        """Lets the cluster settle first. What waits then is not held against any change."""
        self.state, self.cluster = driver.cycles.state, driver.cycles.state.cluster
        self.progress = progress
        self.given_budgets = dict(self.cluster.objects(PodDisruptionBudget))
        """With the status that they came with, which preemption changes."""
        self.unready: set[str] = set()
        self.unsafe_to_evict: set[str] = set()
        self._static: set[str] = set()
        self._given_waiting: set[str] = set()
        dumped: list[str] = []
        for pod in given:
            if isinstance(pod, Pod) and not pod.spec.node_name:
                self._given_waiting.add(pod.key)
                dumped += [pod.key] if pod.metadata.resource_version else []
            if isinstance(pod, Pod) and pod.spec.node_name:
                if _is_unready(pod):
                    self.unready.add(pod.key)
                if MIRROR_ANNOTATION in pod.metadata.annotations:
                    self._static.add(pod.key)
                if pod.metadata.annotations.get(_SAFE_TO_EVICT) == "false":
                    self.unsafe_to_evict.add(pod.key)
        self._driver, self._tables = driver, driver.store.tables
        self._evicting: set[str] = set()
        self._activity = "Placing the pods that wait"
        self.begin()
        self._on_pod, driver.cycles.cache.on_pod = driver.cycles.cache.on_pod, self._note
        self.play([new for old in self.nodes() if (new := with_condition_taints(old)) is not old])
        self._placed_first = [key for key in dumped if key in self.cluster.pods]
        """The pods that were Pending in a real cluster, and have found a node here."""
        self.begin()

    def begin(self) -> None:
        """Starts a new record. The pods that wait now are left out of it."""
        self.waited_before = {record.uid: record for record in self._waiting()}
        self._stuck = StuckControllers(self.state)
        self.unplaced: dict[str, PodChange] = {}
        self.placed: dict[str, PodRecord] = {}
        """The pods that were made since, and have a node."""
        self.arrived_bound: set[str] = set()
        """The pods that were made or changed since, and named their node themselves."""
        self.lost: dict[str, str] = {}
        self.preempted: list[str] = []
        self._arrivals: dict[str, PodRecord] = {}
        self._departures: list[tuple[PodRecord, str]] = []
        self._disrupted: list[PodRecord] = []
        """Those that left, but for the ones that a queue took back, which are no failures."""

    def count_autoscaled_pods(self) -> None:
        """Holds those against the change that wait only since autoscalers are at their maximum."""
        targets = set(map(target_of, self.cluster.objects(HorizontalPodAutoscaler).values()))

        def is_autoscaled(record: PodRecord) -> bool:
            top = self.state.controllers.in_charge_of(*_owner(record))
            is_target = top is not None and (top.kind, top.key) in targets
            return is_target and record.key not in self._given_waiting

        self.count_waiting_pods(is_autoscaled)

    def count_waiting_pods(self, chosen: Callable[[PodRecord], bool] = lambda _: True) -> None:
        """Holds the pods that wait now against the change too."""
        for record in list(filter(chosen, self.waited_before.values())):
            stored = self._tables[keys.HISTORIES].get(record.key)
            message = records.decode_history(stored).message if stored else ""
            self.unplaced[record.key] = PodChange("failed", record, message=message)
            self._arrivals[record.uid] = self.waited_before.pop(record.uid)

    def announce(self, activity: str, done: int = 0, total: int = 0) -> None:
        self._activity = f"{activity} ({done + 1:,} of {total:,})" if total > 1 else activity
        self.progress(self._activity, 0, 0)

    def nodes(self) -> list[Node]:
        """In the order of their names."""
        return [self.node(name) for name in sorted(self.cluster.nodes.rows)]

    def node(self, name: str) -> Node:
        return self.cluster.nodes.node(self.cluster.nodes.rows[name])

    def manifest(self, key: str) -> Pod:
        return cast(Pod, load("Pod", self._tables[keys.MANIFESTS][key]))

    def is_static(self, pod: AssignedPod) -> bool:
        return pod.pod.shape.owner.startswith("Node/") or pod.pod.key in self._static

    def movable_on(self, node: str) -> list[AssignedPod]:
        """A node's pods, but for those that belong to the node and those that are leaving."""
        return [
            pod
            for pod in self.cluster.pods_on(node).values()
            if not (is_daemon(pod.pod.shape.owner) or pod.pod.shape.terminating)
            and not self.is_static(pod)
        ]

    def evicted_by(self, node: str, taints: Sequence[Taint]) -> list[AssignedPod]:
        """The node's pods that these taints would evict, at once or after a time."""
        pods = self.movable_on(node) if any(each.effect == "NoExecute" for each in taints) else ()
        return [pod for pod in pods if evicting_taint(taints, pod.pod.shape)]

    def warnings(self) -> Iterator[str]:
        """What was wrong with the cluster before the change, and no answer counts."""
        if self._placed_first:
            yield f"Pending pods that fit were placed before the change: {some(self._placed_first)}"
        for each in self.state.controllers.stuck():
            if each.reason == "FailedCreate":
                yield f"{each.kind} {each.key}: even before the change, {each.message}"
        for node in self.nodes():
            if self.evicted_by(node.key, node.spec.taints):
                yield f"{node.subject}: {_ABOUT_TO_EVICT}"

    def play(self, items: Sequence[Item] = (), deletions: Sequence[tuple[str, str]] = ()) -> None:
        """Applies a change whole, and lets the cluster settle."""
        asyncio.run(play(self._driver, items, deletions))

    def evict(self, pods: Sequence[AssignedPod], items: Sequence[Item] = ()) -> None:
        """Deletes the pods, applies the items, and lets the cluster settle."""

        async def evict() -> None:
            driver = self._driver
            applier = Applier(driver.cycles.cache, driver.store.lease)
            for start in range(0, len(pods), PAGE):
                victims = [Victim.of(pod, "deleted") for pod in pods[start : start + PAGE]]
                await applier.apply([Decision(evicted=victims)], driver.now)
            await play(driver, items)

        self._evicting = {pod.pod.uid for pod in pods}
        asyncio.run(evict())

    def note_departure(self, pod: AssignedPod) -> None:
        """For a pod that is to be replaced although it stays in the store."""
        record = records.decode_record(self._tables[keys.RECORDS][pod.pod.key])
        self._departures.append((record, pod.node))
        self._disrupted.append(record)
        self.placed.pop(record.key, None)

    def sources_of(self, pods: Container[str]) -> set[str]:
        """The nodes that these pods were evicted from."""
        return {node for record, node in self._departures if record.key in pods}

    def pending(self) -> dict[str, str]:
        waiting = {key: change.message or NOT_TRIED for key, change in self.unplaced.items()}
        return self.lost | waiting

    def outcome(self) -> Outcome:
        moves = list(self._moves())
        outcome = Outcome(self.pending(), [], moves, list(self.preempted), len(self.placed))
        moved = {move.pod for move in moves}
        self._stuck.report(outcome, (pod for pod, _ in self._departures if pod.key not in moved))
        outcome.warnings += self._stuck.failing_jobs(self._disrupted)
        outcome.pending |= dict(refused_copies(self.state, self._copies(), self.manifest))
        waiting = (record.key for record in self.waited_before.values())
        unready = {*self.unready, *waiting}.difference(self.placed, self.unplaced)
        if unready:
            outcome.pending |= dict(self._stuck.out_of_turn(self.placed.values(), unready))
        return outcome

    def _copies(self) -> Iterator[str]:
        """The new pods that were copied from evicted ones, for want of their controller."""
        owners = {_owner(record) for record, _ in self._departures}
        absent = {each for each in owners if not self.state.controllers.in_charge_of(*each)}
        for record in self._arrivals.values() if absent else ():
            if _owner(record) in absent and record.key in self.state.pod_keys:
                yield record.key

    def _waiting(self) -> Iterator[PodRecord]:
        for queue in PodQueue:
            for ticket in self._tables[queue.key]:
                key = records.read_ticket(ticket)[2]
                yield records.decode_record(self._tables[keys.RECORDS][key])

    def _note(self, change: PodChange) -> None:
        self._on_pod(change)
        record, key = change.record, change.record.key
        if change.is_gone or record.finished:
            self.unplaced.pop(key, None)
            self.placed.pop(key, None)
            self.arrived_bound.discard(key)
            if change.what in ("preempted", "lost") or record.uid in self._evicting:
                self._note_eviction(change)
        elif record.uid in self.waited_before:
            return
        elif change.binding is None:
            self.unplaced[key] = change
            self._arrivals[record.uid] = record
        elif self.unplaced.pop(key, None):
            self.placed[key] = record
            if not len(self.placed) % PAGE:
                total = len(self.placed) + len(self.unplaced)
                self.progress(self._activity, len(self.placed), total)
        elif change.what == "stored":
            self.arrived_bound.add(key)

    def _note_eviction(self, change: PodChange) -> None:
        record, shape = change.record, change.record.info().shape
        belongs_to_node = shape.owner.startswith("Node/") or record.key in self._static
        belongs_to_node |= is_daemon(shape.owner) and change.what == "lost"
        if belongs_to_node or shape.terminating or record.uid in self.waited_before:
            return
        if change.preemptor:
            self.preempted.append(record.key)
        if change.replaced and change.binding:
            self._departures.append((record, change.binding.node))
            is_direct = change.what == "lost" or record.uid in self._evicting
            if is_direct or QUEUE_LABEL not in shape.labels:
                self._disrupted.append(record)
        else:
            cause = f"It is preempted for {change.preemptor}. " if change.preemptor else ""
            self.lost[record.key] = cause + _NOT_REPLACED

    def _moves(self) -> Iterator[Move]:
        """Pairs the pods that left with those that their controllers made, by name or in order."""

        @cache
        def top(namespace: str, owner: str) -> tuple[str, str]:
            found = self.state.controllers.in_charge_of(namespace, owner)
            return namespace, f"{found.kind}/{found.metadata.name}" if found else owner

        made: defaultdict[tuple[str, str], deque[PodRecord]] = defaultdict(deque)
        namesakes: dict[str, PodRecord] = {}
        for record in self._arrivals.values():
            if (owner := _owner(record))[1].startswith("StatefulSet/"):
                namesakes[record.key] = record
            else:
                made[top(*owner)].append(record)
        for record, source in self._departures:
            alike = made[top(*_owner(record))]
            if new := namesakes.get(record.key) or (alike.popleft() if alike else None):
                on_node = self.cluster.pods.get(new.key)
                yield Move(record.key, source, new.key, on_node.node if on_node else "")


def is_daemon(owner: str) -> bool:
    return owner.startswith("DaemonSet/")


def _is_unready(pod: Pod) -> bool:
    """One that says nothing is ready. A pod has no Ready condition until its kubelet reports."""
    ready = [each.status for each in pod.status.conditions if each.type == "Ready"]
    return ready != ["True"] if ready else pod.status.phase == "Pending"


def _owner(record: PodRecord) -> tuple[str, str]:
    return record.key.partition("/")[0], record.ownership.owner if record.ownership else ""
