"""Label selectors, node selectors and tolerations."""

import re


def selects(selector, labels):
    if selector is None:
        return False
    return has_all(selector.match_labels, labels) and all(
        _holds(expression, labels) for expression in selector.match_expressions
    )


def is_empty(selector):
    return selector is not None and not selector.match_labels and not selector.match_expressions


def has_all(wanted, labels):
    return wanted.items() <= labels.items()


def term_matches(term, node):
    return (
        bool(term.match_expressions or term.match_fields)
        and all(_holds(expression, node.labels) for expression in term.match_expressions)
        and all(_holds(field, {"metadata.name": node.name}) for field in term.match_fields)
    )


def allows(node_affinity, node):
    if node_affinity is None or node_affinity.required is None:
        return True
    return any(term_matches(term, node) for term in node_affinity.required.node_selector_terms)


def node_affinity_of(pod):
    return pod.spec.affinity.node_affinity if pod.spec.affinity else None


def wants_node(pod, node):
    return has_all(pod.spec.node_selector, node.labels) and allows(node_affinity_of(pod), node)


def tolerates(pod, key, value, effect):
    for toleration in pod.spec.tolerations:
        if toleration.effect and toleration.effect != effect:
            continue
        if toleration.key and toleration.key != key:
            continue
        if toleration.operator == "Exists" or toleration.value == value:
            return True
    return False


def untolerated(pod, node, effects=("NoSchedule", "NoExecute")):
    return [
        taint
        for taint in node.spec.taints
        if taint.effect in effects and not tolerates(pod, taint.key, taint.value, taint.effect)
    ]


def _holds(expression, labels):
    value = labels.get(expression.key)
    match expression.operator:
        case "In":
            return value in expression.values
        case "NotIn":
            return value not in expression.values
        case "Exists":
            return value is not None
        case "DoesNotExist":
            return value is None
    bound = expression.values[0]
    if not all(re.fullmatch(r"[-+]?\d+", text or "") for text in (value, bound)):
        return False
    return int(value) > int(bound) if expression.operator == "Gt" else int(value) < int(bound)
