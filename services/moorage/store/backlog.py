"""The limit on pods that wait for a node."""

from collections.abc import Sequence

from moorage.config.model import too_many_pending
from moorage.objects.pod import Pod
from moorage.store.configuration import StoredConfig, read_config
from moorage.store.connection import Connection, translated_errors
from moorage.store.errors import StoreFull
from moorage.store.keys import Queue
from moorage.store.reading import read_pods


async def pending_pods(connection: Connection) -> int:
    with translated_errors():
        async with connection.client.pipeline() as pipeline:
            for queue in Queue:
                pipeline.zcard(connection.prefix + queue.key)
            return sum(await pipeline.execute())


async def require_room(connection: Connection, items: Sequence[object]) -> None:
    """Raises StoreFull if storing the items would take the pending pods past their limit.

    Calls that run at the same moment do not see one another, so together they may pass it.
    """
    keys = [
        item.key
        for item in items
        if isinstance(item, Pod) and not item.spec.node_name and not item.finished
    ]
    if not keys:
        return
    given = (item.config for item in items if isinstance(item, StoredConfig))
    limit = (next(given, None) or await read_config(connection)).max_pending_pods
    pending = await pending_pods(connection)
    if pending + len(keys) <= limit:
        return
    # Pods that exist can still be changed, and a call whose answer was lost can be repeated.
    stored = (await read_pods(connection, keys)).pods
    new = sum(key not in stored for key in keys)
    if new and pending + new > limit:
        raise StoreFull(too_many_pending(pending, new, limit))
