"""Who holds quota and who waits for it in one version of the tree, and where to look next."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from heapq import heappop, heappush
from itertools import count
from typing import Any

from moorage.objects import kueue
from moorage.objects.policy import NAMESPACE_NAME_LABEL
from moorage.quota.flavors import Assignment
from moorage.quota.tree import CohortNode, QueueNode, Tree, is_stopped
from moorage.quota.workload import QuotaReservation, Rank, WorkloadInfo


class Snapshot:
    """Valid until one of the objects, which are by kind and then by key, changes."""

    def __init__(
        self,
        objects: Mapping[str, Mapping[str, Any]],
        workloads: Iterable[WorkloadInfo],
        reads_topologies: bool,
    ) -> None:
        self._objects = objects
        topologies = objects["Topology"] if reads_topologies or objects["Topology"] else None
        self.tree = Tree(
            objects["Cohort"], objects["ClusterQueue"], objects["ResourceFlavor"], topologies
        )
        self.time = 0
        """No admission is later."""
        self.awake: dict[CohortNode, dict[QueueNode, None]] = {}
        """For each root that needs a round, the queues that may have a head."""
        self.withholding: defaultdict[CohortNode, dict[QueueNode, None]] = defaultdict(dict)
        """Blocked queues. They need no round of their own, but take part in those of their tree."""
        self.released: dict[CohortNode, None] = {}
        """The roots of trees in which quota has come free."""
        self.crowded_out: dict[CohortNode, None] = {}
        """The roots under which workloads were set aside for a head that has not had its turn."""
        self.postponed: dict[CohortNode, set[str]] = {}
        """By root: the keys of the victims that ask again only once it has no other head."""
        self.lacking_room: defaultdict[CohortNode, dict[QueueNode, None]] = defaultdict(dict)
        """By root: the queues in which a workload may be waiting only for room."""
        self.to_backfill: dict[QueueNode, None] = {}
        """The queues in which a workload behind the head may be able to start."""
        self.backfilled_without_room: dict[QueueNode, None] = {}
        """Those in which one has had quota, so that a change on the nodes may help it."""
        self._turns: list[tuple[Rank, int, QueueNode]] = []
        """A heap with the head of each queue that is awake. Entries go stale, and are skipped."""
        self._entries = count()
        self.unwanted: dict[WorkloadInfo, tuple[str, str]] = {}
        """The admitted workloads that must go, each with a reason and a message."""
        self.preemptors: defaultdict[CohortNode, set[str]] = defaultdict(set)
        """Each may preempt once, until a workload comes to its tree or goes. That ends circles."""
        self.refusals: defaultdict[CohortNode, dict[QueueNode, tuple[WorkloadInfo, Assignment]]] = (
            defaultdict(dict)
        )
        """Each queue's latest refusal, for as long as nothing in its tree has changed."""
        self.unexplained: dict[WorkloadInfo, None] = {}
        """Waiting workloads whose pods may not have been told why. The caller takes them out."""
        self.roomless: dict[WorkloadInfo, None] = {}
        """Those that lack room."""
        self.has_changed = True
        """Whether the use of quota, or who lacks room, has changed. The caller clears it."""
        for workload in sorted(workloads, key=lambda workload: workload.rank):
            self.enter(workload)

    def local_queue(self, workload: WorkloadInfo) -> kueue.LocalQueue | None:
        return self._objects["LocalQueue"].get(f"{workload.namespace}/{workload.queue_name}")

    def queue_of(self, workload: WorkloadInfo) -> QueueNode | None:
        """Where it holds quota, or else where it asks for it."""
        if workload.admission:
            return self.tree.queues.get(workload.admission.queue)
        local = self.local_queue(workload)
        return self.tree.queues.get(local.spec.cluster_queue) if local else None

    def why_held(self, workload: WorkloadInfo, queue: QueueNode) -> str:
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

    def enter(self, workload: WorkloadInfo) -> None:
        if queue := self._enter(workload):
            self.stir(queue)

    def _enter(self, workload: WorkloadInfo) -> QueueNode | None:
        """Returns the queue in whose line it now waits, if any."""
        if given := self._objects["WorkloadPriorityClass"].get(workload.priority_class):
            workload.priority = given.value
        queue = self.queue_of(workload)
        if workload.admission:
            self.has_changed, workload.lacks_room, workload.is_running = True, False, False
            self.time = max(self.time, workload.admission.time)
            if why := self._why_unwanted(workload, queue):
                self.unwanted[workload] = why
            if queue:
                queue.admitted[workload] = None
                queue.use(workload.admission.usage)
                self.refusals.pop(queue.root, None)
                if queue.root in self.lacking_room and queue.borrows(workload.admission.usage):
                    self._wake_reclaimers(queue)
            return None
        self._note_waiting(workload)
        if not (queue and workload.active):
            return None
        queue.line.add(workload)
        if workload.key in self.postponed.get(queue.root, ()) and not queue.is_strict:
            queue.line.set_aside(workload, lacks_room=False)
        self.note_backfill(queue)
        return queue

    def note_refusal(self, workload: WorkloadInfo, lacks_room: bool) -> None:
        if workload.lacks_room != lacks_room:
            workload.lacks_room = lacks_room
            self._note_waiting(workload)

    def leave(self, workload: WorkloadInfo) -> QueueNode | None:
        queue = self.queue_of(workload)
        self.unwanted.pop(workload, None)
        self.unexplained.pop(workload, None)
        self.has_changed |= workload in self.roomless or workload.admission is not None
        self.roomless.pop(workload, None)
        if queue and workload.admission:
            del queue.admitted[workload]
            queue.use(workload.admission.usage, -1)
            self.refusals.pop(queue.root, None)
            self.released[queue.root] = None
        elif queue and workload.active:
            queue.line.remove(workload)
            self.note_backfill(queue)
        return queue

    def move(self, workload: WorkloadInfo, admission: QuotaReservation | None) -> None:
        """Admits or evicts. A victim takes no part in the round that evicts it."""
        self.leave(workload)
        workload.admission = admission
        self._enter(workload)

    def postpone(self, victim: WorkloadInfo, queue: QueueNode) -> None:
        self.postponed.setdefault(queue.root, set()).add(victim.key)
        queue.line.set_aside(victim, lacks_room=False)

    def stir(self, queue: QueueNode) -> None:
        """Has the queue's head, if it has one, take part in the next round of its tree."""
        if (head := queue.line.head) and not queue.stopped:
            self.awake.setdefault(queue.root, {})[queue] = None
            if len(self._turns) > 2 * len(self.tree.queues):
                awake = (each for queues in self.awake.values() for each in queues)
                heads = ((each.line.head, each) for each in awake)
                self._turns = sorted((w.turn, next(self._entries), q) for w, q in heads if w)
            heappush(self._turns, (head.turn, next(self._entries), queue))

    def note_backfill(self, queue: QueueNode) -> None:
        """Has all the workloads behind the queue's head tried again."""
        queue.line.untried = None
        if queue.backfill and not queue.stopped and len(queue.line) > 1:
            self.to_backfill[queue] = None

    def note_room(self) -> None:
        """Hears of a change that may have freed room on the nodes."""
        for queue in self.backfilled_without_room:
            self.note_backfill(queue)
        self.backfilled_without_room.clear()

    def pass_over(self, queue: QueueNode) -> None:
        """Sets aside a head that could never fit. The next workload gets the promise."""
        if head := queue.line.first:
            queue.line.set_aside(head, head.lacks_room)
            self.withholding[queue.root].pop(queue, None)
            self.stir(queue)

    def stir_withholding(self, root: CohortNode) -> None:
        for queue in self.withholding.pop(root, ()):
            self.stir(queue)

    def first_head(self) -> WorkloadInfo | None:
        """Of all queues that are awake, the head whose turn comes first."""
        while self._turns:
            turn, _, queue = self._turns[0]
            head, awake = queue.line.head, self.awake.get(queue.root, {})
            if head and head.turn == turn and queue in awake:
                return head
            heappop(self._turns)
            if head and queue in awake:
                self.stir(queue)
            elif queue in awake:
                del awake[queue]
                if not awake:
                    del self.awake[queue.root]
        return None

    def wake_released(self) -> None:
        """A lack of room ends with a change on the nodes, unless quota offers other choices."""
        for waiting in (self.crowded_out, self.postponed):
            for root in [root for root in waiting if root not in self.awake]:
                del waiting[root]
                self.released[root] = None
        for root in self.released:
            postponed = self.postponed.get(root, ())
            for queue in root.queues:
                queue.line.wake(for_quota=True, for_room=queue.has_choices, but=postponed)
                self.stir(queue)
                self.note_backfill(queue)
        self.released.clear()

    def _note_waiting(self, workload: WorkloadInfo) -> None:
        if workload.has_pods:
            self.unexplained[workload] = None
        if workload.lacks_room:
            self.roomless[workload], self.has_changed = None, True
        elif workload in self.roomless:
            del self.roomless[workload]
            self.has_changed = True

    def _wake_reclaimers(self, borrower: QueueNode) -> None:
        """Once a queue borrows, others may evict its workloads for their room."""
        queues = self.lacking_room[borrower.root]
        for queue in [q for q in queues if q is not borrower and q.spec.preemption.reclaims]:
            del queues[queue]
            queue.line.wake(for_quota=False, for_room=True)
            self.stir(queue)

    def _why_unwanted(
        self, workload: WorkloadInfo, queue: QueueNode | None
    ) -> tuple[str, str] | None:
        if workload.is_protected:
            return None
        if not workload.active:
            return "Deactivated", "The workload is deactivated"
        if queue and queue.spec.stop_policy == "HoldAndDrain":
            return "ClusterQueueStopped", f"ClusterQueue {queue.name} is stopped"
        if (local := self.local_queue(workload)) and local.spec.stop_policy == "HoldAndDrain":
            return "LocalQueueStopped", f"LocalQueue {local.key} is stopped"
        return None
