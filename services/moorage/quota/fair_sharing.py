"""Admission and preemption that even out what the nodes of a tree borrow."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping

from moorage.quota.amounts import Amounts
from moorage.quota.preemption import Candidate, Search, candidate_order
from moorage.quota.tree import Node, Queue, Share
from moorage.quota.workload import Workload

_Order = tuple[bool, float, int, object]
_Standing = tuple[bool, Share, tuple[int, tuple[str, int], str], Queue]


class Tournament:
    """Yields the queues in the order in which their heads get their turn.

    Only the matches above a queue whose usage may have changed are played again.
    """

    def __init__(self, root: Node, heads: Mapping[Queue, tuple[Workload, Amounts]]) -> None:
        self._root = root
        self._heads = dict(heads)
        self._entrants: dict[Node, dict[Node, _Standing]] = {}
        self._stale: set[Node] = set()
        self.note_changes(heads)

    def __iter__(self) -> Iterator[Queue]:
        while self._heads:
            for node in sorted(self._stale, key=lambda node: node.height):
                self._replay(node)
            self._stale.clear()
            winner = self._winner(self._root)
            assert winner is not None
            del self._heads[winner]
            self.note_changes([winner])
            yield winner

    def note_changes(self, queues: Iterable[Queue]) -> None:
        for queue in queues:
            self._stale.update(queue.path())

    def _winner(self, node: Node) -> Queue | None:
        if isinstance(node, Queue):
            return node if node in self._heads else None
        entrants = self._entrants.get(node)
        return min(entrants.values())[-1] if entrants else None

    def _replay(self, node: Node) -> None:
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
    candidates = search.candidates_in(own)
    for queue in own.root.queues if own.spec.preemption.reclaims else ():
        if queue is not own and queue.borrows(search.short):
            candidates += search.candidates_in(queue)
    if not candidates or not search.could_have_room(candidates):
        return []
    candidates.sort(key=candidate_order)
    return search.take_until_it_fits(_fair_victims(search, candidates), may_borrow=True)


def _fair_victims(search: Search, candidates: list[Candidate]) -> Iterator[Candidate]:
    own, passed_over = search.queue, []
    is_entitled = not own.borrows(search.short)
    targets = _Targets(own, candidates)
    while queue := targets.next():
        waiting = targets.candidates[queue]
        if queue is own or is_entitled:
            yield waiting.popleft()
            continue
        ours, theirs = _rivals(own, queue)
        our_share = ours.share()
        while waiting:
            candidate = waiting.popleft()
            queue.use(candidate.workload.held.usage, -1)
            is_fair = our_share <= theirs.share()
            queue.use(candidate.workload.held.usage)
            if is_fair:
                yield candidate
                break
            passed_over.append(candidate)

    targets = _Targets(own, passed_over)
    while queue := targets.next():
        ours, theirs = _rivals(own, queue)
        if ours.share() < theirs.share():
            yield targets.candidates[queue][0]
        targets.candidates[queue].clear()


def _rivals(one: Queue, other: Queue) -> tuple[Node, Node]:
    """The two children of their common ancestor."""
    ours = {node.parent: node for node in one.path()}
    theirs = next(node for node in other.path() if node.parent in ours)
    return ours[theirs.parent], theirs


class _Targets:
    """Finds the queue to take from next, by walking down to the highest share."""

    def __init__(self, own: Queue, candidates: Iterable[Candidate]) -> None:
        self.candidates: dict[Queue, deque[Candidate]] = {}
        for candidate in candidates:
            self.candidates.setdefault(candidate.queue, deque()).append(candidate)
        self._own = own
        self._own_path = set(own.path())
        self._branches: defaultdict[Node | None, dict[Node, _Order]] = defaultdict(dict)
        """For each cohort, the children that still lead to a candidate."""
        self._last: Queue | None = None
        nodes = dict.fromkeys(node for queue in self.candidates for node in queue.path())
        for node in sorted(nodes, key=lambda node: node.height):
            self._rate(node)

    def next(self) -> Queue | None:
        """Between calls, only the queue that was returned last may lose candidates or usage."""
        for changed in self._last.path() if self._last else ():
            self._rate(changed)
        node: Node | None = None
        while not isinstance(node, Queue):
            if not (branches := self._branches[node]):
                return None
            node = min(branches, key=branches.__getitem__)
        self._last = node
        return node

    def _rate(self, node: Node) -> None:
        left = self.candidates[node] if isinstance(node, Queue) else self._branches[node]
        siblings = self._branches[node.parent]
        if left and (node in self._own_path or node.borrows(node.used)):
            siblings[node] = self._order(node)
        else:
            siblings.pop(node, None)

    def _order(self, node: Node) -> _Order:
        is_unweighted, ratio = node.share()
        if not isinstance(node, Queue):
            return not is_unweighted, -ratio, 0, node.name
        first = candidate_order(self.candidates[node][0])
        return not is_unweighted, -ratio, 2 if node is self._own else 1, first
