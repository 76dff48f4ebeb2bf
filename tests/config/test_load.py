from collections import UserDict

import msgspec
import pytest

from moorage.config.describe import Row, describe
from moorage.config.load import default_config, load_config
from moorage.config.model import Config
from moorage.objects.errors import InvalidInput, InvalidObject

PERCENTAGE, MINIMUM, COUNT = (
    "percentageOfNodesToScore",
    "minFeasibleNodesToFind",
    "numFeasibleNodesToFind",
)


def plugins(point, **lists):
    entries = {key: [{"name": name} for name in names.split()] for key, names in lists.items()}
    return {"profiles": [{"plugins": {point: entries}}]}


def cheapest(**args):
    profile = plugins("score", enabled="Cheapest")["profiles"][0]
    return {"profiles": [profile | {"pluginConfig": [{"name": "Cheapest", "args": args}]}]}


def test_without_profiles_there_is_the_default_one(load, catalog):
    assert load(profiles=None, extenders=[]) == default_config(catalog)
    assert list(load().profiles) == ["default-scheduler"]


SAMPLINGS = {
    "unset scores all": ({}, {}, 5000, 5000),
    "adaptive on 1,000": ({PERCENTAGE: 0}, {}, 1000, 420),
    "adaptive on 5,000": ({PERCENTAGE: 0}, {}, 5000, 500),
    "adaptive is at least 5%": ({PERCENTAGE: 0}, {}, 10_000, 500),
    "a small cluster is scored whole": ({PERCENTAGE: 10}, {}, 99, 99),
    "the floor is 100": ({PERCENTAGE: 10}, {}, 500, 100),
    "the floor can be set": ({PERCENTAGE: 1}, {MINIMUM: 7}, 500, 7),
    "a floor alone samples nothing": ({MINIMUM: 7}, {}, 500, 500),
    "the profile's percentage wins": ({PERCENTAGE: 100}, {PERCENTAGE: 0}, 1000, 420),
    "a count beats percentage and floor": ({PERCENTAGE: 50, MINIMUM: 9, COUNT: 2}, {}, 1000, 2),
    "a count is at most the cluster": ({}, {COUNT: 20}, 3, 3),
    "the profile's percentage beats a global count": ({COUNT: 2}, {PERCENTAGE: 100}, 1000, 1000),
}


@pytest.mark.parametrize(("top", "own", "nodes", "expected"), SAMPLINGS.values(), ids=SAMPLINGS)
def test_sampling_says_how_many_nodes_to_find(load, top, own, nodes, expected):
    [profile] = load(**top, profiles=[own]).profiles.values()
    assert profile.sampling.nodes_to_find(nodes) == expected


AT = "profiles[0].plugins"
ARGS = "profiles[0].pluginConfig[0].args"
OTHER_SORT = plugins("queueSort", enabled="OldestFirst", disabled="*")["profiles"][0]
REFUSALS = {
    "old version": ({"apiVersion": "kubescheduler.config.k8s.io/v1beta3"}, "apiVersion", "io/v1"),
    "unknown field": ({"profile": []}, "profile", "profiles"),
    "unknown profile field": (
        {"profiles": [{"schedulerNam": "a"}]},
        "profiles[0].schedulerNam",
        "schedulerName",
    ),
    "extenders": ({"extenders": [{"filterVerb": "filter"}]}, "extenders", "not supported"),
    "percentage over 100": ({PERCENTAGE: 101}, PERCENTAGE, "100"),
    "percentage as text": ({PERCENTAGE: "50%"}, PERCENTAGE, "expected int"),
    "count of none": ({"profiles": [{COUNT: 0}]}, f"profiles[0].{COUNT}", "1"),
    "no backoff": ({"podInitialBackoffSeconds": 0}, "podInitialBackoffSeconds", ">="),
    "endless period": ({"backoffFlushSeconds": float("inf")}, "backoffFlushSeconds", "<="),
    "backoff beyond its cap": ({"podInitialBackoffSeconds": 11}, "podMaxBackoffSeconds", "less"),
    "unnamed second profile": (
        {"profiles": [{"schedulerName": "a"}, {}]},
        "profiles[1].schedulerName",
        "required",
    ),
    "one name twice": (
        {"profiles": [{"schedulerName": "a"}] * 2},
        "profiles[1].schedulerName",
        "already",
    ),
    "unknown point": (plugins("scores"), f"{AT}.scores", "score"),
    "unknown list": (plugins("score", enable=""), f"{AT}.score.enable", "enabled"),
    "unknown plugin": (
        plugins("score", enabled="Cheepest"),
        f"{AT}.score.enabled[0].name",
        "Cheapest",
    ),
    "unknown disabled plugin": (
        plugins("filter", disabled="NodePort"),
        f"{AT}.filter.disabled[0].name",
        "did you mean",
    ),
    "enabled twice": (
        plugins("multiPoint", enabled="Cheapest Cheapest"),
        f"{AT}.multiPoint.enabled[1].name",
        "twice",
    ),
    "a point that the plugin lacks": (
        plugins("score", enabled="NodePorts"),
        f"{AT}.score.enabled[0].name",
        "only at filter",
    ),
    "negative weight": (
        {"profiles": [{"plugins": {"score": {"enabled": [{"name": "Cheapest", "weight": -1}]}}}]},
        f"{AT}.score.enabled[0].weight",
        ">= 0",
    ),
    "no queue sort": (plugins("multiPoint", disabled="*"), f"{AT}.queueSort", "0 do"),
    "two queue sorts": (plugins("queueSort", enabled="OldestFirst"), f"{AT}.queueSort", "2 do"),
    "profiles that sort differently": (
        {"profiles": [{"schedulerName": "a"}, {"schedulerName": "b", **OTHER_SORT}]},
        "profiles[1].plugins.queueSort",
        "one queue",
    ),
    "no binder": (plugins("bind", disabled="DefaultBinder"), f"{AT}.bind", "DefaultBinder"),
    "configured twice": (
        {"profiles": [{"pluginConfig": [{"name": "Cheapest"}] * 2}]},
        "profiles[0].pluginConfig[1].name",
        "twice",
    ),
    "another plugin's arguments": (cheapest(kind="FitArgs"), f"{ARGS}.kind", "CheapestArgs"),
    "unknown argument": (cheapest(falbackPrice=1), f"{ARGS}.falbackPrice", "fallbackPrice"),
    "unknown nested argument": (
        cheapest(strategy={"prices": [{"label": "a", "facter": 2}]}),
        f"{ARGS}.strategy.prices[0].facter",
        "factor",
    ),
    "missing argument": (
        cheapest(strategy={"prices": [{}]}),
        f"{ARGS}.strategy.prices[0].label",
        "required",
    ),
    "unknown choice": (
        cheapest(strategy={"direction": "lowest"}),
        f"{ARGS}.strategy.direction",
        "Lowest",
    ),
    "the plugin's own check": (
        cheapest(strategy={"prices": [{"label": "a b"}]}),
        f"{ARGS}.strategy.prices[0]",
        "a label has no spaces",
    ),
}


@pytest.mark.parametrize(("fields", "field", "words"), REFUSALS.values(), ids=REFUSALS)
def test_a_bad_setting_is_refused_by_its_field(load, fields, field, words):
    with pytest.raises(InvalidObject) as refused:
        load(**fields)
    _, named, problem = str(refused.value).partition(f": {field}: ")
    assert named, refused.value
    assert words in problem


def test_a_plugin_that_cannot_load_troubles_only_those_who_enable_it(catalog):
    class Lazy(UserDict):
        def __getitem__(self, name):
            if name == "Cheapest":
                raise InvalidInput("its package is broken")
            return super().__getitem__(name)

    head = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
    assert load_config(head | plugins("score", disabled="Cheapest"), Lazy(catalog)).profiles
    with pytest.raises(InvalidObject, match=r"enabled\[0\]\.name: its package is broken"):
        load_config(head | plugins("score", enabled="Cheapest"), Lazy(catalog))


def test_settings_without_effect_are_listed(load, catalog):
    profile = plugins("filter", disabled="EBSLimits")["profiles"][0]
    config = load(
        parallelism=16,
        leaderElection={"leaderElect": False},
        profiles=[profile | {"pluginConfig": [{"name": "Cheapest"}]}],
    )
    assert config.ignored == (
        "parallelism",
        "leaderElection",
        f"{AT}.filter.disabled[0]",
        "profiles[0].pluginConfig[0]",
    )
    assert [row.setting for row in describe(config, catalog)[-1].rows] == list(config.ignored)


def test_a_config_survives_being_stored_as_json(load):
    written = cheapest(kind="CheapestArgs", fallbackPrice=None, strategy={"prices": []})
    config = load(podInitialBackoffSeconds=0.25, **written)
    stored = msgspec.json.decode(msgspec.json.encode(config), type=Config)
    assert stored == config
    assert stored.initial_backoff == 0.25
    assert stored.profiles["default-scheduler"].args == {"Cheapest": {"strategy": {"prices": []}}}


def test_each_setting_is_described_with_its_source(load, catalog):
    written = cheapest(strategy={"direction": "Highest"})
    written["profiles"][0][MINIMUM] = 5
    config = load(podMaxBackoffSeconds=20, percentageOfNodesToScore=0, **written)
    queues, profile = describe(config, catalog)
    assert {
        Row("podInitialBackoffSeconds", "1", "default"),
        Row("podMaxBackoffSeconds", "20", "podMaxBackoffSeconds"),
    } <= set(queues.rows)
    scorers = "TaintToleration, NodeAffinity, NodeResourcesFit, ImageLocality, Cheapest"
    assert {
        Row(PERCENTAGE, "0 (adaptive)", PERCENTAGE),
        Row(MINIMUM, "5", f"profiles[0].{MINIMUM}"),
        Row("bind", "DefaultBinder", "default"),
        Row("score", scorers, f"{AT}.score"),
        Row("TaintToleration.weight", "3", "default"),
        Row("Cheapest.weight", "1", f"{AT}.score.enabled[0]"),
        Row("Cheapest.strategy.direction", "Highest", f"{ARGS}.strategy.direction"),
        Row("Cheapest.fallbackPrice", "7", "default"),
    } <= set(profile.rows)
