"""Makes a gang's waiting pods into a unit."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from msgspec import Raw
from msgspec.structs import replace

from moorage.objects.errors import InvalidInput
from moorage.objects.gangs import PodGroup
from moorage.objects.jobs import OPERATOR_KINDS
from moorage.objects.kueue import ResourceFlavor
from moorage.objects.quantity import amount
from moorage.objects.shape import decode_shape, encode_shape
from moorage.objects.suspension import Additions
from moorage.quota.devices import require_claims_covered
from moorage.quota.tree import QueueNode
from moorage.quota.workload import Flavors, WorkloadInfo
from moorage.scheduler.gangs import Gang
from moorage.scheduler.pod_sets import Seat, free_seats, in_line, seat_of, seats_of, unseated
from moorage.scheduler.state import GROWTH, SchedulerState
from moorage.scheduler.topology.requests import in_flavors_domains, in_own_domains
from moorage.scheduler.unit import Unit, UnitPod
from moorage.store.keys import PodQueue
from moorage.store.records import PodRecord


class Unplaceable(Exception):
    """No node could take the pods, given their flavors or the topology that they ask for."""


def unit_of(
    gang: Gang,
    seats: Sequence[Seat],
    minimum: int,
    state: SchedulerState,
    workload: WorkloadInfo | None = None,
) -> Unit:
    """The pods are judged as they are. `with_flavors` narrows them."""
    pods, priorities, tickets = [], [], []
    for record, _ in seats:
        info = record.info(gang.number)
        pods.append(UnitPod(record, info, info.shape, record.shape))
        priorities.append(info.shape.priority)
        tickets.append(record.ticket)
    priority, ticket = (-max(priorities), min(tickets)) if pods else (0, gang.key)
    rank = priority, -workload.priority if workload else priority, ticket
    unit = Unit(gang.subject, rank, pods, PodQueue.ADMISSION, None, minimum, gang)
    group = state.cluster.find(gang.kind, gang.key)
    if isinstance(group, PodGroup) and not gang.running:
        wanted = group.spec.min_resources.items()
        unit.min_resources = {resource: amount(resource, text) for resource, text in wanted}
    return unit


def unit_outside_queues(gang: Gang, state: SchedulerState) -> Unit:
    on_nodes = (state.cluster.pods.get(key) for key in gang.running)
    running = sum(not each.pod.shape.terminating for each in on_nodes if each)
    seats = _due([(record, "") for record in in_line(gang.waiting.values())])
    minimum = len(seats) if gang.kind == "Workload" else gang.demand.together - running
    unit = unit_of(gang, seats, max(minimum, 1), state)
    try:
        in_own_domains(unit, gang, state)
    except InvalidInput as error:
        raise Unplaceable(str(error)) from None
    return unit


def admitted_unit(gang: Gang, workload: WorkloadInfo, state: SchedulerState) -> Unit | None:
    """The pods that an admitted workload has quota for. Once a gang has started they go singly.

    An operator's pods go together even then, since they may be a wave that it has made later.
    """
    seats, _ = free_seats(workload.pod_sets, gang.running.values(), gang.waiting.values())
    minimum = 1 if gang.has_started else max(gang.demand.together, 1)
    if len(seats) < minimum or not (seats := _due(seats)):
        return None
    try:
        require_claims_covered(workload, state.charging, state.cluster)
    except InvalidInput as error:
        raise Unplaceable(str(error)) from None
    minimum = len(seats) if gang.kind in OPERATOR_KINDS else minimum
    unit = unit_of(gang, seats, minimum, state, workload)
    return with_flavors(unit, seats, workload, workload.held.flavors, state)


def unit_to_admit(
    gang: Gang, workload: WorkloadInfo, flavors: Flavors, state: SchedulerState
) -> Unit | None:
    """The pods that must get nodes for a workload to get quota. None while some are missing."""
    running = [record for key, record in gang.running.items() if key in state.cluster.pods]
    if workload.grows:
        held = state.quota.workloads[workload.key.removesuffix(GROWTH)].pod_sets
        (pod_set,), room = workload.pod_sets, gang.demand.most - sum(each.count for each in held)
        seats = unseated(held, running, gang.waiting.values())
        seats, minimum = [seat for seat in seats if seat[1] == pod_set.name][:room], 1
    else:
        seats, empty = free_seats(workload.pod_sets, running, gang.waiting.values())
        if empty:
            return None
        minimum = len(seats := _due(seats))
        if running:
            _check_nodes(seats_of(running, workload.pod_sets), flavors, state)
    unit = with_flavors(
        unit_of(gang, seats, minimum, state, workload), seats, workload, flavors, state
    )
    unit.needs_admission = True
    return unit


def _due(seats: list[Seat]) -> list[Seat]:
    return [seat for seat in seats if not (seat[0].gang and seat[0].gang.is_late)]


def with_flavors(
    unit: Unit,
    seats: Sequence[Seat],
    workload: WorkloadInfo,
    flavors: Flavors,
    state: SchedulerState,
) -> Unit:
    has_topology = False
    for pod, (_, pod_set) in zip(unit.pods, seats, strict=True):
        for flavor in _flavors(flavors, pod_set, state):
            has_topology |= bool((spec := flavor.spec).topology_name)
            if spec.node_labels or spec.tolerations:
                additions = flavor.subject, tuple(spec.node_labels.items()), spec.tolerations
                encoded = _flavored(bytes(pod.encoded_shape), *additions)
                pod.shape, pod.encoded_shape = decode_shape(encoded), Raw(encoded)
    if has_topology and unit.gang and (queue := state.quota.snapshot.queue_of(workload)):
        levels = {name: _levels(chosen, queue) for name, chosen in flavors.items()}
        held = state.quota.workloads.get(workload.key.removesuffix(GROWTH), workload).pod_sets
        running = seats_of(unit.gang.running.values(), held)
        try:
            if any(levels.values()):
                in_flavors_domains(unit, running, seats, levels)
        except InvalidInput as error:
            raise Unplaceable(str(error)) from None
    return unit


def _levels(chosen: Mapping[str, str], queue: QueueNode) -> tuple[str, ...]:
    found = {queue.levels[flavor] for flavor in chosen.values() if flavor in queue.levels}
    if len(found) > 1:
        raise Unplaceable(f"{' and '.join(sorted(set(chosen.values())))} have different Topologies")
    return found.pop() if found else ()


def additions_for(record: PodRecord, state: SchedulerState) -> Additions | None:
    """What a real cluster's pod is to be given of the flavors that its gang has, or would get."""
    gang = state.gangs.of_pod.get(record.key) if state.is_copy else None
    known = state.cluster.objects(ResourceFlavor)
    for key in gang.workloads if gang and gang.demand.queue else ():
        if gang and (workload := state.quota.workloads.get(key)):
            flavors = workload.held.flavors if workload.admission else gang.flavors or {}
            names = sorted(set(flavors.get(seat_of(record, workload.pod_sets), {}).values()))
            specs = [known[name].spec for name in names if name in known]
            selector = {key: value for spec in specs for key, value in spec.node_labels.items()}
            tolerations = dict.fromkeys(each for spec in specs for each in spec.tolerations)
            return Additions(node_selector=selector, tolerations=tuple(tolerations)) or None
    return None


@lru_cache(maxsize=1024)
def _flavored(
    encoded: bytes, name: str, labels: tuple[tuple[str, str], ...], tolerations: tuple[object, ...]
) -> bytes:
    shape = decode_shape(encoded)
    selector = dict(shape.node_selector)
    for key, value in labels:
        if selector.setdefault(key, value) != value:
            raise Unplaceable(f"no node has {key}={selector[key]} and is of {name}")
    wider = replace(shape, node_selector=selector, tolerations=shape.tolerations + tolerations)
    return encode_shape(wider)


def _check_nodes(running: Sequence[Seat], flavors: Flavors, state: SchedulerState) -> None:
    """Pods that came on nodes are charged only to those nodes' flavors."""
    nodes = state.cluster.nodes
    for record, pod_set in running:
        row = nodes.rows.get(state.cluster.pods[record.key].node)
        labels = {} if row is None else nodes.node(row).metadata.labels
        for flavor in _flavors(flavors, pod_set, state):
            if not flavor.spec.node_labels.items() <= labels.items():
                raise Unplaceable(f"{record.key} runs on a node that is not of {flavor.subject}")


def _flavors(flavors: Flavors, pod_set: str, state: SchedulerState) -> Iterable[ResourceFlavor]:
    for name in sorted(set(flavors.get(pod_set, {}).values())):
        if (flavor := state.cluster.objects(ResourceFlavor).get(name)) is None:
            raise Unplaceable(f"ResourceFlavor {name} does not exist")
        yield flavor
