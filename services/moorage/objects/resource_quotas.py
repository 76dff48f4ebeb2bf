"""What the ResourceQuota admission plugin does: it charges pods and claims, and refuses excess."""

import re
from collections import Counter
from typing import NamedTuple

from moorage.objects.errors import Forbidden
from moorage.objects.limit_ranges import totals_of
from moorage.objects.pod import Pod, PodSpec
from moorage.objects.quantity import format_amount, milli, whole
from moorage.objects.resource_policy import ResourceQuota, ScopeRequirement
from moorage.objects.resources import amounts
from moorage.objects.storage import PersistentVolumeClaim

Charged = Pod | PersistentVolumeClaim

_ONE = 1000
_OF_CLASS = ".storageclass.storage.k8s.io/"
_ENFORCED = re.compile(
    r"(count/)?(pods|persistentvolumeclaims)|(limits\.)?(cpu|memory|ephemeral-storage)"
    rf"|hugepages-.*|requests\.(?!.*\.deviceclass\.).*|.*{re.escape(_OF_CLASS)}.*"
)
"""As in Kubernetes, only `requests.NAME` limits an extended resource."""
_REQUIRED = {
    f"{prefix}{resource}": (prefix == "limits.", resource)
    for prefix in ("", "requests.", "limits.")
    for resource in ("cpu", "memory")
}


class Charge(NamedTuple):
    """What one object counts for. Replicas have equal charges."""

    scopes: tuple[tuple[str, str], ...]
    """The scopes that it is in, each with its value if that scope has values."""
    amounts: tuple[tuple[str, int], ...]
    """In thousandths, under every name that a quota may use."""


def charge_of(obj: Charged, default_class: str) -> Charge:
    if isinstance(obj, PersistentVolumeClaim):
        return _of_claim(obj, default_class if obj.class_name is None else obj.class_name)
    spec, charged = obj.spec, {"count/pods": _ONE}
    requests, limits = totals_of(spec)
    is_best_effort = not any(
        given.get(r) for given in (requests, limits) for r in ("cpu", "memory")
    )
    # Kubernetes stops charging a pod once its grace period is over, even if it stays Terminating.
    if not (obj.finished or obj.metadata.deletion_timestamp):
        for resource, overhead in amounts(spec.overhead).items():
            requests[resource] = requests.get(resource, 0) + overhead
            limits |= {resource: limits[resource] + overhead} if resource in limits else {}
        charged |= requests | {f"requests.{resource}": n for resource, n in requests.items()}
        charged |= {f"limits.{resource}": n for resource, n in limits.items()} | {"pods": _ONE}
    scopes = {
        "BestEffort" if is_best_effort else "NotBestEffort": "",
        "NotTerminating" if spec.active_deadline_seconds is None else "Terminating": "",
        **({"PriorityClass": spec.priority_class_name} if spec.priority_class_name else {}),
        **({"CrossNamespacePodAffinity": ""} if _crosses_namespaces(spec) else {}),
    }
    return Charge(tuple(scopes.items()), tuple(charged.items()))


def _of_claim(claim: PersistentVolumeClaim, class_name: str) -> Charge:
    size = milli(claim.spec.resources.requests.get("storage", "0"))
    charged = {"persistentvolumeclaims": _ONE, "requests.storage": size}
    charged |= {f"{class_name}{_OF_CLASS}{name}": n for name, n in charged.items()}
    attributes = claim.spec.volume_attributes_class_name
    scopes = (("VolumeAttributesClass", attributes),) if attributes else ()
    return Charge(scopes, (*charged.items(), ("count/persistentvolumeclaims", _ONE)))


def _crosses_namespaces(spec: PodSpec) -> bool:
    both = (spec.affinity.pod_affinity, spec.affinity.pod_anti_affinity) if spec.affinity else ()
    terms = (term for rules in both if rules for term in rules.terms)
    return any(term.namespaces or term.namespace_selector is not None for term in terms)


def not_enforced(quota: ResourceQuota) -> list[str]:
    """Returns the names in `spec.hard` for which nothing is charged."""
    return sorted(name for name in quota.spec.hard if not _ENFORCED.fullmatch(name))


class QuotaBalance:
    """What is used of one quota."""

    def __init__(self, quota: ResourceQuota, charges: Counter[Charge]) -> None:
        hard = {name: text for name, text in quota.spec.hard.items() if _ENFORCED.fullmatch(name)}
        self._quota, self._hard = quota, amounts(hard)
        self._used: Counter[str] = Counter()
        for charge, times in charges.items():
            self._used.update({name: n * times for name, n in self._share(charge).items()})

    def add(self, charge: Charge) -> None:
        self._used.update(self._share(charge))

    def require_room(self, obj: Charged, charge: Charge) -> None:
        """Raises Forbidden, in kube-apiserver's words."""
        name, share = self._quota.metadata.name, self._share(charge)
        if isinstance(obj, Pod) and self._covers(charge) and (lacking := self._lacking(obj.spec)):
            raise Forbidden(obj.subject, "", f"failed quota: {name}: must specify {lacking}")
        if over := sorted(r for r, n in share.items() if n and self._used[r] + n > self._hard[r]):
            columns = {"requested": share, "used": self._used, "limited": self._hard}
            listed = (f"{what}: {_listed(over, given)}" for what, given in columns.items())
            raise Forbidden(obj.subject, "", f"exceeded quota: {name}, {', '.join(listed)}")

    def _share(self, charge: Charge) -> dict[str, int]:
        return {r: n for r, n in charge.amounts if r in self._hard} if self._covers(charge) else {}

    def _covers(self, charge: Charge) -> bool:
        spec, scopes = self._quota.spec, dict(charge.scopes)
        selected = all(_meets(each, scopes) for each in spec.scope_selector.match_expressions)
        return selected and all(scope in scopes for scope in spec.scopes)

    def _lacking(self, spec: PodSpec) -> str:
        lacking = []
        for name in () if spec.resources else sorted(_REQUIRED.keys() & self._hard):
            is_limit, resource = _REQUIRED[name]
            without = sorted(
                each.name
                for each in spec.containers + spec.init_containers
                if resource not in (each.resources.limits if is_limit else each.resources.requests)
            )
            lacking += [f"{name} for: {','.join(without)}"] if without else []
        return "; ".join(lacking)


def _meets(requirement: ScopeRequirement, scopes: dict[str, str]) -> bool:
    value = scopes.get(requirement.scope_name)
    has = value in requirement.values if "In" in requirement.operator else value is not None
    return has == (requirement.operator in ("In", "Exists"))


def _listed(names: list[str], thousandths: dict[str, int]) -> str:
    units = {name: name.removeprefix("requests.").removeprefix("limits.") for name in names}
    return ",".join(f"{n}={format_amount(r, whole(r, thousandths[n]))}" for n, r in units.items())
