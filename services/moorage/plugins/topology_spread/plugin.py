from collections.abc import Iterable, Iterator
from functools import partial
from typing import Literal, NamedTuple

from msgspec.structs import replace

from moorage.cluster.arrays import Ints, Mask
from moorage.cluster.changes import Change, Event
from moorage.cluster.interned import MISSING
from moorage.cluster.node_set import NodeSet
from moorage.cluster.state import Cluster
from moorage.framework.compiled import operations
from moorage.framework.compiled.operations import Operation
from moorage.framework.compiled.program import CompiledFilter, CompiledScore, passing
from moorage.framework.obstacles import Code, Obstacle
from moorage.framework.plugin import Arguments, ClassKeys, Refusal, only_first
from moorage.objects.node import HOSTNAME
from moorage.objects.rules import TopologySpreadConstraint
from moorage.objects.selectors import Selector
from moorage.objects.shape import PodShape
from moorage.objects.terms import Constraint, constraint_of
from moorage.plugins.domains import domain_classes, hosts_are_nodes
from moorage.plugins.topology_spread.counting import Counted, counted, with_keys
from moorage.plugins.topology_spread.defaults import default_selector

SKEWED = "node(s) didn't match pod topology spread constraints"
UNLABELLED = f"{SKEWED} (missing required label)"

_SYSTEM_DEFAULTS = (
    Constraint(HOSTNAME, max_skew=3, hard=False, selector=Selector()),
    Constraint("topology.kubernetes.io/zone", max_skew=5, hard=False, selector=Selector()),
)


class PodTopologySpreadArgs(Arguments, frozen=True, kw_only=True):
    default_constraints: tuple[TopologySpreadConstraint, ...] = ()
    defaulting_type: Literal["System", "List"] = "System"

    def __post_init__(self) -> None:
        rules = self.default_constraints
        if rules and self.defaulting_type != "List":
            raise ValueError("defaultConstraints need defaultingType: List")
        if any(rule.label_selector or rule.match_label_keys for rule in rules):
            raise ValueError("a default constraint has no selector; each pod's own is deduced")
        if len({(rule.topology_key, rule.when_unsatisfiable) for rule in rules}) < len(rules):
            raise ValueError("two default constraints share topologyKey and whenUnsatisfiable")


class _Spread(NamedTuple):
    rules: list[Counted]
    labelled: Mask
    """The nodes that have the keys that the rules need."""


class PodTopologySpread(CompiledFilter, CompiledScore):
    """Spreads the pods that a selector matches over zones, hosts or other domains."""

    Args = PodTopologySpreadArgs
    reusable = True
    wakes_on = frozenset(
        [
            Event.POD_ADDED,
            Event.POD_RELABELLED,
            Event.POD_DELETED,
            Event.NODE_ADDED,
            Event.NODE_DELETED,
            Event.NODE_RELABELLED,
            Event.NODE_TAINTS_CHANGED,
            Event.SELECTOR_CHANGED,
        ]
    )

    def __init__(self, args: PodTopologySpreadArgs, cluster: Cluster) -> None:
        super().__init__(args, cluster)
        self._by_system = args.defaulting_type == "System"
        listed = tuple(map(constraint_of, args.default_constraints))
        defaults = _SYSTEM_DEFAULTS if self._by_system else listed
        self._defaults = {hard: [c for c in defaults if c.hard == hard] for hard in (True, False)}

    def pre_filter(self, pod: PodShape) -> _Spread | None:
        constraints = self._constraints(pod, hard=True)
        return self._spread(constraints, pod, needs_keys=True) if constraints else None

    def filter_operations(self, state: _Spread) -> list[Operation]:
        return [operations.among(state.labelled), *map(_within_skew, state.rules)]

    def refusals(self, state: _Spread, nodes: NodeSet) -> Iterable[Refusal]:
        return only_first(
            refusal
            for rule in state.rules
            for refusal in (
                Refusal(UNLABELLED, nodes.take(rule.counts.label.ids) == MISSING, False),
                Refusal(SKEWED, ~passing([_within_skew(rule)], nodes), True),
            )
        )

    def obstacles(self, pod: PodShape, state: _Spread, nodes: NodeSet) -> Iterator[Obstacle]:
        for rule in state.rules:
            constraint, unlabelled = rule.constraint, nodes.take(rule.counts.label.ids) == MISSING
            yield Obstacle(Code.NO_TOPOLOGY_LABEL, constraint, unlabelled, label=constraint.key)
            yield Obstacle(
                Code.SKEW,
                constraint,
                ~(passing([_within_skew(rule)], nodes) | unlabelled),
                wanted=constraint.max_skew,
                found=_skews(rule, nodes),
                label=constraint.key,
                details=partial(_emptiest, rule),
            )

    def filter_classes(self, state: _Spread, nodes: NodeSet) -> ClassKeys:
        return domain_classes(((r.constraint.key, r.counts) for r in state.rules), nodes)

    def pre_score(self, pod: PodShape) -> _Spread | None:
        constraints = self._constraints(pod, hard=False)
        # Under the system's defaults, nodes without a zone are still spread over.
        needs_keys = bool(pod.constraints) or not self._by_system
        return self._spread(constraints, pod, needs_keys) if constraints else None

    def score_operation(self, state: _Spread) -> Operation:
        rules = [(counts, c.key == HOSTNAME, c.max_skew) for c, counts, _ in state.rules]
        return operations.spread(state.labelled, rules)

    def score_classes(self, state: _Spread, nodes: NodeSet) -> ClassKeys:
        # A host scores by its own pods, even those that its domain's count leaves out.
        on_host = [rule.counts.tally for rule in state.rules if rule.constraint.key == HOSTNAME]
        counts = [nodes.count(tally) for tally in on_host if tally.total]
        return [*self.filter_classes(state, nodes), *counts]

    def classes_hold(self, state: _Spread) -> bool:
        keys = [rule.constraint.key for rule in state.rules if rule.constraint.hard]
        return hosts_are_nodes(keys, self.cluster.nodes)

    def choice_matters(self, pod: PodShape, state: _Spread) -> bool:
        return len(state.rules) > 1

    def hint(self, pod: PodShape, change: Change) -> bool:
        others = [shape for shape in (change.old, change.new) if isinstance(shape, PodShape)]
        return not others or any(
            other.namespace == pod.namespace and constraint.selector.matches(other.labels)
            for constraint in self._constraints(pod, hard=True)
            for other in others
        )

    def _constraints(self, pod: PodShape, hard: bool) -> list[Constraint]:
        if pod.constraints:
            return [constraint for constraint in pod.constraints if constraint.hard == hard]
        defaults = self._defaults[hard]
        selector = default_selector(pod, self.cluster) if defaults else None
        return [replace(default, selector=selector) for default in defaults] if selector else []

    def _spread(self, constraints: list[Constraint], pod: PodShape, needs_keys: bool) -> _Spread:
        keys = tuple(constraint.key for constraint in constraints) if needs_keys else ()
        rules = counted(constraints, pod, self.cluster, keys)
        return _Spread(rules, with_keys(self.cluster.nodes, keys))


def _within_skew(rule: Counted) -> Operation:
    """No domain may get too far ahead of the emptiest one."""
    limit = rule.constraint.max_skew - rule.selects_self
    return operations.domain_limit(rule.counts, limit, _compared(rule))


def _skews(rule: Counted, nodes: NodeSet) -> Ints:
    """How far each node's domain would be ahead of the emptiest one, with the pod there."""
    least = min(rule.counts.sums[_compared(rule)].tolist(), default=0)
    skews: Ints = nodes.domain_count(rule.counts) + rule.selects_self - least
    return skews


def _compared(rule: Counted) -> Ints:
    """The domains whose emptiest one the skew is measured from. Without any, it counts from 0.

    They are all eligible domains, whether or not they are listed or have room. Evicting pods can
    lower the minimum only to the count of the node's own domain, which then passes.
    """
    domains = rule.counts.domains
    return domains if len(domains) >= rule.constraint.min_domains else domains[:0]


def _emptiest(rule: Counted, _: int) -> list[str]:
    """What the skew is measured from."""
    counts, fewest = rule.counts, rule.constraint.min_domains
    if len(counts.domains) < fewest:
        return [f"it counts from 0, with only {len(counts.domains)} of minDomains {fewest}"]
    domain = counts.domains[counts.sums[counts.domains].argmin()]
    name = counts.label.get(int((counts.counted == domain).argmax()))
    return [f"the emptiest domain, {name}, has {counts.sums[domain]}"]
