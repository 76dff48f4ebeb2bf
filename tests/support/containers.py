"""Runs the pods of rendered manifests as processes, in place of a kubelet and a network.

Volumes become folders, each pod's ports become free ones on loopback, and a Service's name leads
to the first pod that it selects.
"""

import base64
import os
import re
import subprocess
import sys
import urllib.request
from pathlib import Path

from tests.support.control_plane import eventually
from tests.support.processes import free_port

PROBES = ("startupProbe", "readinessProbe", "livenessProbe")


class Pods:
    """`image` has the folders that stand for the image's own paths."""

    def __init__(self, plane, manifests, image):
        self.plane, self.image = plane, image
        self.manifests, self.running = {}, {}
        self.load(manifests)

    def load(self, manifests):
        self.manifests |= {(each["kind"], each["metadata"]["name"]): each for each in manifests}

    def start(self, kind, name, count=1):
        spec = self.manifests[kind, name]["spec"]
        assert count <= spec["replicas"]
        pods = [Pod(self, f"{name}-{index}", spec) for index in range(count)]
        self.running[name] = pods
        return pods

    def port_behind(self, service, port):
        spec = self.manifests["Service", service]["spec"]
        [target] = [each["targetPort"] for each in spec["ports"] if each["port"] == port]
        pods = (pod for pods in self.running.values() for pod in pods)
        selected = (pod for pod in pods if spec["selector"].items() <= pod.labels.items())
        return next(selected).port(target)

    def secret(self, name):
        data = self.manifests["Secret", name]["data"]
        return {key: base64.b64decode(value).decode() for key, value in data.items()}


class Pod:
    def __init__(self, pods, name, owner):
        self._pods, self._plane, self.name = pods, pods.plane, name
        self.labels = owner["template"]["metadata"]["labels"]
        self._spec = owner["template"]["spec"]
        [self._container] = self._spec["containers"]
        ports = self._container["ports"]
        self._numbers = {port["name"]: str(port["containerPort"]) for port in ports}
        self._ports = {number: free_port() for number in self._numbers.values()}

        self._folder = self._plane.folder / name
        for claim in owner.get("volumeClaimTemplates", ()):
            self._fill(claim["metadata"]["name"], {})
        for volume in self._spec["volumes"]:
            self._fill(volume["name"], self._files_of(volume))
        for container in self._spec.get("initContainers", ()):
            subprocess.run(self._moved(container["command"], container), check=True)
        command = self._moved(self._container["command"] + self._container.get("args", []))
        self._environment = self._read_environment()
        self._plane.spawn(name, *command, env=self._environment, cwd=self._folder)

    @property
    def probe_command(self):
        return self._container["readinessProbe"]["exec"]["command"]

    def port(self, name_or_number):
        return self._ports[self._numbers.get(name_or_number, str(name_or_number))]

    def wait_for_probes(self):
        for probe in PROBES:
            eventually(lambda p=probe: self._passes(self._container[p]), f"{self.name}'s {probe}")

    def execute(self, *command):
        """As `kubectl exec` would."""
        return subprocess.run(
            self._moved(command), env=self._environment, capture_output=True, text=True
        )

    def terminate(self):
        process = self._plane.processes.pop(self.name)
        process.terminate()
        return process.wait()

    def _passes(self, probe):
        assert self._plane.processes[self.name].poll() is None, self._plane.log(self.name)
        if "exec" in probe:
            return self.execute(*probe["exec"]["command"]).returncode == 0
        url = f"http://127.0.0.1:{self.port(probe['httpGet']['port'])}{probe['httpGet']['path']}"
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url):
                return True
        except OSError:
            return False

    def _files_of(self, volume):
        if "secret" in volume:
            return self._pods.secret(volume["secret"]["secretName"])
        if "configMap" in volume:
            return self._pods.manifests["ConfigMap", volume["configMap"]["name"]]["data"]
        assert "emptyDir" in volume
        return {}

    def _fill(self, volume, files):
        (self._folder / volume).mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (self._folder / volume / name).write_text(text)

    def _read_environment(self):
        environment = {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": os.environ.get("PYTHONPATH", ""),
            "HOME": str(self._folder),
        }
        if self._spec.get("automountServiceAccountToken", True):
            account = self._spec["serviceAccountName"]
            environment["KUBECONFIG"] = str(self._plane.account_kubeconfig(account))
        for variable in self._container["env"]:
            match variable.get("valueFrom"):
                case None:
                    [value] = self._moved([variable["value"]])
                case {"secretKeyRef": reference}:
                    value = self._pods.secret(reference["name"])[reference["key"]]
                case source:
                    assert source == {"fieldRef": {"fieldPath": "status.podIP"}}
                    value = "127.0.0.1"
            environment[variable["name"]] = value
        return environment

    def _moved(self, words, container=None):
        mounts = (container or self._container)["volumeMounts"]
        folders = self._pods.image | {m["mountPath"]: self._folder / m["name"] for m in mounts}
        return [self._moved_word(word, folders) for word in words]

    def _moved_word(self, word, folders):
        if word.startswith("/"):
            [inside] = [path for path in folders if Path(word).is_relative_to(path)]
            return word.replace(inside, str(folders[inside]), 1)
        if address := re.search(r"([\w.]+):(\d+)$", word):
            host, port = address.groups()
            if host in ("0.0.0.0", "localhost"):
                moved = f"{'127.0.0.1' if host == '0.0.0.0' else host}:{self.port(port)}"
            else:
                moved = f"localhost:{self._pods.port_behind(host, int(port))}"
            return word.replace(address[0], moved)
        return str(self._ports.get(word, "127.0.0.1" if word == "0.0.0.0" else word))
