import re
import shlex
import subprocess
import sys

import pytest

from tests.support.programs import ROOT

FOLDER = ROOT / "examples" / "what-if"
SESSIONS = re.findall(
    r"^\$ python (.*)\n((?:[^\n$`].*\n)+)", (FOLDER / "README.md").read_text(), re.M
)


def test_the_page_shows_all_three_questions():
    assert [command.split()[2] for command, _ in SESSIONS] == ["fits", "lose-zone", "nodes-needed"]


@pytest.mark.parametrize(("command", "shown"), SESSIONS, ids=[command for command, _ in SESSIONS])
def test_each_command_prints_what_the_page_shows(command, shown):
    done = subprocess.run(
        [sys.executable, *shlex.split(command)], cwd=FOLDER, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (0, shown), done.stderr
