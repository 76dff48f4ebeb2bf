"""What `explain` and `simulate --why` print for pods that wait."""

import asyncio

from moorage.client import Client, Reference
from moorage.local.cluster import LocalCluster
from tests.support import gangs as g
from tests.support import manifests as m
from tests.support.cluster import until


def test_simulate_gives_an_outlook_for_pending_pods_only(shell):
    file = shell.write("a.json", m.node("n"), m.pod("first", 3), m.pod("second", 3))
    first, second = shell.json("simulate", file, "--why")["pods"]
    assert "outlook" not in first
    assert second["outlook"]["nearest"][0]["causes"][0]["found"] == 1000


def test_jobs_and_deployments_are_explained_with_their_queue(shell):
    web = g.queued(m.controller("Deployment", "web", 9, replicas=0))
    plain, gated = m.controller("Job", "plain", 5), m.pod("gated", schedulingGates=[{"name": "x"}])
    with LocalCluster(workers=1) as cluster, Client(cluster.wait_ready().server) as client:
        shell.env["MOORAGE_SERVER"] = cluster.wait_ready().server
        client.apply([g.flavor(), *g.queue(8), m.node("n0"), g.job("j", 2), web, plain, gated])
        asyncio.run(until(client.waiting_workloads, "the Job's Workload"))

        job = shell.run("explain", "job/j").stdout
        assert "Lacks room:" in job
        assert "Lower the pod's cpu request from 4 to 2: it then goes to n0." in job
        assert "no quota in ClusterQueue q" in shell.run("explain", "deployment/web").stdout
        alone = shell.run("explain", "job/plain", "--node", "n0").stdout
        assert "n0  is short of cpu by 1, with 4 free" in alone
        assert client.explain(gated).outlook.held_back == "waiting for scheduling gates: [x]"
        assert client.explain(g.job("new", 2)).outlook.fitting == 1

        quota = m.manifest("ResourceQuota", "none", namespace="team", spec={"hard": {"pods": "0"}})
        db = m.controller("StatefulSet", "db", 3, replicas=2)
        logs = m.controller("DaemonSet", "logs", 2)
        client.apply([quota, db, m.controller("Deployment", "api", 1, namespace="team")])
        asyncio.run(until(client.stuck_controllers, "the Deployment's refusal"))
        client.apply([m.node("n1", 2), logs])

        def explained(kind, name, namespace="default"):
            return client.explain(Reference(kind, name, namespace))

        asyncio.run(until(lambda: explained("StatefulSet", "db").name == "db-1", "db-0's node"))
        asyncio.run(until(lambda: explained("DaemonSet", "logs").name != "logs", "a daemon"))
        assert "exceeded quota: none" in explained("Deployment", "api", "team").outlook.held_back
