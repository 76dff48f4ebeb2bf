"""Features crossed with races. `make races` plays 10,000 seeds."""

from collections import Counter

import pytest

from tests.races.cast import Gate
from tests.races.world import FIRST_WITH_GPUS, FIRST_WITH_TIME, World
from tests.support.plugins import installed

SEEDS_A_TEST = 25
MUST_HAPPEN = {
    "admission",
    "bridge refuses",
    "compared with the serial scheduler",
    "conflict",
    "crash after a write",
    "gang confirmed not to fit",
    "gang placed",
    "new leader",
    "object assumed",
    "Permit refuses",
    "preemption",
}


async def play(seeds):
    seen = Counter()
    with installed() as install:
        install(Gate)
        for seed in seeds:
            world = World(seed)
            try:
                await world.play()
            except Exception as error:
                error.add_note(f"Repeat it with: python -m tests.races {seed}")
                raise
            seen += world.seen
    return seen


@pytest.mark.parametrize("first", [0, FIRST_WITH_GPUS])
async def test_the_promises_hold_after_every_move(first):
    seen = await play(range(first, first + SEEDS_A_TEST))
    assert seen.keys() >= MUST_HAPPEN
    assert first < FIRST_WITH_GPUS or (seen["device given"] and seen["domain chosen"])


async def test_they_hold_with_limits_backfill_and_held_room():
    seen = await play(range(FIRST_WITH_TIME, FIRST_WITH_TIME + 6))
    assert all(seen[each] for each in ("limit enforced", "room held", "room given up", "conflict"))


FOUND_FAULTS = {
    "a victim that is bound meanwhile stays a victim": 479,
    "a reserved victim spends no budget": 572,
    "a preemptor whose victim is deleted during the write keeps its turn": 856,
    "a refused preemption spends a budget only on the victims that are gone": 1031,
    "a head that is crowded out of its quota holds up nobody behind it": 2058,
    "room that a round's victims leave goes to a parked pod before the round's next head": 2891,
    "a gang that runs without quota holds up nobody in its line": 3093,
    "a head that is crowded out of one flavor takes another before younger work": 6565,
    "a backfill that uses up a step's work is not begun again for ever": 7535,
    "nor is one that has to let a parked gang go first": 7685,
    "a job is woken when the quota of one of its flavors is no longer held": 7808,
    "a running job's next pod uses held room if the job ends before the holder starts": 8083,
}


@pytest.mark.parametrize("seed", FOUND_FAULTS.values(), ids=FOUND_FAULTS)
async def test_a_race_that_once_broke_a_promise_keeps_it(seed):
    await play([seed])
