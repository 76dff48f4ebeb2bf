"""Fills a control plane by writing to its etcd, which is many times faster than its API.

The API server reads these objects, and serves them, as it does its own. It neither validates nor
admits them, so they must be as it would have stored them.
"""

import json
import uuid
from collections.abc import Iterable
from itertools import islice

import grpc

from benchmarks.generated import Manifest
from tests.support.control_plane import ControlPlane, Refused, eventually

# etcd takes at most 128 operations and 1.5 MiB in a transaction.
_PUTS = 100
_CREATED = "2025-03-01T12:00:00Z"


def put(plane: ControlPlane, plural: str, stored: Iterable[tuple[str, bytes]]) -> None:
    """Takes each object's `namespace/name` or `name`, with its JSON or protobuf.

    It returns once the API server's cache has them all. Only core kinds are known.
    """
    folder, rest, last = "minions" if plural == "nodes" else plural, iter(stored), ""
    with grpc.insecure_channel(plane.etcd_address, [("grpc.enable_http_proxy", 0)]) as channel:
        transact = channel.unary_unary("/etcdserverpb.KV/Txn")
        while some := list(islice(rest, _PUTS)):
            puts = (_field(1, f"/registry/{folder}/{k}".encode()) + _field(2, v) for k, v in some)
            # Each is the `request_put` of an operation in the transaction's `success`.
            transact(b"".join(_field(2, _field(2, each)) for each in puts))
            last = some[-1][0]
    if last:
        eventually(lambda: _is_cached(plane, plural, last), f"the API server to read the {plural}")


def as_stored(manifest: Manifest) -> tuple[str, bytes]:
    """A node or a pod, with what the API server adds when it creates one."""
    meta = manifest["metadata"] | {"uid": str(uuid.uuid4()), "creationTimestamp": _CREATED}
    if manifest["kind"] == "Node":
        return meta["name"], json.dumps(manifest | {"metadata": meta}).encode()
    meta.setdefault("namespace", "default")
    whole = {"status": {"phase": "Pending"}} | manifest | {"metadata": meta}
    return f"{meta['namespace']}/{meta['name']}", json.dumps(whole).encode()


def _is_cached(plane: ControlPlane, plural: str, key: str) -> bool:
    namespace, _, name = key.rpartition("/")
    scope = f"/namespaces/{namespace}" if namespace else ""
    try:
        plane.request("GET", f"/api/v1{scope}/{plural}/{name}?resourceVersion=0")
    except Refused:
        return False
    return True


def _field(number: int, value: bytes) -> bytes:
    """A protobuf field of bytes, or of a message."""
    head, size = bytearray([number << 3 | 2]), len(value)
    while size > 127:
        head.append(size & 127 | 128)
        size >>= 7
    return bytes([*head, size]) + value
