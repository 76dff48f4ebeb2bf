"""A real Prometheus with the files of deploy/, made quick and given other targets."""

import json
import math
import subprocess
from contextlib import contextmanager
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import urlopen

import yaml

from tests.support.processes import free_port, wait_until
from tests.support.programs import ROOT, require_program

ALERTS = ROOT / "deploy/prometheus/alerts.yml"


class Prometheus:
    def __init__(self, address):
        self._address = address

    def get(self, path, **parameters):
        try:
            with urlopen(f"http://{self._address}/api/v1/{path}?{urlencode(parameters)}") as reply:
                return json.load(reply)["data"]
        except HTTPError as error:
            assert error.code == 503, error.read()
        except OSError:
            pass
        return None

    def values(self, query):
        found = self.get("query", query=query) or {"result": []}
        values = [float(each["value"][1]) for each in found["result"]]
        return [value for value in values if not math.isnan(value)]

    def firing(self):
        return {alert["labels"]["alertname"] for alert in self.get("alerts")["alerts"]}


@contextmanager
def running_prometheus(folder, targets, scrape_interval="1s"):
    """`targets` are roles with their addresses. An alert fires as soon as its condition holds."""
    program = require_program("prometheus")
    alerts = yaml.safe_load(ALERTS.read_text())
    for rule in alerts["groups"][0]["rules"]:
        rule.pop("for", None)
    (folder / ALERTS.name).write_text(yaml.safe_dump(alerts))
    config = yaml.safe_load(ALERTS.with_name("prometheus.yml").read_text())
    config["global"] = dict.fromkeys(("scrape_interval", "evaluation_interval"), scrape_interval)
    [job] = config["scrape_configs"]
    [discovery] = job.pop("dns_sd_configs")
    job["static_configs"] = [
        {"targets": [target], "labels": {"__meta_dns_name": role}}
        for role, target in targets
        if role in discovery["names"]
    ]
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{free_port()}"
    command = [program, f"--web.listen-address={address}", "--log.level=warn"]
    with subprocess.Popen(command, cwd=folder) as process:
        try:
            server, all_up = Prometheus(address), [1] * len(targets)
            wait_until(lambda: process.poll() or server.values("up") == all_up, "all are scraped")
            assert process.poll() is None
            yield server
        finally:
            process.kill()
