"""From submission to binding, while pods arrive at a steady rate."""

import asyncio
import gc
import json
import random
import statistics
import time

import grpc
import uvloop

from benchmarks.generated import Manifest, mixed_nodes, pod, unlike_pods
from benchmarks.rig import print_table, rig
from moorage.v1.scheduler_pb2 import ApplyRequest, WatchRequest
from moorage.v1.scheduler_pb2_grpc import SchedulerStub

NODES, RATE, SECONDS = 5000, 1000, 20
WORKLOADS = {
    "Replicas": lambda count, _: [pod(f"pod-{index}") for index in range(count)],
    "No two alike": lambda count, rng: unlike_pods(count, rng, most_millicores=1000),
}


async def waits(server: str, pods: list[Manifest], pods_a_call: int) -> list[float]:
    """Each from when its call was due, so that a slow answer cannot hold back the load."""
    texts, due, waited = list(map(json.dumps, pods)), {}, []
    async with grpc.aio.insecure_channel(server) as channel:
        scheduler = SchedulerStub(channel)
        watch = scheduler.Watch(WatchRequest())
        await watch.read()

        async def listen() -> None:
            while len(waited) < len(pods):
                events, now = (await watch.read()).events, time.perf_counter()
                waited.extend(now - due[each.name] for each in events if each.HasField("bound"))

        calls, start = [asyncio.create_task(listen())], time.perf_counter() + 0.1
        for first in range(0, len(pods), pods_a_call):
            at, part = start + first / RATE, slice(first, first + pods_a_call)
            due |= {each["metadata"]["name"]: at for each in pods[part]}
            await asyncio.sleep(at - time.perf_counter())
            calls.append(scheduler.Apply(ApplyRequest(manifests=texts[part])))
        await asyncio.gather(*calls)
    return waited


def row(workload: str, pods_a_call: int) -> list[object]:
    rng = random.Random(1)
    with rig() as cluster:
        cluster.load(mixed_nodes(NODES, rng))
        pods, server = WORKLOADS[workload](RATE * SECONDS, rng), cluster.cluster.wait_ready().server
        found = [1000 * wait for wait in uvloop.run(waits(server, pods, pods_a_call))]
    cuts = statistics.quantiles(found, n=100)
    return [workload, RATE // pods_a_call, cuts[49], cuts[89], cuts[98], max(found)]


if __name__ == "__main__":
    # A collection in this process would count as the scheduler's delay.
    gc.disable()
    print_table(
        ["Pods", "Calls a second", "Median, ms", "90%", "99%", "Slowest"],
        (row(workload, pods_a_call) for workload in WORKLOADS for pods_a_call in (10, 50)),
    )
