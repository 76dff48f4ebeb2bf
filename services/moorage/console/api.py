"""The JSON that the page asks for. It is not a public interface."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import NamedTuple

import msgspec
from aiohttp import web

from moorage.console.cache import ConsoleCache
from moorage.console.follower import Follower
from moorage.console.history import History
from moorage.console.settings import ConsoleSettings
from moorage.console.starts import Starts
from moorage.console.views import nodes, quota, search, status, timeline, waiter, waiting
from moorage.console.views.values import Data, NotFound
from moorage.store.errors import StoreError

Query = Mapping[str, str]

_KEPT_ANSWERS = 64
_REUSE_FACTOR = 10
"""While the cluster changes, an answer is reused for this many times as long as it took."""


class _Answer(NamedTuple):
    body: bytes
    cache: int
    version: tuple[int, int]
    good_until: float


class Api:
    """Readers of one view share its answer, so ten of them cost little more than one."""

    def __init__(
        self, follower: Follower, history: History, starts: Starts, settings: ConsoleSettings
    ) -> None:
        self._follower, self._history, self._settings = follower, history, settings
        self._starts = starts
        self._answers: dict[str, _Answer] = {}

    def routes(self) -> list[web.RouteDef]:
        views: dict[str, Callable[[ConsoleCache, Query], Data | Awaitable[Data]]] = {
            "cluster": lambda cache, q: nodes.node_map(cache, q.get("by"), q.get("colour")),
            "node": lambda cache, q: nodes.node(cache, q.get("name", "")),
            "waiting": lambda cache, q: waiting.groups(
                cache, *(q.get(name, "") for name in ("q", "cause", "all"))
            ),
            "pod": lambda cache, q: waiter.pod(cache, *_judged(q), self._settings),
            "job": lambda cache, q: waiter.job(cache, *_judged(q), self._settings),
            "quota": lambda cache, _: quota.tree(cache),
            "queue": lambda cache, q: quota.queue(cache, q.get("name", "")),
            "search": lambda cache, q: search.matches(cache, q.get("q", "")),
        }
        return [
            web.get("/status", self._status),
            web.get("/start", self._start),
            web.get("/time", self._time),
            *(web.get(f"/{name}", self._serving(view)) for name, view in views.items()),
        ]

    async def _status(self, _: web.Request) -> web.Response:
        self._follower.note_request()
        return _json(msgspec.json.encode(status.status(self._follower)))

    async def _start(self, request: web.Request) -> web.Response:
        return _json(msgspec.json.encode(await self._starts.of(request.query.get("name", ""))))

    async def _time(self, request: web.Request) -> web.Response:
        self._follower.note_request()
        slices, span = await self._history.slices(), request.query.get("span", "")
        shown = timeline.timeline(slices, span, time.time(), self._settings.jaeger_url)
        return _json(msgspec.json.encode(shown | {"problems": self._history.problems}))

    def _serving(
        self, view: Callable[[ConsoleCache, Query], Data | Awaitable[Data]]
    ) -> Callable[[web.Request], Awaitable[web.Response]]:
        async def serve(request: web.Request) -> web.Response:
            self._follower.note_request()
            if (cache := self._follower.cache) is None:
                return web.Response(status=202, text="The cluster has not been read yet.")
            if body := self._reusable(request.path_qs, cache):
                return _json(body)
            started, version = time.monotonic(), cache.version
            cache.observe()
            try:
                shown = view(cache, request.query)
                body = msgspec.json.encode(await shown if asyncio.iscoroutine(shown) else shown)
            except NotFound as error:
                raise web.HTTPNotFound(text=str(error)) from None
            except StoreError as error:
                raise web.HTTPServiceUnavailable(text=str(error)) from None
            ended = time.monotonic()
            answer = _Answer(body, id(cache), version, ended + _REUSE_FACTOR * (ended - started))
            self._answers[request.path_qs] = answer
            if len(self._answers) > _KEPT_ANSWERS:
                del self._answers[next(iter(self._answers))]
            return _json(body)

        return serve

    def _reusable(self, path: str, cache: ConsoleCache) -> bytes | None:
        kept = self._answers.get(path)
        if kept is None or kept.cache != id(cache):
            return None
        is_good = kept.version == cache.version or time.monotonic() < kept.good_until
        return kept.body if is_good else None


def _judged(query: Query) -> tuple[str, str]:
    return query.get("name", ""), query.get("on", "")


def _json(body: bytes) -> web.Response:
    headers = {"Cache-Control": "no-store"}
    return web.Response(body=body, content_type="application/json", headers=headers)
