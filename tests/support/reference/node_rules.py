"""The plugins that look at a node's own properties, and at its ports.

A filter takes the pod, the world and its arguments, and returns a function of one node. A scorer
also takes the feasible nodes, and returns their scores.
"""

import msgspec

from moorage.objects.rules import NodeAffinity
from tests.support.reference import matching
from tests.support.reference.world import Refused

MEBIBYTE = 2**20


def filter_cordons(pod, world, args):
    tolerant = matching.tolerates(pod, "node.kubernetes.io/unschedulable", "", "NoSchedule")
    refused = Refused(["node(s) were unschedulable"])
    return lambda node: refused if node.spec.unschedulable and not tolerant else None


def filter_taints(pod, world, args):
    refused = Refused(["node(s) had untolerated taint(s)"])
    return lambda node: refused if matching.untolerated(pod, node) else None


def score_taints(pod, world, args, nodes):
    counts = [len(matching.untolerated(pod, node, ["PreferNoSchedule"])) for node in nodes]
    return [100 - share for share in _shares_of_highest(counts)]


def named_nodes(pod):
    """The only nodes that the pod's required terms can match, or None if any node might."""
    affinity = matching.node_affinity_of(pod)
    if not (affinity and affinity.required and affinity.required.node_selector_terms):
        return None
    names = set()
    for term in affinity.required.node_selector_terms:
        fields = [field for field in term.match_fields if field.operator == "In"]
        if not fields:
            return None
        names.update(name for name in fields[0].values if all(name in f.values for f in fields))
    return names


def filter_node_affinity(pod, world, args):
    added = _added_affinity(args)

    def check(node):
        if not matching.allows(added, node):
            return Refused(["node(s) didn't match scheduler-enforced node affinity"])
        if not matching.wants_node(pod, node):
            return Refused(["node(s) didn't match Pod's node affinity/selector"])
        return None

    return check


def score_node_affinity(pod, world, args, nodes):
    affinities = filter(None, [matching.node_affinity_of(pod), _added_affinity(args)])
    terms = [term for affinity in affinities for term in affinity.preferred]
    return _shares_of_highest(
        [sum(t.weight for t in terms if matching.term_matches(t.preference, n)) for n in nodes]
    )


def filter_ports(pod, world, args):
    wanted = _host_ports(pod)

    def check(node):
        for protocol, number, address in wanted:
            for other in world.pods_on(node):
                for *port, taken in _host_ports(other):
                    if port == [protocol, number] and len({address, taken} - {"0.0.0.0"}) < 2:
                        reason = "node(s) didn't have free ports for the requested pod ports"
                        return Refused([reason], resolvable=True)
        return None

    return check


def score_images(pod, world, args, nodes):
    images = [container.image for container in pod.spec.init_containers + pod.spec.containers]
    images += [volume.image.reference for volume in pod.spec.volumes if volume.image]
    sizes, holders = {}, {}
    for name, node in sorted(world.nodes.items()):
        for image in node.images:
            for alias in image.names:
                sizes.setdefault(alias, image.size_bytes)
                holders.setdefault(alias, set()).add(name)

    def score(node):
        total = 0
        for image in images:
            tagged = image if ":" in image.split("/")[-1] else f"{image}:latest"
            if node.name in holders.get(tagged, ()):
                total += int(sizes[tagged] * (len(holders[tagged]) / len(world.nodes)))
        least, most = 23 * MEBIBYTE, 1000 * MEBIBYTE * len(images)
        return 100 * (min(max(total, least), most) - least) // (most - least)

    return [score(node) for node in nodes]


def _added_affinity(args):
    return msgspec.convert(args.get("addedAffinity"), NodeAffinity | None)


def _host_ports(pod):
    sidecars = tuple(c for c in pod.spec.init_containers if c.restart_policy == "Always")
    return [
        (port.protocol or "TCP", port.host_port, port.host_ip or "0.0.0.0")
        for container in sidecars + pod.spec.containers
        for port in container.ports
        if port.host_port
    ]


def _shares_of_highest(values):
    highest = max(values)
    return [100 * value // highest if highest else 0 for value in values]
