"""A real Prometheus with the files of deploy/, its targets moved to a local cluster."""

import json
import math
import re
import shutil
import subprocess
from itertools import count
from urllib.error import HTTPError
from urllib.parse import urlencode, urlsplit
from urllib.request import urlopen

import pytest
import yaml

from moorage.client import Client, Reference
from moorage.local.cluster import LocalCluster
from tests.support import manifests as m
from tests.support.collector import collecting
from tests.support.processes import free_port, wait_until
from tests.support.programs import ROOT, require_program

DEPLOY = ROOT / "deploy"
PANELS = json.loads((DEPLOY / "grafana/dashboards/moorage.json").read_text())["panels"]
[ALERTS] = yaml.safe_load((DEPLOY / "prometheus/alerts.yml").read_text())["groups"]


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


@pytest.fixture(scope="module")
def addresses():
    with collecting() as collector, pytest.MonkeyPatch.context() as patch:
        patch.setenv("OTEL_TRACES_EXPORTER", "otlp")
        patch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", collector.url)
        with LocalCluster(trace_rate=1) as cluster:
            yield cluster.wait_ready()


@pytest.fixture(scope="module")
def client(addresses):
    with Client(addresses.server) as connected:
        connected.apply([m.node("a", "64"), m.node("b", "64")])
        yield connected


@pytest.fixture(scope="module")
def prometheus(addresses, tmp_path_factory):
    program, folder = require_program("prometheus"), tmp_path_factory.mktemp("prometheus")
    shutil.copytree(DEPLOY / "prometheus", folder, dirs_exist_ok=True)
    config = yaml.safe_load((folder / "prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    [job] = config["scrape_configs"]
    [discovery] = job.pop("dns_sd_configs")
    job["static_configs"] = [
        {"targets": [urlsplit(url).netloc], "labels": {"__meta_dns_name": role}}
        for role, url in addresses.metrics
        if role in discovery["names"]
    ]
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{free_port()}"
    command = [program, f"--web.listen-address={address}", "--log.level=warn"]
    with subprocess.Popen(command, cwd=folder) as process:
        try:
            server = Prometheus(address)
            wait_until(
                lambda: process.poll() or server.values("up") == [1] * 4, "all four are scraped"
            )
            assert process.poll() is None
            yield server
        finally:
            process.kill()


def test_every_query_of_the_dashboard_has_data(prometheus, client):
    queries = {target["expr"] for panel in PANELS for target in panel["targets"]}
    empty = {query.replace("$__rate_interval", "1m") for query in queries}
    client.apply([m.pod("too-big", 99)])
    numbers = count()

    def all_have_data():
        name = f"p{next(numbers)}"
        client.wait(client.apply([m.pod(name)]))
        client.delete([Reference("Pod", name)])
        empty.difference_update([query for query in empty if prometheus.values(query)])
        return not empty

    try:
        wait_until(all_have_data, "every query has data")
    finally:
        client.delete([Reference("Pod", "too-big")])
        assert not empty


def test_the_alerts_read_metrics_that_exist_and_are_quiet(prometheus, client):
    client.wait(client.apply([m.pod("fine")]))
    client.delete([Reference("Pod", "fine")])
    for rule in ALERTS["rules"]:
        for name in re.findall(r"(?:moorage|scheduler)_\w+", rule["expr"]):
            wait_until(lambda name=name: prometheus.values(name), f"{name} is scraped")
        # Whether cycles are slow, or a scrape catches a pod in the queue, depends on the machine.
        found = prometheus.values(rule["expr"])
        assert not found or rule["alert"] in ("MoorageCyclesAreSlow", "MoorageIsStalled")

    def health():
        return [rule["health"] for rule in prometheus.get("rules")["groups"][0]["rules"]]

    wait_until(lambda: health() == ["ok"] * len(ALERTS["rules"]), "every rule has been evaluated")


def test_gauges_return_to_zero_when_their_pods_are_deleted(prometheus, client):
    gauges = [
        'scheduler_pending_pods{queue="unschedulable"}',
        'scheduler_pending_pods{queue="gated"}',
        'scheduler_unschedulable_pods{plugin="NodeAffinity"}',
        'scheduler_cache_size{type="pods"}',
    ]
    pods = [
        m.pod("bound"),
        m.pod("parked", nodeSelector={"disk": "ssd"}),
        m.pod("gated", schedulingGates=[{"name": "example.com/wait"}]),
    ]
    client.apply(pods)
    wait_until(lambda: all(prometheus.values(each) == [1] for each in gauges), "they count one")
    client.delete([Reference("Pod", each["metadata"]["name"]) for each in pods])
    wait_until(lambda: all(prometheus.values(each) == [0] for each in gauges), "they are zero")
