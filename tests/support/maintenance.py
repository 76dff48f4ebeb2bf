"""The Maintenance API of a whole cluster, and a cluster with some of everything in it."""

import json

import grpc

from moorage.v1 import maintenance_pb2 as pb
from moorage.v1.maintenance_pb2_grpc import MaintenanceStub
from tests.support import churn, gangs, volumes
from tests.support import manifests as m
from tests.support.cluster import until


def channel_to(cluster):
    return grpc.aio.insecure_channel(cluster.address, [("grpc.enable_http_proxy", 0)])


async def status(cluster):
    for running in cluster.services("queue"):
        running.host.heartbeat.beat_now()
    async with channel_to(cluster) as channel:
        return await MaintenanceStub(channel).GetStatus(pb.GetStatusRequest())


async def status_with(cluster, *states):
    """Waits until the services are in these states, given as "role state"."""

    async def matching():
        found = await status(cluster)
        shown = sorted(f"{service.role} {service.state}" for service in found.services)
        return shown == sorted(states) and found

    return await until(matching, states)


async def caught_up(cluster, *states):
    """As `status_with`, and until every copy has read the whole log. Idle workers lag a moment."""

    async def without_lag():
        found = await status_with(cluster, *states)
        return not any(service.lag for service in found.services) and found

    return await until(without_lag, "every copy to catch up")


async def check(cluster):
    async with channel_to(cluster) as channel:
        return [step async for step in MaintenanceStub(channel).Check(pb.CheckRequest())]


async def findings(cluster, role=""):
    """Each as "role: finding"."""
    steps = [step for step in await check(cluster) if step.part.startswith(role)]
    assert steps
    assert [step.incomplete for step in steps if step.incomplete] == []
    return {f"{step.part.split()[0]}: {each}" for step in steps for each in step.findings}


async def export(cluster):
    async with channel_to(cluster) as channel:
        stream = MaintenanceStub(channel).Export(pb.ExportRequest())
        return [json.loads(text) async for response in stream for text in response.manifests]


async def fill(cluster):
    """Pods that are bound, finished and waiting in each way, with their queues and volumes."""
    await cluster.schedule(
        churn.configuration("some"),
        *churn.lasting_objects(churn.REPLICAS),
        *churn.objects_of_round("some", churn.REPLICAS),
        volumes.volume("matched", "2Gi", storageClassName="local"),
        m.claim("matched", "2Gi", storageClassName="local"),
        volumes.user("matched", "matched"),
        gangs.job("part-done", 3, "10m", queue="some"),
        m.controller("Job", "done", "10m"),
        m.pod("cancelled", 1000),
    )
    # Against the order of their names, which no export must fall back on.
    await cluster.schedule(*(m.pod(f"large-{number}", 100) for number in (3, 1, 2)))
    await cluster.schedule(gangs.job("wait-b", 1, 1, queue="some"))
    await cluster.schedule(gangs.job("wait-a", 1, 1, queue="some"))
    pods = await cluster.pods()
    for prefix in ("part-done", "done", "cancelled"):
        await cluster.client.finish(min(name for name in pods if name.startswith(prefix)))
    await cluster.settled()
