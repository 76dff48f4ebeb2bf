"""The serial scheduler: filter every node, score the feasible ones, else preempt."""

import hashlib
from collections import Counter, defaultdict
from itertools import count
from typing import NamedTuple

from moorage.config.load import load_config
from moorage.config.model import Point
from moorage.objects.admission import admit
from moorage.objects.decode import decode
from moorage.plugins.registry import catalog
from tests.support.harness import CONFIG
from tests.support.reference import affinity, node_rules, preemption, resources, spread
from tests.support.reference.world import Node, Pod, Refused, World

_FILTERS = {
    "NodeUnschedulable": node_rules.filter_cordons,
    "TaintToleration": node_rules.filter_taints,
    "NodeAffinity": node_rules.filter_node_affinity,
    "NodePorts": node_rules.filter_ports,
    "NodeResourcesFit": resources.filter_fit,
    "PodTopologySpread": spread.filter_spread,
    "InterPodAffinity": affinity.filter_affinity,
}
_SCORERS = {
    "TaintToleration": node_rules.score_taints,
    "NodeAffinity": node_rules.score_node_affinity,
    "NodeResourcesFit": resources.score_fit,
    "PodTopologySpread": spread.score_spread,
    "InterPodAffinity": affinity.score_affinity,
    "NodeResourcesBalancedAllocation": resources.score_balance,
    "ImageLocality": node_rules.score_images,
}


class Decision(NamedTuple):
    node: str | None = None
    victims: tuple[str, ...] = ()
    message: str | None = None


class Judgement(NamedTuple):
    decision: Decision
    refusals: dict[str, tuple[str, Refused]]
    """By node: the first plugin that refused it, and why."""
    scores: dict[str, dict[str, int]]
    """By feasible node: each plugin's weighted score."""


class Reference:
    def __init__(self, manifests=(), *, config=None, seed=0):
        self._profiles = load_config(CONFIG | (config or {}), catalog()).profiles
        self._salt = seed.to_bytes(8, "little")
        self._nodes, self._pods, self._objects = {}, {}, defaultdict(dict)
        self._orders = count()
        self.apply(manifests)

    def apply(self, manifests):
        """Objects, and pods that are on nodes."""
        for manifest in manifests:
            if manifest["kind"] == "Pod":
                self.bind(manifest, manifest["spec"]["nodeName"])
            elif manifest["kind"] == "Node":
                node = Node(_decoded(manifest))
                self._nodes[node.name] = node
            else:
                obj = _decoded(manifest)
                self._objects[obj.kind][obj.key] = obj

    def delete(self, kind, key):
        {"Node": self._nodes, "Pod": self._pods}.get(kind, self._objects[kind]).pop(key, None)

    def bind(self, manifest, node):
        pod = self._pod(manifest)
        pod.node, pod.order = node, next(self._orders)
        self._pods[pod.key] = pod

    def schedule(self, manifest):
        decision = self.judge(manifest).decision
        if decision.victims:
            if _is_strict(self._profiles[self._pod(manifest).spec.scheduler_name]):
                victims = [self._pods[key] for key in decision.victims]
                preemption.spend_budgets(victims, self._world())
            for key in decision.victims:
                del self._pods[key]
        if decision.node:
            self.bind(manifest, decision.node)
        return decision

    def judge(self, manifest):
        """Changes nothing."""
        pod, world = self._pod(manifest), self._world()
        profile = self._profiles[pod.spec.scheduler_name]
        if not world.nodes:
            return Judgement(Decision(message="no nodes available to schedule pods"), {}, {})
        narrows = "NodeAffinity" in profile.plugins[Point.PRE_FILTER]
        names = node_rules.named_nodes(pod) if narrows else None
        if names == set():
            return _conflicting_terms(world)

        refusal_of, refusals = _filters(pod, world, profile), {}
        for name, node in world.nodes.items():
            if names is not None and name not in names:
                reason = "node(s) didn't satisfy plugin(s) [NodeAffinity]"
                refusals[name] = "NodeAffinity", Refused([reason])
            elif refusal := refusal_of(node):
                refusals[name] = refusal
        feasible = [node for name, node in world.nodes.items() if name not in refusals]
        if not feasible:
            return Judgement(self._preempt(pod, world, profile, refusals), refusals, {})

        scores = _scores(pod, world, profile, feasible)
        best = min(
            feasible,
            key=lambda n: (-sum(scores[n.name].values()), len(world.pods_on(n)), self._lot(n.name)),
        )
        return Judgement(Decision(best.name), refusals, scores)

    def _preempt(self, pod, world, profile, refusals):
        message = _unavailable([refused for _, refused in refusals.values()])
        if "DefaultPreemption" not in profile.plugins[Point.POST_FILTER]:
            return Decision(message=message)
        if pod.spec.preemption_policy == "Never":
            clause = "preemption: not eligible due to preemptionPolicy=Never."
            return Decision(message=f"{message} {clause}")
        useless, candidates = [], {}
        for name, node in world.nodes.items():

            def refusal_in(other_world, node=node):
                refusal = _filters(pod, other_world, profile)(node)
                return refusal and refusal[1]

            found = Refused(["Preemption is not helpful for scheduling"])
            if refusals[name][1].resolvable:
                found = preemption.choose_victims(pod, world, node, refusal_in, _is_strict(profile))
            if isinstance(found, Refused):
                useless.append(found)
            else:
                candidates[name] = found
        if not candidates:
            return Decision(message=f"{message} preemption: {_unavailable(useless)}")
        best = min(candidates, key=lambda n: (preemption.harm(*candidates[n]), self._lot(n)))
        return Decision(best, tuple(victim.key for victim in candidates[best][0]))

    def _pod(self, manifest):
        classes = self._objects["PriorityClass"], self._objects["RuntimeClass"]
        return Pod(admit(_decoded(manifest), *classes))

    def _world(self):
        return World(self._nodes, self._pods.values(), self._objects)

    def _lot(self, name):
        digest = hashlib.blake2b(name.encode(), digest_size=7, salt=self._salt).digest()
        return int.from_bytes(digest, "little")


def _filters(pod, world, profile):
    checks = [
        (plugin, _FILTERS[plugin](pod, world, profile.args.get(plugin, {})))
        for plugin in profile.plugins[Point.FILTER]
        if plugin in _FILTERS
    ]

    def first_refusal(node):
        for plugin, check in checks:
            if refused := check(node):
                return plugin, refused
        return None

    return first_refusal


def _scores(pod, world, profile, nodes):
    scores = {node.name: {} for node in nodes}
    for plugin in profile.plugins[Point.SCORE]:
        if plugin in _SCORERS:
            values = _SCORERS[plugin](pod, world, profile.args.get(plugin, {}), nodes)
            for node, value in zip(nodes, values, strict=True):
                scores[node.name][plugin] = value * profile.weights[plugin]
    return scores


def _conflicting_terms(world):
    reason = "pod affinity terms conflict"
    # The last two words come from upstream's DynamicResources, whose PreFilter has not run.
    message = f"0/{len(world.nodes)} nodes are available: {reason}. not found"
    refusals = dict.fromkeys(world.nodes, ("NodeAffinity", Refused([reason])))
    return Judgement(Decision(message=message), refusals, {})


def _unavailable(refusals):
    counts = Counter(reason for refused in refusals for reason in refused.reasons)
    clauses = sorted(f"{nodes} {reason}" for reason, nodes in counts.items())
    return f"0/{len(refusals)} nodes are available: {', '.join(clauses)}."


def _is_strict(profile):
    return profile.args.get("DefaultPreemption", {}).get("neverBreakDisruptionBudgets", False)


def _decoded(manifest):
    return decode(manifest, _fail)


def _fail(warning):
    raise AssertionError(warning)
