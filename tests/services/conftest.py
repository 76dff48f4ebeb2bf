import sys
from importlib.metadata import EntryPoint
from types import ModuleType

import pytest

from moorage.plugins import registry
from tests.support.cluster import cluster, redis, start_cluster  # noqa: F401


@pytest.fixture
def install(monkeypatch):
    """Registers plugin classes as a package would, and returns a profile that enables them."""
    module, entries = ModuleType("plugins_of_a_test"), {}
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.setattr(registry, "_installed", lambda: entries)

    def install(*plugins, name="default-scheduler"):
        names = [plugin.__name__ for plugin in plugins]
        for each, plugin in zip(names, plugins, strict=True):
            setattr(module, each, plugin)
            entries[each] = EntryPoint(
                each, f"{module.__name__}:{each}", registry.ENTRY_POINT_GROUP
            )
        enabled = [{"name": each} for each in names]
        return {"schedulerName": name, "plugins": {"multiPoint": {"enabled": enabled}}}

    return install
