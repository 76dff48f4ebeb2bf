"""Which nodes can go together?

A set holds if every pod finds a node both when the nodes are deleted at once and when they are
drained under the budgets. The search starts from all the nodes that the sums allow, emptiest
first, and gives nodes back until the set holds. It then tries the others one by one, within a
budget. So the set is always one that was played, but a larger one may exist.
"""

from functools import partial

import numpy as np

from moorage.cluster.arrays import Ints
from moorage.objects.ephemeral import pod_of
from moorage.objects.node import HOSTNAME
from moorage.objects.storage import PersistentVolume, PersistentVolumeClaim
from moorage.planning.answer import Answer, Outcome
from moorage.planning.budgets import Budgets
from moorage.planning.drain import Drained, DrainOptions, bound_by_name, play_drain, unmanaged
from moorage.planning.nodes import NODE_NAME_KEYS, price_of
from moorage.planning.scenario import Scenario
from moorage.planning.trials import trial
from moorage.wording import count

_CONTROL_PLANE = "node-role.kubernetes.io/control-plane"
_DISABLED = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
_MOST_GROUPS = 50
"""A large set is drained several nodes at a time, in this many groups."""
_WORK = 20_000
"""For trying single nodes, in pods moved."""
_TRIAL_WORK = 50
"""What a trial costs before it moves a pod. Its fork costs one more for this many pods."""


def shrink(scenario: Scenario, among: list[str]) -> Answer:
    prices = {name: price_of(scenario.node(name)) for name in among}
    kept = _must_stay(scenario, among)
    sums = _Sums(scenario)
    candidates = sorted(
        (name for name in among if name not in kept),
        key=lambda name: (sums.fullness(name), -(prices[name] or 0)),
    )
    chosen, outcome, rounds = sums.most_of(candidates), Outcome(), 0
    while chosen:
        rounds += 1
        if (played := _try(scenario, chosen)).outcome.holds:
            outcome = played.outcome
            break
        # Each round gives back more, since a set that barely fails tends to fail again.
        staying = set(played.troubled)
        chosen = [name for name in chosen if name not in staying]
        margin = max(len(chosen) * 2 ** (rounds - 1) // 100, not staying)
        chosen = chosen[: max(len(chosen) - margin, 0)]

    work, taken = _WORK, set(chosen)
    for name in (name for name in candidates if name not in taken):
        more = [*chosen, name]
        work -= _TRIAL_WORK + len(scenario.cluster.pods) // _TRIAL_WORK
        if (work := work - sum(len(scenario.cluster.pods_on(each)) for each in more)) < 0:
            break
        if sums.most_of(more) == more and (played := _try(scenario, more)).outcome.holds:
            chosen, outcome = more, played.outcome

    if not chosen:
        return Answer(outcome, "no node can go", is_refused=True, remove=[], kept=kept)
    known = [price for name in chosen if (price := prices[name]) is not None]
    return Answer(
        outcome,
        f"{len(chosen):,} of {count(len(scenario.cluster.nodes), 'node')} can be removed together",
        remove=chosen,
        price=sum(known) if len(known) == len(chosen) else None,
        kept=kept,
    )


def _must_stay(scenario: Scenario, nodes: list[str]) -> dict[str, str]:
    budgets, disks, kept = Budgets(scenario), _local_claims(scenario), {}
    for name in nodes:
        meta, pods = scenario.node(name).metadata, scenario.movable_on(name)
        if _CONTROL_PLANE in meta.labels:
            kept[name] = "it is of the control plane"
        elif meta.annotations.get(_DISABLED) == "true":
            kept[name] = "scale-down is disabled for it"
        elif name in disks:
            kept[name] = f"it has the only copy of PersistentVolumeClaim {disks[name]}"
        elif pinned := [pod.pod.key for pod in pods if pod.pod.key in scenario.unsafe_to_evict]:
            kept[name] = f"{pinned[0]} is marked as not safe to evict"
        elif found := unmanaged(pods):
            kept[name] = f"{found[0].key} has no controller"
        elif found := bound_by_name(scenario, pods):
            kept[name] = f"the controller of {found[0].key} names it"
        elif found := [blocker for pod in pods for blocker in budgets.evictable([pod])[1]]:
            kept[name] = f"PodDisruptionBudget {found[0].key} allows no eviction"
    return kept


def _local_claims(scenario: Scenario) -> dict[str, str]:
    """By node, a claim whose volume no other node can reach, whether or not a pod uses it."""
    hosts = {node.metadata.labels.get(HOSTNAME, node.key): node.key for node in scenario.nodes()}
    volumes, found = scenario.cluster.objects(PersistentVolume), {}
    for claim in scenario.cluster.objects(PersistentVolumeClaim).values():
        volume = None if pod_of(claim) else volumes.get(claim.spec.volume_name)
        affinity = volume.spec.node_affinity if volume else None
        terms = affinity.required.node_selector_terms if affinity else ()
        for rule in terms[0].match_expressions if len(terms) == 1 else ():
            names_one = rule.operator == "In" and len(rule.values) == 1
            if names_one and rule.key.endswith(NODE_NAME_KEYS) and rule.values[0] in hosts:
                found[hosts[rule.values[0]]] = claim.key
    return found


class _Sums:
    """What each node has free and what must move off it. They rule sets out, and prove nothing."""

    def __init__(self, scenario: Scenario) -> None:
        table, nodes = scenario.cluster.resources, scenario.cluster.nodes
        self._rows, self._resources = nodes.rows, table.all_lines()
        lines = list(self._resources.values())
        self._allocatable = table.allocatable[lines].T.astype(float)
        self._free = np.maximum(self._allocatable - table.requested[lines].T, 0)
        self._moving = np.zeros_like(self._free)
        for name, row in nodes.rows.items():
            for pod in scenario.movable_on(name):
                self._moving[row] += self.demand(pod.pod.shape.requests)

    def demand(self, requests: dict[str, int]) -> list[int]:
        return [1 if name == "pods" else requests.get(name, 0) for name in self._resources]

    def fullness(self, node: str) -> float:
        row = self._rows[node]
        return float((self._moving[row] / np.maximum(self._allocatable[row], 1)).max())

    def room(self, node: str) -> Ints:
        """What a node has for pods that move, once it is empty of them."""
        room: Ints = self._free[self._rows[node]] + self._moving[self._rows[node]]
        return room

    def most_of(self, nodes: list[str]) -> list[str]:
        """Takes each node in turn if the others still have as much free as must move."""
        spare, chosen = self._free.sum(axis=0), []
        for name in nodes:
            if ((room := self.room(name)) <= spare).all():
                spare = spare - room
                chosen.append(name)
        return chosen


def _try(scenario: Scenario, nodes: list[str]) -> Drained:
    scenario.announce(f"Trying without {count(len(nodes), 'node')}")
    if not (deleted := trial(partial(_play_deletion, scenario, nodes))).outcome.holds:
        return deleted
    options = DrainOptions(at_once=-(-len(nodes) // _MOST_GROUPS))
    drained = trial(partial(play_drain, scenario, nodes, options))
    # What comes back to a cordoned node has found another once the node was deleted.
    comes_back = not {move.target for move in drained.outcome.moves}.isdisjoint(nodes)
    return deleted if drained.outcome.holds and comes_back else drained


def _play_deletion(scenario: Scenario, nodes: list[str]) -> Drained:
    """If pods find no node, it brings back their old ones, the fullest first, until all have."""
    objects = {name: scenario.node(name) for name in nodes}
    sizes = {name: max(len(scenario.movable_on(name)), 1) for name in nodes}
    scenario.play(deletions=[("Node", name) for name in nodes])
    outcome, returned = scenario.outcome(), []
    while scenario.unplaced:
        sources = {move.source for move in scenario.outcome().moves if not move.target}
        wanted, back = len(scenario.unplaced) / 4, []
        for name in reversed(list(objects)):
            if name in sources and wanted > 0:
                back.append(objects.pop(name))
                wanted -= sizes[name]
        if not back:
            break
        scenario.play(back)
        returned += [node.key for node in back]
    return Drained(outcome, returned)
