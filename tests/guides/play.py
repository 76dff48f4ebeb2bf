"""`make guides`: runs the commands of each page, from top to bottom, in a copy of the checkout.

It takes minutes, so the file is not named like those that `make test` collects.
"""

import os
import shutil
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.guides.commands import GUIDES, commands
from tests.guides.terminals import Terminals
from tests.support import manifests as m
from tests.support.control_plane import ControlPlane
from tests.support.own_redis import OwnRedis
from tests.support.programs import ROOT, require_program

PAGES = {page.stem: found for page in GUIDES if (found := list(commands(page.read_text("utf-8"))))}


def a_cluster_with_a_pending_pod(terminals, stack):
    plane = stack.enter_context(ControlPlane(terminals.folder))
    plane.start_controllers("deployment", "replicaset", "namespace")
    room = {"allocatable": {"cpu": "64", "memory": "256Gi", "pods": "110"}}
    plane.request("POST", "/api/v1/nodes", {"metadata": {"name": "only"}, "status": room})
    pod = m.pod("my-pod")
    pod["spec"]["containers"][0]["image"] = "app:1"
    plane.apply(pod)
    terminals.env["KUBECONFIG"] = str(plane.kubeconfig)


def a_redis(terminals, stack):
    terminals.rewrites[":6379"] = f":{stack.enter_context(OwnRedis(terminals.folder)).port}"


def a_folder_for_packages(terminals, stack):
    """Keeps the example's plugin out of the environment that the other tests use."""
    target = str(terminals.folder / "packages")
    path = os.pathsep.join(filter(None, [target, terminals.env.get("PYTHONPATH")]))
    terminals.env["PYTHONPATH"] = path
    terminals.rewrites["pip install"] = f"pip install --target {target}"


# What a page takes its reader to have.
GIVEN = {
    "kubernetes": a_cluster_with_a_pending_pod,
    "running": a_redis,
    "plugins": a_folder_for_packages,
}
PROGRAMS = {
    "api": ["grpcurl"],
    "maintenance": ["redis-server"],
    "observability": ["jaeger-all-in-one"],
    "security": ["openssl"],
}


@pytest.fixture
def checkout(tmp_path):
    """Its `.venv` is the running environment, marked as set up so that make installs nothing."""
    for name in ("examples", "deploy"):
        shutil.copytree(ROOT / name, tmp_path / name)
    for name in ("Makefile", "pyproject.toml"):
        shutil.copy2(ROOT / name, tmp_path)
    (tmp_path / ".venv").mkdir()
    for entry in Path(sys.prefix).glob("[!.]*"):
        (tmp_path / ".venv" / entry.name).symlink_to(entry)
    (tmp_path / ".venv/.installed").touch()
    return tmp_path


@pytest.mark.timeout(900)
@pytest.mark.parametrize("page", PAGES)
def test_each_command_does_what_its_page_says(page, checkout):
    for program in PROGRAMS.get(page, ()):
        require_program(program)
    terminals = Terminals(checkout)
    with ExitStack() as stack:
        if page in GIVEN:
            GIVEN[page](terminals, stack)
        with terminals:
            for command in PAGES[page]:
                if command.can_run:
                    terminals.type(command)
