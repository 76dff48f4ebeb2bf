"""Puts a described cluster into the in-process driver, and changes it step by step."""

from collections.abc import Callable, Sequence

from moorage.config.model import Sampling
from moorage.coordinator.observer import Observer
from moorage.local.in_process import InProcessCluster
from moorage.store.configuration import StoredConfig
from moorage.store.intake import Item

_CALL_SIZE = 512


async def load(
    items: Sequence[Item],
    *,
    seed: int = 0,
    observer: Observer | None = None,
    on_stored: Callable[[int], None] = lambda _: None,
    now: float = 0.0,
    timers: bool = False,
) -> InProcessCluster:
    """Returns a cluster that has these objects, and a leader.

    No pod has been tried yet: `cycles.settle` does that. `on_stored` is told how many objects
    have been stored so far. Raises InvalidInput.
    """
    configs = (item.config for item in items if isinstance(item, StoredConfig))
    samples = any(each.sampling != Sampling() for c in configs for each in c.profiles.values())
    # Only a worker samples, and without one the driver is quicker.
    cluster = InProcessCluster(shards=int(samples), seed=seed, now=now)
    await store_all(cluster, items, on_stored)
    await cluster.lead(observer, timers)
    return cluster


async def store_all(
    cluster: InProcessCluster,
    items: Sequence[Item],
    on_stored: Callable[[int], None] = lambda _: None,
) -> None:
    for start in range(0, len(items), _CALL_SIZE):
        await cluster.apply(items[start : start + _CALL_SIZE])
        on_stored(min(start + _CALL_SIZE, len(items)))


async def play(
    cluster: InProcessCluster,
    items: Sequence[Item] = (),
    deletions: Sequence[tuple[str, str]] = (),
) -> None:
    """Plays one step as `simulate` does: it is applied whole, and then the cluster settles."""
    await store_all(cluster, items)
    for start in range(0, len(deletions), _CALL_SIZE):
        await cluster.delete(deletions[start : start + _CALL_SIZE])
    await cluster.cycles.settle()
