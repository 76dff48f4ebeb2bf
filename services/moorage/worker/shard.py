"""The nodes that one worker owns."""

import hashlib
import zlib

import numpy as np

from moorage.framework.sampling import Sampler
from moorage.runtime.replica import Replica
from moorage.store.connection import Connection
from moorage.v1.internal_pb2 import Membership

_SLOTS = 2**14


class Shard(Replica):
    """Nodes hash to slots, and each slot goes to the member that draws highest for it.

    So when a worker joins or leaves, only its own share of the nodes moves.
    """

    def __init__(self, store: Connection, membership: Membership, own_id: str) -> None:
        super().__init__(store, membership.seed)
        self.membership = membership
        ids = [member.id for member in membership.members]
        self.sampler = Sampler(ids.index(own_id), len(ids))
        digests = (hashlib.shake_128(member.encode()).digest(8 * _SLOTS) for member in ids)
        draws = np.stack([np.frombuffer(digest, "<u8") for digest in digests])
        self._owns: list[bool] = (draws.argmax(axis=0) == ids.index(own_id)).tolist()

    def holds_object(self, kind: str, key: str) -> bool:
        # No plugin reads Workloads, and there may be as many of them as of pods.
        return self.holds_node(key) if kind == "Node" else kind != "Workload"

    def holds_node(self, name: str) -> bool:
        return self._owns[zlib.crc32(name.encode()) % _SLOTS]
