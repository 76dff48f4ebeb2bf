"""What if these nodes die? They stay in the cluster, unreachable, as they would after a real fault.

So a hard spread still counts their zone, and their pods stay Terminating, since no kubelet is left
to confirm that they have stopped.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from moorage.cluster.assigned_pods import AssignedPod
from moorage.controllers import remake
from moorage.objects.controllers import Job
from moorage.objects.decode import decode
from moorage.objects.ephemeral import pod_of
from moorage.objects.errors import InvalidInput, quoted
from moorage.objects.meta import Object
from moorage.objects.node import ZONE, Node
from moorage.objects.scalars import timestamp
from moorage.objects.shape import PodShape
from moorage.objects.storage import PersistentVolumeClaim
from moorage.objects.terms import Role
from moorage.planning.answer import Answer, Outcome
from moorage.planning.drain import bound_by_name
from moorage.planning.nodes import zone_of
from moorage.planning.scenario import Scenario
from moorage.planning.taints import OUT_OF_SERVICE, UNREACHABLE, evicting_taint, tainted
from moorage.planning.trials import trial
from moorage.wording import count

# The defaults of kube-controller-manager's --unhealthy-zone-threshold and
# --large-cluster-size-threshold.
_UNHEALTHY_SHARE, _SMALL_ZONE = 0.55, 50

_STAYS = "It tolerates an unreachable node for ever, so it is never replaced."
_RETURNS = "It tolerates an unreachable node, and was put on one."
_NAMES_NODE = "Its controller's template names the node, so its replacement goes there too."
_AWAITS_END = (
    "It stays Terminating, and its Job has podReplacementPolicy Failed or a podFailurePolicy, so "
    "it makes no other until someone marks the node out of service. --out-of-service assumes that."
)
_KEEPS_NAME = (
    "It stays Terminating, and its StatefulSet makes no other until someone marks the node "
    "out of service. --out-of-service assumes that."
)


@dataclass(frozen=True)
class OutageOptions:
    force: bool = False
    """Whether the loss of pods without a controller is accepted."""
    out_of_service: bool = False
    """Whether the nodes get that taint too, so that their pods are deleted for good."""


def outage(
    scenario: Scenario, nodes: list[str], each: str | None, options: OutageOptions
) -> Answer:
    """With `each`, which is "node", "zone" or a label, it loses the nodes in groups, in turn."""
    if each:
        return _each_outage(scenario, nodes, each, options)
    scenario.announce("Replacing the lost pods")
    outcome = trial(partial(play_outage, scenario, nodes, options))
    loss = f"the loss of {count(len(nodes), 'node')}"
    if outcome.holds:
        return Answer(outcome, f"every pod has a node after {loss}")
    return Answer(outcome, f"{loss} leaves {count(len(outcome.pending), 'pod')} without a node")


def _each_outage(scenario: Scenario, nodes: list[str], each: str, options: OutageOptions) -> Answer:
    groups = groups_of([scenario.node(name) for name in nodes], each)
    cases, whole = {}, Outcome()
    for number, (name, group) in enumerate(groups.items()):
        scenario.announce(f"Losing {name}", number, len(groups))
        case = cases[name] = trial(partial(play_outage, scenario, group, options))
        whole.pending = case.pending | whole.pending
        whole.blockers += [blocker for blocker in case.blockers if blocker not in whole.blockers]
        whole.warnings += case.warnings
    if left_out := len(nodes) - sum(map(len, groups.values())):
        whole.warnings.append(f"no case has the {count(left_out, 'node')} without that label")
    noun = each if each in ("node", "zone") else "group"
    if whole.holds:
        return Answer(whole, f"every pod has a node after the loss of any one {noun}", cases=cases)
    failed = sum(not case.holds for case in cases.values())
    summary = f"the cluster does not survive {failed:,} of {count(len(cases), f'{noun} outage')}"
    return Answer(whole, summary, cases=cases)


def groups_of(nodes: Sequence[Node], each: str) -> dict[str, list[str]]:
    label = ZONE if each == "zone" else each
    groups: dict[str, list[str]] = {}
    for node in nodes:
        if name := node.key if each == "node" else node.metadata.labels.get(label):
            groups.setdefault(name, []).append(node.key)
    if not groups:
        raise InvalidInput(
            f"no node has the label {quoted(label)}" if nodes else "there is no node"
        )
    return dict(sorted(groups.items()))


def play_outage(scenario: Scenario, nodes: list[str], options: OutageOptions) -> Outcome:
    cluster, down = scenario.cluster, dict[str, str]()
    changes: list[Object] = [tainted(scenario.node(name), *UNREACHABLE) for name in nodes]
    evicted: list[AssignedPod] = []
    attached: list[str] = []
    fates: dict[PodShape, str] = {}
    for pod in (pod for name in nodes for pod in scenario.movable_on(name)):
        shape = pod.pod.shape
        if (fate := fates.get(shape)) is None:
            fate = fates[shape] = _fate(pod, scenario, options.out_of_service)
        if fate == "gone" or (fate == "lingers" and not shape.owner):
            evicted.append(pod)
        elif fate == "lingers":
            changes += _terminate(pod, scenario)
            attached += _attached_claims(shape, scenario)
        else:
            down[pod.pod.key] = fate
            changes += _terminate(pod, scenario)[:1] if fate == _KEEPS_NAME else ()
    scenario.evict(evicted, changes)

    dead = set(nodes)
    down |= {key: _RETURNS for key in scenario.placed if cluster.pods[key].node in dead}
    warnings = _stalled_zones(scenario, dead)
    warnings += [
        f"PersistentVolumeClaim {key}: may stay attached to the dead node, and keep its new pod "
        "from starting, until someone marks the node out of service"
        for key in sorted(set(attached))
    ]
    if options.force:
        warnings += [f"Pod {key}: is lost for good" for key in scenario.lost]
        scenario.lost.clear()
    outcome = scenario.outcome()
    outcome.pending |= down
    outcome.moves = [move for move in outcome.moves if move.pod not in down]
    outcome.warnings += warnings
    return outcome


def _fate(pod: AssignedPod, scenario: Scenario, out_of_service: bool) -> str:
    """Why such a pod is not replaced, or else whether it "lingers" or is as good as "gone".

    A Terminating pod matters to others only through its claims and through required affinity.
    """
    shape = pod.pod.shape
    if bound_by_name(scenario, [pod]):
        return _NAMES_NODE
    if not evicting_taint([*UNREACHABLE, *[OUT_OF_SERVICE] * out_of_service], shape):
        return _STAYS
    if out_of_service:
        return "gone"
    if shape.owner.startswith("StatefulSet/"):
        return _KEEPS_NAME
    top = scenario.state.controllers.in_charge_of(shape.namespace, shape.owner)
    if isinstance(top, Job) and top.spec.replaces_only_ended_pods:
        return _AWAITS_END
    terms = (*shape.terms, *scenario.cluster.pod_index.terms_matching(shape))
    has_claims = shape.claims or shape.has_resource_claims
    return "lingers" if has_claims or any(t.role is not Role.PREFERS for t in terms) else "gone"


def _attached_claims(shape: PodShape, scenario: Scenario) -> Iterator[str]:
    """The keys of its claims that only one node at a time can mount, and that outlive it."""
    claims = scenario.cluster.objects(PersistentVolumeClaim)
    for claim in filter(None, (claims.get(each.key) for each in shape.claims)):
        if claim.spec.access_modes == ("ReadWriteOnce",) and not pod_of(claim):
            yield claim.key


def _terminate(assigned: AssignedPod, scenario: Scenario) -> list[Object]:
    """The pod with a deletion time, and then its replacement if its controller was not given."""
    pod, shape = scenario.manifest(assigned.pod.key), assigned.pod.shape
    pod = replace(pod, spec=replace(pod.spec, node_name=assigned.node))
    scenario.note_departure(assigned)
    made: list[Object] = [
        replace(pod, metadata=replace(pod.metadata, deletion_timestamp=timestamp(0)))
    ]
    is_given = scenario.state.controllers.in_charge_of(shape.namespace, shape.owner)
    if not is_given and (manifest := remake(pod)):
        # As from a dump, so that the store takes it. `refused_copies` judges it afterwards.
        manifest["metadata"].setdefault("resourceVersion", "1")
        made.append(decode(manifest, lambda _: None))
    return made


def _stalled_zones(scenario: Scenario, dead: set[str]) -> list[str]:
    """Warns of the zones in which the node controller would not evict at all."""
    lost = Counter(zone_of(scenario.node(name)) for name in dead)
    if max(lost.values(), default=0) <= 2:
        return []
    sizes = Counter(map(zone_of, scenario.nodes()))
    return [
        f"Kubernetes evicts nothing by itself when {number} of a zone's {sizes[zone]} nodes fail; "
        "this answer assumes that someone deletes their pods"
        for zone, number in lost.items()
        if number > 2
        and _UNHEALTHY_SHARE <= number / sizes[zone] < 1
        and sizes[zone] <= _SMALL_ZONE
    ]
