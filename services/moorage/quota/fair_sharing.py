"""Admission and preemption that even out what the nodes of a tree borrow."""

import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from heapq import heappop, heappush
from itertools import islice

from moorage.quota.amounts import Amounts
from moorage.quota.preemption import Candidate, Search
from moorage.quota.tree import CohortNode, QueueNode, Share
from moorage.quota.workload import WorkloadInfo

_FEW = 32

_Candidates = Callable[[QueueNode], list[Candidate]]
"""Gives the same list each time, of those that are not yet taken, in the order of taking."""
_Order = tuple[bool, float, int, object]
_Standing = tuple[bool, Share, tuple[int, tuple[str, int], str], QueueNode]


class Tournament:
    """Yields the queues in the order in which their heads get their turn.

    Only the matches above a queue whose usage may have changed are played again.
    """

    def __init__(
        self, root: CohortNode, heads: Mapping[QueueNode, tuple[WorkloadInfo, Amounts]]
    ) -> None:
        self._root = root
        self._heads = dict(heads)
        self._entrants: dict[CohortNode, dict[CohortNode, _Standing]] = {}
        self._stale: set[CohortNode] = set()
        self.note_changes(heads)

    def __iter__(self) -> Iterator[QueueNode]:
        while self._heads:
            for node in sorted(self._stale, key=lambda node: node.height):
                self._replay(node)
            self._stale.clear()
            winner = self._winner(self._root)
            assert winner is not None
            del self._heads[winner]
            self.note_changes([winner])
            yield winner

    def note_changes(self, queues: Iterable[QueueNode]) -> None:
        for queue in queues:
            self._stale.update(queue.path())

    def _winner(self, node: CohortNode) -> QueueNode | None:
        if isinstance(node, QueueNode):
            return node if node in self._heads else None
        entrants = self._entrants.get(node)
        return min(entrants.values())[-1] if entrants else None

    def _replay(self, node: CohortNode) -> None:
        if node.parent is None:
            return
        entrants, winner = self._entrants.setdefault(node.parent, {}), self._winner(node)
        if winner is None:
            entrants.pop(node, None)
            return
        workload, request = self._heads[winner]
        winner.use(request)
        entrants[node] = node.borrows(request), node.share(), workload.rank, winner
        winner.use(request, -1)


def by_share(search: Search) -> list[Candidate]:
    """Preemption under fair sharing."""
    own = search.queue

    def allowed_in(queue: QueueNode) -> list[Candidate]:
        is_open = queue is own or (
            own.spec.preemption.reclaims and queue.borrows(search.reclaimable)
        )
        search.examined += len(queue.admitted) if is_open else 1
        return search.candidates_in(queue) if is_open else []

    def take(most: int | None) -> list[Candidate]:
        @cache
        def left_in(queue: QueueNode) -> list[Candidate]:
            return sorted(allowed_in(queue), key=search.order)

        candidates = islice(_fair_victims(search, left_in), most)
        return search.take_until_it_fits(candidates, may_borrow=True)

    # In a large tree, asking the nodes about all candidates costs far more than trying a few.
    if search.is_for_room and len(own.root.queues) > _FEW and (victims := take(_FEW)):
        return victims
    everyone = (each for queue in own.root.queues for each in allowed_in(queue))
    return take(None) if search.could_have_room(everyone) else []


def _fair_victims(search: Search, left_in: _Candidates) -> Iterator[Candidate]:
    """First those whose side keeps a share as high as ours, then one a queue from higher shares."""
    own = search.queue
    is_entitled = not own.borrows(search.short)
    passed_over: defaultdict[QueueNode, list[Candidate]] = defaultdict(list)
    for queue in _Targets(search, left_in, lambda ours, theirs: is_entitled or ours <= theirs):
        left = left_in(queue)
        if queue is own or is_entitled:
            yield left.pop(0)
            continue
        ours, theirs = _rivals(own, queue)
        our_share = ours.share()
        while left:
            candidate = left.pop(0)
            queue.use(candidate.workload.held.usage, -1)
            is_fair = our_share <= theirs.share()
            queue.use(candidate.workload.held.usage)
            if is_fair:
                yield candidate
                break
            passed_over[queue].append(candidate)

    for queue, candidates in passed_over.items():
        left_in(queue)[:0] = candidates
    for queue in _Targets(search, left_in, operator.lt):
        yield left_in(queue)[0]
        left_in(queue).clear()


def _rivals(one: QueueNode, other: QueueNode) -> tuple[CohortNode, CohortNode]:
    """The two children of their common ancestor."""
    ours = {node.parent: node for node in one.path()}
    theirs = next(node for node in other.path() if node.parent in ours)
    return ours[theirs.parent], theirs


class _Targets:
    """Yields the queue to take from next, by walking down to the highest share.

    It looks into a node only when it gets there, so a search costs little in a large tree. Between
    yields, only the queue that was yielded last may lose candidates or usage.
    """

    def __init__(
        self, search: Search, left_in: _Candidates, may_take: Callable[[Share, Share], bool]
    ) -> None:
        """`may_take` gets our share and theirs, for the two children of a common ancestor."""
        self._own, self._order = search.queue, search.order
        self._left_in = left_in
        self._may_take = may_take
        self._ours = {node.parent: node for node in self._own.path()}
        self._heaps: dict[CohortNode | None, list[tuple[_Order, str, CohortNode]]] = {None: []}
        """For each cohort that was reached, the children that may still lead to a candidate."""

    def __iter__(self) -> Iterator[QueueNode]:
        self._offer(self._own.root)
        cohort: CohortNode | None = None
        while self._heaps[None] or cohort:
            if cohort and not self._heaps[cohort]:
                cohort = cohort.parent
                continue
            order, _, node = heappop(self._heaps[cohort])
            ours = self._ours.get(cohort, node)
            if ours is not node and not self._may_take(ours.share(), node.share()):
                continue
            if not isinstance(node, QueueNode):
                cohort = node
                if node not in self._heaps:
                    self._heaps[node] = []
                    for child in node.children:
                        self._offer(child)
            elif order[-1]:
                yield node
                for changed in node.path():
                    self._offer(changed, is_reached=True)
                cohort = None
            else:
                self._offer(node, is_reached=True)

    def _offer(self, node: CohortNode, is_reached: bool = False) -> None:
        if not (self._ours.get(node.parent) is node or node.borrows(node.used)):
            return
        is_unweighted, ratio = node.share()
        tie: tuple[int, object] = 0, node.name
        if isinstance(node, QueueNode):
            # Until it is reached, it goes before the queues of equal share that have been.
            first = self._left_in(node)[:1] if is_reached else ()
            if is_reached and not first:
                return
            tie = 2 if node is self._own else 1, tuple(map(self._order, first))
        heappush(self._heaps[node.parent], ((not is_unweighted, -ratio, *tie), node.name, node))
