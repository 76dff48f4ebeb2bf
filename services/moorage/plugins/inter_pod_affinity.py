from collections.abc import Iterable, Iterator
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from moorage.cluster.arrays import Ints
from moorage.cluster.changes import Change, Event
from moorage.cluster.interned import MISSING
from moorage.cluster.node_set import NodeSet
from moorage.cluster.pod_index import Query
from moorage.cluster.tally import DomainCounts
from moorage.framework.compiled import operations
from moorage.framework.compiled.operations import Operation
from moorage.framework.compiled.program import CompiledFilter, CompiledScore, passing
from moorage.framework.obstacles import Code, Obstacle
from moorage.framework.plugin import Arguments, ClassKeys, Refusal, only_first
from moorage.objects.node import HOSTNAME
from moorage.objects.selectors import Selector
from moorage.objects.shape import PodShape
from moorage.objects.terms import AffinityTerm, PodSelector, Role
from moorage.plugins.domains import domain_classes, hosts_are_nodes

LACKS_FRIENDS = "node(s) didn't match pod affinity rules"
HAS_FOES = "node(s) didn't match pod anti-affinity rules"
UNWELCOME = "node(s) didn't satisfy existing pods anti-affinity rules"


class InterPodAffinityArgs(Arguments, frozen=True, kw_only=True):
    hard_pod_affinity_weight: Annotated[int, Meta(ge=0, le=100)] = 1
    ignore_preferred_terms_of_existing_pods: bool = False


class _Rule(NamedTuple):
    term: AffinityTerm
    counts: DomainCounts
    reason: str = ""
    weight: int = 0


class _Rules(NamedTuple):
    rules: list[_Rule]
    may_be_first: bool = False
    """Whether the pod satisfies its own required affinity, and so may start its group."""


class InterPodAffinity(CompiledFilter, CompiledScore):
    """Draws pods to, or keeps them from, the domains of other pods, by either one's terms."""

    Args = InterPodAffinityArgs
    args: InterPodAffinityArgs
    reusable = True
    wakes_on = frozenset(
        [
            Event.POD_ADDED,
            Event.POD_RELABELLED,
            Event.POD_DELETED,
            Event.NODE_ADDED,
            Event.NODE_DELETED,
            Event.NODE_RELABELLED,
            Event.NAMESPACE_CHANGED,
        ]
    )

    def pre_filter(self, pod: PodShape) -> _Rules | None:
        pod_index = self.cluster.pod_index
        theirs = pod_index.terms_matching(pod)
        if not (pod.terms or theirs):
            return None
        required = [term for term in pod.terms if term.role is Role.REQUIRES]
        # A pod counts as a friend only if it matches all of the required terms.
        friends = Query(tuple(map(_as_incoming, required)))
        rules = [
            _Rule(term, pod_index.matching(friends).by_domain(term.key), LACKS_FRIENDS)
            for term in required
        ]
        rules += [
            _Rule(t, self._selected(t), HAS_FOES) for t in pod.terms if t.role is Role.FORBIDS
        ]
        rules += [_Rule(t, self._carrying(t), UNWELCOME) for t in theirs if t.role is Role.FORBIDS]
        may_be_first = all(pod_index.selects(selector, pod) for selector in friends.selectors)
        return _Rules(rules, may_be_first) if rules else None

    def filter_operations(self, state: _Rules) -> list[Operation]:
        return [check for _, check in _checks(state)]

    def refusals(self, state: _Rules, nodes: NodeSet) -> Iterable[Refusal]:
        return only_first(
            Refusal(reason, ~passing([check], nodes), reason != LACKS_FRIENDS)
            for reason, check in _checks(state)
        )

    def obstacles(self, pod: PodShape, state: _Rules, nodes: NodeSet) -> Iterator[Obstacle]:
        required = [rule for rule in state.rules if rule.reason == LACKS_FRIENDS]
        checks = (~passing([check], nodes) for _, check in _checks(state))
        friendless = next(checks) if required else False
        for rule in required:
            refused = (nodes.domain_count(rule.counts) == 0) & friendless
            yield Obstacle(Code.POD_AFFINITY, rule.term, refused, label=rule.term.key)
        for rule, refused in zip(state.rules[len(required) :], checks, strict=True):
            code = Code.POD_ANTI_AFFINITY if rule.reason == HAS_FOES else Code.OTHERS_ANTI_AFFINITY
            yield Obstacle(code, rule.term, refused, label=rule.term.key, pods=rule.counts.tally)

    def pre_score(self, pod: PodShape) -> _Rules | None:
        theirs = self.cluster.pod_index.terms_matching(pod)
        if not (pod.terms or theirs):
            return None
        rules = [_Rule(t, self._selected(t), weight=t.weight) for t in pod.terms if t.weight]
        if not rules and self.args.ignore_preferred_terms_of_existing_pods:
            return None
        for term in theirs:
            weight = (
                self.args.hard_pod_affinity_weight if term.role is Role.REQUIRES else term.weight
            )
            if weight:
                rules.append(_Rule(term, self._carrying(term), weight=weight))
        return _Rules(rules) if rules else None

    def score_operation(self, state: _Rules) -> Operation:
        return operations.domain_sum([(rule.counts, rule.weight) for rule in state.rules])

    def filter_classes(self, state: _Rules, nodes: NodeSet) -> ClassKeys:
        return domain_classes(((rule.term.key, rule.counts) for rule in state.rules), nodes)

    score_classes = filter_classes

    def classes_hold(self, state: _Rules) -> bool:
        return hosts_are_nodes([rule.term.key for rule in state.rules], self.cluster.nodes)

    def choice_matters(self, pod: PodShape, state: _Rules) -> bool:
        hard = (term for term in pod.terms if term.role is not Role.PREFERS)
        return not self.classes_hold(state) or any(
            term.role is Role.REQUIRES or term.key != HOSTNAME for term in hard
        )

    def limit_replicas(self, pod: PodShape, state: _Rules, counts: Ints, wanted: int) -> Ints:
        nodes = NodeSet(self.cluster)
        for term in pod.terms:
            if term.role is Role.FORBIDS and self.cluster.pod_index.selects(term.selector, pod):
                has_key = nodes.take(self.cluster.nodes.label(term.key).ids) != MISSING
                counts = np.where(has_key, np.minimum(counts, 1), counts)
        for rule in state.rules:
            # The first replica then ties all the others to its domain.
            if rule.reason == LACKS_FRIENDS and not rule.counts.tally.total:
                domains = nodes.take(rule.counts.label.ids)
                counts = counts * (np.bincount(domains, counts)[domains] >= wanted)
        return counts

    def hint(self, pod: PodShape, change: Change) -> bool:
        others = [shape for shape in (change.old, change.new) if isinstance(shape, PodShape)]
        return not others or any(
            term.role is not Role.PREFERS
            and self.cluster.pod_index.selects(_as_incoming(term), target)
            for other in others
            for owner, target in ((pod, other), (other, pod))
            for term in owner.terms
        )

    def _selected(self, term: AffinityTerm) -> DomainCounts:
        return self.cluster.pod_index.matching(Query((_as_incoming(term),))).by_domain(term.key)

    def _carrying(self, term: AffinityTerm) -> DomainCounts:
        return self.cluster.pod_index.carrying(term).by_domain(term.key)


def _as_incoming(term: AffinityTerm) -> PodSelector:
    """Upstream also tries an incoming pod's namespace selector on no labels at all.

    So one made only of NotIn and DoesNotExist selects every namespace.
    """
    spaces = term.selector.namespace_labels
    if spaces is not None and spaces.matches({}):
        return PodSelector(term.selector.labels, namespace_labels=Selector())
    return term.selector


def _checks(state: _Rules) -> Iterator[tuple[str, Operation]]:
    required = [rule.counts for rule in state.rules if rule.reason == LACKS_FRIENDS]
    if required:
        yield LACKS_FRIENDS, operations.some_in_domains(required, state.may_be_first)
    for rule in state.rules[len(required) :]:
        yield rule.reason, operations.domain_limit(rule.counts, 0)
