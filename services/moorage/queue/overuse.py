"""Finds nodes, devices and queues that hold more than they offer, and whether Moorage is to blame.

Clients can cause the same, by shrinking either or by bringing what is bound or admitted already.
Only objects that did not change during the check are added up, so they all held at one moment.
"""

from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from typing import Any, NamedTuple, cast

import msgspec

from moorage.cluster.holdings import TWICE, Holdings
from moorage.cluster.pools import Pool, PoolId
from moorage.config.load import default_config
from moorage.config.model import Config, Point
from moorage.objects import kueue
from moorage.objects.decode import load
from moorage.objects.devices import ResourceSlice
from moorage.objects.meta import Object
from moorage.objects.node import Node
from moorage.objects.pod import Pod
from moorage.objects.quantity import amount, format_amount
from moorage.objects.resource_claims import AllocatedDevice, ResourceClaim
from moorage.objects.shape import PodShape
from moorage.plugins.node_resources.fit import NodeResourcesFit, NodeResourcesFitArgs
from moorage.plugins.registry import catalog
from moorage.quota import tree
from moorage.quota.manifests import workload_of
from moorage.quota.workload import QuotaReservation
from moorage.store import keys, log, records
from moorage.store.audit import STEP, LaterChanges, Step, steps_of
from moorage.store.configuration import CONFIG_KEY, CONFIG_KIND, decode_config
from moorage.store.connection import Connection
from moorage.store.mirror import read_mirror
from moorage.store.reading import read_fields

_FIT = NodeResourcesFit.__name__


class _BoundPod(NamedTuple):
    order: int
    shape: PodShape


async def audit_nodes(store: Connection) -> AsyncIterator[Step]:
    changes = LaterChanges(store, await log.head(store))
    config, config_order = default_config(catalog()), 0
    ((stored,),) = await read_fields(store, {keys.objects(CONFIG_KIND): [CONFIG_KEY]})
    if stored:
        found = records.decode_stored(stored)
        config, config_order = decode_config(found.manifest).config, found.order
    # In a real cluster, a victim's room is promised before the victim has left it.
    is_mirror = await read_mirror(store) is not None
    pods: defaultdict[str, dict[str, _BoundPod]] = defaultdict(dict)
    async for page in steps_of(store, keys.BINDINGS):
        (encoded,) = await read_fields(store, {keys.RECORDS: list(page)})
        for (key, bound), each in zip(page.items(), encoded, strict=True):
            # What cannot be read has been reported with the pods.
            with suppress(msgspec.DecodeError):
                record, binding = records.decode_record(each or b""), records.decode_binding(bound)
                if not record.finished:
                    pods[binding.node][key] = _BoundPod(binding.order, _held(record, binding))
        await changes.follow()
        yield Step()
    async for nodes in _objects(store, "Node"):
        findings, notes, skipped = [], [], 0
        for order, obj in nodes:
            node, held = cast(Node, obj), pods.pop(obj.key, {})
            if not _excess(node, (pod.shape for pod in held.values())):
                continue
            since = max(order, config_order)
            placed = await _placed(store, [key for key, pod in held.items() if pod.order > since])
            await changes.follow()
            steady = {key: pod.shape for key, pod in held.items() if not changes.has("Pod", key)}
            own = [s for key, s in steady.items() if key in placed and _had_to_fit(s, config)]
            if changes.has("Node", node.key) or changes.has(CONFIG_KIND, CONFIG_KEY):
                skipped += 1
            elif not is_mirror and (excess := _excess(node, own)):
                findings.append(f"{node.subject}: the pods that Moorage placed ask for {excess}")
            elif excess := _excess(node, steady.values()):
                notes.append(f"{node.subject}: its pods ask for {excess}")
        yield Step(findings, len(nodes) - skipped, skipped, notes)


async def audit_devices(store: Connection) -> AsyncIterator[Step]:
    """In a real cluster, the claims' statuses say who has a device, so nothing is a finding."""
    changes = LaterChanges(store, await log.head(store))
    slices: defaultdict[PoolId, list[ResourceSlice]] = defaultdict(list)
    async for objects in _objects(store, "ResourceSlice"):
        for each in (cast(ResourceSlice, obj) for _, obj in objects):
            slices[each.spec.driver, each.spec.pool.name].append(each)
        await changes.follow()
        yield Step()
    if not slices:
        return
    holders: dict[tuple[str, str], dict[str, tuple[AllocatedDevice, ...]]] = {}
    async for objects in _objects(store, "ResourceClaim"):
        for _, obj in objects:
            holders[obj.kind, obj.key] = {obj.key: cast(ResourceClaim, obj).results}
        await changes.follow()
        yield Step()
    is_mirror = await read_mirror(store) is not None
    async for page in steps_of(store, keys.BINDINGS):
        (encoded,) = await read_fields(store, {keys.RECORDS: list(page)})
        for (key, bound), record in zip(page.items(), encoded, strict=True):
            with suppress(msgspec.DecodeError):
                held = records.decode_binding(bound).devices
                if held and not (is_mirror or records.decode_record(record or b"").finished):
                    holders["Pod", key] = {
                        c.claim or f"{key} {c.entry}": c.result.devices.results for c in held
                    }
        await changes.follow()
        yield Step()
    steady = {
        claim: (kind, results)
        for (kind, key), claims in holders.items()
        if not changes.has(kind, key)
        for claim, results in claims.items()
    }
    by_all, by_moorage = Holdings(), Holdings()
    for claim, (kind, results) in steady.items():
        by_all.add(results)
        by_moorage.add(results if kind == "Pod" and ("ResourceClaim", claim) not in holders else ())
    findings, notes = list[str](), list[str]()
    for pool in (Pool(name, each, ()) for name, each in slices.items()):
        own = by_moorage.overdrafts(pool)
        for device, problem in by_all.overdrafts(pool).items():
            is_finding = own.get(device) == TWICE
            (findings if is_finding else notes).append(f"device {'/'.join(device)} {problem}")
    yield Step(findings, len(slices), notes=notes)


async def audit_quota(store: Connection) -> AsyncIterator[Step]:
    changes = LaterChanges(store, await log.head(store))
    given: dict[str, dict[str, Any]] = {"Cohort": {}, "ClusterQueue": {}}
    orders: dict[tuple[str, str], int] = {}
    for kind, objects in given.items():
        async for page in _objects(store, kind):
            for order, obj in page:
                objects[obj.key], orders[kind, obj.key] = obj, order
    admitted: dict[str, tuple[QuotaReservation, bool]] = {}
    async for page in _objects(store, "Workload"):
        for order, obj in page:
            if isinstance(obj, kueue.Workload) and obj.admission and not obj.finished:
                held = workload_of(obj, order).held
                is_own = (
                    bool(obj.status.holds("QuotaReserved")) and not obj.metadata.resource_version
                )
                is_later = order > orders.get(("ClusterQueue", held.queue), order)
                admitted[obj.key] = held, is_own and is_later
        await changes.follow()
        yield Step()
    await changes.follow()
    if any(changes.has(*name) for name in orders):
        yield Step(skipped=len(orders))
        return
    by_all, by_moorage = (tree.Tree(given["Cohort"], given["ClusterQueue"], {}) for _ in range(2))
    for key, (held, is_own) in admitted.items():
        if held.queue in by_all.queues and not changes.has("Workload", key):
            for counted in (by_all, by_moorage) if is_own else (by_all,):
                counted.queues[held.queue].use(held.usage)
    findings, notes = [], []
    for node in (node for root in by_all.roots for node in root.walk()):
        subject = f"{node.kind} {node.name}"
        # Only a queue's own limit is sure not to have shrunk: a lender may have been deleted.
        if isinstance(node, tree.QueueNode) and (
            excess := _overdraft(by_moorage.queues[node.name])
        ):
            findings.append(f"{subject}: the workloads that Moorage admitted hold {excess}")
        elif excess := _overdraft(node):
            notes.append(f"{subject}: its workloads hold {excess}")
    yield Step(findings, len(orders), notes=notes)


async def _objects(store: Connection, kind: str) -> AsyncIterator[list[tuple[int, Object]]]:
    """Yields pages of a kind's objects, each with the sequence number at which it was stored."""
    async for page in steps_of(store, keys.objects(kind)):
        stored = map(records.decode_stored, page.values())
        yield [(each.order, load(kind, bytes(each.manifest))) for each in stored]


async def _placed(store: Connection, pods: list[str]) -> set[str]:
    """Returns those of the pods that Moorage itself placed.

    A manifest names its node only if a client gave it so, or has changed the pod since.
    """
    placed = set()
    for start in range(0, len(pods), STEP):
        page = pods[start : start + STEP]
        (manifests,) = await read_fields(store, {keys.MANIFESTS: page})
        for key, manifest in zip(page, manifests, strict=True):
            if manifest and not cast(Pod, load("Pod", manifest)).spec.node_name:
                placed.add(key)
    return placed


def _held(record: records.PodRecord, binding: records.Binding) -> PodShape:
    """The pod's shape, without the extended resources that devices meet."""
    shape, extended = record.info().shape, (each for each in binding.devices if not each.entry)
    met = {device.request for each in extended for device in each.result.devices.results}
    requests = {name: n for name, n in shape.requests.items() if name not in met}
    return msgspec.structs.replace(shape, requests=requests) if met else shape


def _had_to_fit(pod: PodShape, config: Config) -> bool:
    profile = config.profiles.get(pod.profile)
    if profile is None or _FIT not in profile.plugins[Point.FILTER]:
        return False
    args = msgspec.convert(profile.args.get(_FIT, {}), NodeResourcesFitArgs)
    return not any(map(args.ignores, pod.requests))


def _excess(node: Node, pods: Iterable[PodShape]) -> str:
    asked: Counter[str] = Counter()
    for pod in pods:
        asked.update(pod.requests, pods=1)
    offers = {name: amount(name, node.status.allocatable.get(name, "0")) for name in asked}
    return ", ".join(
        _of(name, asked[name], offers[name]) for name in asked if asked[name] > offers[name]
    )


def _overdraft(node: tree.CohortNode) -> str:
    excesses = []
    for slot, used in node.used.items():
        may_borrow = node.borrowing_limit.get(slot) if node.parent else 0
        if may_borrow is not None and used > (limit := node.subtree[slot] + may_borrow):
            excesses.append(f"{_of(slot[1], used, limit)} in flavor {slot[0]}")
    return ", ".join(excesses)


def _of(resource: str, held: int, offered: int) -> str:
    return f"{format_amount(resource, held)} {resource} of {format_amount(resource, offered)}"
