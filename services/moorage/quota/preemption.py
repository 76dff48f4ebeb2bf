"""Finds the workloads whose eviction would let another one in."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from moorage.quota.amounts import Amounts, FlavorResource
from moorage.quota.tree import CohortNode, QueueNode
from moorage.quota.workload import WorkloadInfo

HasRoom = Callable[[Sequence[WorkloadInfo]], bool]


class Candidate(NamedTuple):
    workload: WorkloadInfo
    queue: QueueNode


class Search:
    """One preemptor's search. While it runs, the request counts as used by its queue."""

    def __init__(
        self,
        workload: WorkloadInfo,
        queue: QueueNode,
        request: Amounts,
        short: Collection[FlavorResource],
        has_room: HasRoom | None = None,
        harm: Callable[[WorkloadInfo], tuple[int, int]] = lambda _: (0, 0),
    ) -> None:
        self.workload = workload
        self.queue = queue
        self.request = request
        self.short = short or request
        self.reclaimable = queue.root.subtree if has_room else short
        """What other queues must be borrowing. Any workload's pods can be in the way on nodes."""
        self.examined = 0
        """How many admitted workloads it may have to look at, as a measure of its cost."""
        self._has_room, self._harm = has_room, harm
        self._lacks_quota, self.is_for_room = bool(short), has_room is not None
        self._everyone: list[Candidate] = []
        """All candidates, once their eviction is known to make room."""
        self._in_the_way: Collection[WorkloadInfo] = ()

    def victims(self, strategy: "Strategy") -> list[Candidate]:
        """Empty if it would not fit anyway.

        A queue may cease to borrow before the workloads on the right nodes have had their turn.
        The search is then made again, with those first.
        """
        policy = self.queue.spec.preemption
        if not (policy.preempts_own or policy.reclaims):
            return []
        self.queue.use(self.request)
        try:
            if (victims := strategy(self)) or not self._find_those_in_the_way():
                return victims
            return strategy(self)
        finally:
            self.queue.use(self.request, -1)

    def candidates_in(self, queue: QueueNode) -> list[Candidate]:
        preemption, priority = self.queue.spec.preemption, self.workload.priority
        is_own = queue is self.queue
        policy = preemption.within_cluster_queue if is_own else preemption.reclaim_within_cohort
        allowed: Iterable[WorkloadInfo] = ()
        if policy == "Any":
            allowed = queue.admitted
        elif policy == "LowerPriority":
            allowed = [other for other in queue.admitted if other.priority < priority]
        elif policy == "LowerOrNewerEqualPriority":
            rank = self.workload.rank
            allowed = [other for other in queue.admitted if other.rank > rank]
        return [
            Candidate(other, queue)
            for other in allowed
            if not other.is_protected
            if not other.held.usage.keys().isdisjoint(self.short if self._lacks_quota else ())
            or (self._has_room and other.has_pods and (is_own or queue.borrows(other.held.usage)))
        ]

    def order(self, candidate: Candidate) -> tuple[bool, int, int, int, int, str]:
        """Kueue's order of victims. For room, budgets and sizes count too, as they do for pods."""
        workload, (broken, pods) = candidate.workload, self._harm(candidate.workload)
        is_elsewhere = workload not in self._in_the_way
        return is_elsewhere, broken, workload.priority, pods, -workload.held.time, workload.key

    def contested(self, candidate: Candidate) -> Collection[FlavorResource]:
        """What a candidate's queue must go on borrowing for the candidate to be taken."""
        return candidate.workload.held.usage if self._has_room else self.short

    def could_have_room(self, candidates: Iterable[Candidate]) -> bool:
        """Spares asking the nodes once a candidate when even all of them would not do."""
        if self.is_for_room:
            everyone = list(candidates)
            if not self._makes_room(everyone):
                return False
            self._everyone = everyone
        return True

    def take_until_it_fits(
        self, candidates: Iterable[Candidate], may_borrow: bool
    ) -> list[Candidate]:
        """`candidates` is read lazily, and sees the tree without those taken so far."""
        taken: list[Candidate] = []
        try:
            for candidate in candidates:
                _use([candidate], -1)
                taken.append(candidate)
                # Asking the nodes is costly. Whatever is taken in excess is the first to go back.
                is_time = self._has_room is None or len(taken).bit_count() == 1
                if is_time and self._fits(taken, may_borrow):
                    break
            else:
                if not (taken and self._has_room and self._fits(taken, may_borrow)):
                    return []
            _give_back(taken, 0, len(taken), partial(self._fits, may_borrow=may_borrow))
            return taken
        finally:
            _use(taken, 1)

    def _find_those_in_the_way(self) -> bool:
        """Looks for a few candidates that would make room, whatever quota says of taking them."""
        if len(self._everyone) < 2 or self._makes_room([]):
            return False
        needed = sorted(self._everyone, key=self.order)
        _use(needed, -1)
        try:
            _give_back(needed, 0, len(needed), self._makes_room)
        finally:
            _use(needed, 1)
        self._in_the_way = {each.workload for each in needed}
        return len(needed) < len(self._everyone)

    def _makes_room(self, taken: list[Candidate]) -> bool:
        return self._has_room is None or self._has_room([each.workload for each in taken])

    def _fits(self, taken: list[Candidate], may_borrow: bool) -> bool:
        return (
            (may_borrow or not self.queue.borrows(self.request))
            and all(self.queue.free(flavor_resource) >= 0 for flavor_resource in self.request)
            and self._makes_room(taken)
        )


def _give_back(
    taken: list[Candidate], start: int, end: int, suffices: Callable[[list[Candidate]], bool]
) -> None:
    """Spares each of these that is not needed, from the last backwards, and many at a time."""
    spared = taken[start:end]
    del taken[start:end]
    _use(spared, 1)
    if taken and suffices(taken):
        return
    _use(spared, -1)
    taken[start:start] = spared
    if (middle := (start + end) // 2) > start:
        _give_back(taken, middle, end, suffices)
        _give_back(taken, start, middle, suffices)


def _use(candidates: Iterable[Candidate], sign: int) -> None:
    for candidate in candidates:
        candidate.queue.use(candidate.workload.held.usage, sign)


Strategy = Callable[[Search], list[Candidate]]


class RoundFull(Exception):
    """A head needs victims, and may not look for them now."""


_SEARCH = 400
"""What a search costs however few workloads it looks at."""


class Allowance:
    """Bounds the searches of one round, since each may look at every workload in the tree."""

    def __init__(self, strategy: Strategy, workloads: int) -> None:
        self._strategy = strategy
        self._most = workloads
        self.used = 0
        self._last: WorkloadInfo | None = None

    @property
    def is_spent(self) -> bool:
        return self.used >= self._most

    def __call__(self, search: Search) -> list[Candidate]:
        if self.is_spent and search.workload is not self._last:
            raise RoundFull
        self._last = search.workload
        victims = self._strategy(search)
        self.used += _SEARCH + search.examined
        return victims


def by_class(search: Search) -> list[Candidate]:
    """Preemption without fair sharing."""
    queue, policy = search.queue, search.queue.spec.preemption
    outranked, others = _borrowers(search) if policy.reclaims else ([], [])
    own = search.candidates_in(queue)
    search.examined += len(queue.admitted)
    for candidates in (outranked, others, own):
        candidates.sort(key=search.order)
    if not (outranked or others or own) or not search.could_have_room(outranked + others + own):
        return []

    was_under_nominal = all(
        queue.used[flavor_resource] - search.request[flavor_resource]
        < queue.nominal[flavor_resource]
        for flavor_resource in search.short
    )
    if not (outranked or others) or not (policy.preempts_to_borrow or was_under_nominal):
        tries: tuple[bool, ...] = (True,)
    else:
        tries = (True, False) if policy.preempts_to_borrow or outranked else (False, True)
    for may_borrow in tries:
        allowed = [c for c in others if _yields_to_a_borrower(search, c)] if may_borrow else others
        candidates_left = _still_borrowing(search, outranked + allowed + own)
        if victims := search.take_until_it_fits(candidates_left, may_borrow):
            return victims
    return []


def _borrowers(search: Search) -> tuple[list[Candidate], list[Candidate]]:
    """The candidates over which the preemptor has the advantage, and those of other queues."""
    outranked: list[Candidate] = []
    others: list[Candidate] = []
    has_advantage = False
    for own in search.queue.path():
        has_advantage = has_advantage or not own.borrows(search.request)
        nodes = [node for node in own.parent.children if node is not own] if own.parent else []
        for node in nodes:
            if not node.borrows(search.reclaimable):
                continue
            nodes += node.children
            if isinstance(node, QueueNode):
                (outranked if has_advantage else others).extend(search.candidates_in(node))
                search.examined += len(node.admitted)
    return outranked, others


def _yields_to_a_borrower(search: Search, candidate: Candidate) -> bool:
    policy, priority = search.queue.spec.preemption, candidate.workload.priority
    threshold = policy.borrow_within_cohort.max_priority_threshold
    return (
        policy.preempts_to_borrow
        and priority < search.workload.priority
        and (threshold is None or priority <= threshold)
    )


def _still_borrowing(search: Search, candidates: list[Candidate]) -> Iterator[Candidate]:
    own: set[CohortNode] = set(search.queue.path())
    for candidate in candidates:
        contested = search.contested(candidate)
        if all(node in own or node.borrows(contested) for node in candidate.queue.path()):
            yield candidate
