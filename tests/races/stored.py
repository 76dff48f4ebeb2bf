"""What the store holds at one moment, read without the leader's help."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import lru_cache

from moorage.objects.gangs import GROUP_LABEL, GROUP_SIZE_ANNOTATION, POD_GROUP_LABEL, QUEUE_LABEL
from moorage.objects.run_times import BACKFILL_ANNOTATION, LIMIT_LABEL
from moorage.objects.scalars import seconds_of
from moorage.objects.topology import REQUIRED
from moorage.store import keys, records
from moorage.store.keys import PodQueue
from tests.support.invariants import TABLES, check_tables

_KINDS = (
    "Node",
    "Job",
    "ClusterQueue",
    "HeldRoom",
    "PodGroup",
    "Workload",
    "PersistentVolume",
    "PersistentVolumeClaim",
    "PodDisruptionBudget",
    "ResourceSlice",
)


@dataclass
class Pod:
    manifest: dict
    record: records.PodRecord
    binding: records.Binding | None
    history: records.History
    place: object
    """Its queue, "bound" or "finished"."""
    node: str | None
    """Where it holds room."""

    def __post_init__(self):
        metadata, spec = self.manifest["metadata"], self.manifest["spec"]
        self.key, self.labels, self.priority = self.record.key, metadata["labels"], spec["priority"]
        self.cpu = int(spec["containers"][0]["resources"]["requests"]["cpu"])
        self.rank = -self.priority, self.record.ticket
        self.claim = next((v["name"] for v in spec.get("volumes", ())), None)
        self.rule = next(iter(spec.get("affinity", ())), None)
        claims, annotations = spec.get("resourceClaims", ()), metadata.get("annotations", {})
        self.gpus = sum(int(each["resourceClaimTemplateName"]) for each in claims)
        held = self.binding.devices if self.node else ()
        self.devices = [(x.pool, x.device) for each in held for x in each.result.devices.results]
        self.wants_a_zone = REQUIRED in annotations
        self.gang = self.labels.get("gang")
        self.queue = self.labels.get(QUEUE_LABEL)
        self.size = int(metadata.get("annotations", {}).get(GROUP_SIZE_ANNOTATION, 1))
        self.deadline = spec.get("activeDeadlineSeconds")
        self.is_victim = bool(self.binding and self.binding.is_victim)
        self.is_waiting = self.place not in ("bound", "finished") and not self.node


class Stored:
    """A gang's pods have the label `gang`, and so has a pod that is in a queue by itself."""

    def __init__(self, tables, backing_off, now):
        self.now = now
        self.backing_off = backing_off
        """The one fact from the leader: a gang's backoff outlasts pods that are made again."""
        queued = [tables[queue.key] for queue in PodQueue]
        places, held = check_tables(*(tables[name] for name in TABLES), *queued)
        self.pods = {
            key: _pod(*(tables[name].get(key) for name in TABLES), place, held.get(key))
            for key, place in places.items()
        }
        self.objects = {
            kind: {
                key.rpartition("/")[2]: _object(each)
                for key, each in tables[keys.objects(kind)].items()
            }
            for kind in _KINDS
        }
        self.nodes = self.objects["Node"]
        self.assumptions = len(tables[keys.ASSUMPTIONS])

    def gangs(self):
        gangs = defaultdict(list)
        for pod in self.pods.values():
            if pod.gang and not pod.is_victim:
                gangs[pod.gang].append(pod)
        return gangs

    def minimum(self, name, pods):
        if POD_GROUP_LABEL in pods[0].labels:
            return self.objects["PodGroup"][name]["spec"]["minMember"]
        if name in self.objects["Job"]:
            return self.objects["Job"][name]["spec"]["parallelism"]
        return pods[0].size if GROUP_LABEL in pods[0].labels else 1

    def admissions(self):
        """By gang: its ClusterQueue, its flavor, and the CPUs that it holds quota for."""
        found = {}
        for name, workload in self.objects["Workload"].items():
            status = workload.get("status", {})
            is_over = any(each["type"] == "Finished" for each in status.get("conditions", ()))
            if (admission := status.get("admission")) and not is_over:
                (assignment,) = admission["podSetAssignments"]
                given_back = sum(each["count"] for each in status.get("reclaimablePods", ()))
                each = int(assignment["resourceUsage"]["cpu"]) // assignment["count"]
                cpus = each * (assignment["count"] - given_back)
                gang = _gang_of(name)
                assert gang not in found, f"{gang} is admitted twice"
                found[gang] = admission["clusterQueue"], assignment["flavors"]["cpu"], cpus
        return found

    def workloads(self):
        """By gang."""
        return {_gang_of(name): each for name, each in self.objects["Workload"].items()}

    def backfill(self, queue):
        annotations = self.objects["ClusterQueue"][queue]["metadata"].get("annotations", {})
        return annotations.get(BACKFILL_ANNOTATION)

    def holds(self):
        """Their specs, by the name of the gang or pod."""
        specs = (each["spec"] for each in self.objects["HeldRoom"].values())
        return {spec["unit"].rpartition("/")[2]: spec for spec in specs}

    def holds_against(self, pod):
        """Those whose room a pod may not have, if it starts now."""
        holds = self.holds()
        if holds and self._replaces_a_lost_member(pod):
            return []
        own = holds.get(pod.gang or pod.key.partition("/")[2])
        end = self._latest_end(pod) if holds else None
        return [
            hold
            for hold in holds.values()
            if pod.priority <= hold.get("priority", 0)
            and not (own and _rank(own) <= _rank(hold))
            and not (end and end <= _expected_start(hold))
        ]

    def _latest_end(self, pod):
        """When a pod that starts now must be gone. A job's limit counts from its admission."""
        limit = pod.deadline
        if workload := pod.queue and self.workloads().get(pod.gang):
            if pod.gang in self.admissions():
                return expiry(workload) and int(expiry(workload))
            limit = time_left(workload)
        elif pod.queue:
            # Its Workload is made in the step that admits it.
            job = self.objects["Job"].get(pod.gang)
            limit = int((job["metadata"]["labels"] if job else pod.labels).get(LIMIT_LABEL, 0))
        return limit and int(self.now) + limit

    def _replaces_a_lost_member(self, pod):
        pods = self.gangs()[pod.gang] if pod.gang else ()
        if not (running := sum(bool(each.node) and not each.is_victim for each in pods)):
            return False
        if any(each.record.finished == "Succeeded" for each in pods):
            return False
        ahead = sum(each.is_waiting and each.record.ticket < pod.record.ticket for each in pods)
        return running + ahead < self.minimum(pod.gang, pods)

    def quota_in_use(self):
        used = Counter()
        for queue, flavor, cpus in self.admissions().values():
            used[queue, flavor] += cpus
        return used

    def cpus(self, node):
        return int(self.nodes[node]["status"]["allocatable"]["cpu"])

    def devices(self, node):
        """A pool is named after its node."""
        spec = self.objects["ResourceSlice"].get(node, {}).get("spec", {})
        return {(node, each["name"]) for each in spec.get("devices", ())}

    def label(self, node, key):
        return self.nodes[node]["metadata"]["labels"][key]


def time_left(workload):
    """Of its limit, at its admission."""
    limit = workload["spec"].get("maximumExecutionTimeSeconds")
    used = workload.get("status", {}).get("accumulatedPastExecutionTimeSeconds", 0)
    return limit and max(limit - used, 1)


def expiry(workload):
    """When an admitted Workload reaches its limit."""
    conditions, left = workload["status"]["conditions"], time_left(workload)
    (since,) = (each["lastTransitionTime"] for each in conditions if each["type"] == "Admitted")
    return left and seconds_of(since) + left


def _gang_of(workload):
    return workload.split("-")[1] if workload.startswith(("job-", "pod-")) else workload


def _rank(hold):
    return -hold.get("priority", 0), hold["order"]


def _expected_start(hold):
    return seconds_of(hold["expectedStart"]) if hold.get("expectedStart") else 0


@lru_cache(maxsize=1024)
def _pod(manifest, record, binding, history, place, node):
    return Pod(
        json.loads(manifest),
        records.decode_record(record),
        binding and records.decode_binding(binding),
        records.decode_history(history) if history else records.History(),
        place,
        node,
    )


@lru_cache(maxsize=1024)
def _object(stored):
    return json.loads(bytes(records.decode_stored(stored).manifest))
