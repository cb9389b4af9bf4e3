"""Limits on connections that have not yet sent a whole request's headers."""

import asyncio
from typing import ClassVar

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_MAX_HEADER_BYTES = 2**16
_HEADER_TIMEOUT_S = 10
_MAX_WAITING = 256


class BoundedConnection(HttpToolsProtocol):
    """A connection with limits on its headers' size and time, which httptools doesn't have.

    httptools is used because it reads a large body far faster than h11. When too many connections
    are idle, the oldest is closed, so they can't use up the file descriptors and block new clients.
    """

    _waiting: ClassVar[dict["BoundedConnection", None]] = {}
    """Oldest first."""
    _header_bytes: int | None = 0
    _header_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_header_timer()
        self._start_waiting()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_waiting()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self._header_bytes is not None:
            self._header_bytes += len(data)
            if self in self._waiting:
                self._start_header_timer()
        super().data_received(data)
        if (self._header_bytes or 0) > _MAX_HEADER_BYTES:
            self.send_400_response("The request's headers are too large.")

    def on_headers_complete(self) -> None:
        self._header_bytes = None
        self._stop_waiting()
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._header_bytes = 0
        super().on_message_complete()

    def on_response_complete(self) -> None:
        if not self.pipeline and not self.transport.is_closing():
            self._start_waiting()
        super().on_response_complete()

    def _start_waiting(self) -> None:
        self._waiting[self] = None
        if len(self._waiting) > _MAX_WAITING:
            oldest = next(iter(self._waiting))
            oldest._stop_waiting()
            oldest.transport.close()

    def _stop_waiting(self) -> None:
        self._waiting.pop(self, None)
        if self._header_timer:
            self._header_timer.cancel()
        self._header_timer = None

    def _start_header_timer(self) -> None:
        if self._header_timer is None:
            self._header_timer = self.loop.call_later(_HEADER_TIMEOUT_S, self.transport.close)
