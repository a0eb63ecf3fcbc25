"""Connections, bounded in number and in time, so that those which do nothing shut nobody out."""

import asyncio
import logging
import os
import socket
import sys
from collections import Counter
from contextlib import suppress

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from stealth_model.errors import StealthError
from stealth_model.service.metrics import Metrics

_MOST_CONNECTIONS = 1024
_FIRST_HEAD_SECONDS = 10.0
IDLE_SECONDS = 75  # longer than nginx keeps an idle connection, so that nginx closes it first
_UNREAD_MILLISECONDS = 30_000
_MAX_HEADER_BYTES = 64 * 1024
_BACKLOG = 2048

# uvicorn warns of each request that is not HTTP, with which anyone could fill the log.
_errors_only = logging.getLogger(__name__)
_errors_only.setLevel(logging.ERROR)


def most_connections() -> int:
    """Fewer where the process may open few files, since it needs some for itself."""
    if sys.platform == "win32":
        return _MOST_CONNECTIONS
    import resource

    files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return min(_MOST_CONNECTIONS, files * 3 // 4) if files > 0 else _MOST_CONNECTIONS


def listen_on(family: socket.AddressFamily, address: tuple[str, int]) -> socket.socket:
    """Its connections inherit its options."""
    try:
        listener = socket.create_server(address, family=family, backlog=_BACKLOG)
    except OSError as error:
        raise StealthError(
            f"Cannot listen on {address[0]}, port {address[1]}: {os.strerror(error.errno or 0)}. "
            "Choose another `port` or `host`."
        ) from None
    listener.setblocking(False)
    # asyncio would leave this off here, and a reply's body would wait 40 ms behind its head.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if sys.platform == "linux":  # the kernel would keep an unread reply after its socket is closed
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _UNREAD_MILLISECONDS)
    return listener


class HttpServer(uvicorn.Server):
    """It accepts for itself. asyncio would take any number, and hide those in a TLS handshake."""

    def __init__(
        self, config: uvicorn.Config, listener: socket.socket, most: int, metrics: Metrics
    ) -> None:
        super().__init__(config)
        self._listener, self._most, self._metrics = listener, most, metrics
        self._open: dict[_Connection, asyncio.Task[None]] = {}
        self._deadlines: dict[_Connection, asyncio.TimerHandle] = {}  # the longest wait is first
        self._one_closed = asyncio.Event()
        metrics.connections.set_function(lambda: len(self._open))

    def listen(self) -> None:
        """Serve until `should_exit`."""
        with self._listener:
            self.run(sockets=[])

    async def main_loop(self) -> None:
        accepting = asyncio.create_task(self._accept())
        await super().main_loop()
        accepting.cancel()
        await asyncio.wait([accepting])
        self._listener.close()
        for connection in self._open:
            if connection.cycle is None:  # uvicorn's drain would miss one in its handshake
                connection.cut()

    def wait_for(self, connection: "_Connection", seconds: float | None) -> None:
        """Give the peer so long for its next step. With None, it is the peer that waits."""
        if deadline := self._deadlines.pop(connection, None):
            deadline.cancel()
        if seconds is not None and connection in self._open:
            timer = connection.loop.call_later(seconds, self._cut, connection, "timed_out")
            self._deadlines[connection] = timer

    def closed(self, connection: "_Connection") -> None:
        self.wait_for(connection, None)
        self._open.pop(connection, None)
        self._one_closed.set()

    async def _accept(self) -> None:
        while True:
            try:
                accepted, address = await asyncio.get_running_loop().sock_accept(self._listener)
            except OSError:  # the peer has left already, or the system is out of files
                await asyncio.sleep(0.1)
                continue
            connection = _Connection(self, accepted, address[0])
            self._open[connection] = asyncio.create_task(self._connect(connection))
            self.wait_for(connection, _FIRST_HEAD_SECONDS)
            if len(self._open) > self._most:
                await self._make_room()

    async def _connect(self, connection: "_Connection") -> None:
        try:
            await connection.loop.connect_accepted_socket(
                lambda: connection, connection.socket, ssl=self.config.ssl
            )
        except OSError:  # its handshake failed
            self.closed(connection)

    async def _make_room(self) -> None:
        """Cut the peer that has kept the server waiting longest, at the address with the most."""
        if counts := Counter(connection.address for connection in self._deadlines):
            self._cut(max(self._deadlines, key=lambda one: counts[one.address]), "displaced")
        self._one_closed.clear()
        await self._one_closed.wait()

    def _cut(self, connection: "_Connection", cause: str) -> None:
        self._metrics.connections_cut.labels(cause).inc()
        self.wait_for(connection, None)
        connection.cut()


class _Connection(HttpToolsProtocol):
    """httptools nearly halves a request's cost beside h11, but would hold headers of any size."""

    def __init__(self, owner: HttpServer, accepted: socket.socket, address: str) -> None:
        super().__init__(owner.config, owner.server_state, {})
        self._owner, self.socket, self.address = owner, accepted, address
        self.logger, self._besides_body = _errors_only, 0

    def cut(self) -> None:
        """Unlike a transport's `close`, this works in a handshake, and waits for no reader."""
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)

    def connection_lost(self, exc: Exception | None) -> None:
        self._owner.closed(self)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._besides_body += len(data)
        super().data_received(data)
        if self._besides_body > _MAX_HEADER_BYTES:
            self.transport.close()

    def on_message_begin(self) -> None:
        """Behind a pipelined request, uvicorn would not notice that the sender has gone."""
        cycle = self.cycle
        if cycle and (not cycle.response_complete or self.transport.get_write_buffer_size()):
            self.cut()
            raise ConnectionAbortedError  # it stops the parser
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        super().on_headers_complete()
        self._owner.wait_for(self, IDLE_SECONDS)

    def on_body(self, body: bytes) -> None:
        self._besides_body -= len(body)
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._besides_body = 0
        super().on_message_complete()
        if not self.cycle.response_complete:
            self._owner.wait_for(self, None)

    def on_response_complete(self) -> None:
        """uvicorn's own timer ends at the next byte, whether or not a request follows."""
        super().on_response_complete()
        self._owner.wait_for(self, IDLE_SECONDS)
