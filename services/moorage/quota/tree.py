"""Cohorts and queues as a tree, and what each may use of the others' quota."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property

from moorage.objects import kueue
from moorage.objects.errors import InvalidInput
from moorage.objects.not_understood import not_understood
from moorage.objects.quantity import amount, milli
from moorage.objects.run_times import BACKFILL_ANNOTATION, NEVER, backfill_in
from moorage.objects.selectors import selector_of
from moorage.quota.amounts import Amounts, FlavorResource
from moorage.quota.line import Line
from moorage.quota.workload import WorkloadInfo

Share = tuple[bool, float]
"""Whether a node of weight 0 borrows, which outweighs any ratio; and the weighted ratio."""

_STOPPED = ("Hold", "HoldAndDrain")
_NAMED_IN_A_CYCLE = 8


class CohortNode:
    """A cohort in the tree. A ClusterQueue is a leaf, and has the subclass `QueueNode`."""

    def __init__(self, name: str, spec: kueue.CohortSpec | kueue.ClusterQueueSpec) -> None:
        self.name = name
        self.parent: CohortNode | None = None
        self.root = self
        self.children: list[CohortNode] = []
        self.height = 0
        self.cycle = ""
        """The cycle of cohorts that it is in or under. Such a node is linked to no other."""
        self.weight = milli(spec.fair_sharing.weight)
        self.nominal = Amounts()
        self.borrowing_limit: dict[FlavorResource, int] = {}
        self.lending_limit: dict[FlavorResource, int] = {}
        for flavor in (flavor for group in spec.resource_groups for flavor in group.flavors):
            for quota in flavor.resources:
                flavor_resource = flavor.name, quota.name
                self.nominal[flavor_resource] = amount(quota.name, quota.nominal_quota)
                if quota.borrowing_limit:
                    self.borrowing_limit[flavor_resource] = amount(
                        quota.name, quota.borrowing_limit
                    )
                if quota.lending_limit:
                    self.lending_limit[flavor_resource] = amount(quota.name, quota.lending_limit)
        self.subtree = self.nominal
        """Its own quota, and what its children lend."""
        self.kept = Amounts()
        """What it does not lend."""
        self.used = Amounts()
        """A queue's reservations. For a cohort, what its children use beyond what they keep."""

    @property
    def kind(self) -> str:
        return "Cohort"

    def path(self) -> Iterator["CohortNode"]:
        """From this node up to the root."""
        node: CohortNode | None = self
        while node:
            yield node
            node = node.parent

    @cached_property
    def references(self) -> list[tuple[str, str]]:
        """The kind and the name of each node on its path."""
        return [(node.kind, node.name) for node in self.path()]

    def walk(self) -> list["CohortNode"]:
        """This node and all beneath it, parents first."""
        nodes = [self]
        for node in nodes:
            nodes += node.children
        return nodes

    @cached_property
    def queues(self) -> list["QueueNode"]:
        return [node for node in self.walk() if isinstance(node, QueueNode)]

    def use(self, amounts: Amounts, sign: int = 1) -> None:
        for flavor_resource, change in amounts.items():
            node: CohortNode | None = self
            change *= sign
            while node and change:
                used = node.used
                after = used[flavor_resource] = used.get(flavor_resource, 0) + change
                if not after and flavor_resource not in node.subtree:
                    # A Workload that arrives admitted can name any flavor and resource.
                    del used[flavor_resource]
                if node.kept and (kept := node.kept.get(flavor_resource)):
                    change = max(0, after - kept) - max(0, after - change - kept)
                node = node.parent

    def free(self, flavor_resource: FlavorResource) -> int:
        """Negative after quota has shrunk."""
        return self.tightest(flavor_resource)[0]

    def capacity(self, flavor_resource: FlavorResource) -> int:
        """What would be free with nothing admitted."""
        return self.tightest(flavor_resource, empty=True)[0]

    def tightest(
        self, flavor_resource: FlavorResource, empty: bool = False
    ) -> tuple[int, "CohortNode"]:
        """What is free, and the node that allows no more: the root, or one with a limit."""
        node, local, least = self, 0, None
        while True:
            used = 0 if empty else node.used.get(flavor_resource, 0)
            limit = node.borrowing_limit.get(flavor_resource) if node.parent else 0
            if limit is not None:
                free = local + node.subtree[flavor_resource] + limit - used
                if least is None or free < least[0]:
                    least = free, node
            if node.parent is None:
                assert least is not None
                return least
            if node.kept:
                local += max(0, node.kept[flavor_resource] - used)
            node = node.parent

    def borrows(self, flavor_resources: Iterable[FlavorResource]) -> bool:
        used, subtree = self.used, self.subtree
        return any(used.get(each, 0) > subtree.get(each, 0) for each in flavor_resources)

    def has_unused(self, amounts: Amounts) -> bool:
        """Whether that much is free without borrowing."""
        for flavor_resource, request in amounts.items():
            own = self.subtree[flavor_resource] - self.used[flavor_resource]
            if request > own or (self.parent and request > self.free(flavor_resource)):
                return False
        return True

    def lender(self, flavor_resource: FlavorResource, request: int) -> "CohortNode":
        """The first node upwards that would not borrow with the request added, or else the root."""
        node = self
        while node.parent and node.used[flavor_resource] + request > node.subtree[flavor_resource]:
            if node.kept:
                request -= max(0, node.kept[flavor_resource] - node.used[flavor_resource])
            node = node.parent
        return node

    @property
    def borrowed(self) -> Amounts:
        return (self.used - self.subtree).positive()

    def share(self) -> Share:
        if self.parent is None:
            return False, 0.0
        borrowed: dict[str, int] = {}
        for flavor_resource, used in self.used.items():
            if (excess := used - self.subtree.get(flavor_resource, 0)) > 0:
                resource = flavor_resource[1]
                borrowed[resource] = borrowed.get(resource, 0) + excess
        if not borrowed:
            return False, 0.0
        lendable, weight = self.parent.lendable, self.weight or 1000
        # One division of integers, so that equal ratios give equal floats.
        ratios = [1000 * b / (lendable[r] * weight) for r, b in borrowed.items() if lendable[r]]
        return self.weight == 0, max(ratios, default=0.0)

    @cached_property
    def lendable(self) -> Counter[str]:
        """Its capacity by resource, all flavors together."""
        total: Counter[str] = Counter()
        for flavor_resource in self.root.subtree:
            total[flavor_resource[1]] += self.capacity(flavor_resource)
        return total


class QueueNode(CohortNode):
    def __init__(
        self,
        queue: kueue.ClusterQueue,
        flavors: Mapping[str, kueue.ResourceFlavor],
        topologies: Mapping[str, kueue.Topology] | None,
    ) -> None:
        spec = self.spec = queue.spec
        super().__init__(queue.key, spec)
        self.line = Line()
        self.admitted: dict[WorkloadInfo, None] = {}
        try:
            self.backfill, problem = backfill_in(queue.metadata.annotations), ""
        except InvalidInput as error:
            self.backfill, problem = "", f"its annotation {BACKFILL_ANNOTATION}: {error}"
        self.is_strict = spec.queueing_strategy == "StrictFIFO" or bool(self.backfill)
        """Whether a head that does not fit blocks it. Only backfill starts a workload behind."""
        if spec.queueing_strategy == "StrictFIFO" and self.backfill == NEVER:
            self.backfill = ""
        self.namespaces = selector_of(spec.namespace_selector)
        self.groups = {r: group for group in spec.resource_groups for r in group.covered_resources}
        named = [flavor.name for group in spec.resource_groups for flavor in group.flavors]
        self.flavors = {name: flavors[name].spec for name in named if name in flavors}
        self.has_choices = (
            spec.preemption.preempts_own
            or spec.preemption.reclaims
            or len(named) > len(spec.resource_groups)
        )
        """Whether it can turn to another flavor, or to victims, when the nodes have no room."""
        wanted = {name: f.topology_name for name, f in self.flavors.items() if f.topology_name}
        found = {
            name: topologies[t] for name, t in wanted.items() if topologies and t in topologies
        }
        self.levels = {name: topology.levels for name, topology in found.items()}
        """For each of its flavors that has a Topology."""
        self._missing = [f"ResourceFlavor {name}" for name in named if name not in flavors]
        if topologies is not None:
            self._missing += sorted(
                {f"Topology {t}" for t in wanted.values() if t not in topologies}
            )
        read = queue, *(flavors[name] for name in self.flavors), *found.values()
        self._problem = next(
            filter(None, (not_understood(each.metadata) for each in read)), problem
        )

    @property
    def kind(self) -> str:
        return "ClusterQueue"

    @cached_property
    def stopped(self) -> str:
        """Why it admits nothing, if that is so."""
        spec = self.spec
        if self.cycle:
            return f"its cohorts form a cycle: {self.cycle}"
        if self._missing:
            return f"there is no {' and no '.join(self._missing)}"
        if is_stopped(spec):
            return f"its stopPolicy is {spec.stop_policy}"
        if spec.admission_scope.admission_mode == "UsageBasedAdmissionFairSharing":
            return "Moorage does not support admissionScope UsageBasedAdmissionFairSharing"
        if spec.concurrent_admission_policy:
            return "Moorage does not support concurrentAdmissionPolicy"
        return self._problem


def is_stopped(spec: kueue.ClusterQueueSpec | kueue.LocalQueueSpec) -> bool:
    return spec.stop_policy in _STOPPED


class Tree:
    """All cohorts and queues, with nothing admitted yet. Its shape and quotas never change."""

    def __init__(
        self,
        cohorts: Mapping[str, kueue.Cohort],
        queues: Mapping[str, kueue.ClusterQueue],
        flavors: Mapping[str, kueue.ResourceFlavor],
        topologies: Mapping[str, kueue.Topology] | None = None,
    ) -> None:
        """Without `topologies`, no flavor has one."""
        self.queues = {
            name: QueueNode(queues[name], flavors, topologies) for name in sorted(queues)
        }
        parents = {name: cohort.spec.parent_name for name, cohort in cohorts.items()}
        named = {*parents, *parents.values(), *(q.spec.cohort_name for q in queues.values())}
        self.cohorts = {
            name: CohortNode(name, cohorts[name].spec if name in cohorts else kueue.CohortSpec())
            for name in sorted(named - {""})
        }
        self.parent_names: dict[CohortNode, str] = {
            node: parents.get(name, "") for name, node in self.cohorts.items()
        } | {queue: queue.spec.cohort_name for queue in self.queues.values()}
        self.roots = [node for node, parent in self.parent_names.items() if not parent]
        self._link()
        for root in self.roots:
            _add_up(root)

    def _link(self) -> None:
        for node, name in self.parent_names.items():
            if name:
                node.parent = self.cohorts[name]
                node.parent.children.append(node)
        rooted = {node for root in self.roots for node in root.walk()}
        for node in self.parent_names:
            if node not in rooted and not node.cycle:
                _cut_loose(node)


def _add_up(root: CohortNode) -> None:
    for node in reversed(root.walk()):
        node.root = root
        for child in node.children:
            node.subtree += child.subtree - child.kept
            node.height = max(node.height, child.height + 1)
        for flavor_resource, limit in node.lending_limit.items():
            node.kept[flavor_resource] = max(0, node.subtree[flavor_resource] - limit)


def _cut_loose(start: CohortNode) -> None:
    """Marks and unlinks the cycle above a node, and all that hangs from it."""
    seen: dict[CohortNode, int] = {}
    for node in start.path():
        if node in seen:
            break
        seen[node] = len(seen)
    names = [member.name for member in list(seen)[seen[node] :]]
    shown = names if len(names) <= _NAMED_IN_A_CYCLE else [*names[:_NAMED_IN_A_CYCLE], "..."]
    cycle = " -> ".join([*shown, names[0]])
    assert node.parent is not None
    node.parent.children.remove(node)
    for member in node.walk():
        member.cycle, member.parent, member.children = cycle, None, []
