"""One cycle as plain data: the unit that is buffered, and exported or dropped."""

from typing import Literal

from msgspec import Struct

Reason = Literal["sampled", "forced", "slow"]
Stretch = tuple[int, int]
"""A start and an end, in nanoseconds since 1970."""

_STAGES, _STAGES_A_SHARD = 8, 3


class _Data(Struct, array_like=True, gc=False):
    pass


class PluginTime(_Data):
    plugin: str
    nanoseconds: int
    pods: int
    status: str
    costliest_pod: str
    its_nanoseconds: int
    cpu_nanoseconds: int
    """0 unless the plugin has a meter."""


class PointTime(_Data):
    point: str
    nanoseconds: int
    pods: int
    status: str
    plugins: list[PluginTime]
    skipped: list[str]
    """The plugins that skipped every pod. Their time is only in the point's."""


class Work(_Data):
    """A shard's or the merge's part in a batch, summed over its pods."""

    when: Stretch
    nodes: int
    examined: int
    feasible: int
    points: list[PointTime]


class ShardWork(_Data):
    shard: str
    received: int
    listed: int
    work: Work


class PodOutcome(_Data):
    key: str
    outcome: str
    detail: str
    """Its node and its victims, or why it has no node."""
    waited: float
    """Seconds in the queue."""


class CycleTrace(_Data):
    trace_id: str
    reason: Reason
    status: str
    revision: int
    profiles: list[str]
    callers: list[str]
    """Each as a `traceparent`."""
    dispatch: Stretch
    queue_service: Stretch
    """By its own clock, as is the end of the take."""
    taken: int
    shards: list[ShardWork]
    catch_up: Stretch
    merge: Work
    commit: Stretch
    had_conflict: bool
    pods: list[PodOutcome]
    wake: Stretch
    woken: int
    """How many pods outside the active queue were offered to the workers."""
    workloads: list[tuple[str, str]]
    """Each key with what was decided."""
    costliest_plugin: str
    its_nanoseconds: int
    """At all points, in all shards and the merge."""

    @property
    def spans(self) -> int:
        """How many spans it has. The root span says so, so that a lost one can be noticed."""
        parts = [self.merge, *(shard.work for shard in self.shards)]
        timed = sum(1 + len(point.plugins) for part in parts for point in part.points)
        return _STAGES + 2 * bool(self.workloads) + _STAGES_A_SHARD * len(self.shards) + timed
