import pytest
import yaml


@pytest.fixture
def write(tmp_path):
    """Writes a value as YAML, and returns the path."""

    def write(name, value):
        path = tmp_path / name
        path.write_text(yaml.safe_dump(value))
        return path

    return write


@pytest.fixture
def write_case(write):
    """Writes a file with the one workload Case/small."""

    def write_case(*ops, workload=None, **case):
        workloads = [{"name": "small", **(workload or {})}]
        case = {"name": "Case", "workloadTemplate": list(ops), "workloads": workloads, **case}
        return write("config.yaml", [case])

    return write_case
