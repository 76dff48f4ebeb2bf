"""A pod that waits in a gang or a queue is judged as the scheduler tries it."""

from tests.explain.asking import ask, ask_about, causes, fixes
from tests.support import devices as d
from tests.support import gangs as g
from tests.support import manifests as m
from tests.support.timed import wait


async def test_a_gang_is_given_the_largest_request_and_size_that_fit(cluster):
    await cluster.schedule(*g.nodes(2, 7), *g.pod_group("a", 3, 4))
    found = ask(cluster, "a-0")
    assert (found.gang, found.needed, found.fitting) == ("PodGroup default/a", 3, 2)
    assert causes(found)["n0"] == ["is short of cpu by 1, with 3 free"]
    assert fixes(found) == [
        "lower the pod's cpu request from 4 to 3500m",
        "start 2 pods in place of 3",
    ]
    assert ask(cluster, "a", "PodGroup") == found
    assert ask(cluster, "a-0", alone=True).nodes
    await cluster.schedule(*g.pod_group("over", 3, "3501m"), *g.pod_group("b", 3, "3500m"))
    assert cluster.bound() == {"b": 3}
    await cluster.lead()
    await cluster.run()
    assert ask(cluster, "a-0").fitting == 0


async def test_a_gang_may_need_several_nodes_opened(cluster):
    await cluster.schedule(*g.nodes(3, unschedulable=True), *g.pod_group("a", 2, 4))
    assert "uncordon n0 + uncordon n1" in fixes(ask(cluster, "a-0"))


async def test_a_queued_job_is_judged_on_its_flavor_whose_labels_are_not_its_to_change(cluster):
    flavor = g.flavor("spot", nodeLabels={"pool": "spot"})
    spot = m.node("spot", 3, labels={"pool": "spot"})
    await cluster.schedule(flavor, *g.queue({"spot": 99}), spot, m.node("big", 64), g.job("j", 1))
    found = ask(cluster, "j", "Job")
    assert (found.flavors, found.workload) == (["spot"], "default/job-j")
    assert list(causes(found)) == ["spot", "big"]
    assert fixes(found) == ["lower the pod's cpu request from 4 to 3"]


async def test_a_deployment_waits_for_its_queue_whether_or_not_it_has_a_waiting_pod(cluster):
    web = g.queued(m.controller("Deployment", "web", 1, replicas=3))
    await cluster.schedule(g.flavor(), *g.queue(2), *g.nodes(1, 16), web)
    for found in ask(cluster, "web", "Deployment"), ask_about(cluster, m.pod("p", 1), "q"):
        assert (found.nodes, found.fixes) == ([], [])
        lack = "no quota in ClusterQueue q: pod set main needs 1 cpu of any"
        assert found.held_back.startswith(lack)
    assert "no LocalQueue" in ask_about(cluster, m.pod("p", 1), "other").held_back


async def test_a_job_that_is_not_stored_is_judged_whole(cluster):
    await cluster.schedule(g.flavor(), *g.queue(99), *g.nodes(2))
    assert ask_about(cluster, m.pod("p", 4), "q", 2).nodes == ["n0", "n1"]
    assert "start 2 pods in place of 3" in fixes(ask_about(cluster, m.pod("p", 4), "q", 3))
    assert "1,000" in ask_about(cluster, m.pod("p", 4), "q", 5000).held_back
    assert len(await cluster.schedule(g.job("j", 2))) == 2


async def test_the_victims_of_quota_are_part_of_the_answer(cluster):
    queue = g.queue(4, preemption={"withinClusterQueue": "LowerPriority"})
    (victim,) = await cluster.schedule(g.flavor(), *queue, *g.nodes(1), g.job("low", 1))
    found = ask_about(cluster, m.pod("p", 4, priority=9), "q")
    assert (found.nodes, found.victims) == (["n0"], [f"default/{victim}"])


async def test_a_job_that_would_still_lack_room_is_told_who_counts_as_gone(cluster):
    queue = g.queue(8, preemption={"withinClusterQueue": "LowerPriority"})
    (victim,) = await cluster.schedule(g.flavor(), *queue, *g.nodes(1), g.job("low", 1))
    found = ask_about(cluster, m.pod("p", 6, priority=9), "q")
    assert (found.nodes, found.quota_victims) == ([], [f"default/{victim}"])
    assert causes(found)["n0"] == ["is short of cpu by 2, with 4 free"]


async def test_a_job_in_backoff_is_told_the_error_of_its_last_attempt(cluster):
    wanted = d.template("t", d.request(1, 'device.attributes["a.example"].misspelt == 1'))
    job = g.queued(m.controller("Job", "j", 1, pod_spec=d.using("t"), suspend=True))
    given = [g.flavor(), *d.with_gpu_quota(g.queue(99), 8), *d.gpu_nodes(1, 2)[1:], wanted, job]
    await cluster.schedule(d.device_class(extendedResourceName=d.GPU), *given)
    assert "CEL runtime error" in ask(cluster, "j", "Job").held_back


async def test_nothing_is_offered_to_a_job_behind_the_head_of_a_strict_queue(cluster):
    queue = g.queue(99, queueingStrategy="StrictFIFO")
    await cluster.schedule(g.flavor(), *queue, *g.nodes(1), g.job("head", 2))
    await cluster.schedule(g.job("next", 1))
    for found in ask(cluster, "next", "Job"), ask_about(cluster, m.pod("p", 1), "q"):
        assert found.held_back == "it is behind default/job-head in a StrictFIFO queue"


async def test_a_job_is_told_the_selector_that_its_devices_fail(cluster):
    wanted = d.template("t", d.request(1, 'device.driver == "other"'))
    job = g.queued(m.controller("Job", "j", 1, pod_spec=d.using("t"), suspend=True))
    given = [g.flavor(), *d.with_gpu_quota(g.queue(99), 8), *d.gpu_nodes(1, 2)[1:], wanted, job]
    await cluster.schedule(d.device_class(extendedResourceName=d.GPU), *given)
    (cause,) = causes(ask(cluster, "j", "Job"))["n0"]
    assert "request gpu: wants 1" in cause
    assert "2 do not match selector #0" in cause


async def test_a_gang_in_one_rack_is_told_how_many_a_rack_holds(cluster):
    flavor, nodes = g.flavor(nodeLabels={d.BLOCK: "b0"}, topologyName="racks"), d.racks(1, 2, 2)
    await cluster.schedule(d.topology(), flavor, *g.queue(99), *nodes, d.job("j", 3, d.RACK))
    await cluster.schedule(m.pod("other", 1, node="b0-r0-n0"))
    found = ask(cluster, "j", "Job")
    assert (found.domain, found.fitting, list(causes(found))) == (
        "b0/r1",
        2,
        ["b0-r1-n0", "b0-r1-n1"],
    )
    assert fixes(found) == ["start 2 pods in place of 3", "lower the pod's cpu request from 4 to 2"]


async def test_held_room_binds_others_but_neither_its_holder_nor_what_ends_in_time(cluster):
    running = m.pod("run", 4, activeDeadlineSeconds=1000)
    await cluster.schedule(*g.nodes(2), running, *g.pod_group("big", 2))
    await wait(cluster, 600)
    assert ask(cluster, "big-0").fitting == 1
    assert "room held for PodGroup default/big" in str(causes(ask_about(cluster, m.pod("p", 1))))
    assert ask_about(cluster, m.pod("p", 1, activeDeadlineSeconds=9)).nodes


async def test_only_as_many_holders_of_devices_are_moved_as_a_gang_needs(cluster):
    await cluster.apply(*d.gpu_nodes(2, 3), d.template("one"), d.template("two", d.request(2)))
    for number, node in enumerate(["n0", "n0", "n1", "n1"]):
        there = {"kubernetes.io/hostname": node}
        await cluster.schedule(m.pod(f"p{number}", nodeSelector=there, **d.using("one")))
    await cluster.schedule(*g.pod_group("a", 2, 1, **d.using("two")))
    assert fixes(ask(cluster, "a-0"))[0] == "move or delete default/p1, default/p3"
    await cluster.delete("Pod", "p1", "p3")
    await cluster.run(seconds=11)
    assert cluster.bound()["a"] == 2
