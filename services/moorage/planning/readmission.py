"""Holds the replacements of pods whose controller was not given against their namespace's limits.

Such a replacement is a copy of the evicted pod, and the store takes it unchecked. A real controller
would make it through admission.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator

from moorage.objects.errors import Forbidden
from moorage.objects.limit_ranges import require_within, with_default_resources
from moorage.objects.pod import Pod
from moorage.objects.resource_policy import LimitRange, ResourceQuota
from moorage.objects.resource_quotas import QuotaBalance, charge_of
from moorage.scheduler.state import SchedulerState


def refused_copies(
    state: SchedulerState, copies: Iterable[str], load: Callable[[str], Pod]
) -> Iterator[tuple[str, str]]:
    """Yields the keys of those that a LimitRange or a ResourceQuota would refuse, and why."""
    by_namespace: defaultdict[str, list[str]] = defaultdict(list)
    for key in copies:
        by_namespace[key.partition("/")[0]].append(key)
    all_ranges, all_quotas = state.cluster.objects(LimitRange), state.cluster.objects(ResourceQuota)
    for namespace, keys in by_namespace.items():
        prefix = f"{namespace}/"
        ranges = [each for key, each in sorted(all_ranges.items()) if key.startswith(prefix)]
        quotas = [each for key, each in sorted(all_quotas.items()) if key.startswith(prefix)]
        others = {key for key in state.pod_keys if key.startswith(prefix)} if quotas else set()
        used = Counter(charge_of(load(key), "") for key in others.difference(keys))
        balances = [QuotaBalance(quota, used) for quota in quotas]
        for key in keys if ranges or quotas else ():
            if problem := _admit(load(key), ranges, balances):
                yield key, f"Its controller cannot make it: {problem}."


def _admit(pod: Pod, ranges: list[LimitRange], balances: list[QuotaBalance]) -> str:
    """Charges the pod, or returns why it is refused."""
    pod = with_default_resources(pod, ranges)
    charge = charge_of(pod, "")
    try:
        require_within(pod, ranges)
        for balance in balances:
            balance.require_room(pod, charge)
    except Forbidden as error:
        return error.problem
    for balance in balances:
        balance.add(charge)
    return ""
