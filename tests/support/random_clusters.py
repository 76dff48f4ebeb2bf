"""Seeded random clusters, and rounds of changes and pods for them.

Each cluster uses a random few of the features, since with all at once hardly a pod would fit.
Values come from short lists, so that ties, full nodes and matching selectors are common.
"""

import random
from itertools import count
from typing import NamedTuple

from moorage.objects.rules import PREFERRED, REQUIRED
from tests.support import manifests as m
from tests.support.manifests import GPU, HOSTNAME, ZONE

RACK = "example.com/rack"
SAMPLED = "sampled"

FEATURES = (
    "taints",
    "images",
    "ports",
    "node affinity",
    "named nodes",
    "gpus",
    "containers",
    "spread",
    "default spread",
    "pod affinity",
    "namespaces",
    "missing labels",
    "priorities",
    "budgets",
    "profiles",
    "churn",
)
RARE_FEATURES = ("shared hostnames", "huge amounts")

_APPS = ("web", "db", "cache")
_IMAGES = {"web:1": 900_000_000, "db:latest": 400_000_000, "example.com:5000/job:2": 2_500_000_000}
_NAMESPACES = ("default", "blue", "green")
_EFFECTS = ("NoSchedule", "PreferNoSchedule", "PreferNoSchedule", "NoExecute")
_SCORERS = (
    "TaintToleration",
    "NodeAffinity",
    "NodeResourcesFit",
    "PodTopologySpread",
    "InterPodAffinity",
    "NodeResourcesBalancedAllocation",
    "ImageLocality",
)


class Round(NamedTuple):
    deleted: list[tuple[str, str]]
    applied: list[dict]
    waiting: list[dict]


class Scenario(NamedTuple):
    features: frozenset[str]
    config: dict
    rounds: list[Round]


def random_scenario(seed, *, with_sampling=False, nodes=None):
    """With sampling, some pods name the profile SAMPLED, which looks at only a few nodes."""
    return _Generator(seed, with_sampling).scenario(nodes)


class _Generator(random.Random):
    def __init__(self, seed, with_sampling):
        super().__init__(seed)
        share = self.choice([0.2, 0.4, 0.7])
        self.features = frozenset(
            [feature for feature in FEATURES if self.chance(share)]
            + [feature for feature in RARE_FEATURES if self.chance(0.12)]
        )
        if "shared hostnames" in self.features:
            # Other features would split the classes, and so hide one that is too wide.
            rule = self.choice(["pod affinity", "spread"])
            self.features = self.features & {"churn", "budgets"} | {"shared hostnames", rule}
        if "budgets" in self.features:
            self.features |= {"priorities"}
        self.keys = self.choice([[HOSTNAME, ZONE, RACK]] * 2 + [[HOSTNAME], [ZONE]])
        if self.has("shared hostnames", 0.7):
            self.keys = [HOSTNAME]
        self.profiles = ["default-scheduler"] + ["second", "third"] * self.has("profiles")
        self.profiles += [SAMPLED] * with_sampling
        self.namespaces = _NAMESPACES if self.has("namespaces") else _NAMESPACES[:1]
        # Just below and above where doubles stop being exact for percentages.
        huge = self.choice([10**13 + 1, 9 * 10**13 + 7, 2 * 10**15 + 3])
        self.memory_unit = huge if self.has("huge amounts") else 2**30
        self.sizes = [(self.choice([2, 4, 8, 32]), self.choice([4, 16, 64])) for _ in range(3)]
        if self.has("priorities", 0.7):
            self.sizes = [(2, 16), (3, 16), (2, 8)]
        del self.sizes[self.randint(1, 3) :]
        self.node_names, self.pod_keys, self.numbers = [], [], count()

    def chance(self, probability):
        return self.random() < probability

    def has(self, feature, probability=1):
        return feature in self.features and self.chance(probability)

    def some(self, make, most):
        return [make() for _ in range(self.randint(1, most))]

    def subset(self, items, most):
        return self.sample(list(items), min(len(items), self.randint(1, most)))

    def scenario(self, node_count):
        config = {"profiles": [self.profile(name) for name in self.profiles]}
        counts = [4, 6, 10, 15, 24] if self.has("priorities", 0.7) else [2, 10, 15, 24, 40, 60]
        nodes = self.new_nodes(node_count or self.choice(counts))
        templates = self.some(self.template, 8)
        # Without running pods, every term first appears in a batch.
        number = min(self.randint(0, 5 * len(nodes)), 50) if self.chance(0.7) else 0
        running = self.running(templates, number)
        rounds = [Round([], nodes + self.objects() + running, self.waiting(templates))]
        for _ in range(self.randint(1, 3) if self.has("churn") else 0):
            templates.append(self.template())
            rounds.append(Round(*self.changes(templates), self.waiting(templates)))
        return Scenario(self.features, config, rounds)

    def changes(self, templates):
        deleted = [("Pod", key) for key in self.subset(self.pod_keys, 15)]
        applied = self.objects() if self.chance(0.5) else []
        if self.chance(0.3):
            kind = self.choice(["Service", "ReplicaSet", "PodDisruptionBudget"])
            deleted += [(kind, f"default/{self.choice(_APPS)}"), ("Namespace", "blue")]
        if self.chance(0.5):
            deleted += [("Node", name) for name in self.subset(self.node_names, 4)]
        if self.chance(0.5):
            applied += [self.node(name) for name in self.subset(self.node_names, 4)]
        if self.chance(0.4):
            applied += self.new_nodes(self.randint(1, 12))
        if self.chance(0.5):
            applied += self.running(templates, 3)
            # These take the place of a pod of the same name, wherever it is.
            for key in self.subset(self.pod_keys, 3):
                namespace, name = key.split("/")
                fields = self.choice(templates) | {"namespace": namespace}
                applied.append(m.pod(name, node=self.choice(self.node_names), **fields))
        return deleted, applied

    def profile(self, name):
        args = {}
        if self.has("profiles", 0.7):
            args["NodeResourcesFit"] = self.fit_arguments()
        if self.has("profiles", 0.3):
            names = ("cpu", "memory", GPU)
            args["NodeResourcesBalancedAllocation"] = {"resources": [{"name": n} for n in names]}
        if self.has("profiles", 0.3) and self.has("node affinity"):
            args["NodeAffinity"] = {"addedAffinity": self.node_affinity(may_name=False)}
        if self.has("profiles", 0.4):
            args["InterPodAffinity"] = {
                "hardPodAffinityWeight": self.choice([0, 1, 60]),
                "ignorePreferredTermsOfExistingPods": self.chance(0.4),
            }
        if self.has("default spread", 0.4):
            rules = [rule | {"labelSelector": None} for rule in self.constraints("web", keys=False)]
            args["PodTopologySpread"] = {"defaultingType": "List", "defaultConstraints": rules}
        if self.has("budgets", 0.4):
            args["DefaultPreemption"] = {"neverBreakDisruptionBudgets": True}
        profile = {
            "schedulerName": name,
            "pluginConfig": [{"name": plugin, "args": given} for plugin, given in args.items()],
        }
        if self.has("profiles", 0.6):
            profile["plugins"] = self.plugin_sets()
        return profile | ({"numFeasibleNodesToFind": self.randint(1, 5)} if name == SAMPLED else {})

    def plugin_sets(self):
        off, *reweighted = self.subset(_SCORERS, 4)
        enabled = [{"name": name, "weight": self.randint(1, 9)} for name in reweighted]
        sets = {"score": {"disabled": [{"name": off}], "enabled": enabled}}
        if self.chance(0.3):
            sets["filter"] = {self.choice(["enabled", "disabled"]): [{"name": self.filter_name()}]}
        if self.chance(0.1):
            sets["postFilter"] = {"disabled": [{"name": "DefaultPreemption"}]}
        return sets

    def filter_name(self):
        return self.choice([*_SCORERS[:5], "NodePorts", "NodeUnschedulable"])

    def fit_arguments(self):
        names = self.subset(["cpu", "memory", GPU], 3)
        strategy = {
            "type": self.choice(["LeastAllocated", "MostAllocated", "RequestedToCapacityRatio"]),
            "resources": [{"name": name, "weight": self.randint(1, 5)} for name in names],
        }
        if strategy["type"] == "RequestedToCapacityRatio":
            points = sorted(self.subset(range(101), 4))
            shape = [{"utilization": point, "score": self.randint(0, 10)} for point in points]
            strategy["requestedToCapacityRatio"] = {"shape": shape}
        ignored = [{}, {}, {"ignoredResources": [GPU]}, {"ignoredResourceGroups": ["nvidia.com"]}]
        return {"scoringStrategy": strategy} | self.choice(ignored)

    def new_nodes(self, number):
        names = [f"node-{len(self.node_names) + index}" for index in range(number)]
        self.node_names += names
        return [self.node(name) for name in names]

    def node(self, name):
        cpu, memory = self.choice(self.sizes)
        zone = self.choice("aabc")
        labels = {ZONE: zone, RACK: zone + self.choice("12"), "size": self.choice("139x")}
        if self.has("shared hostnames", 0.7):
            labels[HOSTNAME] = self.choice(self.node_names[:3])
        fields = {"pods": self.choice([3, 110, 110, 110]), "labels": labels}
        if self.has("gpus", 0.5):
            fields["extra"] = {GPU: self.choice([1, 4])}
        if self.has("images", 0.6):
            names = self.subset(_IMAGES, 2)
            fields["images"] = {name: _IMAGES[name] // self.choice([1, 1, 2]) for name in names}
        if self.has("taints", 0.4):
            keys = self.subset(["spot", "old", "slow"], 2)
            fields["taints"] = [m.taint(key, "yes", self.choice(_EFFECTS)) for key in keys]
        node = m.node(name, cpu, memory * self.memory_unit, **fields)
        if self.has("taints", 0.1):
            node["spec"] = node.get("spec", {}) | {"unschedulable": True}
        if self.has("missing labels", 0.3):
            del node["metadata"]["labels"][self.choice([HOSTNAME, ZONE, RACK])]
        return node

    def objects(self):
        objects = []
        for namespace in self.namespaces:
            if self.has("namespaces", 0.8):
                objects.append(
                    m.manifest("Namespace", namespace, labels={"team": self.choice("xy")})
                )
            for app in _APPS:
                if self.has("default spread", 0.5):
                    selector = self.choice([{"app": app}, {"tier": "front"}])
                    objects.append(m.service(app, selector, namespace=namespace))
                if self.has("default spread", 0.5):
                    objects.append(m.controller("ReplicaSet", app, namespace=namespace))
                if self.has("budgets", 0.7):
                    objects.append(self.budget(app, namespace))
        return objects

    def budget(self, app, namespace):
        limit = {self.choice(["minAvailable", "maxUnavailable"]): self.choice([0, 1, 3, "50%"])}
        spec, status = {"selector": self.selector(app)} | limit, None
        if self.chance(0.6):
            given_up = {f"pod-{self.randrange(20)}": "2025-01-01T00:00:00Z" for _ in range(3)}
            status = {"disruptionsAllowed": self.randint(0, 2), "disruptedPods": given_up}
        return m.manifest("PodDisruptionBudget", app, namespace=namespace, spec=spec, status=status)

    def running(self, templates, number):
        pods = []
        for _ in range(number):
            fields = self.choice(templates) if self.chance(0.7) else self.template()
            if self.has("priorities"):
                fields = fields | {"priority": self.choice([-5, 0, 0, 10])}
            # A pod may name a node that comes later, or never.
            pod = self.pod(fields | {"node": f"node-{self.randint(0, len(self.node_names))}"})
            if self.chance(0.5):
                pod["status"] = {"startTime": f"2025-01-0{self.randint(1, 3)}T00:00:00Z"}
            if self.chance(0.05):
                pod["metadata"]["deletionTimestamp"] = "2025-02-01T00:00:00Z"
            pods.append(pod)
        return pods

    def waiting(self, templates):
        pods, number = [], self.randint(4, min(3 * len(self.node_names), 30))
        while len(pods) < number:
            fields = self.choice(templates)
            pods += [self.pod(fields) for _ in range(self.choice([1, 1, 1, 2, 3, 9]))]
        if self.chance(0.5):
            pods.sort(key=lambda pod: -pod["spec"].get("priority", 0))
        return pods

    def pod(self, fields):
        name = f"pod-{next(self.numbers)}"
        self.pod_keys.append(f"{fields['namespace']}/{name}")
        return m.pod(name, **fields)

    def template(self):
        app = self.choice(_APPS)
        fields = {
            "namespace": self.choice(self.namespaces),
            "labels": {"app": app, "tier": self.choice(["front", "back"])},
            "schedulerName": self.choice(self.profiles),
            "containers": [self.container("main")],
            "affinity": {},
        }
        if self.has("containers", 0.5):
            first, second = self.container("first"), self.container("second")
            self.choice([first, second])["restartPolicy"] = "Always"
            fields |= {"initContainers": [first, second], "overhead": {"cpu": "50m"}}
        elif self.has("containers", 0.3):
            fields["resources"] = {"requests": {"cpu": "3"}}
        if self.has("priorities"):
            fields["priority"] = self.choice([0, 10, 50, 100, 1000])
            if self.chance(0.1):
                fields["preemptionPolicy"] = "Never"
        if self.has("taints", 0.6):
            keys = self.subset(["spot", "old", "slow", "node.kubernetes.io/unschedulable", None], 2)
            effects = [None, None, *_EFFECTS]
            fields["tolerations"] = [m.toleration(k, effect=self.choice(effects)) for k in keys]
        if self.has("node affinity", 0.2):
            fields["nodeSelector"] = {ZONE: self.choice("ab")}
        if self.has("node affinity", 0.5) or self.has("named nodes", 0.3):
            fields["affinity"]["nodeAffinity"] = self.node_affinity(may_name=True)
        if self.has("pod affinity", 0.7):
            for side in self.subset(["podAffinity", "podAntiAffinity"], 2):
                fields["affinity"][side] = self.pod_affinity(app)
        if self.has("spread", 0.7):
            fields["topologySpreadConstraints"] = self.constraints(app, keys=True)
        if self.has("default spread", 0.6):
            fields["owner"] = f"ReplicaSet/{app}"
        return fields

    def container(self, name):
        cpu = self.choice([None, "0", "100m", "250m", "500m", "1", "1", "2"])
        memory = self.choice([None, self.memory_unit // 4, self.memory_unit, 3 * self.memory_unit])
        fields = {"image": self.choice(["web:1", "db", "example.com:5000/job:2", "other"])}
        if self.has("gpus", 0.3):
            fields["extra"] = {GPU: self.choice([1, 2])}
        if self.has("ports", 0.4):
            number = self.choice([80, 443]) + len(name)
            port = {"containerPort": number, "hostPort": number}
            address = self.choice(["", "0.0.0.0", "10.0.0.1", "10.0.0.2"])
            protocol = self.choice(["TCP", "TCP", "UDP"])
            fields["ports"] = [port | {"hostIP": address, "protocol": protocol}]
        return m.container(name, cpu, memory, **fields)

    def node_affinity(self, may_name):
        affinity = {}
        if may_name and self.has("named nodes", 0.7):
            affinity[REQUIRED] = {"nodeSelectorTerms": self.some(self.naming_term, 5)}
        elif self.chance(0.5):
            affinity[REQUIRED] = {"nodeSelectorTerms": self.some(self.node_term, 2)}
        if self.chance(0.7):
            affinity[PREFERRED] = self.some(
                lambda: {"weight": self.choice([1, 7, 100]), "preference": self.node_term()}, 3
            )
        return affinity

    def naming_term(self):
        operators = self.choice([["In"]] * 8 + [["NotIn"], ["In", "In"], ["In", "NotIn"]])
        names = [*self.node_names, "nowhere"]
        fields = [m.expression("metadata.name", op, self.choice(names)) for op in operators]
        return {"matchFields": fields} | (self.node_term() if self.chance(0.2) else {})

    def node_term(self):
        expressions = [
            m.expression(ZONE, "In", *self.subset("abc", 2)),
            m.expression(RACK, "NotIn", "a1", "b2"),
            m.expression(RACK, self.choice(["Exists", "Exists", "DoesNotExist"])),
            m.expression("size", self.choice(["Gt", "Lt"]), self.choice("238")),
            m.expression(HOSTNAME, "NotIn", *self.subset(self.node_names or ["node-0"], 3)),
        ]
        return {"matchExpressions": self.subset(expressions, 2)}

    def selector(self, app):
        app = app if self.chance(0.6) else self.choice(_APPS)
        expression = self.choice(
            [
                m.expression("app", "In", *self.subset(_APPS, 2)),
                m.expression("app", "NotIn", app),
                m.expression("tier", self.choice(["Exists", "DoesNotExist"])),
            ]
        )
        usual, rare = {"matchLabels": {"app": app}}, {"matchExpressions": [expression]}
        return self.choice([usual] * 10 + [rare] * 3 + [usual | rare, {}, None])

    def pod_affinity(self, app):
        def term():
            key = self.choice(self.keys)
            fields = {"topologyKey": key, "labelSelector": self.selector(app)}
            if fields["labelSelector"] == {"matchLabels": {"app": app}} and self.chance(0.2):
                fields[self.choice(["matchLabelKeys", "mismatchLabelKeys"])] = ["tier"]
            if self.has("namespaces", 0.3):
                fields["namespaces"] = self.subset(_NAMESPACES, 2)
            if self.has("namespaces", 0.4):
                team = m.expression("team", self.choice(["In", "In", "NotIn"]), self.choice("xy"))
                fields["namespaceSelector"] = self.choice([{}, *[{"matchExpressions": [team]}] * 3])
            return fields

        rules = {REQUIRED: self.some(term, 2)} if self.chance(0.35) else {}
        if not rules or self.chance(0.3):
            weights = self.some(lambda: self.choice([1, 30, 100]), 3)
            rules[PREFERRED] = [{"weight": weight, "podAffinityTerm": term()} for weight in weights]
        return rules

    def constraints(self, app, keys):
        """`keys` allows matchLabelKeys, which a profile's default constraints cannot have."""
        rules = []
        kinds = [(key, hard) for key in self.keys for hard in (True, False)]
        for key, hard in self.subset(kinds, 3):
            rule = m.spread({"app": app}, key, max_skew=self.choice([1, 1, 2, 4]), hard=hard)
            if keys and self.chance(0.15):
                rule["matchLabelKeys"] = ["tier"]
            else:
                rule["labelSelector"] = self.selector(app)
            if hard and self.chance(0.2):
                rule["minDomains"] = self.choice([2, 4, 12])
            for policy in ("nodeAffinityPolicy", "nodeTaintsPolicy"):
                if self.chance(0.4):
                    rule[policy] = self.choice(["Honor", "Ignore"])
            rules.append(rule)
        return rules
