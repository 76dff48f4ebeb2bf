import json
import os
import subprocess
import sys

import pytest

COMMAND = [sys.executable, "-m", "moorage"]


class Shell:
    """Runs the real command in a folder of its own."""

    def __init__(self, folder):
        self.folder = folder
        self.env = {k: v for k, v in os.environ.items() if k != "MOORAGE_SERVER"}
        self.started = []

    def write(self, name, *objects):
        (self.folder / name).write_text(json.dumps({"kind": "List", "items": objects}))
        return name

    def start(self, *arguments):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen(
            [*COMMAND, *arguments], cwd=self.folder, env=self.env, text=True, **pipes
        )
        self.started.append(process)
        return process

    def run(self, *arguments, status=0, stdin=""):
        process = self.start(*arguments)
        out, err = process.communicate(stdin, timeout=300)
        assert "Traceback" not in err
        assert process.returncode == status, err
        return subprocess.CompletedProcess(arguments, status, out, err)

    def json(self, *arguments):
        return json.loads(self.run(*arguments, "-o", "json").stdout)

    def words(self, *arguments):
        return [line.split() for line in self.run(*arguments).stdout.splitlines()]


@pytest.fixture
def shell(tmp_path):
    shell = Shell(tmp_path)
    yield shell
    for process in shell.started:
        with process:
            process.kill()
