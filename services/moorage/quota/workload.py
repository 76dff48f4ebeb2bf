"""What asks for quota, what is decided about it, and how the nodes get a say."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from msgspec import Struct, field

from moorage.objects.rules import NodeAffinity, Toleration
from moorage.quota.amounts import Amounts

Flavors = dict[str, dict[str, str]]
"""By pod set, then by resource."""


class PodSet(Struct, frozen=True, gc=False):
    name: str
    count: int
    requests: dict[str, int]
    """Of one pod, without those that are 0."""
    tolerations: tuple[Toleration, ...] = ()
    node_selector: dict[str, str] = field(default_factory=dict)
    node_affinity: NodeAffinity | None = None


class Admission(NamedTuple):
    queue: str
    """The ClusterQueue."""
    flavors: Flavors
    usage: Amounts
    time: int = 0
    """In microseconds. Among victims of one priority, the latest goes first."""


@dataclass(eq=False, slots=True)
class Workload:
    """Once `Quota` has one, only `Quota` changes it. To change it yourself, put a new one."""

    key: str
    """Unique among all workloads: `namespace/name` for a Workload object."""
    namespace: str
    queue_name: str
    """The LocalQueue."""
    pod_sets: tuple[PodSet, ...]
    age: tuple[str, int]
    """The creation timestamp, and the store's sequence number."""
    priority: int = 0
    priority_class: str = ""
    """A WorkloadPriorityClass. While that exists, `priority` follows its value."""
    has_pods: bool = False
    """Whether it needs room on nodes as well as quota."""
    active: bool = True
    """An inactive workload is evicted, and does not wait."""
    held_back: str = ""
    """Why it cannot be admitted whatever the quota. It waits without blocking others."""
    admission: Admission | None = None

    @property
    def rank(self) -> tuple[int, tuple[str, int], str]:
        """The lower goes first."""
        return -self.priority, self.age, self.key

    @property
    def held(self) -> Admission:
        assert self.admission is not None
        return self.admission


class Evict(NamedTuple):
    workload: Workload
    admission: Admission
    """What it held."""
    reason: str
    """Kueue's: Preempted, Deactivated, ClusterQueueStopped or LocalQueueStopped."""
    message: str


class Admit(NamedTuple):
    workload: Workload
    admission: Admission
    victims: tuple[Evict, ...] = ()


Decision = Admit | Evict


class Room(Protocol):
    """The nodes. They hear only of decisions that concern a workload with pods."""

    def fits(self, workload: Workload, flavors: Flavors, victims: Sequence[Workload]) -> bool:
        """Whether its pods fit on its flavors' nodes once the victims are gone. Changes nothing."""

    def take(self, decision: Decision) -> bool:
        """Makes later answers count this decision, which is about to be made.

        False, with nothing changed, for an admission whose room an earlier one has since taken.
        """

    def undo(self, decision: Decision) -> None:
        """Reverses the latest `take` that has not been undone."""


class Boundless:
    """Room for everything, so that quota alone decides."""

    def fits(self, workload: Workload, flavors: Flavors, victims: Sequence[Workload]) -> bool:
        return True

    def take(self, decision: Decision) -> bool:
        return True

    def undo(self, decision: Decision) -> None:
        pass
