"""The manifests that a workload makes its objects from."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from moorage.cli.inputs.files import read_documents
from moorage.objects.decode import decode
from moorage.objects.errors import InvalidInput
from moorage.objects.kinds import KINDS, kind_of
from moorage.objects.meta import Object
from moorage.objects.scalars import mismatch
from moorage.perf.field_case import fold_case

Manifest = dict[str, Any]


@dataclass(frozen=True)
class Template:
    manifest: Manifest

    @property
    def kind(self) -> str:
        return str(self.manifest["kind"])

    @property
    def fixed_name(self) -> str:
        return self._metadata.get("name") or ""

    @property
    def name_prefix(self) -> str:
        # Kubernetes leaves room for five more characters in a label's value.
        return (self._metadata.get("generateName") or "")[:58]

    def make(self, name: str, namespace: str, labels: dict[str, str] | None = None) -> Manifest:
        metadata: Manifest = self._metadata | {"name": name}
        if KINDS[self.kind].namespaced:
            metadata["namespace"] = namespace
        if labels:
            metadata["labels"] = (metadata.get("labels") or {}) | labels
        return self.manifest | {"metadata": metadata}

    @property
    def _metadata(self) -> Manifest:
        return self.manifest.get("metadata") or {}


def read_one(path: Path) -> Any:
    """The only document of a file."""
    if path.is_dir():
        raise InvalidInput(f"{path}: is a folder; name a file")
    values = [each.value for each in read_documents(str(path)) if each.value is not None]
    if len(values) != 1:
        raise InvalidInput(f"{path}: has {len(values)} documents; one is needed")
    return values[0]


def read_template(path: Path, kind_name: str = "") -> Template:
    """A valid template, of this kind if one is named."""
    document = read_one(path)
    try:
        return _checked(document, kind_name)
    except InvalidInput as error:
        raise InvalidInput(f"{path}, {error}") from None


def _checked(document: Any, kind_name: str) -> Template:
    if not isinstance(document, dict):
        raise mismatch(document, "a Kubernetes object")
    if "{{" in json.dumps(document):
        raise InvalidInput("Go templates ({{ ... }}) are not supported")
    document = fold_case(document, Object)
    if kind_name:
        document = {"apiVersion": "v1", "kind": kind_name} | document
    kind = kind_of(document)
    if kind is None:
        raise InvalidInput(f"kind: {document['kind']} is not supported")
    if kind_name and kind.name != kind_name:
        raise InvalidInput(f"kind: is {kind.name}, where a {kind_name} is needed")
    if not isinstance(document.get("metadata") or {}, dict):
        raise InvalidInput("metadata: must be a map")
    template = Template(fold_case(document, kind.type))
    metadata = template.manifest.get("metadata") or {}
    # Every object gets its name here, although Moorage itself generates names only for pods.
    is_named_later = metadata.get("generateName") or kind_name == "Namespace"
    name = metadata.get("name") or ("template" if is_named_later else "")
    decode(template.make(name, "default"), warn=lambda _: None)
    return template


def default_pod() -> Template:
    amounts = {"cpu": "100m", "memory": "500Mi"}
    container = {
        "name": "pause",
        "image": "pause",
        "ports": [{"containerPort": 80}],
        "resources": {"requests": amounts, "limits": amounts},
    }
    return _plain("Pod", metadata={"generateName": "pod-"}, spec={"containers": [container]})


def default_node(position: int) -> Template:
    status = {
        "capacity": {"cpu": "4", "memory": "32Gi", "pods": "110"},
        "conditions": [{"type": "Ready", "status": "True"}],
    }
    return _plain("Node", metadata={"generateName": f"node-{position}-"}, status=status)


def default_namespace() -> Template:
    return _plain("Namespace")


def _plain(kind: str, **fields: Any) -> Template:
    return Template({"apiVersion": "v1", "kind": kind, **fields})
