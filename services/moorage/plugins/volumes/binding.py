from moorage.config.model import Point
from moorage.framework.plugin import Plugin, Unschedulable
from moorage.objects.shape import PodShape


class VolumeBinding(Plugin):
    also_at = frozenset([Point.FILTER, Point.PRE_SCORE, Point.SCORE, Point.RESERVE, Point.PRE_BIND])

    def pre_filter(self, pod: PodShape) -> None:
        if pod.claims or pod.volumes:
            raise Unschedulable("spec.volumes: volumes are not supported")
