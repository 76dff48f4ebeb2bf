"""Merges matchLabelKeys and mismatchLabelKeys into the selectors of a pod's rules."""

from collections.abc import Callable

from msgspec.structs import replace

from moorage.objects.meta import LabelSelector, LabelSelectorRequirement, ObjectMeta
from moorage.objects.pod import PodSpec
from moorage.objects.rules import PodAffinity, PodAffinityTerm

# Takes a rule's selector and the operator for each of its label keys, and gives the new selector.
_Rewrite = Callable[[LabelSelector, dict[str, str]], LabelSelector]


def merge_label_keys(spec: PodSpec, meta: ObjectMeta) -> PodSpec:
    """Adds the pod's own values to its selectors, unless they are there already."""

    def merge(selector: LabelSelector, operators: dict[str, str]) -> LabelSelector:
        expressions = list(selector.match_expressions)
        present = set(expressions)
        # A real cluster merged the values that the labels had when the pod was created.
        merged = {(e.key, e.operator) for e in expressions} if meta.resource_version else set()
        for key, operator in operators.items():
            if key in meta.labels and (key, operator) not in merged:
                values = (meta.labels[key],)
                own = LabelSelectorRequirement(key=key, operator=operator, values=values)
                expressions += () if own in present else (own,)
        return replace(selector, match_expressions=tuple(expressions))

    return _rewrite_selectors(spec, merge)


def unmerge_label_keys(spec: PodSpec) -> PodSpec:
    """Takes out what merging added, so that specs compare equal whatever the labels were."""

    def unmerge(selector: LabelSelector, operators: dict[str, str]) -> LabelSelector:
        kept = tuple(
            e
            for e in selector.match_expressions
            if operators.get(e.key) != e.operator or len(e.values) != 1
        )
        return replace(selector, match_expressions=kept)

    return _rewrite_selectors(spec, unmerge)


def _rewrite_selectors(spec: PodSpec, rewrite: _Rewrite) -> PodSpec:
    affinity, constraints = spec.affinity, spec.topology_spread_constraints
    if affinity and (_has_keys(affinity.pod_affinity) or _has_keys(affinity.pod_anti_affinity)):
        affinity = replace(
            affinity,
            pod_affinity=_rewrite_affinity(affinity.pod_affinity, rewrite),
            pod_anti_affinity=_rewrite_affinity(affinity.pod_anti_affinity, rewrite),
        )
        spec = replace(spec, affinity=affinity)
    if any(constraint.match_label_keys for constraint in constraints):
        constraints = tuple(
            replace(c, label_selector=rewrite(c.label_selector, _operators(c.match_label_keys)))
            if c.label_selector
            else c
            for c in constraints
        )
        spec = replace(spec, topology_spread_constraints=constraints)
    return spec


def _has_keys(affinity: PodAffinity | None) -> bool:
    terms = affinity.terms if affinity else ()
    return any(term.match_label_keys or term.mismatch_label_keys for term in terms)


def _operators(match: tuple[str, ...], mismatch: tuple[str, ...] = ()) -> dict[str, str]:
    return dict.fromkeys(match, "In") | dict.fromkeys(mismatch, "NotIn")


def _rewrite_affinity(affinity: PodAffinity | None, rewrite: _Rewrite) -> PodAffinity | None:
    def rewritten(term: PodAffinityTerm) -> PodAffinityTerm:
        if term.label_selector is None:
            return term
        operators = _operators(term.match_label_keys, term.mismatch_label_keys)
        return replace(term, label_selector=rewrite(term.label_selector, operators))

    if affinity is None:
        return None
    return PodAffinity(
        required=tuple(map(rewritten, affinity.required)),
        preferred=tuple(
            replace(weighted, pod_affinity_term=rewritten(weighted.pod_affinity_term))
            for weighted in affinity.preferred
        ),
    )
