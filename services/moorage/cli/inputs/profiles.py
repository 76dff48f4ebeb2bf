"""The profiles that files get when no KubeSchedulerConfiguration comes with them."""

from collections.abc import Sequence

from moorage.cli.inputs.checks import Checked
from moorage.cli.inputs.manifests import ManifestSet, default_configuration
from moorage.objects.controllers import Controller
from moorage.objects.meta import Object
from moorage.objects.operators import Operator
from moorage.objects.pod import DEFAULT_SCHEDULER, OWN_SCHEDULER, Pod
from moorage.objects.templates import templates_in

IMPLIED_PROFILES = DEFAULT_SCHEDULER, OWN_SCHEDULER


def implied_configuration(objects: Sequence[Checked]) -> ManifestSet | None:
    """Pods that name Moorage get the default profile, as from a bridge. None without such pods."""
    decoded = [each.decoded for each in objects if each.decoded]
    has_configuration = len(decoded) < len(objects)
    if has_configuration or not any(map(_names_moorage, decoded)):
        return None
    return default_configuration(profiles=[{"schedulerName": name} for name in IMPLIED_PROFILES])


def _names_moorage(obj: Object) -> bool:
    if isinstance(obj, Controller | Operator):
        return any(each.spec.scheduler_name == OWN_SCHEDULER for _, each in templates_in(obj))
    return isinstance(obj, Pod) and obj.spec.scheduler_name == OWN_SCHEDULER
