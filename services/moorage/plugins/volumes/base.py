from moorage.framework.plugin import Plugin
from moorage.objects.shape import PodShape


class VolumePlugin(Plugin):
    def can_reuse(self, pod: PodShape) -> bool:
        """A pod without volumes is always skipped. For the others, states depend on other pods."""
        return not (pod.claims or pod.volumes)
