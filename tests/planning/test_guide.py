"""The guide's NodePool is what its comments say. `make guides` runs its commands."""

import re

import pytest
import yaml

from tests.support.programs import ROOT

pytestmark = pytest.mark.xdist_group("planning")


def test_its_node_pool_has_the_nodes_that_it_names(planner):
    guide = (ROOT / "docs" / "plan.md").read_text("utf-8")
    pool = yaml.safe_load(re.search(r"```yaml\n(.*?)```", guide, re.S)[1])

    answer = planner.ask("shrink", [pool], "--nodes", "team=ml")

    assert answer["remove"] == ["gpu-a-1", "gpu-a-2", "gpu-b-1"]
