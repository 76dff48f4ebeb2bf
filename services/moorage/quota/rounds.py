"""A round in one tree: the head of each queue is judged, and then they are admitted in order."""

from collections.abc import Iterable

from moorage.quota.amounts import Amounts
from moorage.quota.fair_sharing import Tournament, by_share
from moorage.quota.flavors import Assigner, Assignment, Mode
from moorage.quota.ledger import Ledger
from moorage.quota.preemption import Allowance, RoundFull, Strategy, by_class
from moorage.quota.tree import Node, Queue
from moorage.quota.workload import Admission, Admit, Decision, Evict, Room, Workload

_EXAMINED_A_ROUND = 20_000
"""Of admitted workloads, in the search for victims."""


class Rounds:
    def __init__(self, ledger: Ledger, room: Room, fair_sharing: bool) -> None:
        self.ledger = ledger
        self._room = room
        self._fair_sharing = fair_sharing
        self._strategy = by_share if fair_sharing else by_class
        self._allowance = _EXAMINED_A_ROUND

    def assign(
        self, workload: Workload, queue: Queue, strategy: Strategy | None = None
    ) -> Assignment:
        """What a waiting workload would get if it were its turn. Changes nothing."""
        has_preempted = workload.key in self.ledger.preemptors[queue.root]
        allowed = None if has_preempted else strategy or self._strategy
        return Assigner(workload, queue, self._room, allowed, self._fair_sharing).assign()

    def play(self, root: Node) -> list[Decision]:
        ledger = self.ledger
        heads, is_full = self._heads(ledger.awake.pop(root) | ledger.withholding.pop(root, {}))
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
                    ledger.stir(queue)
                    has_set_aside = True
                    continue
            elif decision := self._admit(workload, queue, assignment):
                decisions.append(decision)
                ledger.stir(queue)
                if tournament:
                    tournament.note_changes(victim.queue for victim in assignment.victims)
                continue
            ledger.withholding[root][queue] = None
        for queue, amounts in withheld:
            queue.use(amounts, -1)
        if (decisions or has_set_aside) and ledger.withholding.get(root):
            ledger.awake.setdefault(root, {})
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
            self.ledger.stir(queue)
        return heads, is_full

    def _nominate(self, workload: Workload, queue: Queue, strategy: Strategy) -> Assignment | None:
        """None if the head has been dealt with, and has no part in the rest of the round."""
        if self.ledger.why_held(workload, queue):
            queue.line.set_aside(workload, lacks_room=False)
            return None
        refused = self.ledger.refusals[queue.root].get(queue)
        if refused and self._is_alike(refused[0], workload, queue):
            assignment = refused[1]
        else:
            assignment = self.assign(workload, queue, strategy)
            if assignment.mode in (Mode.NO_VICTIMS, Mode.NO_FIT):
                self.ledger.refusals[queue.root][queue] = workload, assignment
        if assignment.mode <= Mode.NO_VICTIMS:
            return assignment
        lacks_room = assignment.mode is Mode.NO_ROOM
        (queue.line.block if queue.is_strict else queue.line.set_aside)(workload, lacks_room)
        if lacks_room:
            self.ledger.lacking_room[queue] = None
        return None

    def _is_alike(self, refused: Workload, workload: Workload, queue: Queue) -> bool:
        """Whether the one's refusal holds for the other: it asks the same, with no better claim."""
        return (
            refused.pod_sets == workload.pod_sets
            and refused.priority == workload.priority
            and refused.age <= workload.age
            and refused.key not in self.ledger.preemptors[queue.root]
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

        self.ledger.time += 1
        message = f"Preempted for {workload.key} in ClusterQueue {queue.name}"
        decision = Admit(
            workload,
            Admission(queue.name, assignment.flavors, assignment.usage, self.ledger.time),
            tuple(Evict(v.workload, v.workload.held, "Preempted", message) for v in victims),
        )
        if concerns_pods(decision) and not self._room.take(decision):
            return None
        for victim in victims:
            self.ledger.move(victim.workload, None)
            self.ledger.preemptors[queue.root].add(workload.key)
        self.ledger.move(workload, decision.admission)
        return decision


def concerns_pods(decision: Decision) -> bool:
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
