"""The LimitRanges and ResourceQuotas that one call's new pods and claims have to meet."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache

from moorage.controllers.quota_usage import NamespaceUsage, QuotaUsage
from moorage.objects.decode import load
from moorage.objects.limit_ranges import require_within, with_default_resources
from moorage.objects.meta import Object
from moorage.objects.pod import Pod
from moorage.objects.resource_policy import LimitRange, ResourceQuota
from moorage.objects.resource_quotas import Charge, Charged, QuotaBalance, charge_of
from moorage.objects.storage import PersistentVolumeClaim, StorageClass, default_class_among
from moorage.store import keys, log
from moorage.store.connection import Connection
from moorage.store.reading import PAGE, load_stored, read

POLICY_KINDS = (LimitRange.__name__, ResourceQuota.__name__)
_CLAIM = PersistentVolumeClaim.__name__


class NamespacePolicies:
    """`stored` has all objects of each of POLICY_KINDS, and `given` the call's own objects."""

    def __init__(
        self, stored: Iterable[list[bytes]], given: Sequence[object], by_controller: bool
    ) -> None:
        kinds = zip(POLICY_KINDS, stored, strict=True)
        known = [_cached(kind, value) for kind, values in kinds for value in values]
        known += [each for each in given if isinstance(each, LimitRange | ResourceQuota)]
        self.ranges: dict[str, list[LimitRange]] = {}
        self._quotas: defaultdict[str, list[ResourceQuota]] = defaultdict(list)
        for (_, key), each in sorted({(each.kind, each.key): each for each in known}.items()):
            if isinstance(each, LimitRange):
                self.ranges.setdefault(key.partition("/")[0], []).append(each)
            elif isinstance(each, ResourceQuota):
                self._quotas[key.partition("/")[0]].append(each)
        self.exist = bool(known)
        self._given, self._by_controller = given, by_controller
        self._balances: dict[str, list[QuotaBalance]] = {}
        self._usage, self._default_class = QuotaUsage(), ""

    async def read_usage(self, connection: Connection, usage: QuotaUsage) -> None:
        """Brings `usage` up to date for the namespaces in which a quota may refuse something."""
        if not self._quotas:
            return
        judged = (each for each in self._given if isinstance(each, Charged) and self._judges(each))
        if not (namespaces := {each.metadata.namespace for each in judged} & self._quotas.keys()):
            return
        (stored,) = (await read(connection, [], whole_kinds=[StorageClass.__name__])).whole_kinds
        classes = [*(_cached(StorageClass.__name__, value) for value in stored), *self._given]
        default = default_class_among(each for each in classes if isinstance(each, StorageClass))
        self._usage, self._default_class = usage, default
        for namespace in namespaces:
            if namespace not in usage or usage[namespace].default_class != default:
                usage[namespace] = await _scan(connection, namespace, default)
            await _refresh(connection, usage[namespace])
            totals = usage[namespace].totals
            self._balances[namespace] = [QuotaBalance(q, totals) for q in self._quotas[namespace]]

    def with_defaults(self, pod: Pod) -> Pod:
        ranges = self.ranges.get(pod.metadata.namespace)
        is_new = ranges and not pod.metadata.resource_version
        return with_default_resources(pod, ranges) if ranges and is_new else pod

    def admit(self, obj: Charged) -> None:
        """Charges an object that is being created. Raises InvalidObject if it may not be."""
        namespace, is_judged = obj.metadata.namespace, self._judges(obj)
        if is_judged and namespace in self.ranges:
            require_within(obj, self.ranges[namespace])
        if balances := self._balances.get(namespace):
            charge = charge_of(obj, self._default_class)
            for balance in balances:
                if is_judged:
                    balance.require_room(obj, charge)
                balance.add(charge)
            self._usage.note(obj.kind, obj.key)

    def _judges(self, obj: Charged) -> bool:
        """What a real cluster has, or is said to be running or bound, was admitted earlier."""
        if isinstance(obj, Pod):
            is_under_way = (obj.spec.node_name and not self._by_controller) or obj.finished
        else:
            is_under_way = obj.is_bound
        return not (is_under_way or obj.metadata.resource_version)


async def _scan(connection: Connection, namespace: str, default_class: str) -> NamespaceUsage:
    usage = NamespaceUsage(default_class)
    async for page in log.pages(connection, keys.MANIFESTS, namespace):
        for key, manifest in page.items():
            usage.charge(("Pod", key), _charge(load("Pod", manifest), usage))
    async for page in log.pages(connection, keys.objects(_CLAIM), namespace):
        for key, stored in page.items():
            usage.charge((_CLAIM, key), _charge(load_stored(_CLAIM, stored), usage))
    return usage


async def _refresh(connection: Connection, usage: NamespaceUsage) -> None:
    stale = sorted(usage.stale)
    for start in range(0, len(stale), PAGE):
        reading = await read(connection, page := stale[start : start + PAGE])
        found: dict[tuple[str, str], Object] = {
            **{("Pod", key): pod.load() for key, pod in reading.pods.items()},
            **{ref: load_stored(_CLAIM, stored) for ref, stored in reading.objects.items()},
        }
        for ref in page:
            usage.charge(ref, _charge(found.get(ref), usage))
        usage.stale.difference_update(page)


def _charge(obj: Object | None, usage: NamespaceUsage) -> Charge | None:
    return charge_of(obj, usage.default_class) if isinstance(obj, Charged) else None


_cached = lru_cache(maxsize=8192)(load_stored)
