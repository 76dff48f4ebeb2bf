"""The limit on pods that wait for a node."""

from collections.abc import Sequence

from moorage.config.model import too_many_pending
from moorage.objects.pod import Pod
from moorage.store.configuration import StoredConfig, config_in
from moorage.store.connection import Connection
from moorage.store.errors import StoreFull
from moorage.store.reading import Reading, read


async def pending_pods(connection: Connection) -> int:
    return (await read(connection, [], count_pending=True)).pending


def require_room(reading: Reading, items: Sequence[object]) -> None:
    """Raises StoreFull if storing the items would take the pending pods past their limit.

    The reading has the items, the configuration and the count. Calls that run at the same moment
    do not see one another, so together they may pass the limit.
    """
    given = (item.config for item in items if isinstance(item, StoredConfig))
    limit = (next(given, None) or config_in(reading)).max_pending_pods
    if reading.pending + len(items) <= limit:
        return
    # Pods that exist can still be changed, and a call whose answer was lost can be repeated.
    new = sum(
        not (item.spec.node_name or item.finished or item.key in reading.pods)
        for item in items
        if isinstance(item, Pod)
    )
    if new and reading.pending + new > limit:
        raise StoreFull(too_many_pending(reading.pending, new, limit))
