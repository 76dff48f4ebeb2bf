"""Generates names for controllers' objects that are the same in every run."""

from base64 import b32encode
from collections.abc import Container
from functools import lru_cache
from hashlib import blake2b
from itertools import count

from moorage.objects.meta import Object

DIGEST_LENGTH = 10
# Leaves room in a name's 253 characters for two digests and an ordinal.
_LONGEST_STEM = 220


def digest(data: bytes) -> str:
    return b32encode(blake2b(data, digest_size=10).digest())[:DIGEST_LENGTH].decode().lower()


def stem(name: str) -> str:
    """The start of the names of what `name` owns."""
    return name[:_LONGEST_STEM].rstrip(".") + "-"


@lru_cache(maxsize=1 << 16)
def slot_of(node: str) -> str:
    """The digest of a node's name, which stands for that node in a DaemonSet pod's name."""
    return digest(node.encode())


def numbered_prefix(owner: Object) -> str:
    """What precedes the ordinal in the keys of the pods made for a Job or a set of replicas."""
    meta = owner.metadata
    if owner.kind == "ReplicaSet" and meta.controller:
        return f"{meta.namespace}/{stem(meta.name)}"
    return ordinal_prefix(owner.kind, owner.key)


def ordinal_prefix(kind: str, key: str) -> str:
    """What precedes the ordinal in the keys of the pods of an owner that has no owner itself."""
    namespace, _, name = key.partition("/")
    # Plain NAME-0 is left for a StatefulSet of the same name, which can use no other.
    return f"{namespace}/{stem(name)}{digest(f'{kind}/{name}'.encode())[:5]}-"


def free_key(wanted: str, taken: Container[str]) -> str:
    """`wanted`, or else the first of `wanted-1`, `wanted-2`... that is not taken."""
    key, attempts = wanted, count(1)
    while key in taken:
        key = f"{wanted}-{next(attempts)}"
    return key


def name_in(key: str) -> str:
    return key.rpartition("/")[2]


def leading_number(text: str) -> int | None:
    """The number before the first dash, if that is all there is before it."""
    head = text.partition("-")[0]
    return int(head) if head.isdecimal() else None


def expanded_name(kind: str, name: str) -> str:
    """The name of the Deployment or Job that stands for an object of a kind that is not stored."""
    return stem(name.rstrip("-")) + kind.lower()[:30]
