import tempfile
from pathlib import Path

import pytest


@pytest.fixture
def temp_root(monkeypatch):
    """Where started processes put their temporary files; short enough to hold a socket."""
    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.setenv("TMPDIR", folder)
        yield Path(folder)
