"""Quantities, and what a pod requests in all."""

import math
import re
from fractions import Fraction
from functools import cache

SCORING_DEFAULTS = {"cpu": "100m", "memory": "200Mi"}

_SUFFIXES = (
    {"n": Fraction(1, 10**9), "u": Fraction(1, 10**6), "m": Fraction(1, 1000), "": 1}
    | {letter: 1000**power for power, letter in enumerate("kMGTPE", 1)}
    | {f"{letter}i": 1024**power for power, letter in enumerate("KMGTPE", 1)}
)


@cache
def exact(text):
    number, suffix = re.fullmatch(r"([+\d.]+(?:[eE][-+]?\d+)?)([a-zA-Z]*)", text).groups()
    return Fraction(math.ceil(Fraction(number) * _SUFFIXES[suffix] * 1000), 1000)


def rounded(resource, value):
    """CPU counts in thousandths, and all else in whole units."""
    return math.ceil(value * 1000 if resource == "cpu" else value)


def requests(spec, *, defaults=None, pod_level=True):
    """`defaults` stand in for each container's missing requests."""
    own = spec.resources.requests if spec.resources and pod_level else {}
    names = {*own, *spec.overhead, *(defaults or {})}
    for container in spec.containers + spec.init_containers:
        names.update(container.resources.requests)
    total = {}
    for name in names:
        value = exact(own[name]) if name in own else _peak(spec, name, (defaults or {}).get(name))
        total[name] = rounded(name, value + exact(spec.overhead.get(name, "0")))
    return total


def held_for_scoring(spec):
    """What a pod on a node counts for in NodeResourcesFit's score."""
    if not (spec.resources and spec.resources.requests):
        return requests(spec, defaults=SCORING_DEFAULTS)
    stated = requests(spec)
    return requests(spec, defaults={k: v for k, v in SCORING_DEFAULTS.items() if k not in stated})


def _peak(spec, resource, default):
    def wants(container):
        return exact(container.resources.requests.get(resource, default or "0"))

    sidecars = peak = 0
    for container in spec.init_containers:
        peak = max(peak, sidecars + wants(container))
        if container.restart_policy == "Always":
            sidecars += wants(container)
    return max(peak, sidecars + sum(map(wants, spec.containers)))
