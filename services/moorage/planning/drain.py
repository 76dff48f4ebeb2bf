"""Can these nodes be drained? It does what `kubectl drain --ignore-daemonsets` does."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from moorage.cluster.assigned_pods import AssignedPod
from moorage.objects.devices import ResourceSlice
from moorage.objects.errors import InvalidInput, quoted
from moorage.objects.meta import Object
from moorage.objects.node import ZONE, Node
from moorage.objects.storage import CSINode
from moorage.planning.answer import Answer, Blocker, Outcome
from moorage.planning.budgets import Budgets
from moorage.planning.nodes import (
    NodeType,
    absent_daemons,
    daemons_on,
    free_names,
    missing_daemon_sets,
    zone_of,
)
from moorage.planning.scenario import Scenario
from moorage.planning.taints import cordoned
from moorage.planning.trials import trial
from moorage.wording import count

_UNMANAGED = "It has no controller that would make it again. --force deletes it all the same."


@dataclass(frozen=True)
class DrainOptions:
    at_once: int = 1
    force: bool = False
    """Whether pods without a controller may be deleted."""
    replaces: bool = False
    """Whether a new node joins before each one is drained, and the old one is then deleted."""
    types: Sequence[NodeType] = ()
    """What the new nodes are like. Without any, each is like the one that it replaces."""


@dataclass
class Drained:
    outcome: Outcome
    troubled: list[str]
    """The nodes that could not be emptied, or whose pods found no other."""


def drain(scenario: Scenario, nodes: list[str], options: DrainOptions) -> Answer:
    """Tries the given order, and a few others if that runs out of room."""
    first = best = trial(partial(play_drain, scenario, nodes, options))
    order = nodes
    if first.outcome.pending and len(nodes) > options.at_once:
        for other in _other_orders(scenario, nodes, first.troubled):
            if (drained := trial(partial(play_drain, scenario, other, options))).outcome.holds:
                best, order = drained, other
                best.outcome.warnings.append("the order matters: the one given runs out of room")
                break
    verb = "replaced" if options.replaces else "drained"
    if best.outcome.holds:
        summary = f"{count(len(nodes), 'node')} can be {verb}"
    elif len(nodes) == 1:
        summary = f"{nodes[0]} cannot be {verb}"
    else:
        summary = f"{len(best.troubled):,} of {count(len(nodes), 'node')} cannot be {verb}"
    return Answer(
        best.outcome,
        summary,
        order=_groups(order, options.at_once) if best.outcome.holds else None,
        unknown=missing_daemon_sets(scenario) if options.replaces else [],
    )


def play_drain(scenario: Scenario, nodes: list[str], options: DrainOptions) -> Drained:
    """Cordons all of the nodes, and then drains them in their order. It goes on past a failure."""
    budgets, groups = Budgets(scenario), _groups(nodes, options.at_once)
    blockers: dict[tuple[str, str], Blocker] = {}
    pending: dict[str, str] = {}
    troubled, warnings = [], list[str]()
    scenario.play([cordoned(scenario.node(name)) for name in nodes])
    for number, group in enumerate(groups):
        scenario.announce("Draining", number, len(groups))
        if options.replaces:
            made = {name: _replacement(scenario, name, options) for name in group}
            scenario.play([each for objects in made.values() for each in objects])
            for name, (new, *_) in made.items() if not scenario.unplaced else ():
                warnings += absent_daemons(scenario, new.key, daemons_on(scenario, name))
        stuck, found = _empty(scenario, group, budgets, options.force)
        blockers = {each[:2]: each for each in found} | blockers
        emptied = [name for name in group if name not in stuck]
        if returned := [pod for name in emptied for pod in scenario.movable_on(name)]:
            problem = "comes back to its node, as it tolerates the cordon or names the node"
            warnings += [
                f"Pod {pod.pod.key}: {problem}" for pod in returned if not options.replaces
            ]
        if options.replaces:
            bound = {each[:2]: each for each in bound_by_name(scenario, returned)}
            if not bound:
                scenario.play(deletions=[("Node", name) for name in emptied])
            blockers, stuck = bound | blockers, set(group) if bound else stuck
        if options.force:
            warnings += [f"Pod {key}: is deleted for good" for key in scenario.lost]
            scenario.lost.clear()
        # A pod that has to wait for a later group's new node has been down meanwhile.
        before, pending = len(pending), pending | scenario.pending()
        troubled += [name for name in group if name in stuck or len(pending) > before]
    outcome = scenario.outcome()
    outcome.pending |= pending
    outcome.blockers += sorted(blockers.values())
    if not (troubled or outcome.holds):
        troubled = sorted(scenario.sources_of(outcome.pending) & set(nodes)) or nodes[-1:]
    outcome.warnings += warnings
    return Drained(outcome, troubled)


def unmanaged(pods: Sequence[AssignedPod]) -> list[Blocker]:
    """The pods without a controller. kubectl evicts nothing from a node that has one."""
    return [Blocker("Pod", pod.pod.key, _UNMANAGED) for pod in pods if not pod.pod.shape.owner]


def bound_by_name(scenario: Scenario, pods: Sequence[AssignedPod]) -> list[Blocker]:
    """The pods whose controller's template has a `nodeName`, so that no other node will do."""
    found = []
    for pod in pods:
        top = scenario.state.controllers.in_charge_of(pod.pod.shape.namespace, pod.pod.shape.owner)
        template = getattr(top.spec, "template", None) if top else None
        if top and template and getattr(template.spec, "node_name", ""):
            found.append(Blocker("Pod", pod.pod.key, f"{top.subject} names its node."))
    return found


def _empty(
    scenario: Scenario, nodes: list[str], budgets: Budgets, force: bool
) -> tuple[set[str], list[Blocker]]:
    """Evicts as fast as the budgets allow. Returns the nodes that keep pods, and the reasons."""
    stuck, refused, pods = set(), [], []
    for name in nodes:
        own = scenario.movable_on(name)
        if not force and (found := unmanaged(own)):
            stuck.add(name)
            refused += found
        else:
            pods += own
    blockers: list[Blocker] = []
    while pods:
        allowed, blockers = budgets.evictable(pods)
        if not allowed:
            break
        scenario.evict(allowed)
        present = scenario.cluster.pods
        pods = [p for p in pods if (now := present.get(p.pod.key)) and now.pod.uid == p.pod.uid]
    return stuck | {pod.node for pod in pods}, refused + (blockers if pods else [])


def _replacement(scenario: Scenario, name: str, options: DrainOptions) -> list[Object]:
    """The new node, with a copy of each static pod of the old one."""
    old, cluster = scenario.node(name), scenario.cluster
    new_name = next(free_names(f"{name[:50].rstrip('.-')}-new", scenario))
    if options.types:
        zone = {ZONE: zone_of(old)} if zone_of(old) else {}
        made = _type_for(old, options.types).copy(new_name, zone)
    else:
        parts = [cluster.find(CSINode.__name__, name), *cluster.objects(ResourceSlice).values()]
        made = NodeType(old, filter(None, parts)).copy(new_name)
    for static in filter(scenario.is_static, cluster.pods_on(name).values()):
        pod = scenario.manifest(static.pod.key)
        owners = tuple(replace(owner, name=new_name) for owner in pod.metadata.owner_references)
        meta = replace(
            pod.metadata, name=f"{pod.metadata.name}-{new_name}", uid="", owner_references=owners
        )
        made.append(replace(pod, metadata=meta, spec=replace(pod.spec, node_name=new_name)))
    return made


def _type_for(old: Node, types: Sequence[NodeType]) -> NodeType:
    for zone in (zone_of(old), ""):
        if len(found := [each for each in types if zone_of(each.node) == zone]) == 1:
            return found[0]
        if found:
            names = " and ".join(each.name for each in found[:2])
            raise InvalidInput(f"--replace-with: both {names} could replace {old.key}; give one")
    problem = f"no node is in the zone {quoted(zone_of(old))} of {old.key}, or has no zone"
    raise InvalidInput(f"--replace-with: {problem}")


def _other_orders(scenario: Scenario, nodes: list[str], troubled: list[str]) -> Iterator[list[str]]:
    def largest_pod(name: str) -> list[tuple[int, int]]:
        requests = (pod.pod.shape.requests for pod in scenario.movable_on(name))
        return sorted((-each.get("cpu", 0), -each.get("memory", 0)) for each in requests)

    is_troubled = set(troubled)
    others = [name for name in nodes if name not in is_troubled]
    seen = [nodes]
    for order in (troubled + others, sorted(nodes, key=largest_pod), others + troubled):
        if order not in seen:
            seen.append(order)
            yield order


def _groups(nodes: list[str], size: int) -> list[list[str]]:
    return [nodes[start : start + size] for start in range(0, len(nodes), size)]
