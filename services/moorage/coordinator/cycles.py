"""One cycle after another: take, shortlist, merge, commit."""

import math

import numpy as np

from moorage.coordinator.commit import Batch, Committer
from moorage.coordinator.crew import Crew
from moorage.coordinator.finished import FinishedCycle
from moorage.coordinator.metrics import Metrics
from moorage.coordinator.suspects import Suspects
from moorage.coordinator.tracing import Tracer
from moorage.coordinator.view import View
from moorage.framework.merge import MergeError, merge
from moorage.framework.outcomes import Plan
from moorage.framework.shortlist import Shortlist
from moorage.objects.shape import PodInfo
from moorage.store import records
from moorage.store.errors import LogGap
from moorage.store.transaction import Transaction
from moorage.telemetry.laps import Laps
from moorage.telemetry.pod_times import PodTimes
from moorage.v1 import internal_pb2 as pb

_SMALLEST_BATCH = 32
# A cycle's fixed cost, as a number of nodes that the merge could look at in that time.
_CYCLE_COST = 500_000


class Cycles:
    def __init__(
        self,
        view: View,
        lease: str,
        crew: Crew,
        committer: Committer,
        metrics: Metrics,
        tracer: Tracer,
        suspects: Suspects,
        max_batch: int,
    ) -> None:
        self.has_ready_pods = True
        self.has_backed_off_pods = True
        """As of the last take, and the commit that followed it."""
        self.workers_revision = 0
        self._view = view
        self._lease = lease
        self._crew = crew
        self._committer = committer
        self._metrics = metrics
        self._max_batch = self._batch_size = max_batch
        self._tracer = tracer
        self._suspects = suspects
        self._takes = 0

    async def run(
        self, limit: int | None, flush_backoff: bool
    ) -> tuple[Batch, Plan, Transaction] | None:
        """None if it came to nothing. With a limit of 0, the workers only catch up with the log."""
        view, cluster_size = self._view, len(self._view.cluster.nodes)
        self._takes += 1
        self._tracer.release()
        laps, members = Laps(), self._crew.membership.members
        response = await self._crew.dispatch(
            pb.DispatchRequest(
                lease=self._lease,
                take=self._takes,
                limit=self._batch_size if limit is None else min(limit, self._batch_size),
                flush_backoff=flush_backoff,
                cluster_size=cluster_size,
            )
        )
        if response is None:
            self._metrics.count_failed_dispatch()
            self.has_ready_pods = True
            # A take forgets what was touched before it, and this one may have been made.
            await view.catch_up()
            return None
        laps.finish("dispatch")
        batch = await self._catch_up(response)
        self._metrics.count_take(response.flushed, response.taken_early)
        if not (batch.records and view.may_schedule):
            self.has_ready_pods |= bool(batch.records)
            view.cluster.sweep()
            return None

        laps.finish("catch up")
        pods = [record.info() for record in batch.records]
        plan = self._merge(batch, pods, response, cluster_size)
        stopwatch, planned = view.profiles.stopwatch, len(plan.outcomes)
        merge_times = PodTimes.read(stopwatch.slots, stopwatch.take())
        laps.finish("merge")
        draw = self._tracer.draw(batch.records, laps)
        batch = batch._replace(trace_id=draw.trace_id)
        transaction = await self._committer.commit(batch, plan)
        laps.finish("commit")

        cycle = FinishedCycle(
            sampled=draw.sampled,
            laps=laps,
            response=response,
            members=members,
            cluster_size=len(view.cluster.nodes),
            batch=batch,
            pods=pods,
            plan=plan,
            had_conflict=len(plan.outcomes) < planned,
            shards=[_times(reply.timings) for reply in response.shortlists],
            merge=merge_times,
            profiles=frozenset(view.profiles.config.profiles),
        )
        self._metrics.count_cycle(cycle)
        self._tracer.finish(cycle, draw)

        self.has_ready_pods |= len(plan.outcomes) < len(pods)
        self._batch_size = self._next_batch_size(plan, len(pods))
        return batch, plan, transaction

    async def _catch_up(self, response: pb.DispatchResponse) -> Batch:
        view, taken = self._view, response.batch
        if taken.epoch != view.position.epoch or taken.revision < view.position.revision:
            raise LogGap("the store was emptied or went back in time")
        await view.catch_up(taken.revision)
        view.has_new_pods = False
        self.has_ready_pods, self.has_backed_off_pods = (
            bool(response.ready),
            bool(response.backing_off),
        )
        self.workers_revision = taken.revision
        pods, histories = (
            records.decode_records(taken.pods),
            records.decode_histories(response.histories),
        )
        return Batch(taken.revision, response.now, pods, histories)

    def _merge(
        self, batch: Batch, pods: list[PodInfo], response: pb.DispatchResponse, cluster_size: int
    ) -> Plan:
        shortlists = [_shortlist(reply) for reply in response.shortlists]
        shortlists[0].errors |= self._suspects.errors(batch.records)
        try:
            return merge(pods, shortlists, self._view.profiles, cluster_size, response.sequence)
        except MergeError as error:
            self._suspects.note(batch.records[error.turn], str(error))
            raise

    def _next_batch_size(self, plan: Plan, taken: int) -> int:
        """A pod is merged over all that was listed before it, so long lists want short batches."""
        listed_a_pod = max(plan.listed / taken, 1)
        best = int(math.sqrt(_CYCLE_COST / listed_a_pod))
        after_cut = 2 * (len(plan.outcomes) if len(plan.outcomes) < taken else self._batch_size)
        return min(max(min(best, after_cut), _SMALLEST_BATCH), self._max_batch)


def _times(timings: pb.Timings) -> PodTimes:
    return PodTimes.read(timings.slots, timings.nanoseconds)


def _shortlist(reply: pb.ShortlistResponse) -> Shortlist:
    ends, rests = np.frombuffer(reply.ends, "<i4"), np.frombuffer(reply.rests, "<i4")
    return Shortlist(reply.nodes, ends, rests, dict(reply.errors))
