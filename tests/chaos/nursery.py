"""Forks Redis and the services on request, so that a start costs no imports.

It reads one request a line from standard input, and answers with the process's id. It also tells
when a service is ready, and when a process has ended. Its children die with it.
"""

import json
import os
import select
import sys
import traceback
from functools import partial
from pathlib import Path

from moorage.local.children import Children
from moorage.local.private_redis import RedisServer, find_program
from moorage.runtime.process import preload, run
from moorage.runtime.settings import Settings


def tell(pipe, name, event, value):
    os.write(pipe, json.dumps([name, event, value]).encode() + b"\n")


def serve(pipe, folder, name, role, settings):
    log = os.open(folder / f"{name}.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    try:
        run(role, Settings(**settings), lambda *_: tell(pipe, name, "ready", None))
    except Exception:
        traceback.print_exc()
        return 1
    return 0


def main(folder):
    redis = RedisServer(find_program(), folder, folder / "data")
    preload()
    children, pipe, running = Children(), os.dup(1), 0
    with open(0, "rb", buffering=0, closefd=False) as requests:
        while True:
            while running and (ended := children.reap(block=False)):
                running -= 1
                tell(pipe, ended[0], "ended", ended[1])
            if not select.select([requests], [], [], 0.05)[0]:
                continue
            if not (line := requests.readline()):
                return
            name, role, settings = json.loads(line)
            service = partial(serve, pipe, folder, name, role, settings)
            pid = children.fork(name, redis.serve if role == "redis" else service)
            running += 1
            tell(pipe, name, "started", pid)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
