"""`moorage watch`."""

import sys
import time

from msgspec import to_builtins

from moorage.cli.terminal import Styled, note, print_json, say
from moorage.client import Bound, Client, Evicted, Pending, PodEvent, PodState

_STYLES = {Bound: "good", Pending: "attention", Evicted: "bad"}


def show_events(client: Client, namespace: str, selector: str, output: str) -> None:
    # Any short listing gives a revision, so nothing is missed once the next line is printed.
    revision = client.list_objects("RuntimeClass").revision
    note(f"Watching pods in {f'the {namespace} namespace' if namespace else 'all namespaces'}.")
    width = 0
    for event in client.watch(revision=revision, namespace=namespace, selector=selector):
        state = type(event.state)
        if output == "json":
            print_json(_event_data(event), indent=False)
        else:
            pod = f"{event.namespace}/{event.name}"
            width = max(width, len(pod))
            detail = state_detail(event.state)
            say(
                Styled(time.strftime("%H:%M:%S  "), "faint"),
                Styled(state.__name__.ljust(10), _STYLES.get(state, "")),
                f"{pod:{width}}  {detail}".rstrip(),
            )
        sys.stdout.flush()


def state_detail(state: PodState) -> str:
    match state:
        case Bound(node):
            return f"to {node}"
        case Pending(_, message):
            return message
        case Evicted(node, preemptor, replaced):
            cause = f"for {preemptor}" if preemptor else "which was deleted"
            return f"from {node}, {cause}; {'its controller makes another' if replaced else 'lost'}"
    return ""


def _event_data(event: PodEvent) -> dict[str, object]:
    pod = {"namespace": event.namespace, "name": event.name, "uid": event.uid}
    return {"event": type(event.state).__name__, **pod, **to_builtins(event.state)}
