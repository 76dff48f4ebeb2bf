"""A round in one tree: the head of each queue is judged, and then they are admitted in order."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from moorage.quota.amounts import Amounts
from moorage.quota.fair_sharing import Tournament, by_share
from moorage.quota.flavors import Assigner, Assignment, Mode
from moorage.quota.preemption import Allowance, Candidate, RoundFull, Strategy, by_class
from moorage.quota.snapshot import Snapshot
from moorage.quota.tree import CohortNode, QueueNode
from moorage.quota.workload import LAST, Admit, Evict, QuotaReservation, Rank, Room, WorkloadInfo

_EXAMINED_A_ROUND = 20_000
"""Of admitted workloads, in the searches for victims that a round makes before any head's turn.

As in Kueue, these searches all see the same tree, so they tend to find the same victims, and only
one head can have those. Once this is spent, all others search at their turn, so that a large round
admits many.
"""
_AT_TURNS = 20
"""Times as much may be examined at the heads' turns."""

_Heads = dict[QueueNode, tuple[WorkloadInfo, Assignment]]
Rival = Callable[[], Rank]
"""Gives the rank of the first work outside the queues that is ready for room.

It is asked again after each eviction, since parked work may have a claim to the victims' room.
"""
MayFollow = Callable[[WorkloadInfo], bool]
"""Whether the caller would play the next round at once, if that were for this workload alone."""


class Rounds:
    """Kueue's order decides who gets quota. Room is offered by priority, so a head that has its
    quota may have to keep it for a later round, while work of higher priority goes first.
    """

    def __init__(self, snapshot: Snapshot, fair_sharing: bool) -> None:
        self.snapshot = snapshot
        self.examined = 0
        """How many admitted workloads its searches have looked at, as a measure of their cost."""
        self._fair_sharing = fair_sharing
        self._strategy = by_share if fair_sharing else by_class
        self._at_turns = _AT_TURNS
        self._has_moved = True
        """Whether the last round has admitted or refused anything."""
        self._rival = LAST
        self._has_evicted = False
        """Both are of the round that is being played."""

    def assigner(
        self, workload: WorkloadInfo, queue: QueueNode, strategy: Strategy | None
    ) -> Assigner:
        """Without a strategy it finds no victims, and so costs little."""
        has_preempted = workload.key in self.snapshot.preemptors.get(queue.root, ())
        return Assigner(workload, queue, None if has_preempted else strategy, self._fair_sharing)

    def assign(self, workload: WorkloadInfo, queue: QueueNode, room: Room) -> Assignment:
        """What a waiting workload would get if it were its turn. Changes nothing."""
        return self.assigner(workload, queue, self._strategy).with_room(room)

    def play(
        self, root: CohortNode, room: Room, rival: Rival, may_follow: MayFollow
    ) -> list[Admit]:
        snapshot, self._rival, self._has_evicted = self.snapshot, rival(), False
        queues = snapshot.awake.pop(root) | snapshot.withholding.pop(root, {})
        ahead = Allowance(self._strategy, _EXAMINED_A_ROUND)
        at_turns = Allowance(self._strategy, self._at_turns * _EXAMINED_A_ROUND)
        heads, unsearched = self._heads(queues, ahead)
        tournament = None
        if self._fair_sharing and len(heads) > 1:
            tournament = Tournament(root, {q: (w, a.usage) for q, (w, a) in heads.items()})
        admissions: list[Admit] = []
        withheld: list[tuple[QueueNode, Amounts]] = []
        next_round: list[QueueNode] = []
        crowded_out: list[QueueNode] = []
        has_moved = has_yielded = False
        is_split = any(head.has_pods and self._rival < head.turn for head, _ in heads.values())
        order = tournament or sorted(heads, key=lambda q: _classical_order(*heads[q]))
        for queue in _by_priority_for_room(order, heads):
            workload, assignment = heads[queue]
            may_search_again = ahead.is_spent and assignment.victims
            if queue in unsearched or (may_search_again and not _still_fits(queue, assignment)):
                if (found := self._search_at_turn(workload, queue, at_turns)) is None:
                    continue
                heads[queue] = workload, (assignment := found)
            if is_split and assignment.mode is Mode.FIT and not _still_fits(queue, assignment):
                # The rival comes before the next round, so another flavor is tried now.
                other = self.assigner(workload, queue, self._strategy).by_quota()
                assignment = other if other.mode is Mode.FIT else assignment
            if assignment.mode is Mode.NO_VICTIMS:
                snapshot.note_refusal(workload, lacks_room=False)
                if _withholds(queue):
                    withheld.append((queue, _to_withhold(queue, assignment)))
                    queue.use(withheld[-1][1])
                if queue.is_strict and not workload.grows:
                    snapshot.withholding[root][queue] = None
                else:
                    queue.line.set_aside(workload, lacks_room=False)
                    snapshot.stir(queue)
                    has_moved = True
            elif not _still_fits(queue, assignment):
                crowded_out.append(queue)
                snapshot.withholding[root][queue] = None
            elif self._must_yield(workload):
                withheld.append((queue, assignment.usage))
                queue.use(assignment.usage)
                next_round.append(queue)
                has_yielded = True
            else:
                has_moved = True
                if admission := self._admit(workload, queue, assignment, room, rival):
                    admissions.append(admission)
                    if tournament:
                        tournament.note_changes(
                            snapshot.tree.queues[v.queue] for v in admission.victims
                        )
                    if len(heads) == 1:
                        admissions += self._admit_alike(
                            admission, queue, assignment, room, rival, may_follow
                        )
                # The next in a queue that borrows has no claim before this round's other heads.
                if admission and assignment.level:
                    next_round.append(queue)
                else:
                    snapshot.stir(queue)
        for queue, amounts in withheld:
            queue.use(amounts, -1)
        for queue in next_round:
            snapshot.stir(queue)
        if has_moved:
            snapshot.stir_withholding(root)
        elif has_yielded:
            self._let_others_pass(crowded_out, heads)
        if not has_yielded and root in snapshot.crowded_out:
            snapshot.released[root] = snapshot.crowded_out.pop(root)
        self.examined += ahead.used + at_turns.used
        # Otherwise the same heads could use up the allowance in every round.
        self._at_turns = 2 * self._at_turns if at_turns.is_spent and not has_moved else _AT_TURNS
        self._has_moved = has_moved
        return admissions

    def behind_the_head(self, queue: QueueNode) -> Iterator[WorkloadInfo]:
        """The workloads that could have quota now. One of several flavors may still be short."""
        free: Counter[str] = Counter()
        for flavor_resource in queue.nominal:
            free[flavor_resource[1]] += max(queue.free(flavor_resource), 0)
        fits: dict[int, bool] = {}
        for workload in queue.line.behind_first():
            # Like workloads share one tuple of pod sets.
            if (fit := fits.get(id(workload.pod_sets))) is None:
                fit = fits[id(workload.pod_sets)] = all(
                    each * pod_set.count <= free[resource]
                    for pod_set in workload.pod_sets
                    for resource, each in pod_set.charges.items()
                )
            if fit and not (workload.grows or self.snapshot.why_held(workload, queue)):
                yield workload

    def without_victims(self, workload: WorkloadInfo, queue: QueueNode) -> Iterator[Assignment]:
        """Its choices of flavors out of turn. It borrows nothing that a blocked head withholds."""
        for assignment in self.assigner(workload, queue, None).options():
            withheld = []
            for other in self.snapshot.withholding[queue.root] if assignment.level else ():
                if other is not queue and (head := other.line.head) and _withholds(other):
                    wanted = self.assigner(head, other, None).by_quota()
                    withheld.append((other, _to_withhold(other, wanted)))
                    other.use(withheld[-1][1])
            fits = _still_fits(queue, assignment)
            for other, amounts in withheld:
                other.use(amounts, -1)
            if fits:
                yield assignment

    def admit_out_of_turn(
        self, workload: WorkloadInfo, queue: QueueNode, assignment: Assignment, room: Room
    ) -> bool:
        """For one of the choices that `without_victims` gave."""
        self.snapshot.time += 1
        if has_room := room.take(admit := self._decision(workload, queue, assignment), False):
            self.snapshot.move(workload, admit.admission)
        return has_room

    def _let_others_pass(self, crowded_out: Iterable[QueueNode], heads: _Heads) -> None:
        """These heads lack quota until another has had its turn. Those behind them may not."""
        for queue in crowded_out:
            if not queue.is_strict:
                queue.line.set_aside(heads[queue][0], lacks_room=False)
                del self.snapshot.withholding[queue.root][queue]
                self.snapshot.crowded_out[queue.root] = None
                self.snapshot.stir(queue)

    def _admit_alike(
        self,
        last: Admit | None,
        queue: QueueNode,
        assignment: Assignment,
        room: Room,
        rival: Rival,
        may_follow: MayFollow,
    ) -> Iterator[Admit]:
        """Goes on with the replicas behind an admitted head, for as long as their queue has the
        tree to itself and need not borrow. Rounds of their own would assign them the same.
        """
        snapshot, usage = self.snapshot, assignment.usage
        if assignment.mode is not Mode.FIT or assignment.level or queue.root in snapshot.awake:
            return
        other = snapshot.first_head()
        limit = min(self._rival, other.turn) if other else self._rival
        while (
            last
            and last.admission.usage is usage
            and (head := queue.line.head)
            and head.turn < limit
            and _asks_the_same(head, last.workload)
            and not snapshot.why_held(head, queue)
            and queue.has_unused(usage)
            and may_follow(head)
        ):
            if last := self._admit(head, queue, assignment, room, rival):
                yield last

    def _postpone_if_hopeless(self, victim: Candidate) -> None:
        """Keeps a victim out of the next rounds if it could only borrow, and nothing is free.

        In a large reclaim, such victims would otherwise all search again after each eviction.
        """
        workload, queue = victim
        is_in_line = workload.active and self.snapshot.queue_of(workload) is queue
        if is_in_line and workload.has_pods and not queue.is_strict:
            found = self.assigner(workload, queue, None).by_quota()
            if found.mode is Mode.NO_FIT or (found.mode is Mode.NO_VICTIMS and found.level):
                self.snapshot.postpone(workload, queue)

    def _must_yield(self, workload: WorkloadInfo) -> bool:
        """Whether a head must leave the room to other work until the next round.

        Another head's age alone is no reason, or it would overrule the cohort's order.
        """
        if workload.grows and self._has_evicted:
            # The workload that it adds to may be among the victims.
            return True
        head, turn = self.snapshot.first_head(), workload.turn
        is_outranked = bool(head and head.has_pods and head.turn[:2] < turn[:2])
        return workload.has_pods and (self._rival < turn or is_outranked)

    def _heads(
        self, queues: Iterable[QueueNode], strategy: Allowance
    ) -> tuple[_Heads, set[QueueNode]]:
        """Those that take part in the round, and those of them that have yet to seek victims."""
        heads, unsearched = {}, set()
        waiting = [(head, queue) for queue in queues if (head := queue.line.head)]
        best = LAST[:2]
        """The highest priority among the heads that have quota and need room."""
        for workload, queue in sorted(waiting, key=lambda entry: entry[0].rank):
            try:
                assignment = self._nominate(workload, queue, strategy)
            except RoundFull:
                if self._has_moved and workload.has_pods and best < workload.turn[:2]:
                    # It would only have to leave the room to that head.
                    self.snapshot.stir(queue)
                    continue
                assignment = self.assigner(workload, queue, None).by_quota()
                unsearched.add(queue)
            if assignment:
                heads[queue] = workload, assignment
                if workload.has_pods and assignment.mode <= Mode.PREEMPT:
                    best = min(best, workload.turn[:2])
            else:
                self.snapshot.stir(queue)
        return heads, unsearched

    def _search_at_turn(
        self, workload: WorkloadInfo, queue: QueueNode, strategy: Allowance
    ) -> Assignment | None:
        """None if the head is left for the next round. The round's first head never is."""
        with suppress(RoundFull):
            if not (strategy.used and self._must_yield(workload)):
                assignment = self.assigner(workload, queue, strategy).at_its_turn()
                if assignment.mode <= Mode.NO_VICTIMS:
                    return assignment
                self._refuse(workload, queue, lacks_room=False)
        self.snapshot.stir(queue)
        return None

    def _nominate(
        self, workload: WorkloadInfo, queue: QueueNode, strategy: Strategy
    ) -> Assignment | None:
        """None if the head has been dealt with, and has no part in the rest of the round."""
        if self.snapshot.why_held(workload, queue):
            queue.line.set_aside(workload, lacks_room=False)
            return None
        refused = self.snapshot.refusals[queue.root].get(queue)
        if refused and self._is_alike(refused[0], workload, queue):
            assignment = refused[1]
        else:
            assignment = self.assigner(workload, queue, strategy).by_quota()
            if assignment.mode in (Mode.NO_VICTIMS, Mode.NO_FIT):
                self.snapshot.refusals[queue.root][queue] = workload, assignment
        if assignment.mode <= Mode.NO_VICTIMS:
            return assignment
        self._refuse(workload, queue, lacks_room=False)
        return None

    def _is_alike(self, refused: WorkloadInfo, workload: WorkloadInfo, queue: QueueNode) -> bool:
        """Whether the one's refusal holds for the other: it asks the same, with no better claim."""
        return (
            _asks_the_same(refused, workload)
            and refused.age <= workload.age
            and refused.key not in self.snapshot.preemptors[queue.root]
        )

    def _admit(
        self,
        workload: WorkloadInfo,
        queue: QueueNode,
        assignment: Assignment,
        room: Room,
        rival: Rival,
    ) -> Admit | None:
        """Takes room with quota's first choice, or else with other flavors or more victims."""
        snapshot = self.snapshot
        snapshot.time += 1
        admit = self._decision(workload, queue, assignment)
        if preempts := not room.take(admit, preempts=False):
            assignment = self.assign(workload, queue, room)
            admit = self._decision(workload, queue, assignment)
            if assignment.mode > Mode.PREEMPT or not room.take(admit, preempts=True):
                self._refuse(workload, queue, lacks_room=True)
                snapshot.lacking_room[queue.root][queue] = None
                room.refuse(workload)
                return None
        for victim in admit.victims:
            snapshot.move(victim.workload, None)
            snapshot.preemptors[queue.root].add(workload.key)
        if not workload.grows:
            snapshot.move(workload, admit.admission)
        for candidate in assignment.victims:
            self._postpone_if_hopeless(candidate)
        if preempts or any(victim.workload.has_pods for victim in admit.victims):
            self._rival, self._has_evicted = rival(), True
        return admit

    def _refuse(self, workload: WorkloadInfo, queue: QueueNode, lacks_room: bool) -> None:
        blocks = queue.is_strict and not workload.grows
        (queue.line.block if blocks else queue.line.set_aside)(workload, lacks_room)
        self.snapshot.note_refusal(workload, lacks_room)

    def _decision(self, workload: WorkloadInfo, queue: QueueNode, assignment: Assignment) -> Admit:
        held = QuotaReservation(
            queue.name, assignment.flavors, assignment.usage, self.snapshot.time
        )
        if not assignment.victims:
            return Admit(workload, held)
        message = f"Preempted for {workload.key} in ClusterQueue {queue.name}"
        victims = (Evict(v.workload, v.queue.name, message) for v in assignment.victims)
        return Admit(workload, held, tuple(victims))


def _classical_order(head: WorkloadInfo, assignment: Assignment) -> tuple[bool, int, object]:
    return not head.is_running, assignment.level, head.rank


def _by_priority_for_room(order: Iterable[QueueNode], heads: _Heads) -> Iterator[QueueNode]:
    """Goes through the heads in quota's order, but for those that a later one outranks.

    These keep their quota meanwhile, and come last, by priority.
    """
    priorities = {queue: head.turn[:2] for queue, (head, _) in heads.items() if head.has_pods}
    unseen = dict.fromkeys(sorted(priorities, key=priorities.__getitem__))
    deferred: list[QueueNode] = []
    for queue in order:
        assignment, best = heads[queue][1], next(iter(unseen), queue)
        unseen.pop(queue, None)
        is_behind = queue in priorities and (deferred or priorities[best] < priorities[queue])
        if is_behind and assignment.mode is not Mode.NO_VICTIMS and _still_fits(queue, assignment):
            queue.use(assignment.usage)
            deferred.append(queue)
        else:
            yield queue
    for queue in sorted(deferred, key=priorities.__getitem__):
        queue.use(heads[queue][1].usage, -1)
        yield queue


def _asks_the_same(one: WorkloadInfo, other: WorkloadInfo) -> bool:
    is_same = one.pod_sets == other.pod_sets and one.priority == other.priority
    return is_same and not (one.grows or other.grows)


def _still_fits(queue: QueueNode, assignment: Assignment) -> bool:
    """False if earlier heads of the round have taken its quota or its victims."""
    victims = assignment.victims
    if any(victim.workload.admission is None for victim in victims):
        return False
    for victim in victims:
        victim.queue.use(victim.workload.held.usage, -1)
    fits = all(
        request <= queue.free(flavor_resource)
        for flavor_resource, request in assignment.usage.items()
    )
    for victim in victims:
        victim.queue.use(victim.workload.held.usage)
    return fits


def _withholds(queue: QueueNode) -> bool:
    return queue.spec.preemption.reclaim_within_cohort != "Any"


def _to_withhold(queue: QueueNode, assignment: Assignment) -> Amounts:
    """Keeps later heads of the round from taking what a head could not get back from them."""
    withheld = Amounts()
    for flavor_resource, request in assignment.usage.items():
        limit = queue.borrowing_limit.get(flavor_resource) if assignment.level else 0
        unused = (
            request
            if limit is None
            else queue.nominal[flavor_resource] + limit - queue.used[flavor_resource]
        )
        withheld[flavor_resource] = max(0, min(request, unused))
    return withheld
