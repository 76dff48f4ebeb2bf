"""Checks manifests, and puts them in the order in which they are sent."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import msgspec

from moorage.cli.inputs.limits import MAX_DEPTH, MAX_OBJECT_BYTES
from moorage.cli.inputs.manifests import CONFIGURATION, Contents, Identity, Manifest, label
from moorage.objects.controllers import Controller, ReplicaSet
from moorage.objects.decode import decode
from moorage.objects.errors import InvalidInput
from moorage.objects.kueue import Workload
from moorage.objects.meta import Object
from moorage.objects.pod import Pod


@dataclass(slots=True)
class Checked:
    file: str
    identity: Identity
    text: str
    """The user's own document as JSON, since the server defaults and admits it by itself."""
    decoded: Object | None
    """None for a configuration, which only the server can judge: it knows its plugins."""


def check_manifests(contents: Contents) -> list[Checked]:
    """In dependency order: running pods, then waiting pods and controllers, come last."""
    ranked = []
    for manifest in contents.manifests:
        checked = _check(manifest, contents.warnings)
        decoded = checked.decoded
        waits = isinstance(decoded, Controller | Workload) or (
            isinstance(decoded, Pod) and not decoded.spec.node_name and not decoded.finished
        )
        ranked.append(((manifest.kind.rank, waits), checked))
    ranked.sort(key=lambda entry: entry[0])
    return _owners_last([checked for _, checked in ranked])


def _owners_last(ordered: list[Checked]) -> list[Checked]:
    """Moves a controller behind what it owns, or it would make those objects a second time."""
    places = [(place, 0) for place in range(len(ordered))]
    owners = {
        each.identity: at for at, each in enumerate(ordered) if isinstance(each.decoded, Controller)
    }
    # Pods move their ReplicaSets, which then move their Deployments.
    for depth, owned in enumerate((Pod, ReplicaSet), 1):
        for at, each in enumerate(ordered if owners else ()):
            if isinstance(each.decoded, owned) and (owner := each.decoded.metadata.controller):
                above = owners.get((owner.kind, each.identity[1], owner.name))
                if above is not None:
                    places[above] = max(places[above], (places[at][0], depth))
    return [ordered[at] for at in sorted(range(len(ordered)), key=places.__getitem__)]


def deletion_order(contents: Contents) -> list[Identity]:
    """Controllers before the pods that they would replace, and pods before their nodes."""
    for manifest in contents.manifests:
        if not manifest.name:
            raise InvalidInput(f"{manifest.file}, Pod: metadata.name: is required to delete it")
    ordered = sorted(contents.manifests, key=lambda m: (-m.kind.rank, m.kind.name == "Pod"))
    return [manifest.identity for manifest in ordered]


def blame(refusal: Exception, objects: Iterable[Checked]) -> InvalidInput:
    """The server's refusal of an object, with the file that the object came from."""
    subject = str(refusal).partition(": ")[0]
    for each in objects:
        if subject == label(*each.identity):
            return InvalidInput(f"{each.file}, {refusal}")
    return InvalidInput(str(refusal))


def _check(manifest: Manifest, warnings: list[str]) -> Checked:
    text = _json_text(manifest)
    if manifest.kind is CONFIGURATION:
        return Checked(manifest.file, manifest.identity, text, None)
    try:
        decoded = decode(manifest.document, warnings.append)
    except InvalidInput as error:
        raise InvalidInput(f"{manifest.file}, {error}") from None
    return Checked(manifest.file, manifest.identity, text, decoded)


def _json_text(manifest: Manifest) -> str:
    try:
        encoded = msgspec.json.encode(manifest.document)
    except RecursionError:
        problem = f"is nested more than {MAX_DEPTH} levels deep"
    except UnicodeEncodeError:
        problem = "has half of a surrogate pair in its text"
    else:
        brackets = encoded.count(b"{") + encoded.count(b"[")
        if len(encoded) > MAX_OBJECT_BYTES:
            problem = f"is larger than {MAX_OBJECT_BYTES >> 10:,} KiB as JSON"
        elif brackets > MAX_DEPTH and _too_deep(manifest.document):
            problem = f"is nested more than {MAX_DEPTH} levels deep"
        else:
            return encoded.decode()
    raise InvalidInput(f"{manifest.file}, {label(*manifest.identity)}: {problem}")


def _too_deep(document: dict[str, Any]) -> bool:
    level: list[Any] = [document]
    for _ in range(MAX_DEPTH):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, dict | list)
        ]
        if not level:
            return False
    return True
