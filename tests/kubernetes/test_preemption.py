import pytest

from tests.support import manifests as m
from tests.support.live import pod

CLASSES = m.priority_class("high", 100), m.priority_class("highest", 200)


@pytest.fixture
async def victim(live):
    """It holds 3 of its node's 4 CPUs, and belongs to another scheduler."""
    victim = live.create(*CLASSES, m.node("n0", 4), m.pod("victim", 3, node="n0"))
    await live.start()
    return victim


async def preempt(live, name="urgent", priority="high"):
    preemptor = live.create(pod(name, 3, priorityClassName=priority))
    await live.until(lambda: live.pod(name)["status"].get("nominatedNodeName") == "n0")
    await live.until(lambda: "deletionTimestamp" in live.pod("victim")["metadata"])
    return preemptor


async def test_a_preemptor_waits_until_its_victim_is_gone(live, victim):
    urgent = await preempt(live)
    marked = live.condition("victim", "DisruptionTarget")
    assert (marked["status"], marked["reason"]) == ("True", "PreemptionByScheduler")
    assert live.pod("victim")["metadata"]["deletionGracePeriodSeconds"] == 30
    (event,) = await live.until(lambda: live.events(victim, "Preempted"))
    assert event["note"] == f"Preempted by pod {urgent['metadata']['uid']} on node n0"

    live.create(pod("latecomer", 2))
    await live.told("latecomer", "Insufficient cpu")
    assert live.placements() == {"victim": "n0", "urgent": None, "latecomer": None}

    live.remove(victim)
    assert await live.bound(1) == {"urgent": "n0", "latecomer": None}


async def test_a_preemptor_whose_node_is_deleted_loses_its_nomination(live, victim):
    await preempt(live)
    live.remove(m.node("n0"))
    await live.until(lambda: "nominatedNodeName" not in live.pod("urgent")["status"])

    live.create(m.node("n1"))
    assert await live.node_of("urgent") == "n1"


async def test_a_preemptor_that_is_deleted_leaves_its_room_to_others(live, victim):
    live.remove(await preempt(live))
    live.create(pod("small", 1))
    assert await live.node_of("small") == "n0"


async def test_a_waiting_preemptor_is_displaced_without_being_deleted(live, victim):
    await preempt(live)
    await preempt(live, "vital", "highest")
    await live.until(lambda: "nominatedNodeName" not in live.pod("urgent")["status"])

    live.remove(victim)
    assert await live.bound(1) == {"urgent": None, "vital": "n0"}


async def test_room_that_another_scheduler_took_meanwhile_is_not_used(live, victim):
    await preempt(live)
    live.create(m.pod("squatter", 2, node="n0", priorityClassName="highest"))
    live.remove(victim)
    await live.told("urgent", "Insufficient cpu")
    assert live.placements() == {"squatter": "n0", "urgent": None}


async def test_a_node_that_was_cordoned_meanwhile_is_not_used(live, victim):
    await preempt(live)
    await live.cordon("n0")
    live.remove(victim)
    await live.told("urgent", "node(s) were unschedulable")
    assert live.placements() == {"urgent": None}


async def test_a_victim_that_may_not_be_deleted_stays_and_the_preemptor_says_so(live, victim):
    policy = await live.refuse("DELETE", "pods", "true")
    live.create(pod("urgent", 3, priorityClassName="high"))
    refusal = await live.told("urgent", "cannot preempt pod default/victim")
    assert "not today" in refusal["message"]
    assert "deletionTimestamp" not in live.pod("victim")["metadata"]

    live.remove(*policy)
    await live.until(lambda: "deletionTimestamp" in live.pod("victim")["metadata"])
    live.remove(victim)
    assert await live.node_of("urgent") == "n0"
