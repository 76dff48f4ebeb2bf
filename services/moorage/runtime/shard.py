"""The nodes that one worker owns."""

import hashlib
import zlib
from collections.abc import Sequence
from itertools import chain, starmap

import numpy as np

from moorage.framework.sampling import Sampler
from moorage.framework.shortlist import Shortlist, shortlist
from moorage.objects.shape import PodInfo, PodShape, decode_shape
from moorage.runtime.cache import Cache
from moorage.scheduler.unit import decode_offers, line_up
from moorage.store import log, records
from moorage.store.connection import Connection
from moorage.store.pacing import paced

_SLOTS = 2**14


class Shard(Cache):
    """A worker's copy of the cluster, with only its own nodes.

    Nodes hash to slots, and each slot goes to the member that draws highest for it. So when a
    worker joins or leaves, only its own share of the nodes moves.
    """

    def __init__(self, store: Connection, ids: Sequence[str], own_id: str, seed: int) -> None:
        super().__init__(store, seed)
        self.sampler = Sampler(ids.index(own_id), len(ids))
        digests = (hashlib.shake_128(member.encode()).digest(8 * _SLOTS) for member in ids)
        draws = np.stack([np.frombuffer(digest, "<u8") for digest in digests])
        self._owns: list[bool] = (draws.argmax(axis=0) == ids.index(own_id)).tolist()

    async def read_snapshot(self) -> None:
        """After a crash pods wait for this, so it does all work on a shape only once.

        The store gives pods in no order, and there may be more shapes than their caches hold.
        """
        async for objects in log.object_pages(self.store):
            self.apply(objects)
        replicas: dict[bytes, tuple[PodShape, list[tuple[PodInfo, str, int]]]] = {}
        async for pods in log.pod_pages(self.store):
            for record, binding in pods:
                if binding is not None and self.holds_pod(record, binding):
                    if (found := replicas.get(encoded := bytes(record.shape))) is None:
                        found = replicas[encoded] = decode_shape(encoded), []
                    info = record.info(0, binding.devices, found[0])
                    found[1].append((info, binding.node, binding.order))
        by_shape = chain.from_iterable(each for _, each in replicas.values())
        await paced(starmap(self.cluster.put_pod, by_shape))

    def shortlist(self, taken: bytes, offers: bytes, cluster_size: int) -> Shortlist:
        """Lists nodes for a batch that was taken at the revision which the shard has reached."""
        # Counted from the epoch's start, so that runs repeat.
        self.sampler.begin(cluster_size, self.position.revision - int(self.position.epoch))
        pods = line_up(records.decode_records(taken), decode_offers(offers))
        return shortlist(pods, self.profiles, self.sampler)

    def holds_object(self, kind: str, key: str) -> bool:
        # No plugin reads Workloads, and there may be as many of them as of pods.
        return self.holds_node(key) if kind == "Node" else kind not in ("Workload", "RunHistory")

    def holds_node(self, name: str) -> bool:
        return self._owns[zlib.crc32(name.encode()) % _SLOTS]
