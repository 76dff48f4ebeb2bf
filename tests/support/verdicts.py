"""One pod's verdicts and scores, as `explain` gives them."""

from tests.support.harness import Harness


def with_args(plugin, **args):
    """A configuration whose only profile gives arguments to one plugin."""
    return {"profiles": [{"pluginConfig": [{"name": plugin, "args": args}]}]}


def reasons(cluster, pod, config=None):
    """Why each refused node was refused."""
    verdicts = Harness(cluster, config=config, workers=1).explain(pod).verdicts
    return {verdict.name: ", ".join(verdict.reasons) for verdict in verdicts if verdict.plugin}


def feasible(cluster, pod, config=None):
    """The names of the nodes that pass, in order and joined by spaces."""
    verdicts = Harness(cluster, config=config, workers=1).explain(pod).verdicts
    return " ".join(verdict.name for verdict in verdicts if not verdict.plugin)


def scores(plugin, cluster, pod, config=None):
    """The plugin's weighted score for each feasible node, in order of their names."""
    verdicts = Harness(cluster, config=config, workers=1).explain(pod).verdicts
    return [verdict.scores.get(plugin, 0) for verdict in verdicts if not verdict.plugin]
