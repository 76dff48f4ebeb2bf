"""The nodes and quotas of a chaos run, and the units of work that its users ask for."""

from dataclasses import dataclass

from moorage.client import Reference
from tests.support import gangs
from tests.support import manifests as m

ARENA = "arena"
"""A node that only the units which ask for it may use."""
NODES = {f"n{number}": 8 for number in range(12)} | {ARENA: 8}

NOMINAL, BORROWING = 16, 8
QUEUES = ("red", "blue")


def cluster():
    yield gangs.flavor()
    for name, cpu in NODES.items():
        yield m.node(name, cpu, taints=[m.taint(ARENA)] if name == ARENA else [])
    preemption = {"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "Any"}
    for name in QUEUES:
        queue, local = gangs.queue(NOMINAL, name, cohortName="all", preemption=preemption)
        [quota] = queue["spec"]["resourceGroups"][0]["flavors"][0]["resources"]
        quota["borrowingLimit"] = str(BORROWING)
        yield from (queue, local)


@dataclass
class Unit:
    """A pod, a gang of pods, a Job or a Service. Its pods' names are its own, a dash and more."""

    name: str
    kind: str = "Pod"
    size: int = 1
    cpu: int = 0
    """Of each pod."""
    priority: int = 0
    queue: str | None = None
    in_arena: bool = False
    is_acknowledged: bool = False
    is_retired: bool = False
    """Whether its deletion has been asked for."""

    @classmethod
    def drawn(cls, name, random):
        cpu, priority = random.randint(1, 4), random.choice([0, 0, 0, 10, 20])
        size, queue = random.randint(2, 4), random.choice(QUEUES)
        return random.choice(
            [
                *[cls(name, "Pod", 1, cpu, priority)] * 4,
                cls(name, "Pod", size, cpu, priority),
                cls(name, "Pod", size, cpu, priority, queue),
                cls(name, "Job", size, cpu, priority, queue),
                cls(name, "Service", 0),
            ]
        )

    @property
    def nodes(self):
        return [name for name in NODES if (name == ARENA) == self.in_arena]

    def manifests(self):
        name, size, cpu = self.name, self.size, self.cpu
        if self.kind == "Service":
            return [m.service(name, {"app": name})]
        if self.kind == "Job":
            return [gangs.job(name, size, cpu, queue=self.queue, priority=self.priority)]
        spec = {"priority": self.priority}
        if self.in_arena:
            spec |= {"nodeSelector": {m.HOSTNAME: ARENA}, "tolerations": [m.toleration(ARENA)]}
        if size == 1:
            return [m.pod(f"{name}-0", cpu, **spec)]
        return [
            gangs.group_pod(f"{name}-{number}", name, size, cpu, queue=self.queue, **spec)
            for number in range(size)
        ]

    def references(self):
        return [Reference(self.kind, each["metadata"]["name"]) for each in self.manifests()]
