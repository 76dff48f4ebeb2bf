"""Asks a process of its own when jobs will start, so that asking takes no time from scheduling."""

import asyncio
import contextlib
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from subprocess import PIPE
from typing import NamedTuple

import msgspec
from grpc import StatusCode

from moorage.runtime.rpc import Refused
from moorage.v1 import quota_pb2 as pb

ASSUMPTION = "every job runs to its time limit, one without a limit runs on, and nothing new comes"
_IDLE_SECONDS = 300
"""After which the process is stopped, since it holds a copy of the store."""
_ANSWER_SECONDS = 8
"""Below a client's default timeout. The process works on, and a later call gets the result."""
_COMMAND = sys.executable, "-P", "-m", "moorage.estimates"

Question = list[tuple[str, str]]
"""Kinds and keys."""


class Source(NamedTuple):
    """Where the process finds the store. It goes through a pipe, since the URL has the password."""

    url: str
    prefix: str
    seed: int


class Answer(NamedTuple):
    made_at: float
    estimates: list[tuple[float | None, list[str], str] | None]
    """For each name: the start, what it waits for, and why it is unknown."""


class Estimator:
    """Starts the process at the first question, and again if it has ended.

    One thread of its own talks to the process, so the questions take turns.
    """

    def __init__(self, source: Source) -> None:
        self._source, self._thread = source, ThreadPoolExecutor(1, "estimator")
        self._process: subprocess.Popen[bytes] | None = None
        self._idle: asyncio.TimerHandle | None = None
        self._is_closed = False

    async def estimate(self, names: Sequence[tuple[str, str]]) -> pb.EstimateStartsResponse:
        response, loop = (
            pb.EstimateStartsResponse(assumption=ASSUMPTION),
            asyncio.get_running_loop(),
        )
        if self._idle:
            self._idle.cancel()
        self._idle = loop.call_later(_IDLE_SECONDS, self._thread.submit, self._stop)
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                answer = await loop.run_in_executor(self._thread, self._ask, list(names))
        except TimeoutError:
            for _ in names:
                response.starts.add(why_unknown="it is still being worked out; ask again")
            return response
        if answer is None:
            raise Refused(StatusCode.UNAVAILABLE, "the process that estimates starts has failed")
        response.made_at.FromSeconds(int(answer.made_at))
        for each in answer.estimates:
            start, waits_for, why_unknown = each or (None, [], "it does not wait to start")
            added = response.starts.add(waits_for=waits_for, why_unknown=why_unknown)
            if start is not None:
                added.time.FromSeconds(int(start))
        return response

    async def close(self) -> None:
        self._is_closed = True
        if self._idle:
            self._idle.cancel()
        if process := self._process:
            process.kill()
        await asyncio.wrap_future(self._thread.submit(self._stop))

    def _ask(self, question: Question) -> Answer | None:
        """Returns None if the process ends before it has answered."""
        lines: list[object] = [question]
        if self._process is None or self._process.poll() is not None:
            self._stop()
            # The event loop's own subprocesses fork, which is not safe beside gRPC's threads.
            self._process = subprocess.Popen(
                _COMMAND, stdin=PIPE, stdout=PIPE, start_new_session=True
            )
            lines.insert(0, self._source)
        questions, answers = self._process.stdin, self._process.stdout
        assert questions and answers
        with contextlib.suppress(BrokenPipeError, msgspec.DecodeError):
            if not self._is_closed:
                questions.write(msgspec.json.Encoder().encode_lines(lines))
                questions.flush()
                return msgspec.json.decode(answers.readline(), type=Answer)
        self._stop()
        return None

    def _stop(self) -> None:
        process, self._process = self._process, None
        if process:
            # Leaving the block closes its pipes, and waits for it.
            with contextlib.suppress(BrokenPipeError), process:
                process.kill()
