"""Times one score call over 5,000 nodes, through the column API and through the per-node one."""

import timeit

from cheapest_node import CheapestNode, CheapestNodeArgs

from moorage.cluster.state import Cluster
from moorage.extend import Node, NodePlugin, NodeSet, Plugin, PodShape
from moorage.framework.outside import checked
from moorage.objects.decode import decode

NODES, CALLS = 5000, 20
ARGS = CheapestNodeArgs()


class NodeByNode(NodePlugin):
    _score_price = CheapestNode._score_price

    def score_node(self, state: PodShape, node: Node) -> int:
        return self._score_price(node.metadata.labels.get(ARGS.price_label, ""))


class DoesNothing(NodePlugin):
    def score_node(self, state: PodShape, node: Node) -> int:
        return 0


def nanoseconds_a_node(kind: type[Plugin], cluster: Cluster) -> float:
    plugin, pod, nodes = checked(kind)(ARGS, cluster), PodShape(namespace="x"), NodeSet(cluster)
    runs = timeit.repeat(lambda: plugin.score(pod, nodes, nodes.present()), number=CALLS)
    return min(runs) / CALLS / NODES * 1e9


def main() -> None:
    cluster = Cluster()
    for index in range(NODES):
        metadata = {"name": f"node-{index}", "labels": {ARGS.price_label: str(index % 20 / 4)}}
        cluster.put_object(
            decode({"apiVersion": "v1", "kind": "Node", "metadata": metadata}, print)
        )
    for kind in (CheapestNode, NodeByNode, DoesNothing):
        print(f"{kind.__name__}: {nanoseconds_a_node(kind, cluster):.0f} ns a node")


if __name__ == "__main__":
    main()
