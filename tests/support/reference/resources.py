"""NodeResourcesFit and NodeResourcesBalancedAllocation."""

import math
from fractions import Fraction

from tests.support.reference import amounts
from tests.support.reference.world import Refused

_CPU_AND_MEMORY = [{"name": "cpu"}, {"name": "memory"}]


def filter_fit(pod, world, args):
    def is_ignored(resource):
        group, slash, _ = resource.partition("/")
        return (slash and not group.endswith("kubernetes.io")) and (
            resource in args.get("ignoredResources", ())
            or group in args.get("ignoredResourceGroups", ())
        )

    def check(node):
        others, reasons, resolvable = world.pods_on(node), [], True
        if len(others) + 1 > node.allocatable.get("pods", 0):
            reasons.append("Too many pods")
        for resource, wanted in pod.requests.items():
            offered = node.allocatable.get(resource, 0)
            held = sum(other.requests.get(resource, 0) for other in others)
            if wanted and not is_ignored(resource) and wanted > offered - held:
                reasons.append(f"Insufficient {resource}")
                resolvable = resolvable and wanted <= offered
        return Refused(reasons, resolvable) if reasons else None

    return check


def score_fit(pod, world, args, nodes):
    strategy = args.get("scoringStrategy", {})
    kind = strategy.get("type", "LeastAllocated")
    # 1.34 scores the incoming pod by its containers, whatever its pod-level requests.
    asked = amounts.requests(pod.spec, defaults=amounts.SCORING_DEFAULTS, pod_level=False)

    def score(node):
        held = [other.held_for_scoring for other in world.pods_on(node)]
        total = weights = 0
        for used, offered, weight in _usage(strategy.get("resources"), asked, held, node):
            if kind == "LeastAllocated":
                value = (offered - used) * 100 // offered
            elif kind == "MostAllocated":
                value = used * 100 // offered
            else:
                shape = strategy["requestedToCapacityRatio"]["shape"]
                if not (value := _along(shape, used * 100 // offered)):
                    continue
            total, weights = total + value * weight, weights + weight
        if not weights:
            return 0
        if kind == "RequestedToCapacityRatio":
            return (2 * total + weights) // (2 * weights)
        return total // weights

    return [score(node) for node in nodes]


def score_balance(pod, world, args, nodes):
    resources = args.get("resources") or _CPU_AND_MEMORY
    if not any(pod.requests.get(resource["name"]) for resource in resources):
        return [0] * len(nodes)

    def score(node):
        held = [other.requests for other in world.pods_on(node)]
        usage = _usage(resources, pod.requests, held, node)
        shares = [float(used) / float(offered) for used, offered, _ in usage]
        deviation = abs(shares[0] - shares[1]) / 2 if len(shares) == 2 else 0
        if len(shares) > 2:
            mean = _add(shares) / len(shares)
            deviation = math.sqrt(_add((s - mean) * (s - mean) for s in shares) / len(shares))
        return int((1 - deviation) * 100)

    return [score(node) for node in nodes]


def _usage(resources, asked, held, node):
    """For each resource that counts: what would be used, what is offered, and its weight."""
    for resource in resources or _CPU_AND_MEMORY:
        name = resource["name"]
        offered, wanted = node.allocatable.get(name, 0), asked.get(name, 0)
        if offered and (wanted or name in ("cpu", "memory", "ephemeral-storage")):
            used = wanted + sum(requests.get(name, 0) for requests in held)
            yield min(used, offered), offered, resource.get("weight") or 1


def _along(shape, utilization):
    points = [(point.get("utilization", 0), 10 * point.get("score", 0)) for point in shape]
    for index, (right, high) in enumerate(points):
        if utilization <= right:
            if index == 0:
                return high
            left, low = points[index - 1]
            return low + math.trunc(Fraction((high - low) * (utilization - left), right - left))
    return points[-1][1]


def _add(floats):
    """Python's `sum` makes up for rounding, which Go's addition does not."""
    total = 0.0
    for value in floats:
        total += value
    return total
