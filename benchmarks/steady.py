"""From submission to binding, while pods of different sizes arrive at a steady rate."""

import asyncio
import gc
import json
import random
import statistics
import time

from benchmarks.generated import mixed_nodes, unlike_pods
from benchmarks.rig import print_table, rig
from moorage.client import AsyncClient, Bound

NODES, RATE, SECONDS, PODS_A_CALL = 5000, 1000, 30, 10


async def waits(server: str, pods: list[dict]) -> list[float]:
    """Each from when its call was due, so that a slow answer cannot hold back the load."""
    texts, due, waited = list(map(json.dumps, pods)), {}, []
    # A collection in this process would count as the scheduler's delay.
    gc.disable()
    async with AsyncClient(server) as client, asyncio.TaskGroup() as tasks:
        revision = (await client.list_objects("Namespace")).revision

        async def listen() -> None:
            async for event in client.watch(revision=revision):
                if isinstance(event.state, Bound):
                    waited.append(time.perf_counter() - due[event.name])
                    if len(waited) == len(pods):
                        return

        tasks.create_task(listen())
        start = time.perf_counter() + 0.1
        for first in range(0, len(pods), PODS_A_CALL):
            at, part = start + first / RATE, slice(first, first + PODS_A_CALL)
            due |= {pod["metadata"]["name"]: at for pod in pods[part]}
            await asyncio.sleep(at - time.perf_counter())
            tasks.create_task(client.apply(texts[part]))
    return waited


if __name__ == "__main__":
    rng = random.Random(1)
    with rig() as cluster:
        cluster.load(mixed_nodes(NODES, rng))
        pods = unlike_pods(RATE * SECONDS, rng, most_millicores=1000)
        found = [
            1000 * wait for wait in asyncio.run(waits(cluster.cluster.wait_ready().server, pods))
        ]
    cuts = statistics.quantiles(found, n=100)
    print_table(
        ["Pods/s", "Median, ms", "90%", "99%", "Slowest"],
        [[RATE, cuts[49], cuts[89], cuts[98], max(found)]],
    )
