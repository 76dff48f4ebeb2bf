"""Plays a release, and finds what would fail although the scheduler has refused no pod."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from moorage.cluster.node_set import NodeSet
from moorage.controllers.autoscalers import target_of
from moorage.controllers.updates import GIVEN_REVISION, NEW_RUN, annotated
from moorage.framework.cycle_state import CycleState
from moorage.framework.stopwatch import untimed
from moorage.objects.autoscaling import HorizontalPodAutoscaler
from moorage.objects.controllers import DaemonSet, Deployment, Job, StatefulSet
from moorage.objects.devices import DeviceTaintRule
from moorage.objects.errors import Forbidden
from moorage.objects.gangs import QUEUE_LABEL
from moorage.objects.kueue import Workload
from moorage.objects.meta import Object
from moorage.objects.node import Node, NodeStatus
from moorage.objects.rules import Taint
from moorage.objects.shape import shape_of
from moorage.planning.answer import Blocker, Outcome
from moorage.planning.scenario import Scenario
from moorage.planning.taints import UNREACHABLE, evicting_taint, with_condition_taints
from moorage.plugins.node_ports import clash
from moorage.store.intake import Item

_ABSENT = "has pods in the cluster, but is not in its input"


class Release:
    """The objects that are to be applied. Make it before the cluster is changed."""

    def __init__(self, scenario: Scenario, items: Sequence[Item]) -> None:
        self._scenario = scenario
        self._objects = {(each.kind, each.key): each for each in items if isinstance(each, Object)}
        # A dump of pods alone does not say what template they came from.
        owners = scenario.state.controllers.with_pods()
        self._absent = {ref for ref in owners if not scenario.cluster.find(*ref)}
        self._warnings: list[str] = []
        self.items = [self._as_update(each) for each in items]
        self.unknown = [*self._blind_autoscalers(), *self._unplayed_evictions()]

    def play(self) -> Outcome:
        scenario = self._scenario
        workloads = scenario.cluster.objects(Workload)
        needing_quota = [key for key, each in workloads.items() if each.admission]
        needing_quota += [key for kind, key in self._objects if kind == Workload.__name__]
        evicted = [
            pod for node, taints in self._new_taints() for pod in scenario.evicted_by(node, taints)
        ]
        try:
            scenario.evict(evicted, self.items)
        except Forbidden as error:
            kind, _, key = error.subject.partition(" ")
            problem = ": ".join(filter(None, (error.field, error.problem)))
            return Outcome(blockers=[Blocker(kind, key, f"It is refused: {problem}.")])
        outcome = scenario.outcome()
        for key in sorted(scenario.arrived_bound):
            if problem := next(_kubelet_refusals(scenario, key), ""):
                node = scenario.cluster.pods[key].node
                outcome.pending[key] = f"It names the node {node}, which {problem}."
        if outcome.holds:
            outcome.blockers += _without_quota(scenario, needing_quota)
        outcome.warnings += [*self._warnings, *self._idle()]
        return outcome

    def _as_update(self, item: Item) -> Item:
        """Taints a node for its conditions, and marks a controller that must not adopt old pods."""
        if isinstance(item, Node):
            return with_condition_taints(self._with_status(item))
        if not isinstance(item, Deployment | StatefulSet | DaemonSet | Job):
            return item
        if (item.kind, item.key) not in self._absent:
            return item
        self._warnings.append(f"{item.subject}: {_ABSENT}, so its template is taken to be new")
        mark = (NEW_RUN, "true") if isinstance(item, Job) else (GIVEN_REVISION, "unknown")
        marked: Item = annotated(item, *mark)
        return marked

    def _with_status(self, node: Node) -> Node:
        """A manifest without a status keeps the stored one, and so its conditions."""
        if node.status == NodeStatus() and node.key in self._scenario.cluster.nodes.rows:
            return replace(node, status=self._scenario.node(node.key).status)
        return node

    def _blind_autoscalers(self) -> Iterator[Blocker]:
        for each in self._objects.values():
            target = target_of(each) if isinstance(each, HorizontalPodAutoscaler) else None
            if target in self._absent and target not in self._objects:
                yield Blocker(each.kind, each.key, f"Its target {_ABSENT}. Include it.")

    def _new_taints(self) -> Iterator[tuple[str, list[Taint]]]:
        """For each of its nodes that the cluster has, the taints that it adds."""
        for node in self.items:
            if isinstance(node, Node) and node.key in self._scenario.cluster.nodes.rows:
                old = self._scenario.node(node.key).spec.taints
                yield node.key, [taint for taint in node.spec.taints if taint not in old]

    def _unplayed_evictions(self) -> Iterator[Blocker]:
        for node, taints in self._new_taints():
            if set(taints) & set(UNREACHABLE):
                yield Blocker("Node", node, "It becomes unreachable. Ask `moorage plan outage`.")
        for each in self._objects.values():
            if isinstance(each, DeviceTaintRule) and each.spec.taint.effect == "NoExecute":
                old = self._scenario.cluster.find(each.kind, each.key)
                if not (isinstance(old, DeviceTaintRule) and old.spec == each.spec):
                    yield Blocker(each.kind, each.key, "The pods that it evicts are not counted.")

    def _idle(self) -> Iterator[str]:
        """Warnings about the controllers that fit only because they make no pod yet."""
        suspects = {ref: why for ref, each in self._objects.items() if (why := _why_idle(each))}
        if not suspects:
            return
        controllers = self._scenario.state.controllers
        busy = controllers.with_pods() | {(each.kind, each.key) for each in controllers.stuck()}
        for kind, key in sorted(suspects.keys() - busy):
            yield f"{kind} {key}: {suspects[kind, key]}, so no pod of it was tried"


def _why_idle(obj: Object) -> str:
    """Why it would have no pods, if it has none."""
    if isinstance(obj, Job) and obj.spec.suspend and QUEUE_LABEL not in obj.metadata.labels:
        return "is suspended"
    if isinstance(obj, Deployment) and obj.spec.paused:
        return "is paused"
    return "matches no node" if isinstance(obj, DaemonSet) else ""


def _without_quota(scenario: Scenario, keys: list[str]) -> Iterator[Blocker]:
    """The Workloads that have no quota. One that stands alone has no pod that would be pending."""
    for key in dict.fromkeys(keys):
        found = scenario.cluster.find(Workload.__name__, key)
        if isinstance(found, Workload) and not (found.admission or found.finished):
            reason = found.why_no_quota.rstrip(".") or "it waits in its queue"
            yield Blocker(found.kind, key, f"It has no quota: {reason}.")


def _kubelet_refusals(scenario: Scenario, key: str) -> Iterator[str]:
    """Why the kubelet would refuse a new pod that names its node, and so passes no scheduler."""
    cluster, table = scenario.cluster, scenario.cluster.resources
    node, shape = cluster.pods[key].node, cluster.pods[key].pod.shape
    if (row := cluster.nodes.rows.get(node)) is None:
        yield "does not exist"
        return
    for resource in ("pods", *shape.requests):
        line = table.line(resource)
        if table.requested[line, row] > table.allocatable[line, row]:
            yield f"has too little {resource}"
    others = [each.pod.shape for each in cluster.pods_on(node).values() if each.pod.key != key]
    for wanted in shape.host_ports:
        if any(clash(wanted, taken) for other in others for taken in other.host_ports):
            yield f"has the host port {wanted.number} taken"
    pod = scenario.manifest(key)
    unbound = shape_of(replace(pod, spec=replace(pod.spec, node_name="")))
    if taint := evicting_taint(scenario.node(node).spec.taints, unbound):
        yield f"has the taint {taint}"
    if pipeline := scenario.state.profiles.usable(unbound.profile):
        state = CycleState(unbound, pipeline, cluster, times := untimed())
        if not state.filter(NodeSet(cluster), times, state.filters_of(["NodeAffinity"]))[row]:
            yield "does not match its node selector or affinity"
