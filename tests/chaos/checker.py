"""Holds what the clients were told against the promises. It knows nothing else of the cluster."""

from collections import Counter, defaultdict

from moorage.client import Bound, Deleted, Evicted
from tests.chaos.world import BACKFILLS, BORROWING, GPUS, NODES, NOMINAL, QUEUES, RACKS, SHORT


class Violation(AssertionError):
    pass


def require(condition, broken_promise):
    if not condition:
        raise Violation(broken_promise)


def _is_of(hold, unit):
    return hold["unit"].rpartition("/")[2].partition("-")[0] == unit.name


class Checker:
    def __init__(self, is_timed=False):
        self._is_timed = is_timed
        self.units = {}
        self.pods = defaultdict(dict)
        """By unit and then by UID: the node of each pod that exists, or None."""
        self.counts = Counter()
        self._acknowledged = {}
        self._heard_of = set()
        self._ever_bound = set()

    def add(self, unit):
        """Before it is applied."""
        self.units[unit.name] = unit

    def acknowledge(self, unit, applied):
        unit.is_acknowledged = True
        self.counts["objects acknowledged"] += len(applied)
        self._acknowledged |= {each.uid: each.name for each in applied if each.kind == "Pod"}

    def hear(self, events):
        """The events of one revision, after which every limit must hold."""
        for event in events:
            self._follow(event)
        for node, used in self._on_nodes().items():
            require(used <= NODES[node], f"node {node} is overfilled: {used} of {NODES[node]} CPUs")
        for node, used in self._on_nodes("has_gpu").items():
            require(used <= GPUS, f"node {node} has given {used} of {GPUS} devices")
        for queue in QUEUES:
            require(self._quota_left(queue) >= 0, f"the quota of {queue} is overfilled")
        for name in self.pods:
            unit = self.units[name]
            bound = self.bound(unit)
            is_whole = bound in (0, unit.size) or unit.is_retired
            require(is_whole, f"gang {name} is partial: {bound} of {unit.size} pods are bound")
            racks = {RACKS[node] for node in self.pods[name].values() if node and unit.in_one_rack}
            require(len(racks) <= 1, f"gang {name} is in {len(racks)} racks")
        self.counts["revisions checked"] += 1

    def bound(self, unit):
        return sum(map(bool, self.pods.get(unit.name, {}).values()))

    def waiting(self):
        """The units that have pods, or should have, and none of them on a node."""
        return [
            unit
            for unit in self.units.values()
            if not (unit.is_retired or self.bound(unit))
            and (unit.name in self.pods or unit.kind == "Job")
        ]

    def _fits(self, unit, holds):
        """Beside all that is held for others, unless it has a higher priority."""
        cpus, gpus, quota, seats = self._on_nodes(), self._on_nodes("has_gpu"), 0, Counter()
        for hold in holds:
            if not _is_of(hold, unit) and unit.priority <= hold.get("priority", 0):
                quota += sum(int(each["amount"]) for each in hold.get("quota", ()))
                for node in hold["nodes"]:
                    cpus[node["name"]] += int(node["requests"]["cpu"])
                    gpus[node["name"]] += GPUS * node.get("devices", False)
        for node in unit.nodes if unit.cpu else ():
            pods = (NODES[node] - cpus[node]) // unit.cpu
            pods = min(pods, GPUS - gpus[node]) if unit.has_gpu else pods
            seats[RACKS[node] if unit.in_one_rack else ""] += max(pods, 0)
        has_quota = not unit.queue or self._quota_left(unit.queue) >= quota + unit.size * unit.cpu
        return has_quota and (not unit.cpu or max(seats.values()) >= unit.size)

    def _may_be_behind(self, unit, waiting):
        """The head of the queue that backfills keeps quota from that queue and from borrowers."""
        heads = [each for each in waiting if each.queue == BACKFILLS and each is not unit]
        if unit.queue == BACKFILLS:
            heads = [each for each in heads if each.priority >= unit.priority]
        return self._is_timed and unit.queue and heads

    def _has_passed_a_head(self, unit):
        """In the queue that backfills, only backfill starts a unit before a higher priority."""
        return unit.queue == BACKFILLS and any(
            each.queue == BACKFILLS and each.priority > unit.priority and each.name in self.pods
            for each in self.waiting()
        )

    def check_at_rest(self, listed):
        """Takes the stored pods, Jobs, Services and held rooms, by kind."""
        for uid in self._acknowledged.keys() - self._heard_of:
            raise Violation(f"pod {self._acknowledged[uid]} was acknowledged, and is lost")
        stored = {pod["metadata"]["uid"]: pod["spec"].get("nodeName") for pod in listed["Pod"]}
        for name, pods in self.pods.items():
            for uid, node in pods.items():
                require(uid in stored, f"a pod of {name} is lost")
                require(stored.pop(uid) == node, f"a pod of {name} is not where it was said to be")
        require(not stored, f"the watch told nothing of {len(stored)} stored pods")
        names = {each["metadata"]["name"] for each in listed["Job"] + listed["Service"]}
        for unit in self.units.values():
            if unit.kind != "Pod" and unit.is_acknowledged and not unit.is_retired:
                require(unit.name in names, f"{unit.kind} {unit.name} is lost")
        for name in self.pods:
            require(not self.units[name].is_retired, f"{name} was deleted, and still has pods")
        holds, waiting = [each["spec"] for each in listed.get("HeldRoom", ())], self.waiting()
        for hold in holds:
            require(any(_is_of(hold, unit) for unit in waiting), f"{hold['unit']} holds in vain")
        for unit in waiting:
            is_due = self._fits(unit, holds) and not self._may_be_behind(unit, waiting)
            require(not is_due, f"{unit} fits, and is not bound")

    def _follow(self, event):
        unit, uid, state = self.units[event.name.partition("-")[0]], event.uid, event.state
        pods = self.pods[unit.name]
        require(uid in pods or uid not in self._heard_of, f"pod {event.name} is back from the dead")
        self._heard_of.add(uid)
        if isinstance(state, Deleted | Evicted):
            is_over = unit.limit == SHORT and uid in self._ever_bound
            is_explained = unit.is_retired or is_over or isinstance(state, Evicted)
            require(is_explained, f"pod {event.name} is lost: nobody asked to delete it")
            self.counts["pods preempted"] += isinstance(state, Evicted)
            pods.pop(uid, None)
            if not pods:
                del self.pods[unit.name]
        elif isinstance(state, Bound):
            require(uid not in self._ever_bound, f"pod {event.name} is bound twice")
            self._ever_bound.add(uid)
            pods[uid] = state.node
            if self._is_timed:
                self.counts["pods bound with a device"] += unit.has_gpu
                self.counts["pods bound in one rack"] += unit.in_one_rack
                self.counts["pods bound behind a waiting head"] += self._has_passed_a_head(unit)
            self.counts["pods bound"] += 1
            self.counts["of them in gangs"] += unit.size > 1
            self.counts["of those under quota"] += bool(unit.queue)
        else:
            require(uid not in self._ever_bound, f"pod {event.name} has lost its node")
            pods[uid] = None

    def _on_nodes(self, field="cpu"):
        used = Counter()
        for name, pods in self.pods.items():
            for node in filter(None, pods.values()):
                used[node] += getattr(self.units[name], field)
        return used

    def _quota_left(self, queue):
        used = Counter()
        for unit in map(self.units.get, self.pods):
            if unit.queue:
                used[unit.queue] += unit.cpu * self.bound(unit)
        return min(NOMINAL + BORROWING - used[queue], NOMINAL * len(QUEUES) - used.total())
