"""The manual's tables say what the code does."""

import re

from moorage import extend
from moorage.config.model import PERIODS, Config
from moorage.plugins.registry import BUILT_IN
from tests.support.programs import ROOT

QUEUES = (ROOT / "docs" / "queues.md").read_text("utf-8")
PLUGINS = (ROOT / "docs" / "plugins.md").read_text("utf-8")


def section(heading, page):
    return page.split(f"## {heading}\n")[1].split("\n## ")[0]


def table(heading, page=QUEUES):
    lines = section(heading, page).splitlines()
    rows = [line.strip("|").split("|") for line in lines if line.startswith("|")]
    return {row[0].strip(" `"): [cell.strip() for cell in row[1:]] for row in rows[2:]}


def test_the_table_of_events_lists_what_wakes_each_plugins_pods():
    listed = {
        name: set(re.findall("`(.*?)`", row[0])) for name, row in table("What wakes a pod").items()
    }
    assert listed == {
        name: plugin.wakes_on
        for name, plugin in BUILT_IN.items()
        if any(map(plugin.overrides, ("pre_enqueue", "pre_filter", "filter", "post_filter")))
    }


def test_the_table_of_periods_has_each_default():
    listed = {name: float(row[0]) for name, row in table("Periods").items()}
    assert listed == {name: getattr(Config({}), field) for name, field in PERIODS.items()}


def test_the_source_files_that_are_named_exist():
    names = re.findall(r"`([\w/]+\.(?:py|lua))`", QUEUES)
    assert names
    assert [name for name in names if not (ROOT / "services" / "moorage" / name).exists()] == []


def test_the_plugin_guide_lists_all_that_can_be_imported():
    public = section("What is public", PLUGINS)
    assert [name for name in extend.__all__ if f"`{name}`" not in public] == []


def test_each_attribute_that_the_plugin_guide_calls_public_exists():
    for name, row in table("What is public", PLUGINS).items():
        owner = extend.Plugin(None, None) if name == "Plugin" else getattr(extend, name)
        listed = re.findall("`(.*?)`", row[0])
        assert listed and [each for each in listed if not hasattr(owner, each)] == []
