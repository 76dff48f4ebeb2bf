"""Which of an object's annotations are kept."""

import re
from typing import Annotated

from moorage.objects.errors import InvalidField, InvalidInput, field_name
from moorage.objects.scalars import mismatch, read_text

_LONGEST = 1024
_FOR_SCHEDULING = (
    "moorage.io/",
    "kueue.x-k8s.io/",
    "pv.kubernetes.io/",
    "volume.kubernetes.io/",
    "volume.beta.kubernetes.io/",
    "storage.alpha.kubernetes.io/",
)
# Where kubectl and other tools keep a copy of the manifest, with the values of its `env`.
_COPY = re.compile(r"last-applied|last-handled|/(?:original|applied)$")


def _read_annotations(data: object) -> dict[str, str]:
    if not isinstance(data, dict):
        raise mismatch(data, "a map")
    kept = {}
    for key, value in data.items():
        if value is None or _COPY.search(read_text(key)):
            continue
        try:
            text = read_text(value)
        except InvalidInput as error:
            raise InvalidField(field_name(key), str(error)) from None
        if len(text) <= _LONGEST or key.startswith(_FOR_SCHEDULING):
            kept[key] = text
    return kept


Annotations = Annotated[dict[str, str], _read_annotations]
