"""Finds the commands in a page of the manual, with what the page says that each one does."""

import re
import subprocess
from dataclasses import dataclass

from tests.support.programs import ROOT

# The figures of performance.md are repeated by `make bench`.
GUIDES = [ROOT / "README.md", *sorted(set(ROOT.glob("docs/*.md")) - {ROOT / "docs/performance.md"})]
RUNNABLE = {"sh", "console", "python"}

CANNOT_RUN = {
    r"make test\b": "`.ci/run` calls it by itself",
    r"docker compose ": "it needs a container engine; see tests/deploy/test_compose.py",
    r"kubectl -n moorage (rollout status|exec|port-forward) ": (
        "it needs a kubelet; see tests/deploy/test_kubernetes.py"
    ),
}


@dataclass
class Command:
    text: str
    language: str = "sh"
    shown: str = ""
    """What it must print, if the page says so."""

    @property
    def status(self):
        said = re.search(r"#.*exit status (\d+)", self.text)
        return int(said[1]) if said else 0

    @property
    def can_run(self):
        return not any(re.match(pattern, self.text) for pattern in CANNOT_RUN)

    def agrees_with(self, output):
        """Spacing does not count. `...` stands for any text, or by itself for any lines."""
        pattern = "".join(
            r"(.*\n)*" if line == "..." else ".*".join(map(re.escape, line.split("..."))) + "\n"
            for line in _lines(self.shown)
        )
        text = "".join(f"{line}\n" for line in _lines(output))
        return not self.shown or bool(re.fullmatch(pattern, text))


def blocks(page):
    """The language and the text of each fenced block."""
    return re.findall(r"^```(\w*)\n(.*?)^```", page, re.S | re.M)


def commands(page):
    for language, text in blocks(page):
        if language == "python":
            yield Command(text, language, "\n".join(re.findall("# prints: (.*)", text)))
        elif language == "console":
            for session in re.split(r"^\$ ", text, flags=re.M)[1:]:
                command, shown = _first_command(session)
                yield Command(command, shown=shown)
        elif language == "sh":
            while text.strip():
                command, text = _first_command(text.lstrip())
                yield Command(command)


def _first_command(text):
    """The fewest lines that the shell takes for a whole command, and the rest."""
    for end in re.finditer(r"(?<!\\)\n", text):
        command = text[: end.start()]
        if subprocess.run(["bash", "-nc", command], capture_output=True).returncode == 0:
            return command, text[end.end() :]
    raise ValueError(f"not a shell command: {text}")


def _lines(text):
    return [" ".join(line.split()) for line in text.splitlines() if line.strip()]
