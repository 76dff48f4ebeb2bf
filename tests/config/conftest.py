from typing import Annotated, Literal

import msgspec
import pytest

from moorage.config.load import load_config
from moorage.config.model import PluginSpec, Point
from moorage.config.plugin_sets import DEFAULT_WEIGHTS


class NoArgs(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    pass


class Price(NoArgs):
    label: str
    factor: Annotated[int, msgspec.Meta(ge=1)] = 1

    def __post_init__(self):
        if " " in self.label:
            raise ValueError("a label has no spaces")


class Strategy(NoArgs):
    direction: Literal["Lowest", "Highest"] = "Lowest"
    prices: tuple[Price, ...] = ()


class CheapestArgs(NoArgs):
    strategy: Strategy | None = None
    fallback_price: int = 7


POINTS = {
    "SchedulingGates": {Point.PRE_ENQUEUE},
    "PrioritySort": {Point.QUEUE_SORT},
    "NodeName": {Point.FILTER},
    "NodePorts": {Point.FILTER},
    "TaintToleration": {Point.FILTER, Point.SCORE},
    "NodeAffinity": {Point.FILTER, Point.SCORE},
    "NodeResourcesFit": {Point.FILTER, Point.SCORE},
    "ImageLocality": {Point.SCORE},
    "DefaultBinder": {Point.BIND},
}


@pytest.fixture
def catalog():
    """Few plugins have a point, so that the expected orders stay short."""
    specs = {name: PluginSpec(frozenset(POINTS.get(name, ())), NoArgs) for name in DEFAULT_WEIGHTS}
    specs["Cheapest"] = PluginSpec(frozenset({Point.FILTER, Point.SCORE}), CheapestArgs)
    specs["OldestFirst"] = PluginSpec(frozenset({Point.QUEUE_SORT}), NoArgs)
    return specs


@pytest.fixture
def load(catalog):
    def load(**fields):
        head = {"apiVersion": "kubescheduler.config.k8s.io/v1"}
        return load_config(head | {"kind": "KubeSchedulerConfiguration"} | fields, catalog)

    return load
