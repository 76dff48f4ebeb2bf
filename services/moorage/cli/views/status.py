"""`moorage status`: who runs, what the store holds, and what is missing."""

from typing import Any

from moorage.cli.terminal import Styled, Text, field, paragraph, print_data, say, table
from moorage.store.keys import PodQueue
from moorage.v1 import maintenance_pb2 as pb
from moorage.wording import count

_STYLES = {"leading": "good", "loading": "attention", "waiting": "attention", "unreachable": "bad"}
_A_CRASH_LOSES = {
    "always": "nothing (appendfsync always)",
    "everysec": "the last second or two (appendfsync everysec)",
    "no": "what the system has not written yet (appendfsync no)",
    "snapshots": "everything since the last snapshot",
    "none": "everything (no persistence)",
}


def show_status(status: pb.GetStatusResponse, output: str) -> None:
    if print_data(_plain(status), output):
        return
    in_order = sorted(status.services, key=lambda each: (each.role, each.state != "leading"))
    rows: list[list[Text]] = [
        [
            each.role,
            each.id,
            each.address,
            Styled(each.state, _STYLES.get(each.state, "")),
            f"{each.nodes:,}" if each.HasField("nodes") else "",
            f"{each.lag:,}" if each.HasField("lag") else "",
        ]
        for each in in_order
    ]
    table(["ROLE", "ID", "ADDRESS", "STATE", "NODES", "LAG"], rows, right=(4, 5))
    say()
    if status.HasField("store"):
        _show_store(status.store)
    if status.HasField("bridge"):
        leader = "has a leader" if status.bridge.leads else "has no leader"
        field("Bridge", f"{leader}; the cluster is {'' if status.bridge.synced else 'not '}synced")
    if status.HasField("store") and status.problems:
        say()
    for problem in status.problems:
        paragraph(f"{problem}.", 0, style="bad")


def _show_store(store: pb.StoreStatus) -> None:
    field("Store", f"{count(store.nodes, 'node')}, {count(store.pods, 'pod')}")
    sizes = [f"{size:,} {queue}" for queue in PodQueue if (size := store.queues.get(queue))]
    field("Queues", ", ".join(sizes) or "all empty")
    if not store.HasField("redis"):
        field("Redis", "a stand-in, which keeps nothing")
        return
    redis = store.redis
    limit = f"of {_size(redis.max_bytes)}" if redis.max_bytes else "with no limit"
    replicas = count(redis.replicas, "replica")
    field("Redis", f"{redis.version}, {_size(redis.used_bytes)} used {limit}, {replicas}")
    loss = _A_CRASH_LOSES.get(redis.durability)
    field("Durability", f"a crash of Redis loses {loss}" if loss else "Redis does not say")


def _size(size: int) -> str:
    return f"{size / 2**20:,.1f} MiB"


def _plain(message: Any) -> dict[str, Any]:
    """Converts a message to a dict. Unlike protobuf's JSON, it keeps all fields and numbers."""
    plain: dict[str, Any] = {}
    for each in message.DESCRIPTOR.fields:
        value = getattr(message, each.name)
        if each.has_presence and not message.HasField(each.name):
            value = None
        elif each.message_type and each.message_type.GetOptions().map_entry:
            value = dict(sorted(value.items()))
        elif each.is_repeated:
            value = [_plain(item) if each.message_type else item for item in value]
        elif each.message_type:
            value = _plain(value)
        plain[each.json_name] = value
    return plain
