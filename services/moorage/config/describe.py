"""Each effective setting and where it came from, as plain text for a table."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from moorage.config.model import MAX_PENDING_PODS, PERIODS, Catalog, Config, Point, Profile

DEFAULT = "default"


class Row(NamedTuple):
    setting: str
    value: str
    source: str
    """The field of the document that set the value, or "default"."""


class Section(NamedTuple):
    title: str
    rows: list[Row]


def describe(config: Config, catalog: Catalog) -> list[Section]:
    periods = [
        Row(name, f"{getattr(config, field):.12g}", name if name in config.given else DEFAULT)
        for name, field in PERIODS.items()
    ]
    source = "fairSharing" if config.fair_sharing else DEFAULT
    sharing = Row("fairSharing", str(config.fair_sharing).lower(), source)
    source = DEFAULT if config.max_pending_pods == MAX_PENDING_PODS else "maxPendingPods"
    most = Row("maxPendingPods", str(config.max_pending_pods), source)
    sections = [Section("Queues", [*periods, most, sharing])]
    for profile in config.profiles.values():
        rows = [*_sampling(profile), *_plugins(profile), *_arguments(profile, catalog)]
        sections.append(Section(f"Profile {profile.name}", rows))
    if config.ignored:
        sections.append(Section("Ignored", [Row(at, "no effect", at) for at in config.ignored]))
    return sections


def _row(profile: Profile, setting: str, value: object) -> Row:
    return Row(setting, str(value), profile.sources.get(setting, DEFAULT))


def _sampling(profile: Profile) -> Iterator[Row]:
    sampling = profile.sampling
    if sampling.count is not None:
        yield _row(profile, "numFeasibleNodesToFind", sampling.count)
    elif sampling.percentage is None:
        yield _row(profile, "percentageOfNodesToScore", "all nodes")
    else:
        yield _row(profile, "percentageOfNodesToScore", sampling.percentage or "0 (adaptive)")
        yield _row(profile, "minFeasibleNodesToFind", sampling.minimum)


def _plugins(profile: Profile) -> Iterator[Row]:
    for point in Point:
        if profile.plugins[point] or point.key in profile.sources:
            yield _row(profile, point.key, ", ".join(profile.plugins[point]) or "none")
    for name, weight in profile.weights.items():
        yield _row(profile, f"{name}.weight", weight)


def _arguments(profile: Profile, catalog: Catalog) -> Iterator[Row]:
    for plugin in dict.fromkeys(name for point in Point for name in profile.plugins[point]):
        effective = written = profile.args.get(plugin, {})
        if plugin in catalog:
            effective = msgspec.to_builtins(msgspec.convert(written, catalog[plugin].args))
        given = dict(_leaves(written))
        for path, value in _leaves(effective):
            text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
            source = profile.sources[f"{plugin}.args"] + path if path in given else DEFAULT
            yield Row(plugin + path, "unset" if value is None else text, source)


def _leaves(args: dict[str, Any], at: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in args.items():
        if isinstance(value, dict) and value:
            yield from _leaves(value, f"{at}.{name}")
        else:
            yield f"{at}.{name}", value
