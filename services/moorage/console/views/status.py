"""What every page says at its top: what is shown, how fresh it is, and what is wrong."""

from collections.abc import Iterator

from moorage.console.follower import Follower
from moorage.console.views.values import Data


def status(follower: Follower) -> Data:
    shown: Data = {"files": list(follower.files), "outage": follower.outage}
    if (cache := follower.cache) is None:
        return shown | {"loading": follower.progress, "problems": []}
    problems = [] if follower.files or follower.outage else list(_problems(follower))
    return shown | {"now": cache.now, "waiting": len(cache.unplaced), "problems": problems}


def _problems(follower: Follower) -> Iterator[str]:
    if follower.leader is None:
        yield "No coordinator leads, so pods wait."
    elif all(each.role != "worker" for each in follower.services):
        yield "No worker is running, so pods wait."
    if follower.cache and follower.cache.mirror and not follower.has_bridge:
        yield "No bridge leads, so this may be out of date, and pods wait."
    elif follower.cache and not follower.cache.may_schedule:
        yield "The bridge has not finished copying the cluster, so pods wait."
