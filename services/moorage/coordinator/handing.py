"""Writes placements for a real cluster, where nothing has happened until the bridge has done it.

A victim stays on its node, beside the pod that is to take its room, for as long as the cluster has
it. Later placements must therefore fit beside both, and a refusal leaves nothing to undo.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec import Raw

from moorage.cluster.residents import Resident
from moorage.framework.outcomes import Placement
from moorage.objects.decode import encode
from moorage.objects.storage import PersistentVolume, PersistentVolumeClaim
from moorage.plugins.volumes.binding import VolumeBinding
from moorage.store import handovers, keys, records, writing
from moorage.store.handovers import Handover, PodOnNode
from moorage.store.keys import Queue
from moorage.store.reading import StoredPod
from moorage.store.records import Binding, PodChange, PodRecord
from moorage.store.transaction import Transaction


class Handing:
    """For one transaction, whose placements were decided as if earlier victims were gone."""

    def __init__(self, transaction: Transaction, now: float, trace_id: str = "") -> None:
        self._transaction = transaction
        self._now = now
        self._trace_id = trace_id
        self._victims: list[Resident] = []
        self._by_node: defaultdict[str, list[Resident]] = defaultdict(list)
        self._with_terms: list[Resident] = []

    def evict(self, victim: Resident, stored: StoredPod) -> None:
        if is_only_reserved(stored):
            writing.release(self._transaction, stored, self._now)
            return
        # This puts it back on its node in the coordinator's copy.
        self._transaction.changes.append(PodChange("stored", stored.record, stored.binding))
        writing.expect_pod(self._transaction, stored)
        self._victims.append(victim)
        self._by_node[victim.node].append(victim)
        if victim.pod.shape.terms:
            self._with_terms.append(victim)

    def in_the_way_of(self, placement: Placement) -> list[Resident]:
        """Of the victims so far. Affinity and claims reach beyond a node."""
        if not self._victims:
            return []
        if placement.pod.shape.terms or placement.pod.shape.claims:
            return [*self._victims]
        return [*self._by_node[placement.node], *self._with_terms, *placement.victims]

    def hand_over(
        self,
        placed: Sequence[tuple[PodRecord, Placement]],
        victims: Sequence[tuple[Resident, str]],
        stored: Mapping[str, StoredPod],
    ) -> None:
        """`victims` come with their preemptors, and `stored` has those that still exist."""
        transaction, handover = self._transaction, Handover(handovers.new_id(self._now), [], [], [])
        named: set[str] = set()
        for victim, preemptor in victims:
            key, found = victim.pod.key, stored.get(victim.pod.key)
            if key in named or not found or not is_still_there(found, victim):
                continue
            named.add(key)
            if not is_only_reserved(found):
                writing.mark_victim(transaction, found, True)
                handover.victims.append(PodOnNode(key, victim.pod.uid, victim.node, preemptor))
        for record, placement in placed:
            self._reserve(record, placement, handover.id)
            handover.pods.append(PodOnNode(record.key, record.uid, placement.node))
            binder = placement.pipeline.plugins.get(VolumeBinding.__name__)
            if isinstance(binder, VolumeBinding):
                handover.volume_seconds = binder.args.bind_timeout_seconds
            handover.volumes += [
                Raw(encode(obj))
                for _, obj in placement.objects
                if isinstance(obj, PersistentVolume | PersistentVolumeClaim)
            ]
        if handover.pods or handover.victims:
            handovers.put(transaction, handover)

    def _reserve(self, record: PodRecord, placement: Placement, handover: str) -> None:
        binding = Binding(
            placement.node, placement.order, self._now, True, self._trace_id, handover
        )
        self._transaction.set(keys.BINDINGS, record.key, records.encode(binding))
        self._transaction.enqueue(Queue.HANDED, record.ticket, self._now)
        self._transaction.changes.append(PodChange("placed", record, binding))


def is_still_there(stored: StoredPod, victim: Resident) -> bool:
    node = stored.binding.node if stored.binding else None
    return (stored.record.uid, node) == (victim.pod.uid, victim.node)


def is_only_reserved(stored: StoredPod) -> bool:
    """No bridge has heard of its node, so it can simply be sent back to the queue."""
    return bool(stored.binding and stored.binding.reserved and not stored.binding.handover)
