"""Checks manifests, and puts them in the order in which they are sent."""

from collections.abc import Iterable
from dataclasses import dataclass

import msgspec

from moorage.cli.inputs.expansion import at_maximum, with_expanded_owners
from moorage.cli.inputs.manifests import CONFIGURATION, Identity, Manifest, ManifestSet, label
from moorage.cli.inputs.owners import with_owners_queues
from moorage.objects.controllers import Controller, ReplicaSet
from moorage.objects.decode import decode, encode
from moorage.objects.errors import InvalidInput
from moorage.objects.kinds import KINDS
from moorage.objects.kueue import Workload
from moorage.objects.limits import MAX_OBJECT_BYTES, TOO_LARGE
from moorage.objects.meta import Object
from moorage.objects.operators import Operator
from moorage.objects.pod import Pod
from moorage.objects.resource_claims import ResourceClaim
from moorage.objects.resource_policy import ResourceQuota
from moorage.objects.resource_quotas import not_enforced


@dataclass(slots=True)
class Checked:
    file: str
    identity: Identity
    text: str
    """What scheduling reads of it, as JSON. Nothing else leaves this machine."""
    decoded: Object | None
    """None for a configuration, which only the server can judge: it knows its plugins."""


def check_manifests(contents: ManifestSet) -> list[Checked]:
    """Validates the manifests, and returns them in dependency order.

    An object that is given twice keeps its last content.
    """
    found: dict[Identity | int, Checked] = {}
    for manifest in contents.manifests:
        # Objects that get their name from generateName are all different.
        key = manifest.identity if manifest.name else len(found)
        if contents.options.autoscale == "max" and manifest.kind.name == "HorizontalPodAutoscaler":
            manifest.document = at_maximum(manifest.document)
        earlier, found[key] = found.get(key), _check(manifest, contents.warnings)
        if earlier and earlier.text != found[key].text:
            twice = f"{label(*manifest.identity)} is given twice"
            contents.warnings.append(f"{twice}; the later one, at {manifest.place}, counts")
    for adopt in (with_expanded_owners, with_owners_queues):
        for obj in adopt(each.decoded for each in found.values() if each.decoded):
            checked = found[obj.kind, obj.metadata.namespace, obj.metadata.name]
            checked.decoded, checked.text = obj, encode(obj).decode()
    return _owners_last(sorted(found.values(), key=_turn))


def _turn(checked: Checked) -> tuple[int, bool, bool]:
    """The sort key: by kind, with waiting objects and controllers after those that run."""
    decoded = checked.decoded
    waits = isinstance(decoded, Controller | Operator)
    if isinstance(decoded, Pod):
        waits = not decoded.spec.node_name and not decoded.finished
    elif isinstance(decoded, Workload):
        waits = decoded.admission is None
    # A claim needs the pods that it is reserved for, and waiting pods must see what it holds.
    is_claim = isinstance(decoded, ResourceClaim)
    return (KINDS[decoded.kind] if decoded else CONFIGURATION).rank, waits, is_claim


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
    # An operator's pods are known by their labels, and can have any owner.
    for at, each in enumerate(ordered):
        if isinstance(each.decoded, Operator) and each.decoded.metadata.resource_version:
            places[at] = len(ordered), at
    return [ordered[at] for at in sorted(range(len(ordered)), key=places.__getitem__)]


def deletion_order(contents: ManifestSet) -> list[Identity]:
    """Orders objects for deletion: controllers before their pods, and pods before their nodes."""
    turns = {}
    for manifest in contents.manifests:
        if not manifest.name:
            raise InvalidInput(
                f"{manifest.place}, {manifest.kind.name}: metadata.name: is required to delete it"
            )
        turns[manifest.identity] = -manifest.kind.rank, manifest.kind.name == "Pod"
    return sorted(turns, key=turns.__getitem__)


def blame(refusal: Exception, objects: Iterable[Checked]) -> InvalidInput:
    """Adds the name of the object's file to the server's refusal of that object."""
    subject = str(refusal).partition(": ")[0]
    for each in objects:
        if subject == label(*each.identity):
            return InvalidInput(f"{each.file}, {refusal}")
    return InvalidInput(str(refusal))


def _check(manifest: Manifest, warnings: list[str]) -> Checked:
    decoded, subject = None, f"{manifest.file}, {label(*manifest.identity)}"
    try:
        if manifest.kind is not CONFIGURATION:
            decoded = decode(manifest.document, warnings.append)
        encoded = encode(decoded) if decoded else msgspec.json.encode(manifest.document)
    except InvalidInput as error:
        raise InvalidInput(f"{manifest.file}, {error}") from None
    except UnicodeEncodeError:
        raise InvalidInput(f"{subject}: has half of a surrogate pair in its text") from None
    if len(encoded) > MAX_OBJECT_BYTES:
        raise InvalidInput(f"{subject}: {TOO_LARGE}")
    if isinstance(decoded, ResourceQuota) and (names := not_enforced(decoded)):
        warnings.append(
            f"{subject}: spec.hard: not enforced: {', '.join(names)}; only pods and claims are "
            "counted, and an extended resource only as requests.NAME"
        )
    return Checked(manifest.file, manifest.identity, encoded.decode(), decoded)
