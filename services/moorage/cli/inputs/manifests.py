"""From documents to the Kubernetes objects in them that bear on scheduling."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from moorage.cli.inputs.files import read_documents
from moorage.cli.inputs.limits import MAX_DEPTH
from moorage.objects.errors import InvalidInput
from moorage.objects.kinds import Kind, kind_of
from moorage.objects.meta import Object

CONFIGURATION = Kind(
    name="KubeSchedulerConfiguration",
    api_version="kubescheduler.config.k8s.io/v1",
    plural="kubeschedulerconfigurations",
    short_names=("config",),
    namespaced=False,
    type=Object,
    rank=-1,
)
"""Applied like any object, before all others. A cluster has one, under the name "default"."""

Identity = tuple[str, str, str]
"""Kind, namespace and name."""

_NOT_MODELLED = {
    "LimitRange": "a LimitRange's defaults are not applied; give new pods their own requests",
    "ResourceQuota": "a ResourceQuota is not enforced, so it holds no pod back",
    "CronJob": "a CronJob starts no Jobs here; give its jobTemplate as a Job to schedule one run",
}


@dataclass(slots=True)
class Manifest:
    file: str
    kind: Kind
    namespace: str
    name: str
    document: dict[str, Any]

    @property
    def identity(self) -> Identity:
        return self.kind.name, self.namespace, self.name


@dataclass
class Contents:
    manifests: list[Manifest] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)
    """How many objects of each kind have no bearing on scheduling."""
    warnings: list[str] = field(default_factory=list)


def label(kind: str, namespace: str, name: str) -> str:
    """An object as errors name it."""
    if kind == CONFIGURATION.name:
        return kind
    return f"{kind} {namespace}/{name}" if namespace else f"{kind} {name}"


def read_manifests(paths: Iterable[str], namespace: str | None = None) -> Contents:
    """Objects that name no namespace get the given one. One given twice keeps its last content."""
    contents = Contents()
    found: dict[Identity | int, Manifest] = {}
    for path in paths:
        for file, line, value in read_documents(path):
            for place, document in _objects(value, f"{file}, line {line}", 0):
                if (kind := _kind_of(document, place)) is None:
                    contents.skipped[document["kind"]] += 1
                    continue
                manifest = _identify(document, kind, file, place, namespace)
                # Pods that get their name from generateName are all different.
                key = manifest.identity if manifest.name else len(found)
                earlier = found.get(key)
                if earlier and earlier.document != document:
                    twice = f"{label(*manifest.identity)} is given twice"
                    contents.warnings.append(f"{twice}; the later one, at {place}, counts")
                found[key] = manifest
    contents.manifests = list(found.values())
    contents.warnings += [note for kind, note in _NOT_MODELLED.items() if kind in contents.skipped]
    return contents


def read_configuration(path: str) -> Contents:
    contents = read_manifests([path])
    if [manifest.kind for manifest in contents.manifests] != [CONFIGURATION] or contents.warnings:
        raise InvalidInput(f"{path}: expected one {CONFIGURATION.name}, and no other object")
    return contents


def default_configuration() -> Contents:
    document = {"apiVersion": CONFIGURATION.api_version, "kind": CONFIGURATION.name}
    return Contents([Manifest("the default configuration", CONFIGURATION, "", "default", document)])


def _objects(value: Any, place: str, depth: int) -> Iterator[tuple[str, dict[str, Any]]]:
    """The objects of a document, out of their lists."""
    if value is None or value == {}:
        return
    if depth > MAX_DEPTH:
        raise InvalidInput(f"{place}: nested more than {MAX_DEPTH} levels deep")
    if isinstance(value, list):
        value = {"kind": "List", "items": value}
    if not isinstance(value, dict):
        raise InvalidInput(f"{place}: expected a Kubernetes object, found {str(value)[:40]!r}")
    kind = value.get("kind")
    if not kind or not isinstance(kind, str):
        raise InvalidInput(f"{place}: kind: is missing, so this is not a Kubernetes object")
    if not kind.endswith("List") or (kind != "List" and "items" not in value):
        yield place, value
        return
    items = value.get("items") or []
    if not isinstance(items, list):
        raise InvalidInput(f"{place}: items: expected a list")
    # The API server leaves out the kind of a typed list's items.
    implied = {"apiVersion": value.get("apiVersion"), "kind": kind.removesuffix("List")}
    for index, item in enumerate(items):
        if kind != "List" and isinstance(item, dict):
            item = item | {key: given for key, given in implied.items() if not item.get(key)}
        yield from _objects(item, f"{place}, items[{index}]", depth + 1)


def _kind_of(document: dict[str, Any], place: str) -> Kind | None:
    if document["kind"] == CONFIGURATION.name:
        return CONFIGURATION
    try:
        return kind_of(document)
    except InvalidInput as error:
        raise InvalidInput(f"{place}: {error}") from None


def _identify(
    document: dict[str, Any], kind: Kind, file: str, place: str, namespace: str | None
) -> Manifest:
    if kind is CONFIGURATION:
        return Manifest(file, kind, "", "default", document)
    metadata = document.get("metadata")
    metadata = metadata if isinstance(metadata, dict) else {}
    if not metadata.get("name") and not (kind.name == "Pod" and metadata.get("generateName")):
        raise InvalidInput(f"{place}, {kind.name}: metadata.name: is required")
    name, own = metadata.get("name") or "", metadata.get("namespace") or ""
    for key, text in (("name", name), ("namespace", own)):
        if not isinstance(text, str):
            raise InvalidInput(f"{place}, {kind.name}: metadata.{key}: must be text; quote it")
    if not kind.namespaced:
        return Manifest(file, kind, "", name, document)
    if namespace and not own:
        document = document | {"metadata": metadata | {"namespace": namespace}}
    elif namespace and own != namespace:
        problem = f'metadata.namespace: differs from --namespace "{namespace}"'
        raise InvalidInput(f"{file}, {label(kind.name, own, name)}: {problem}")
    return Manifest(file, kind, own or namespace or "default", name, document)
