"""Manifests of gangs and of the queues that they wait in, and what a cluster makes of them."""

from collections import Counter

from moorage.objects.gangs import GROUP_LABEL, GROUP_SIZE_ANNOTATION, POD_GROUP_LABEL, QUEUE_LABEL
from tests.support import manifests as m


def nodes(count, cpu=4, prefix="n", **fields):
    return [m.node(f"{prefix}{number}", cpu, **fields) for number in range(count)]


def pod_group(name, size, cpu=4, *, pods=None, labels=None, **fields):
    """A PodGroup, and that many pods unless `pods` says otherwise."""
    group = m.manifest("PodGroup", name, namespace="default", spec={"minMember": size})
    labels = {POD_GROUP_LABEL: name} | (labels or {})
    count = size if pods is None else pods
    return [group, *(m.pod(f"{name}-{i}", cpu, labels=labels, **fields) for i in range(count))]


def group_pod(name, group, size, cpu=4, *, queue=None, **fields):
    """A pod of one of Kueue's pod groups."""
    labels = {GROUP_LABEL: group} | ({QUEUE_LABEL: queue} if queue else {})
    return m.pod(name, cpu, labels=labels, annotations={GROUP_SIZE_ANNOTATION: str(size)}, **fields)


def queued(manifest, queue="q", **labels):
    metadata = manifest["metadata"]
    labels = metadata.get("labels", {}) | {QUEUE_LABEL: queue} | labels
    return manifest | {"metadata": metadata | {"labels": labels}}


def job(name, pods, cpu=4, *, queue="q", priority=0, **spec):
    spec = {"parallelism": pods, "completions": pods, "suspend": True} | spec
    return queued(m.controller("Job", name, cpu, pod_spec={"priority": priority}, **spec), queue)


def flavor(name="any", **spec):
    return m.manifest("ResourceFlavor", name, spec=spec)


def quota_of(amounts, resource="cpu"):
    """`resourceGroups` with this much of one resource, by flavor."""
    flavors = [
        {"name": name, "resources": [{"name": resource, "nominalQuota": str(amount)}]}
        for name, amount in amounts.items()
    ]
    return [{"coveredResources": [resource], "flavors": flavors}]


def queue(amounts, name="q", *, resource="cpu", **spec):
    """A ClusterQueue and its LocalQueue. A number stands for that much of the flavor "any"."""
    groups = quota_of(amounts if isinstance(amounts, dict) else {"any": amounts}, resource)
    spec = {"namespaceSelector": {}, "resourceGroups": groups} | spec
    return [
        m.manifest("ClusterQueue", name, spec=spec),
        m.manifest("LocalQueue", name, namespace="default", spec={"clusterQueue": name}),
    ]


async def bound(cluster):
    """Once it has settled: how many pods are on nodes, by the first word of their names."""
    placements = await cluster.placements()
    return dict(Counter(name.partition("-")[0] for name, node in placements.items() if node))


async def workloads(cluster):
    await cluster.settled()
    listed = (await cluster.client.list_objects("Workload")).objects
    return {workload["metadata"]["name"]: workload for workload in listed}


async def reserved(cluster, queue="q"):
    await cluster.settled()
    return await cluster.metric("kueue_cluster_queue_resource_reservation", cluster_queue=queue)


async def message(cluster, pod):
    await cluster.settled()
    return (await cluster.pods())[pod]["status"]["conditions"][0]["message"]


async def finish(cluster, *names, phase="Succeeded"):
    pods = await cluster.pods()
    await cluster.apply(*(pods[name] | {"status": {"phase": phase}} for name in names))


async def restart(cluster):
    await cluster.settled()
    await cluster.stop(cluster.leading)
    await cluster.start("coordinator")
    await cluster.settled()
