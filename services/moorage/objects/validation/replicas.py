"""Refuses a small controller that stands for more than the store and the services should hold."""

import msgspec

from moorage.objects.errors import InvalidField
from moorage.objects.limits import MAX_OBJECT_BYTES, MAX_TEMPLATE_BYTES
from moorage.objects.meta import Object
from moorage.objects.templates import templates_in


def check_total_size(obj: Object, pods: int) -> None:
    """Raises InvalidField if the pods would take too much room, unless a real cluster has it."""
    if pods * MAX_OBJECT_BYTES <= MAX_TEMPLATE_BYTES or obj.metadata.resource_version:
        return
    size = max((len(msgspec.json.encode(each)) for _, each in templates_in(obj)), default=0)
    if pods * size > MAX_TEMPLATE_BYTES:
        most = MAX_TEMPLATE_BYTES // size
        raise InvalidField(
            "spec",
            f"stands for {pods:,} pods of {size:,} bytes each, and the limit is "
            f"{MAX_TEMPLATE_BYTES >> 20} MiB in all; ask for at most {most:,}",
        )
