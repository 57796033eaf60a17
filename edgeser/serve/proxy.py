"""Forwarding of unmodified Wyoming events between clients and a speech-to-text server.

Home Assistant sends 100 events per second per stream, so this module uses asyncio protocols,
which have a much lower per-event overhead than asyncio streams.
"""

import asyncio
import io
import logging
from collections.abc import Callable
from functools import partial
from typing import cast

from wyoming.error import Error
from wyoming.event import Event, write_event

from edgeser.errors import EdgeserError
from edgeser.serve.analysis import InferenceWorker
from edgeser.serve.connection import ConnectionHandler
from edgeser.serve.frames import FrameError, FrameSplitter

MAX_CONNECTIONS = 256
IDLE_TIMEOUT_S = 300.0
_CONNECTION_TIMEOUT_S = 10.0  # For opening or closing a connection.

_logger = logging.getLogger(__name__)


class Proxy:
    """Opens one connection per client to the server at `host` and `port`."""

    def __init__(self, host: str, port: int, worker: InferenceWorker) -> None:
        self._host, self._port = host, port
        self._worker = worker
        self._relay_tasks: set[asyncio.Task[None]] = set()
        # Shared by all connections: each read is copied out before the next.
        self._read_buffer = memoryview(bytearray(2**16))

    async def start_server(self, host: str, port: int) -> asyncio.Server:
        loop = asyncio.get_running_loop()
        return await loop.create_server(
            self._create_client_protocol, host, port, backlog=MAX_CONNECTIONS
        )

    def _create_client_protocol(self) -> "_ProxyProtocol":
        handler = ConnectionHandler(self._worker)
        return _ProxyProtocol(
            self._read_buffer,
            handler.handle_client_event,
            on_open=partial(self._start_relay, handler),
            on_half_close=handler.end_utterance,
        )

    def _start_relay(self, handler: ConnectionHandler, client: "_ProxyProtocol") -> None:
        has_capacity = len(self._relay_tasks) < MAX_CONNECTIONS
        task = asyncio.create_task(self._run_relay(handler, client, has_capacity))
        self._relay_tasks.add(task)
        task.add_done_callback(self._relay_tasks.discard)

    async def _run_relay(
        self, handler: ConnectionHandler, client: "_ProxyProtocol", has_capacity: bool
    ) -> None:
        client.transport.pause_reading()  # The task starts before the transport's first read.
        try:
            if not has_capacity:
                raise EdgeserError(
                    f"the connection limit of {MAX_CONNECTIONS} is reached; try again later"
                )
            server = await self._connect_server(handler, client)
            client.transport.resume_reading()
            try:
                await _wait_until_finished(client, server)
                handler.end_utterance()
            finally:
                server.close()
        except EdgeserError as error:
            _logger.warning("closed a connection: %s", error)
            response = io.BytesIO()
            write_event(Error(str(error)).event(), response)
            client.transport.write(response.getvalue())
        finally:
            client.close()
            # The peers form a reference cycle, which would retain the handler's audio.
            handler.discard_utterance()

    async def _connect_server(
        self, handler: ConnectionHandler, client: "_ProxyProtocol"
    ) -> "_ProxyProtocol":
        server = _ProxyProtocol(
            self._read_buffer, handler.handle_server_event, on_open=client.set_peer
        )
        try:
            async with asyncio.timeout(_CONNECTION_TIMEOUT_S):
                loop = asyncio.get_running_loop()
                await loop.create_connection(lambda: server, self._host, self._port)
        except OSError as error:
            raise EdgeserError(
                f"cannot connect to the speech-to-text server at {self._host}:{self._port}; "
                "start it, or correct --stt"
            ) from error
        return server


class _ProxyProtocol(asyncio.BufferedProtocol):
    """The client or server side of a relay. It forwards complete frames to its peer."""

    transport: asyncio.Transport
    _peer: "_ProxyProtocol"

    def __init__(
        self,
        read_buffer: memoryview,
        on_event: Callable[[Event], None],
        *,
        on_open: Callable[["_ProxyProtocol"], None],
        on_half_close: Callable[[], None] | None = None,
    ) -> None:
        self._read_buffer, self._on_event = read_buffer, on_event
        self._on_open, self._on_half_close = on_open, on_half_close
        self._splitter = FrameSplitter()
        self.forwarded_frame_count = 0
        self.finished: asyncio.Future[FrameError | None] = asyncio.Future()

    def set_peer(self, peer: "_ProxyProtocol") -> None:
        self._peer, peer._peer = peer, self

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._on_open(self)

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._read_buffer

    def buffer_updated(self, nbytes: int) -> None:
        try:
            frame_bytes, events = self._splitter.feed_bytes(self._read_buffer[:nbytes])
        except FrameError as error:
            self._set_finished(error)
            return
        self._peer.transport.write(frame_bytes)
        self.forwarded_frame_count += len(events)
        for event in events:
            self._on_event(event)

    def pause_writing(self) -> None:
        self._peer.transport.pause_reading()

    def resume_writing(self) -> None:
        self._peer.transport.resume_reading()

    def eof_received(self) -> bool:
        """Allow a half-close only for a client, which may still be waiting for its transcript."""
        if self._on_half_close:
            self._on_half_close()
            self._peer.transport.write_eof()
        return self._on_half_close is not None

    def connection_lost(self, exc: Exception | None) -> None:
        self._set_finished(None)

    def _set_finished(self, error: FrameError | None) -> None:
        if not self.finished.done():
            self.finished.set_result(error)

    def close(self) -> None:
        self.transport.close()
        if self.transport.get_write_buffer_size():  # Abort if the remote end never reads.
            asyncio.get_running_loop().call_later(_CONNECTION_TIMEOUT_S, self.transport.abort)
        self._splitter = FrameSplitter()  # Release its audio before garbage collection.


async def _wait_until_finished(*protocols: _ProxyProtocol) -> None:
    while True:
        previous_frame_count = sum(protocol.forwarded_frame_count for protocol in protocols)
        done, _ = await asyncio.wait(
            [protocol.finished for protocol in protocols],
            timeout=IDLE_TIMEOUT_S,
            return_when=asyncio.FIRST_COMPLETED,
        )
        for future in done:
            if error := future.result():
                raise error
        if done:
            return
        if previous_frame_count == sum(protocol.forwarded_frame_count for protocol in protocols):
            raise EdgeserError(f"idle timeout: no event for {IDLE_TIMEOUT_S:g} s; reconnect")
