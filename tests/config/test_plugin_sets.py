import pytest

from moorage.config.model import Point

FILTERS = ["NodeName", "TaintToleration", "NodeAffinity", "NodePorts", "NodeResourcesFit"]
WEIGHTS = {"TaintToleration": 3, "NodeAffinity": 2, "NodeResourcesFit": 1, "ImageLocality": 1}


def edit(enabled="", disabled="", **weights):
    return {
        "enabled": [{"name": name, "weight": weights.get(name)} for name in enabled.split()],
        "disabled": [{"name": name} for name in disabled.split()],
    }


ORDERS = {
    "defaults": ({}, " ".join(FILTERS)),
    "a default enabled again at multiPoint keeps its place": (
        {"multiPoint": edit("Cheapest NodeAffinity")},
        "NodeName TaintToleration NodeAffinity NodePorts NodeResourcesFit Cheapest",
    ),
    "a default disabled and enabled at multiPoint goes last": (
        {"multiPoint": edit("NodeName", "NodeName")},
        "TaintToleration NodeAffinity NodePorts NodeResourcesFit NodeName",
    ),
    "defaults named at the point go first and new plugins last": (
        {"filter": edit("Cheapest NodeResourcesFit NodePorts")},
        "NodeResourcesFit NodePorts NodeName TaintToleration NodeAffinity Cheapest",
    ),
    "a default disabled and enabled at the point goes last": (
        {"filter": edit("NodeName", "NodeName NodePorts")},
        "TaintToleration NodeAffinity NodeResourcesFit NodeName",
    ),
    "a star at the point leaves only its own list": (
        {"multiPoint": edit("Cheapest"), "filter": edit("NodePorts NodeName", "*")},
        "NodePorts NodeName",
    ),
    "a star at multiPoint drops the defaults": (
        {"multiPoint": edit("NodePorts PrioritySort DefaultBinder NodeName", "*")},
        "NodePorts NodeName",
    ),
    "a point brings back what multiPoint disabled": (
        {"multiPoint": edit(disabled="NodeName NodePorts"), "filter": edit("NodeName")},
        "TaintToleration NodeAffinity NodeResourcesFit NodeName",
    ),
    "another point's edits change nothing": ({"score": edit(disabled="*")}, " ".join(FILTERS)),
}


@pytest.mark.parametrize(("plugins", "expected"), ORDERS.values(), ids=ORDERS)
def test_filters_run_in_kube_schedulers_order(load, plugins, expected):
    [profile] = load(profiles=[{"plugins": plugins}]).profiles.values()
    assert profile.plugins[Point.FILTER] == tuple(expected.split())
    assert list(profile.plugins) == list(Point)


WEIGHINGS = {
    "defaults": ({}, WEIGHTS),
    "enabled again without a weight means 1": (
        {"multiPoint": edit("TaintToleration"), "score": edit("NodeAffinity", NodeAffinity=0)},
        WEIGHTS | {"TaintToleration": 1, "NodeAffinity": 1},
    ),
    "score beats multiPoint": (
        {"multiPoint": edit("Cheapest", Cheapest=4), "score": edit("Cheapest", Cheapest=9)},
        WEIGHTS | {"Cheapest": 9},
    ),
    "a weight at another point does not count": (
        {"filter": edit("NodeAffinity", NodeAffinity=9)},
        WEIGHTS,
    ),
    "only plugins that score have one": (
        {"score": edit("ImageLocality", "*", ImageLocality=5)},
        {"ImageLocality": 5},
    ),
}


@pytest.mark.parametrize(("plugins", "expected"), WEIGHINGS.values(), ids=WEIGHINGS)
def test_weights_are_kube_schedulers(load, plugins, expected):
    [profile] = load(profiles=[{"plugins": plugins}]).profiles.values()
    assert profile.weights == expected
    assert set(profile.plugins[Point.SCORE]) == set(expected)
