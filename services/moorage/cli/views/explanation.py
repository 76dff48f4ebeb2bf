"""Shows what the plugins make of each node for one pod."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from moorage.cli.inputs.checks import blame, check_manifests
from moorage.cli.inputs.files import name_of
from moorage.cli.inputs.manifests import read_manifests
from moorage.cli.inputs.stored import stalled_in
from moorage.cli.targets import Targets, named_pods, names_kind
from moorage.cli.terminal import (
    Styled,
    Text,
    heading,
    paragraph,
    print_data,
    print_remarks,
    say,
    table,
    warn,
)
from moorage.cli.views.outlook import show_nodes, show_outlook
from moorage.cli.views.reasons import show_message
from moorage.cli.views.times import (
    expected_starts,
    held_rooms,
    nodes_held_for,
    show_held_nodes,
    show_start,
)
from moorage.client import (
    Bound,
    Client,
    Device,
    Explanation,
    InvalidRequest,
    NodeVerdict,
    Outlook,
    Pending,
    Reference,
)
from moorage.client.watching import pod_state
from moorage.objects.controllers import Controller
from moorage.objects.errors import InvalidInput
from moorage.objects.pod import Pod
from moorage.wording import count, some

_BEST_NODES = 5
_WIDE_NEAREST = 1000
_CONTROLLERS = (
    "Job",
    "Deployment",
    "ReplicaSet",
    "ReplicationController",
    "StatefulSet",
    "DaemonSet",
)

Ask = Callable[[Reference | str], Explanation]


def explain_pods(
    client: Client,
    names: list[str],
    files: list[str],
    namespace: str | None,
    output: str,
    node: str,
    *,
    is_copy: bool,
) -> None:
    references, ask = _references(names, namespace or "default"), asker(client, output, node)
    explanations = [ask(pod) for pod in references]
    for pod, found in zip(references, explanations, strict=True):
        if pod.kind == "Pod":
            _warn_of_its_state(client, pod, fits=bool(found.node))
        elif is_copy and not (found.outlook and found.outlook.gang):
            warn(f"this is for one more pod of {pod.kind} {pod.name}; name a pod that is Pending")
    if files:
        explanations += _explain_files(client, ask, files, namespace)
    if print_data({"pods": [explanation_data(each) for each in explanations]}, output):
        return
    show_explanations(explanations, wide=output == "wide", node=node)
    for found in explanations:
        _point_to_workload(found.outlook)
    if len(references) == 1 and not files:
        _show_wait(client, references[0], explanations[0])


def _point_to_workload(outlook: Outlook | None) -> None:
    if outlook and outlook.workload and outlook.held_back:
        namespace, _, name = outlook.workload.partition("/")
        more = f"moorage explain workload/{name} -n {namespace}"
        paragraph(f"`{more}` has its place in line and its quota.", 2, style="faint")


def _show_wait(client: Client, subject: Reference, found: Explanation) -> None:
    """The room that a pod holds, or when a Job outside the queues starts."""
    if subject.kind == "Job" and not found.node:
        if start := expected_starts(client, [subject]).get(subject):
            say()
            show_start(start)
    elif nodes := nodes_held_for(f"{subject.namespace}/{subject.name}", held_rooms(client)):
        say()
        show_held_nodes(nodes)


def asker(client: Client, output: str, node: str) -> Ask:
    return partial(client.explain, nearest=_WIDE_NEAREST if output == "wide" else 0, node=node)


def _warn_of_its_state(client: Client, pod: Reference, *, fits: bool) -> None:
    """A pod is judged alone and as if it had no node, which may not be how it stands."""
    state, name = pod_state(client.get(pod)), f"{pod.namespace}/{pod.name}"
    if isinstance(state, Bound):
        warn(f"{name} is already on {state.node}, and is judged as if it were not")
    elif isinstance(state, Pending) and fits:
        warn(f"{name} fits a node by itself, but waits: {state.message}")


def _references(words: list[str], namespace: str) -> list[Reference]:
    if words and names_kind(words, _CONTROLLERS):
        return Targets(words, namespace, all_namespaces=False, selector="").named
    return named_pods(words, namespace)


def _explain_files(
    client: Client, ask: Ask, files: list[str], namespace: str | None
) -> list[Explanation]:
    contents = read_manifests(files, namespace)
    given = check_manifests(contents)
    pods = [each for each in given if isinstance(each.decoded, Pod | Controller)]
    if not pods:
        raise InvalidInput(
            f"{', '.join(map(name_of, files))}: there is no pod or controller to explain"
        )
    if others := len(given) - len(pods):
        warn(f"left out {count(others, 'other object')}; pods are judged against what is stored")
    print_remarks(contents.skipped, contents.warnings)
    if stalled := stalled_in(client, pods):
        raise InvalidInput(stalled[0].problem)
    try:
        return [ask(pod.text) for pod in pods]
    except InvalidRequest as error:
        raise blame(error, pods) from None


def show_explanations(explanations: list[Explanation], *, wide: bool, node: str = "") -> None:
    for index, explanation in enumerate(explanations):
        if index:
            say()
        _show_explanation(explanation, wide, node)


def explanation_data(explanation: Explanation) -> dict[str, Any]:
    return {
        "namespace": explanation.namespace,
        "name": explanation.name,
        "node": explanation.node,
        "message": explanation.message,
        "preemption": explanation.preemption,
        "nodes": [_verdict_data(node) for node in explanation.nodes],
        "outlook": explanation.outlook,
    } | ({"devices": explanation.devices} if explanation.devices else {})


def device_names(devices: Sequence[Device]) -> str:
    return ", ".join(each.device for each in devices)


def _verdict_data(node: NodeVerdict) -> dict[str, Any]:
    if node.feasible:
        return {"name": node.name, "feasible": True, "total": node.total, "scores": node.scores}
    return {"name": node.name, "feasible": False, "plugin": node.plugin, "reasons": node.reasons}


def _show_explanation(explanation: Explanation, wide: bool, node: str) -> None:
    pod, outlook = f"{explanation.namespace}/{explanation.name}", explanation.outlook
    if outlook and (outlook.gang or outlook.held_back):
        _show_verdict_on_gang(pod, outlook, wide)
        _show_verdict_alone(explanation)
    else:
        _show_verdict(Styled(pod, "strong"), explanation, wide)
    if outlook and outlook.sample and outlook.nodes:
        scored = f"only {outlook.sample:,} of the nodes that pass"
        paragraph(f"Its profile scores {scored}, so it may get another.", 2, style="faint")
    if outlook and node:
        show_nodes(outlook, "The node")
    elif outlook and outlook.message and explanation.nodes:
        show_outlook(outlook, wide=wide)
    elif not (outlook and (outlook.gang or outlook.held_back)):
        _show_each_node(explanation, wide)


def _show_verdict(pod: Styled, explanation: Explanation, wide: bool) -> None:
    if preemption := explanation.preemption:
        victims = preemption.victims
        say(pod, " would go to ", Styled(preemption.node, "attention"), ", by preempting")
        paragraph(some(victims, len(victims) if wide else 10), 2)
    elif explanation.node:
        say(pod, " would go to ", Styled(explanation.node, "good"))
        if explanation.devices:
            paragraph(f"with {device_names(explanation.devices)}", 2)
    else:
        say(pod, " would stay ", Styled("pending", "bad"))
        show_message(explanation.message or "", 2)


def _show_verdict_on_gang(pod: str, outlook: Outlook, wide: bool) -> None:
    subject: list[Text] = [
        Styled(pod, "strong"),
        f", as {outlook.gang}," if outlook.needed > 1 else "",
    ]
    on = f" on {' and '.join(outlook.flavors)}" if outlook.flavors else ""
    if outlook.nodes:
        nodes = some(outlook.nodes, len(outlook.nodes) if wide else 3)
        say(*subject, " would go to ", Styled(nodes, "good"), on)
        if victims := outlook.victims:
            paragraph(f"by preempting {some(victims, len(victims) if wide else 10)}", 2)
    else:
        say(*subject, " would stay ", Styled("pending", "bad"), on)
        show_message(outlook.held_back or outlook.message or "", 2)


def _show_verdict_alone(explanation: Explanation) -> None:
    if explanation.node and not (explanation.outlook and explanation.outlook.nodes):
        devices = f", with {device_names(explanation.devices)}" if explanation.devices else ""
        paragraph(f"By itself the pod would go to {explanation.node}{devices}.", 2, style="faint")


def _show_each_node(explanation: Explanation, wide: bool) -> None:
    nodes = count(len(explanation.nodes), "node")
    if feasible := [node for node in explanation.nodes if node.feasible]:
        heading("Feasible", f"{len(feasible):,} of {nodes}")
        _show_scores(feasible, explanation.node, wide)
    if refused := [node for node in explanation.nodes if not node.feasible]:
        heading("Refused", f"{len(refused):,} of {nodes}")
        _show_refusals(refused)
        if wide and explanation.outlook:
            show_nodes(explanation.outlook, "Nearest refused nodes")


def _show_scores(nodes: list[NodeVerdict], chosen: str | None, wide: bool) -> None:
    nodes.sort(key=lambda node: (node.name != chosen, -node.total))
    shown = nodes if wide else nodes[:_BEST_NODES]
    plugins = list(dict.fromkeys(plugin for node in shown for plugin in node.scores))
    deciding = [
        plugin
        for plugin in plugins
        if wide or len({node.scores.get(plugin, 0) for node in shown}) > 1
    ]
    rows: list[list[Text]] = [
        [
            Styled(node.name, "good" if node.name == chosen else ""),
            Styled(str(node.total), "strong"),
            *(str(node.scores.get(plugin, 0)) for plugin in deciding),
        ]
        for node in shown
    ]
    table(["NODE", "TOTAL", *deciding], rows, right=range(1, len(deciding) + 2), indent=2)
    if equal := [f"{p} {shown[0].scores.get(p, 0)}" for p in plugins if p not in deciding]:
        paragraph(f"In each total: {', '.join(equal)}.", 2, style="faint")
    if len(shown) < len(nodes):
        rest = count(len(nodes) - len(shown), "more node")
        paragraph(f"{rest}, down to {nodes[-1].total}; -o wide lists all.", 2, style="faint")


def _show_refusals(nodes: list[NodeVerdict]) -> None:
    groups: defaultdict[str, list[str]] = defaultdict(list)
    for node in nodes:
        groups[f"{node.plugin}: {', '.join(node.reasons)}"].append(node.name)
    indent = len(f"{len(nodes):,}") + 4
    for reason, names in sorted(groups.items(), key=lambda group: -len(group[1])):
        paragraph(reason, indent, label=Styled(f"{len(names):>{indent - 2},}", "attention"))
        paragraph(some(names), indent, style="faint")
