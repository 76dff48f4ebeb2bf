"""Plays a reader who types a page's commands, and opens a terminal for each that keeps running."""

import os
import re
import signal
import subprocess
import sys
import time

from tests.support.processes import PATIENCE_SECONDS, free_port, wait_until

# The commands that run until Ctrl-C, and what each prints once it is ready.
_SERVERS = {
    r"moorage up\b": "Ctrl-C stops it",
    r"(moorage|make) console\b": "Ctrl-C stops it",
    r"moorage (queue|coordinator|worker)\b": "serves at",
    r"moorage bridge\b": "copied",
}
_TAKES_THE_API_PORT = r"moorage (up|queue)\b"
# These only read, so they are repeated until the cluster has settled.
_QUESTIONS = r"moorage (get|explain|quota|status)\b"
_USERS_SETTINGS = r"MOORAGE_(?!CACHE_DIR)|OTEL_|KUBE|MAKE"
_SETTLING_SECONDS = 30
_COMMAND_SECONDS = 240


class Terminals:
    """Variables and the working directory carry over from one command to the next.

    The pages' well-known ports are replaced by free ones, and no cluster of the user's is in reach.
    """

    def __init__(self, folder):
        self.folder = folder
        api = f":{free_port()}"
        self.rewrites = {
            ":7070": api,
            ":6379": f":{free_port()}",
            "moorage up": f"moorage up --listen 127.0.0.1{api}",
        }
        self.env = {k: v for k, v in os.environ.items() if not re.match(_USERS_SETTINGS, k)}
        self.env |= {
            "PWD": str(folder),
            "PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]),
            "MOORAGE_SERVER": f"127.0.0.1{api}",
            "KUBECONFIG": str(folder / "no-cluster"),
            "KUBECACHEDIR": str(folder / "kubectl"),
        }
        self._servers = {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stop(list(self._servers))

    def type(self, command):
        """Fails unless the command does what its page says."""
        text = command.text
        for written, typed in self.rewrites.items():
            text = text.replace(written, typed)
        for pattern, ready in _SERVERS.items():
            if re.match(pattern, text):
                return self._serve(text, ready)
        deadline = time.monotonic() + _SETTLING_SECONDS * bool(re.match(_QUESTIONS, text))
        while True:
            done = self._run(text, command.language)
            if done.returncode == command.status and command.agrees_with(done.stdout):
                break
            assert time.monotonic() < deadline, (
                f"$ {command.text}\nended with status {done.returncode}, and printed:\n"
                f"{done.stdout}{done.stderr}\n"
                f"The page has status {command.status}.\n{command.shown}"
            )
        for process, (server, log) in self._servers.items():
            assert process.poll() is None, f"{server} has ended:\n{log.read_text()}"
        return None

    def _run(self, text, language):
        saved = self.folder / ".environment"
        script = f"set -ao pipefail; trap 'env -0 >\"{saved}\"' EXIT\n{text}"
        words = [sys.executable, "-c", text] if language == "python" else ["bash", "-c", script]
        done = subprocess.run(
            words, capture_output=True, text=True, timeout=_COMMAND_SECONDS, **self._options()
        )
        if language != "python":
            self.env = dict(each.split("=", 1) for each in saved.read_text().split("\0")[:-1])
        return done

    def _serve(self, text, ready):
        if re.match(_TAKES_THE_API_PORT, text):
            held = self._servers.items()
            self._stop([each for each, (typed, _) in held if re.match(_TAKES_THE_API_PORT, typed)])
        log = self.folder / f".terminal-{len(self._servers)}"
        with log.open("w") as output:
            process = subprocess.Popen(
                ["bash", "-c", text],
                stdout=output,
                stderr=output,
                process_group=0,
                **self._options(),
            )
        self._servers[process] = text, log
        wait_until(lambda: ready in log.read_text() or process.poll() is not None, f"{text} is up")
        assert process.poll() is None, f"$ {text}\n{log.read_text()}"

    def _stop(self, processes):
        for process in reversed(processes):
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGINT)
            process.wait(PATIENCE_SECONDS)
            del self._servers[process]

    def _options(self):
        return {"env": self.env, "cwd": self.env["PWD"], "stdin": subprocess.DEVNULL}
