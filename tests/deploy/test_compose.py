"""No container is run here: the file is checked, and its commands are started as processes."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace
from urllib.request import urlopen

import pytest

from tests.support.collector import collecting
from tests.support.processes import free_port, wait_until
from tests.support.programs import ROOT, require_program

DOCKERFILE = (ROOT / "deploy/Dockerfile").read_text()


@pytest.fixture(scope="module")
def services():
    command = [require_program("docker-compose"), "--profile", "*", "config", "--format", "json"]
    return json.loads(subprocess.check_output(command, cwd=ROOT))["services"]


def test_ports_are_published_on_loopback_only(services):
    ports = [port for service in services.values() for port in service.get("ports", ())]
    assert {(port["host_ip"], int(port["published"])) for port in ports} == {
        ("127.0.0.1", 7080),
        ("127.0.0.1", 7070),
        ("127.0.0.1", 16686),
        ("127.0.0.1", 9090),
        ("127.0.0.1", 3000),
    }


def test_every_long_running_service_has_a_health_check(services):
    checked = {name for name, service in services.items() if "healthcheck" in service}
    assert checked == services.keys() - {"examples"}


def test_services_that_listen_beyond_loopback_have_leave_to(services):
    given = [service.get("environment", {}) for service in services.values()]
    flags = [each.get("MOORAGE_INSECURE") for each in given if "MOORAGE_LISTEN" in each]
    assert flags == ["true"] * 4


def test_redis_is_set_to_lose_nothing_that_it_acknowledged(services):
    _, *words = services["redis"]["command"]
    settings = dict(zip(words[::2], words[1::2], strict=True))
    wanted = {"--appendonly": "yes", "--appendfsync": "always", "--maxmemory-policy": "noeviction"}
    assert wanted.items() <= settings.items()
    assert [(each["type"], each["target"]) for each in services["redis"]["volumes"]] == [
        ("volume", "/data")
    ]


def test_mounted_folders_exist(services):
    mounts = [each for service in services.values() for each in service.get("volumes", ())]
    folders = [Path(each["source"]) for each in mounts if each["type"] == "bind"]
    assert len(folders) == 3
    assert all(folder.is_dir() for folder in folders)


def test_the_build_context_holds_what_the_image_copies():
    let_in = re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    copies = re.findall(r"^COPY (?:--chown\S+ )?([^-].*) \S+$", DOCKERFILE, re.MULTILINE)
    assert sorted(" ".join(copies).split()) == sorted(let_in)
    assert all((ROOT / path).exists() for path in let_in)


class Container:
    """A service's own command, environment and health check, moved to free ports on loopback."""

    def __init__(self, service, folder, peers):
        self._service, self._folder, self._peers = service, folder, peers
        self.ports = {port: str(free_port()) for port in ("6379", "7070", "9090")}
        self.process = None

    def start(self):
        self.process = self._spawn(self._service["command"])
        return self

    def is_healthy(self):
        assert self.process.poll() is None, f"{self._service['command']} ended"
        kind, *command = self._service["healthcheck"]["test"]
        assert kind == "CMD"
        return self._spawn(command).wait() == 0

    def stop(self):
        self.process.terminate()
        return self.process.wait()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def _spawn(self, command):
        given = self._service.get("environment", {})
        environment = os.environ | {name: self._moved(value) for name, value in given.items()}
        environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        return subprocess.Popen(list(map(self._moved, command)), cwd=self._folder, env=environment)

    def _moved(self, text):
        if address := re.search(r"([\w.]+):(\d+)$", text):
            host, port = address.groups()
            owner = self if host == "0.0.0.0" else self._peers[host]
            return text.replace(address[0], f"127.0.0.1:{owner.ports[port]}")
        return "127.0.0.1" if text == "0.0.0.0" else self.ports.get(text, text)


def placements(queue):
    server = f"127.0.0.1:{queue.ports['7070']}"
    command = [sys.executable, "-m", "moorage", "get", "pods", "-o", "json", "--server", server]
    pods = json.loads(subprocess.check_output(command))["items"]
    return {pod["metadata"]["name"]: pod["spec"].get("nodeName") for pod in pods}


def test_the_files_commands_schedule_the_examples_and_outlive_a_killed_redis(services, tmp_path):
    require_program("redis-server")
    for source, target in re.findall(r"^COPY --chown\S+ (\S+) (\S+)$", DOCKERFILE, re.MULTILINE):
        (tmp_path / target).mkdir(exist_ok=True)
        if (ROOT / source).is_dir():
            shutil.copytree(ROOT / source, tmp_path / target, dirs_exist_ok=True)
        else:
            shutil.copy(ROOT / source, tmp_path / target)

    with ExitStack() as stack:
        collector = stack.enter_context(collecting())
        peers = {"jaeger": SimpleNamespace(ports={"4317": collector.url.rpartition(":")[2]})}

        def start(name):
            for needed in services[name].get("depends_on", ()):
                wait_until(peers[needed].is_healthy, f"{needed} is healthy")
            peers[name] = Container(services[name], tmp_path, peers).start()
            stack.callback(peers[name].kill)
            return peers[name]

        redis = start("redis")
        names = ["queue", "coordinator", "console", *["worker"] * services["worker"]["scale"]]
        moorage = [start(name) for name in names]
        for name, container in zip(names, moorage, strict=True):
            wait_until(container.is_healthy, f"{name} is healthy")

        assert start("examples").process.wait() == 0
        placed = placements(peers["queue"])
        assert (placed["database"], placed["training"]) == ("general-1", "gpu-1")
        assert len({placed["web-1"], placed["web-2"], None}) == 3

        wait_until(lambda: collector.trace_of("default/database"), "the examples are traced")

        page = f"http://127.0.0.1:{peers['console'].ports['7070']}/api/search?q=database"
        wait_until(lambda: b"default/database" in urlopen(page).read(), "the console shows them")

        redis.kill()
        wait_until(redis.start().is_healthy, "Redis is back")
        assert placements(peers["queue"]) == placed

        assert [container.stop() for container in moorage] == [0] * len(moorage)


def test_the_images_build_step_compiles_the_kernels(tmp_path, monkeypatch):
    [code] = re.findall(r'^RUN python -c "(.*)"$', DOCKERFILE, re.MULTILINE)
    monkeypatch.setenv("MOORAGE_CACHE_DIR", str(tmp_path))
    subprocess.run([sys.executable, "-c", code], check=True)
    compiled = set(tmp_path.rglob("*.nbc"))
    assert compiled
    # A worker imports fewer kernels than that step does.
    worker = "import moorage.worker.service, moorage.cluster.kernel as k; k.load_kernels()"
    subprocess.run([sys.executable, "-c", worker], check=True)
    assert set(tmp_path.rglob("*.nbc")) == compiled
