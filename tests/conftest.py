import signal

import pytest

# A shell that starts the tests in the background has them ignore Ctrl-C, and so would every command
# that they start.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share costly fixtures run in one process: a file's, or all on Kubernetes."""
    for item in items:
        folder = item.path.parent.name
        group = folder if folder == "kubernetes" else f"{folder}-{item.path.stem}"
        item.add_marker(pytest.mark.xdist_group(group))
