"""InterPodAffinity."""

from collections import Counter

from moorage.objects.rules import PodAffinity
from tests.support.reference import matching
from tests.support.reference.world import Refused

_NO_RULES = PodAffinity()


def filter_affinity(pod, world, args):
    needs, forbids = (side.required for side in _sides(pod))
    friendly, hostile, unwelcoming = set(), set(), set()
    for other in world.pods:
        if all(_selects(term, pod, other, world, incoming=True) for term in needs):
            friendly.update(_domain(term, other, world) for term in needs)
        for term in forbids:
            if _selects(term, pod, other, world, incoming=True):
                hostile.add(_domain(term, other, world))
        for term in _sides(other)[1].required:
            if _selects(term, other, pod, world):
                unwelcoming.add(_domain(term, other, world))
    is_first = all(value is None for _, value in friendly) and all(
        _selects(term, pod, pod, world, incoming=True) for term in needs
    )

    def check(node):
        for term in needs:
            value = node.labels.get(term.topology_key)
            if value is None or not (is_first or (term.topology_key, value) in friendly):
                return Refused(["node(s) didn't match pod affinity rules"])
        if hostile & node.labels.items():
            return Refused(["node(s) didn't match pod anti-affinity rules"], resolvable=True)
        if unwelcoming & node.labels.items():
            reason = "node(s) didn't satisfy existing pods anti-affinity rules"
            return Refused([reason], resolvable=True)
        return None

    return check


def score_affinity(pod, world, args, nodes):
    own = _preferences(pod)
    if not own and args.get("ignorePreferredTermsOfExistingPods"):
        return [0] * len(nodes)
    hard_weight, pull = args.get("hardPodAffinityWeight", 1), Counter()
    for other in world.pods:
        for term, weight in own:
            if _selects(term, pod, other, world, incoming=True):
                pull[_domain(term, other, world)] += weight
        required = [(term, hard_weight) for term in _sides(other)[0].required]
        for term, weight in required + _preferences(other):
            if _selects(term, other, pod, world):
                pull[_domain(term, other, world)] += weight
    raw = [sum(pull[label] for label in node.labels.items()) for node in nodes]
    least, most = min(raw), max(raw)
    return [int(100 * ((value - least) / (most - least))) if most > least else 0 for value in raw]


def _sides(pod):
    affinity = pod.spec.affinity
    if affinity is None:
        return _NO_RULES, _NO_RULES
    return affinity.pod_affinity or _NO_RULES, affinity.pod_anti_affinity or _NO_RULES


def _preferences(pod):
    return [
        (weighted.pod_affinity_term, sign * weighted.weight)
        for side, sign in zip(_sides(pod), (1, -1), strict=True)
        for weighted in side.preferred
    ]


def _domain(term, placed, world):
    return term.topology_key, world.nodes[placed.node].labels.get(term.topology_key)


def _selects(term, owner, target, world, incoming=False):
    if not matching.selects(term.label_selector, target.labels):
        return False
    if not term.namespaces and term.namespace_selector is None:
        return target.namespace == owner.namespace
    return (
        target.namespace in term.namespaces
        or matching.selects(term.namespace_selector, world.namespace_labels(target.namespace))
        # 1.34 also tries an incoming pod's namespace selector on no labels at all.
        or (incoming and matching.selects(term.namespace_selector, {}))
    )
