"""The second driver: the same loop as the services', in one process and on a virtual clock.

It is for questions and for tests. Every published speed comes from the services.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import count

from moorage.coordinator.cache import CoordinatorCache
from moorage.coordinator.cycles import Cycles, DispatchOrder
from moorage.coordinator.observer import Dispatched, Observer
from moorage.runtime.settings import Settings
from moorage.runtime.shard import Shard
from moorage.store import intake, queues
from moorage.store.memory import MemoryConnection


class InProcessCluster:
    """Call `lead` first. Nothing is decided but by `cycles`, and time passes only by `advance`.

    With no `shards` it judges every pod over all nodes. That is quicker in one process, and gives
    the same results unless a profile samples.
    """

    def __init__(
        self, shards: int = 1, seed: int = 0, max_batch: int = Settings.max_batch, now: float = 0.0
    ) -> None:
        self.now, self.makes_lists = now, shards > 0
        self.store = MemoryConnection(lambda: self.now)
        self.cycles: Cycles
        self._seed, self._max_batch, self._terms = seed, max_batch, count()
        names = [f"worker-{number}" for number in range(shards)]
        self._shards = [Shard(self.store, names, name, seed) for name in names]

    async def lead(self, observer: Observer | None = None, timers: bool = True) -> None:
        """Starts a leader that knows only what is stored, in place of any earlier one."""
        if self.store.lease:
            self.cycles.close()
        else:
            for shard in self._shards:
                await shard.load()
        lease = self.store.lease = f"term-{next(self._terms)}"
        cache, observer = CoordinatorCache(self.store, self._seed), observer or Observer()
        await cache.load()
        self.cycles = Cycles(
            cache, lease, self, observer, lambda: self.now, self._max_batch, timers
        )
        await self.cycles.start()

    async def apply(self, items: Iterable[intake.Item]) -> list[intake.ApplyOutcome]:
        return (await intake.apply(self.store, list(items)))[0]

    async def delete(self, references: Sequence[tuple[str, str]]) -> list[bool]:
        return await intake.delete(self.store, references)

    async def advance(self, seconds: float = 0.0) -> None:
        """Lets time pass, and decides all that can be decided by the end of it."""
        end = self.now + seconds
        while True:
            await self.cycles.cache.catch_up()
            await self.cycles.run_until_idle()
            if self.now >= end:
                return
            self.now = min(self.next_timer, end)

    @property
    def next_timer(self) -> float:
        """When the leader would next act of its own accord, or infinity."""
        state = self.cycles.state
        times = state.waiting.next_backoff_end, state.alarms.next_time
        return min((time for time in times if time and time > self.now), default=math.inf)

    def is_complete(self) -> bool:
        return True

    async def dispatch(self, order: DispatchOrder) -> Dispatched:
        taken = await queues.take(
            self.store, order.lease, order.take, order.limit, order.seen, order.sequence
        )
        shortlists = []
        for shard in self._shards:
            await shard.catch_up(taken.position.revision)
            shortlists.append(shard.shortlist(taken.pods, order.offers, order.cluster_size))
            shard.profiles.stopwatch.take()
        return Dispatched(taken, shortlists)
