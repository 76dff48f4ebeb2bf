"""Who holds quota and who waits for it, and the rounds in which that changes."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from moorage.objects import kueue
from moorage.objects.meta import Object
from moorage.objects.policy import NAMESPACE_NAME_LABEL
from moorage.quota.amounts import Amounts
from moorage.quota.fair_sharing import Tournament, by_share
from moorage.quota.flavors import Assigner, Assignment, Mode
from moorage.quota.preemption import Allowance, RoundFull, Strategy, by_class
from moorage.quota.tree import Node, Queue, Tree, is_stopped
from moorage.quota.workload import Admission, Admit, Boundless, Decision, Evict, Room, Workload

FOLLOWED_KINDS = frozenset(
    {"ResourceFlavor", "Cohort", "ClusterQueue", "LocalQueue", "WorkloadPriorityClass", "Namespace"}
)
"""The kinds of object that `Quota` follows."""

_EXAMINED_A_ROUND = 20_000
"""Of admitted workloads, in the search for victims."""


class Quota:
    """Tell it of objects and workloads, and call `decide` for as long as it `has_work`."""

    def __init__(self, room: Room | None = None) -> None:
        self.room: Room = room or Boundless()
        self.workloads: dict[str, Workload] = {}
        self._fair_sharing = False
        self._objects: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        self._tree: Tree | None = None
        """None after an object has changed. It is built again, whole, when next needed."""
        self._awake: dict[Node, dict[Queue, None]] = {}
        """For each root that needs a round, the queues that may have a head."""
        self._withholding: defaultdict[Node, dict[Queue, None]] = defaultdict(dict)
        """Blocked queues. They need no round of their own, but take part in those of their tree."""
        self._released: dict[Node, None] = {}
        """The roots of trees in which quota has come free."""
        self._lacking_room: dict[Queue, None] = {}
        self._unwanted: dict[Workload, None] = {}
        self._preemptors: defaultdict[Node, set[str]] = defaultdict(set)
        """Each may preempt once, until a workload comes to its tree or goes. That ends circles."""
        self._refusals: defaultdict[Node, dict[Queue, tuple[Workload, Assignment]]] = defaultdict(
            dict
        )
        """Each queue's latest refusal, for as long as nothing in its tree has changed."""
        self._allowance = _EXAMINED_A_ROUND
        self._time = 0

    @property
    def tree(self) -> Tree:
        return self._tree or self._build()

    @property
    def fair_sharing(self) -> bool:
        return self._fair_sharing

    @fair_sharing.setter
    def fair_sharing(self, enabled: bool) -> None:
        if enabled != self._fair_sharing:
            self._fair_sharing, self._tree = enabled, None

    @property
    def flavors(self) -> Mapping[str, kueue.ResourceFlavor]:
        return self._objects["ResourceFlavor"]

    @property
    def has_work(self) -> bool:
        if self._tree is None:
            return bool(self.workloads)
        return bool(self._awake or self._released or self._unwanted)

    def put_object(self, obj: Object) -> None:
        """Ignores kinds that have no bearing on quota."""
        if obj.kind in FOLLOWED_KINDS and self._objects[obj.kind].get(obj.key) != obj:
            self._objects[obj.kind][obj.key], self._tree = obj, None

    def delete_object(self, kind: str, key: str) -> None:
        if kind in FOLLOWED_KINDS and self._objects[kind].pop(key, None):
            self._tree = None

    def put(self, workload: Workload) -> None:
        """Adds or replaces a workload. One with an admission holds that, whatever the limits."""
        old = self._forget(workload.key)
        self.workloads[workload.key] = workload
        if self._tree:
            self._enter(workload)
            if old is None and (queue := self.queue_of(workload)):
                self._preemptors.pop(queue.root, None)

    def remove(self, key: str) -> Workload | None:
        """Forgets a workload that is finished or deleted, which returns its quota."""
        workload = self._forget(key)
        if workload and self._tree and (queue := self.queue_of(workload)):
            self._preemptors.pop(queue.root, None)
        return workload

    def room_changed(self) -> None:
        """Has the workloads that lacked only room tried again."""
        if self._tree:
            for queue in self._lacking_room:
                if queue.line.wake(only_for_room=True):
                    self._stir(queue)
        self._lacking_room.clear()

    @property
    def waits_for_room(self) -> bool:
        return bool(self._lacking_room)

    def begin_step(self) -> None:
        """Has every waiting workload tried again, and lets each preempt once more."""
        if self._tree:
            self._released.update(dict.fromkeys(self._tree.roots))
            self._preemptors.clear()

    def decide(self, now: int = 0) -> list[Decision]:
        """Plays one round in one tree. Its decisions have taken effect here; see `undo`."""
        self._time = max(self._time, now)
        if self._tree is None:
            self._build()
        if self._unwanted:
            return [self._evict_unwanted(next(iter(self._unwanted)))]
        for root in self._released:
            self._wake(root)
        self._released.clear()
        if not self._awake:
            return []
        root = next(iter(self._awake))
        return self._round(root, self._awake.pop(root) | self._withholding.pop(root, {}))

    def undo(self, decisions: Sequence[Decision]) -> None:
        """Takes back the latest decisions, before anything else has changed."""
        for decision in reversed(decisions):
            if _concerns_pods(decision):
                self.room.undo(decision)
            evictions = (decision,) if isinstance(decision, Evict) else decision.victims
            if isinstance(decision, Admit):
                root = self.tree.queues[decision.admission.queue].root
                self._move(decision.workload, None)
                self._released[root] = None
                if evictions:
                    self._preemptors[root].discard(decision.workload.key)
            for eviction in evictions:
                self._move(eviction.workload, eviction.admission)

    def local_queue(self, workload: Workload) -> kueue.LocalQueue | None:
        return self._objects["LocalQueue"].get(f"{workload.namespace}/{workload.queue_name}")

    def queue_of(self, workload: Workload) -> Queue | None:
        """Where it holds quota, or else where it asks for it."""
        if workload.admission:
            return self.tree.queues.get(workload.admission.queue)
        local = self.local_queue(workload)
        return self.tree.queues.get(local.spec.cluster_queue) if local else None

    def why_held(self, workload: Workload, queue: Queue) -> str:
        """What keeps a workload waiting without blocking its queue, if anything does."""
        local, name = self.local_queue(workload), workload.namespace
        if local and is_stopped(local.spec):
            return f"the stopPolicy of LocalQueue {local.key} is {local.spec.stop_policy}"
        if queue.namespaces is None:
            return (
                f"ClusterQueue {queue.name} has no namespaceSelector; {{}} selects all namespaces"
            )
        if queue.namespaces.requirements:
            namespace = self._objects["Namespace"].get(name)
            labels = namespace.metadata.labels if namespace else {NAMESPACE_NAME_LABEL: name}
            if not queue.namespaces.matches(labels):
                return f"the namespaceSelector of ClusterQueue {queue.name} does not match {name}"
        return workload.held_back

    def assign(self, workload: Workload, queue: Queue) -> Assignment:
        """What a waiting workload would get if it were its turn. Changes nothing."""
        return self._assign(workload, queue, self._strategy)

    @property
    def _strategy(self) -> Strategy:
        return by_share if self._fair_sharing else by_class

    def _assign(self, workload: Workload, queue: Queue, strategy: Strategy) -> Assignment:
        allowed = None if workload.key in self._preemptors[queue.root] else strategy
        return Assigner(workload, queue, self.room, allowed, self._fair_sharing).assign()

    def _build(self) -> Tree:
        objects = self._objects
        tree = self._tree = Tree(objects["Cohort"], objects["ClusterQueue"], self.flavors)
        for derived in (
            self._awake,
            self._withholding,
            self._released,
            self._lacking_room,
            self._unwanted,
            self._preemptors,
            self._refusals,
        ):
            derived.clear()
        for workload in sorted(self.workloads.values(), key=lambda workload: workload.rank):
            self._enter(workload)
        return tree

    def _enter(self, workload: Workload) -> None:
        if given := self._objects["WorkloadPriorityClass"].get(workload.priority_class):
            workload.priority = given.value
        queue = self.queue_of(workload)
        if workload.admission:
            self._time = max(self._time, workload.admission.time)
            if self._why_unwanted(workload, queue):
                self._unwanted[workload] = None
            if queue:
                queue.admitted[workload] = None
                queue.use(workload.admission.usage)
                self._refusals.pop(queue.root, None)
        elif queue and workload.active:
            queue.line.add(workload)
            self._stir(queue)

    def _leave(self, workload: Workload) -> Queue | None:
        queue = self.queue_of(workload)
        self._unwanted.pop(workload, None)
        if queue and workload.admission:
            del queue.admitted[workload]
            queue.use(workload.admission.usage, -1)
            self._refusals.pop(queue.root, None)
        elif queue and workload.active:
            queue.line.remove(workload)
        return queue

    def _forget(self, key: str) -> Workload | None:
        workload = self.workloads.pop(key, None)
        if workload and self._tree and (queue := self._leave(workload)):
            if workload.admission:
                self._released[queue.root] = None
            elif queue.is_strict:
                self._awake.setdefault(queue.root, {})
                self._stir(queue)
        return workload

    def _move(self, workload: Workload, admission: Admission | None) -> None:
        queue = self._leave(workload)
        if queue and workload.admission:
            self._released[queue.root] = None
        workload.admission = admission
        self._enter(workload)

    def _stir(self, queue: Queue) -> None:
        if queue.line.head and not queue.stopped:
            self._awake.setdefault(queue.root, {})[queue] = None

    def _wake(self, root: Node) -> None:
        for queue in root.queues:
            queue.line.wake()
            self._stir(queue)

    def _why_unwanted(self, workload: Workload, queue: Queue | None) -> tuple[str, str] | None:
        if not workload.active:
            return "Deactivated", "The workload is deactivated"
        if queue and queue.spec.stop_policy == "HoldAndDrain":
            return "ClusterQueueStopped", f"ClusterQueue {queue.name} is stopped"
        if (local := self.local_queue(workload)) and local.spec.stop_policy == "HoldAndDrain":
            return "LocalQueueStopped", f"LocalQueue {local.key} is stopped"
        return None

    def _evict_unwanted(self, workload: Workload) -> Evict:
        why = self._why_unwanted(workload, self.queue_of(workload))
        assert why is not None
        eviction = Evict(workload, workload.held, *why)
        if workload.has_pods:
            self.room.take(eviction)
        self._move(workload, None)
        return eviction

    def _round(self, root: Node, queues: Iterable[Queue]) -> list[Decision]:
        heads, is_full = self._heads(queues)
        has_set_aside = False
        tournament = None
        if self._fair_sharing and len(heads) > 1:
            tournament = Tournament(root, {q: (w, a.usage) for q, (w, a) in heads.items()})
        decisions: list[Decision] = []
        withheld: list[tuple[Queue, Amounts]] = []
        for queue in tournament or sorted(
            heads, key=lambda q: (heads[q][1].level, heads[q][0].rank)
        ):
            workload, assignment = heads[queue]
            if assignment.mode is Mode.NO_VICTIMS:
                if queue.spec.preemption.reclaim_within_cohort != "Any":
                    withheld.append((queue, _to_withhold(queue, assignment)))
                    queue.use(withheld[-1][1])
                if not queue.is_strict:
                    queue.line.set_aside(workload, lacks_room=False)
                    self._stir(queue)
                    has_set_aside = True
                    continue
            elif decision := self._admit(workload, queue, assignment):
                decisions.append(decision)
                self._stir(queue)
                if tournament:
                    tournament.note_changes(victim.queue for victim in assignment.victims)
                continue
            self._withholding[root][queue] = None
        for queue, amounts in withheld:
            queue.use(amounts, -1)
        if (decisions or has_set_aside) and self._withholding.get(root):
            self._awake.setdefault(root, {})
        # Otherwise the same heads could use up the allowance in every round.
        is_stuck = is_full and not (decisions or has_set_aside)
        self._allowance = 2 * self._allowance if is_stuck else _EXAMINED_A_ROUND
        return decisions

    def _heads(
        self, queues: Iterable[Queue]
    ) -> tuple[dict[Queue, tuple[Workload, Assignment]], bool]:
        """Those that take part in the round, and whether others had to be left for the next."""
        heads, is_full = {}, False
        strategy = Allowance(self._strategy, self._allowance)
        waiting = [(head, queue) for queue in queues if (head := queue.line.head)]
        for workload, queue in sorted(waiting, key=lambda entry: entry[0].rank):
            try:
                if assignment := self._nominate(workload, queue, strategy):
                    heads[queue] = workload, assignment
                    continue
            except RoundFull:
                is_full = True
            self._stir(queue)
        return heads, is_full

    def _nominate(self, workload: Workload, queue: Queue, strategy: Strategy) -> Assignment | None:
        """None if the head has been dealt with, and has no part in the rest of the round."""
        if self.why_held(workload, queue):
            queue.line.set_aside(workload, lacks_room=False)
            return None
        refused = self._refusals[queue.root].get(queue)
        if refused and self._is_alike(refused[0], workload, queue):
            assignment = refused[1]
        else:
            assignment = self._assign(workload, queue, strategy)
            if assignment.mode in (Mode.NO_VICTIMS, Mode.NO_FIT):
                self._refusals[queue.root][queue] = workload, assignment
        if assignment.mode <= Mode.NO_VICTIMS:
            return assignment
        lacks_room = assignment.mode is Mode.NO_ROOM
        (queue.line.block if queue.is_strict else queue.line.set_aside)(workload, lacks_room)
        if lacks_room:
            self._lacking_room[queue] = None
        return None

    def _is_alike(self, refused: Workload, workload: Workload, queue: Queue) -> bool:
        """Whether the one's refusal holds for the other: it asks the same, with no better claim."""
        return (
            refused.pod_sets == workload.pod_sets
            and refused.priority == workload.priority
            and refused.age <= workload.age
            and refused.key not in self._preemptors[queue.root]
        )

    def _admit(self, workload: Workload, queue: Queue, assignment: Assignment) -> Admit | None:
        """None if earlier heads of the round have taken what it needs."""
        victims = assignment.victims
        if any(victim.workload.admission is None for victim in victims):
            return None
        for victim in victims:
            victim.queue.use(victim.workload.held.usage, -1)
        fits = all(request <= queue.free(slot) for slot, request in assignment.usage.items())
        for victim in victims:
            victim.queue.use(victim.workload.held.usage)
        if not fits:
            return None

        self._time += 1
        message = f"Preempted for {workload.key} in ClusterQueue {queue.name}"
        decision = Admit(
            workload,
            Admission(queue.name, assignment.flavors, assignment.usage, self._time),
            tuple(Evict(v.workload, v.workload.held, "Preempted", message) for v in victims),
        )
        if _concerns_pods(decision) and not self.room.take(decision):
            return None
        for victim in victims:
            self._move(victim.workload, None)
            self._preemptors[queue.root].add(workload.key)
        self._move(workload, decision.admission)
        return decision


def _concerns_pods(decision: Decision) -> bool:
    victims = decision.victims if isinstance(decision, Admit) else ()
    return decision.workload.has_pods or any(victim.workload.has_pods for victim in victims)


def _to_withhold(queue: Queue, assignment: Assignment) -> Amounts:
    """Keeps later heads of the round from taking what a head could not get back from them."""
    withheld = Amounts()
    for slot, request in assignment.usage.items():
        limit = queue.borrowing_limit.get(slot) if assignment.level else 0
        unused = request if limit is None else queue.nominal[slot] + limit - queue.used[slot]
        withheld[slot] = max(0, min(request, unused))
    return withheld
