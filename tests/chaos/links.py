"""A TCP proxy that can fail in the ways that a network does."""

import asyncio
import contextlib


class Link:
    def __init__(self, dial):
        """`dial()` opens a connection to the far end."""
        self.port = None
        self._dial = dial
        self._server = None
        self._writers = set()
        self._is_refusing = False
        self._flows = asyncio.Event()
        self._flows.set()
        self._trap = None

    async def open(self, host):
        self._server = await asyncio.start_server(self._serve, host, 0)
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    def close(self):
        self._server.close()
        self.cut()
        self._flows.set()

    def cut(self):
        """Resets its connections, and any new one."""
        self._is_refusing = True
        for writer in self._writers:
            writer.transport.abort()

    def silence(self):
        """Nothing arrives until it is mended. Then all does, even if the sender has given up."""
        self._flows.clear()

    def silence_before(self, *words):
        """A future for when a request with all these words has been sent, and is held back."""
        self._trap = words, asyncio.get_running_loop().create_future()
        return self._trap[1]

    def mend(self):
        self._is_refusing, self._trap = False, None
        self._flows.set()

    async def _serve(self, near_reader, near_writer):
        writers = {near_writer}
        try:
            if not self._is_refusing:
                far_reader, far_writer = await self._dial()
                writers.add(far_writer)
                self._writers |= writers
                await asyncio.gather(
                    self._pass(near_reader, far_writer, are_requests=True),
                    self._pass(far_reader, near_writer, are_requests=False),
                )
        except OSError:
            pass
        finally:
            self._writers -= writers
            for writer in writers:
                writer.close()

    async def _pass(self, reader, writer, are_requests):
        with contextlib.suppress(OSError):
            while data := await reader.read(2**20):
                if are_requests and self._trap and all(word in data for word in self._trap[0]):
                    self.silence()
                    self._trap[1].set_result(None)
                    self._trap = None
                await self._flows.wait()
                if writer.is_closing():
                    break
                writer.write(data)
        await self._flows.wait()
        writer.close()
