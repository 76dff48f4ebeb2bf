"""How soon the room of a pod that finishes goes to a parked one, and whether to the right one."""

import asyncio
import gc
import random
import statistics
import sys
import time

import grpc
import uvloop

from benchmarks.generated import Manifest, node, pod
from benchmarks.rig import print_table, rig
from moorage.v1.scheduler_pb2 import FinishRequest, WatchRequest
from moorage.v1.scheduler_pb2_grpc import SchedulerStub

NODES, SLOTS, PARKED = 5000, 4, 10_000
RATE, SECONDS = 200, 20


def full_cluster() -> list[Manifest]:
    running = [pod(f"running-{at}-{slot}", 4000) for at in range(NODES) for slot in range(SLOTS)]
    for index, each in enumerate(running):
        each["spec"] |= {"nodeName": f"node-{index // SLOTS}", "priority": 100}
    return [*(node(f"node-{at}", 4 * SLOTS) for at in range(NODES)), *running]


def waiting_pods(rng: random.Random) -> list[Manifest]:
    """No two are alike, none has a victim, and any of them fits into any one slot."""
    pods = [pod(f"waiting-{i}", rng.randint(2100, 4000), 64 + i) for i in range(PARKED)]
    for each in pods:
        each["spec"]["priority"] = rng.randrange(5)
    return pods


async def refill(server: str, nodes: list[int]) -> tuple[list[float], list[str]]:
    """Each slot's time from when its pod was due to finish, and the pods as they were bound."""
    due, waited, bound = {}, [], []
    async with grpc.aio.insecure_channel(server) as channel:
        scheduler = SchedulerStub(channel)
        watch = scheduler.Watch(WatchRequest())
        await watch.read()

        async def listen() -> None:
            while len(bound) < len(nodes):
                events, now = (await watch.read()).events, time.perf_counter()
                for event in (each for each in events if each.HasField("bound")):
                    waited.append(now - due[event.bound.node])
                    bound.append(event.name)

        calls, start = [asyncio.create_task(listen())], time.perf_counter() + 0.1
        for turn, at in enumerate(nodes):
            due[f"node-{at}"] = start + turn / RATE
            await asyncio.sleep(due[f"node-{at}"] - time.perf_counter())
            calls.append(scheduler.Finish(FinishRequest(name=f"running-{at}-0")))
        await asyncio.gather(*calls)
    return waited, bound


def main() -> None:
    rng = random.Random(1)
    pods, nodes = waiting_pods(rng), rng.sample(range(NODES), RATE * SECONDS)
    with rig() as cluster:
        cluster.client.apply(full_cluster())
        cluster.place(pods, may_fail=True)
        waited, bound = uvloop.run(refill(cluster.cluster.wait_ready().server, nodes))
    in_line = sorted(pods, key=lambda each: -each["spec"]["priority"])
    if bound != [each["metadata"]["name"] for each in in_line[: len(bound)]]:
        sys.exit("The pods were not bound in the order of their priority and age.")
    cuts = statistics.quantiles([1000 * wait for wait in waited], n=100)
    row = [len(bound), cuts[49], cuts[89], cuts[98], 1000 * max(waited)]
    print_table(["Slots filled", "Median, ms", "90%", "99%", "Slowest"], [row])


if __name__ == "__main__":
    # A collection in this process would count as the scheduler's delay.
    gc.disable()
    main()
