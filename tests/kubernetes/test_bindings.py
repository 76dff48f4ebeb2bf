"""Each answer that a Binding can get, and none."""

import asyncio
import time

from tests.support import manifests as m
from tests.support.api_proxy import failure, is_binding
from tests.support.gangs import nodes
from tests.support.live import metric, pod


def once(answer):
    """Intercepts the first Binding."""
    unused = [answer]

    async def intercept(request):
        return await unused.pop()(request) if unused and is_binding(request) else None

    return intercept


async def test_a_refused_pod_gives_up_its_room_and_is_tried_again(live):
    live.create(*nodes(1))
    policy = await live.refuse("CREATE", "pods/binding", "request.name == 'barred'")
    await live.start()
    live.create(pod("barred", 3))
    assert (await live.told("barred", "not today"))["reason"] == "SchedulerError"

    other = live.create(pod("other", 3))
    assert await live.node_of("other") == "n0"

    live.remove(*policy, other)
    assert await live.node_of("barred") == "n0"


async def test_a_binding_whose_answer_is_lost_is_read_back(proxy, live):
    async def lose_the_answer(request):
        async with proxy.passing_on(request, await request.read()) as answer:
            assert answer.ok
        request.transport.abort()
        return failure(500, "never heard")

    proxy.intercept = once(lose_the_answer)
    web = live.create(*nodes(1), pod("web"))
    bridge = await live.start(proxy.kubeconfig)

    await live.until(lambda: metric(bridge, "pods_total", result="bound"))
    await live.until(lambda: live.events(web, "Scheduled"))
    assert len(proxy.writes("/binding")) == 1


async def test_a_binding_that_is_lost_is_sent_again_and_keeps_its_room(proxy, live):
    async def lose(request):
        return failure(503, "no backend")

    proxy.intercept = once(lose)
    live.create(*nodes(1), pod("first", 3), pod("second", 3))
    bridge = await live.start(proxy.kubeconfig)

    assert await live.bound(1) == {"first": "n0", "second": None}
    assert metric(bridge, "pods_total", result="not_bound") == 0


async def test_a_binding_that_a_webhook_always_fails_ends_as_a_refusal(proxy, live, monkeypatch):
    async def fail(request):
        return failure(500, "failed calling webhook") if is_binding(request) else None

    monkeypatch.setattr("moorage.bridge.binding.WRITE_SECONDS", 0.1)
    proxy.intercept = fail
    live.create(*nodes(1), pod("web"))
    await live.start(proxy.kubeconfig)
    await live.told("web", "failed calling webhook")


async def test_a_status_that_is_forbidden_at_first_is_written_later(proxy, live):
    refusals = [failure(403, "roles are not read yet") for _ in range(3)]

    async def forbid(request):
        return refusals.pop() if refusals and request.path.endswith("/status") else None

    proxy.intercept = forbid
    live.create(*nodes(1), pod("large", 100))
    await live.start(proxy.kubeconfig)
    await live.told("large", "Insufficient cpu")
    assert not refusals


async def test_a_late_binding_does_not_bind_a_new_pod_of_the_same_name(proxy, live):
    async def recreate(_):
        live.remove(pod("web"))
        live.create(pod("web", 100))

    proxy.intercept = once(recreate)
    live.create(*nodes(1), pod("web"))
    bridge = await live.start(proxy.kubeconfig)

    await live.until(lambda: metric(bridge, "pods_total", result="not_bound"))
    await live.told("web", "Insufficient cpu")
    assert live.placements() == {"web": None}


async def test_after_429_nothing_is_written_until_retry_after_has_passed(proxy, live):
    moments = []

    async def throttle(request):
        if request.method == "GET" or "accessreviews" in request.path:
            return None
        moments.append(time.monotonic())
        return failure(429, "slow down", **{"Retry-After": "2"}) if len(moments) == 1 else None

    proxy.intercept = throttle
    live.create(*nodes(1), pod("first"))
    bridge = await live.start(proxy.kubeconfig)
    await live.until(lambda: metric(bridge, "throttled_writes_total"))
    live.create(pod("second"))

    await live.bound(2)
    assert moments[1] - moments[0] >= 2
    assert metric(bridge, "pods_total", result="not_bound") == 0


async def test_bindings_go_out_side_by_side(proxy, live):
    together = asyncio.Barrier(10)

    async def hold(request):
        if is_binding(request):
            await together.wait()

    proxy.intercept = hold
    live.create(m.node("n0", 10), *(pod(f"web-{i}") for i in range(10)))
    await live.start(proxy.kubeconfig)
    await live.bound(10)
    assert len(proxy.writes("/binding")) == 10


async def test_writes_come_no_faster_than_the_limit(proxy, live):
    live.create(m.node("n0", 10))
    await live.start(proxy.kubeconfig, qps=10)
    began = time.monotonic()
    live.create(*(pod(f"web-{i}") for i in range(10)))
    await live.bound(10)
    written = len(proxy.writes("/binding") + proxy.writes("/events"))
    assert written <= 2 + 10 * (time.monotonic() - began)
