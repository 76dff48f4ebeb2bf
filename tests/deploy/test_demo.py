import json
import subprocess
import sys

from tests.support.programs import ROOT


def generate(folder):
    generator = ROOT / "examples/generate_cluster.py"
    subprocess.run([sys.executable, generator, folder, "--nodes=300", "--pods=1000"], check=True)
    return [folder / "nodes.json", folder / "pods.json"]


def test_the_demo_cluster_is_the_same_each_time(tmp_path):
    first, second = generate(tmp_path / "first"), generate(tmp_path / "second")
    assert [file.read_bytes() for file in first] == [file.read_bytes() for file in second]


def test_with_no_redis_installed_the_demo_places_all_but_its_misfits(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    command = [sys.executable, "-m", "moorage", "simulate", *generate(tmp_path), "-o", "json"]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stderr
    assert "stand-in" in run.stderr
    pods = json.loads(run.stdout)["pods"]
    pending = {pod["name"].rpartition("-")[0] for pod in pods if not pod["node"]}
    assert (len(pods), pending) == (1020, {"warehouse", "edge", "notebook"})
