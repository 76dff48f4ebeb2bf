"""A configuration's profiles, with their plugins made for one cluster."""

import logging
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from traceback import walk_tb
from typing import Any

import msgspec

from moorage.cluster.state import Cluster
from moorage.config.model import Config, Point, Profile
from moorage.framework.meter import Meter
from moorage.framework.outside import wrapped
from moorage.framework.plugin import Plugin
from moorage.framework.stopwatch import CPU, Stopwatch, Times, clock
from moorage.objects.errors import InvalidInput
from moorage.objects.shape import PodShape

log = logging.getLogger(__name__)

FindPlugin = Callable[[str], type[Plugin]]

_CALLED_IN_LOOPS = ("pre_enqueue", "pre_filter", "filter", "pre_score", "score")
_MOST_LOGGED = 20


class PluginError(Exception):
    """A plugin failed or is missing. That fails the pod at hand, and nothing else."""

    @classmethod
    def of(cls, plugin: str, point: Point, error: BaseException | str) -> "PluginError":
        text = error if isinstance(error, str) else f"{type(error).__name__}: {error}"
        return cls(f'running {point} plugin "{plugin}": {text}')


@dataclass(frozen=True, slots=True, eq=False)
class Stage:
    """One plugin at one extension point."""

    name: str
    plugin: Plugin
    call: Callable[..., Any]
    point: Point
    slot: int
    weight: int
    is_local: bool
    """Whether a worker can always run it, so that there is no need to ask for classes."""
    meter: Meter | None = None
    _logged: set[object] = field(default_factory=set)

    def start(self) -> int:
        """With `stop`, times a call. The loops over filters and scores use `lap` instead."""
        if self.meter:
            self.meter.start_cpu()
        return clock()

    def stop(self, started: int, times: Times) -> None:
        times[self.slot] += clock() - started
        if self.meter:
            self.meter.stop_cpu(times)

    def lap(self, started: int, times: Times) -> int:
        """Charges a call that has just ended, and returns when the next one starts."""
        now = clock()
        if self.meter is None:
            times[self.slot] += now - started
        else:
            self.meter.charge(times)
        return now

    def failed(self, error: Exception) -> PluginError:
        """Logs each place at which the plugin raises once, since every pod may meet it."""
        place = type(error), *(line for _, line in walk_tb(error.__traceback__))
        if place not in self._logged and len(self._logged) < _MOST_LOGGED:
            self._logged.add(place)
            log.error("%s plugin %r failed", self.point, self.name, exc_info=error)
        return PluginError.of(self.name, self.point, error)


class Pipeline:
    """One profile's stages, each list in the order in which it runs."""

    def __init__(self, profile: Profile, plugins: dict[str, Plugin], stopwatch: Stopwatch) -> None:
        def stages(point: Point, method: str, names: tuple[str, ...] = ()) -> list[Stage]:
            return [
                _stage(name, plugins[name], method, point, profile, stopwatch)
                for name in dict.fromkeys(names or profile.plugins[point])
                if plugins[name].overrides(method)
            ]

        at = profile.plugins
        self.profile = profile
        self.plugins = plugins
        self.preparations: dict[object, Any] = {}
        self.prepared_at = -1
        """What framework/preparation.py keeps, and the cluster's version at which it holds."""
        # A filter or a scorer cannot do without its state, even if a profile lists it alone.
        self.pre_filters = stages(Point.PRE_ENQUEUE, "pre_enqueue") + stages(
            Point.PRE_FILTER, "pre_filter", at[Point.PRE_FILTER] + at[Point.FILTER]
        )
        self.filters = stages(Point.PRE_FILTER, "narrow") + stages(Point.FILTER, "filter")
        self.post_filters = stages(Point.POST_FILTER, "post_filter")
        self.scorers = stages(Point.SCORE, "score")
        self.pre_scorers = (
            stages(Point.PRE_SCORE, "pre_score", at[Point.SCORE]) if self.scorers else []
        )
        self.allocators = stages(Point.RESERVE, "allocate_devices", at[Point.FILTER])
        self.assumers = stages(Point.RESERVE, "assume")
        self.reservers = stages(Point.RESERVE, "reserve")
        self.unreservers = stages(Point.RESERVE, "unreserve")
        self.waiters = stages(Point.PERMIT, "permit") + stages(Point.PRE_BIND, "pre_bind")
        self.post_binders = stages(Point.POST_BIND, "post_bind")

    def needs(self, pod: PodShape, among: Container[str] | None = None) -> dict[str, int]:
        """The amounts that the filters, or some of them, want a node to have free."""
        stages = (stage for stage in self.filters if among is None or stage.name in among)
        return {name: n for stage in stages for name, n in stage.plugin.needs(pod).items()}


class Profiles:
    def __init__(self, config: Config, cluster: Cluster, find_plugin: FindPlugin) -> None:
        self.config = config
        self.cluster = cluster
        self.stopwatch = Stopwatch()
        self._pipelines: dict[str, Pipeline] = {}
        self.broken: dict[str, str] = {}
        """Why each profile that cannot run here cannot."""
        for name, profile in config.profiles.items():
            try:
                plugins = _instantiate(profile, cluster, find_plugin)
            except PluginError as error:
                self.broken[name] = str(error)
            else:
                self._pipelines[name] = Pipeline(profile, plugins, self.stopwatch)

    def pipeline(self, name: str) -> Pipeline | None:
        """None if no profile has that name. Raises PluginError for one that cannot run here."""
        if name in self.broken:
            raise PluginError(self.broken[name])
        return self._pipelines.get(name)

    def usable(self, name: str) -> Pipeline | None:
        """None if no profile of that name can run here."""
        return self._pipelines.get(name)


def _stage(
    name: str, plugin: Plugin, method: str, point: Point, profile: Profile, stopwatch: Stopwatch
) -> Stage:
    slot, call, meter = stopwatch.slot(point, name), getattr(plugin, method), None
    if plugin.is_outside or Meter.is_for_all:
        meter = Meter(slot, stopwatch.slot(point, name, CPU))
        if method in _CALLED_IN_LOOPS:
            call = wrapped(plugin, method, meter.around)
    weight = profile.weights.get(name, 0)
    return Stage(name, plugin, call, point, slot, weight, _is_local(plugin, point), meter)


def _is_local(plugin: Plugin, point: Point) -> bool:
    classes = "score_classes" if point is Point.SCORE else "filter_classes"
    return plugin.node_local and not plugin.overrides(classes)


def _instantiate(profile: Profile, cluster: Cluster, find_plugin: FindPlugin) -> dict[str, Plugin]:
    plugins = {}
    for name in dict.fromkeys(name for names in profile.plugins.values() for name in names):
        try:
            kind = find_plugin(name)
            plugins[name] = kind(msgspec.convert(profile.args.get(name, {}), kind.Args), cluster)
        except Exception as error:
            # A plugin that is only missing has no traceback worth reading.
            if cause := error.__cause__ if isinstance(error, InvalidInput) else error:
                log.error("plugin %r could not be loaded", name, exc_info=cause)
            raise PluginError(f'loading plugin "{name}": {error}') from error
    return plugins
