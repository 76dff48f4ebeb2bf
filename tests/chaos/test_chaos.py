import shutil

import pytest

from moorage.local.private_redis import make_folder
from tests.chaos.checker import Violation
from tests.chaos.faults import FAULTS
from tests.chaos.run import run_chaos
from tests.support.programs import require_program


@pytest.fixture
def folder():
    """With a path short enough for a socket."""
    require_program("redis-server")
    made = make_folder()
    yield made
    for log in sorted(made.glob("*.log")):
        print(f"--- {log.name}\n{log.read_text()[-4000:]}")
    shutil.rmtree(made)


async def test_the_promises_hold_through_one_fault_of_each_kind(folder):
    recoveries, counts = await run_chaos(folder, 1, FAULTS, len(FAULTS))
    assert recoveries.keys() == FAULTS.keys()
    assert counts["pods preempted"] and counts["of those under quota"]


async def test_without_the_fence_a_paused_leader_overfills_a_node(folder):
    kind = "leader paused in a commit"
    with pytest.raises(Violation, match="node arena is overfilled: 16 of 8"):
        await run_chaos(folder, 1, {kind: FAULTS[kind]}, 1, fence=False)
