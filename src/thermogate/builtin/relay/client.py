"""JSON over HTTP, to a Unix socket or a loopback port. It knows no proxy and no redirect."""

import contextlib
import http.client
import re
import socket
from typing import TypeVar

import msgspec

import thermogate as tg

Address = str | tuple[str, int]
"""A Unix socket's path, or an IP address and a port."""
_T = TypeVar("_T")
_MAX_RESPONSE_BYTES = 64 * 2**20


class UnreachableError(tg.PluginError):
    """Nothing listens at the address, or the server hung up."""


class StatusError(tg.PluginError):
    """The server answered with an HTTP error."""

    def __init__(self, server: str, status: int, body: bytes) -> None:
        super().__init__(f"{server} answered with HTTP status {status}")
        self.status = status
        self.text = body[:2000].decode(errors="replace")
        """It may repeat the request, so it is shown only if the request was thermogate's own."""

    def mentions(self, pattern: str) -> bool:
        return re.search(pattern, self.text, re.IGNORECASE) is not None

    def with_text(self) -> str:
        return f"{self}: {tg.printable(' '.join(self.text.split())[:300])}"


class Client:
    """Each request has its own connection, which costs 0.1 ms and can't have gone stale.

    Its errors are `PluginError`s.
    """

    def __init__(self, address: Address, server: str, timeout_s: float | None = None) -> None:
        """`server` is what an error calls it."""
        self._address = address
        self._server = server
        self._timeout_s = timeout_s

    def get(self, path: str, kind: type[_T]) -> _T:
        return self._decode(self._exchange("GET", path, None), path, kind)

    def post(self, path: str, body: object, kind: type[_T]) -> _T:
        return self._decode(self._exchange("POST", path, msgspec.json.encode(body)), path, kind)

    def is_listening(self) -> bool:
        try:
            self._connect().close()
        except OSError:
            return False
        return True

    def _connect(self) -> socket.socket:
        if isinstance(self._address, tuple):
            connection = socket.create_connection(self._address, self._timeout_s)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return connection
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.connect(self._address)
        except OSError:
            connection.close()
            raise
        return connection

    def _exchange(self, method: str, path: str, body: bytes | None) -> bytes:
        host, port = self._address if isinstance(self._address, tuple) else ("localhost", 80)
        connection = http.client.HTTPConnection(host, port)
        try:
            connection.sock = self._connect()
            # A server may refuse a large request and hang up, before it has read it all.
            with contextlib.suppress(BrokenPipeError, ConnectionResetError):
                connection.request(method, path, body, {"Content-Type": "application/json"})
            with connection.getresponse() as response:
                data = response.read(_MAX_RESPONSE_BYTES)
        except OSError as error:
            why = error.strerror or "it gave no answer"
            raise UnreachableError(f"{self._server} can't be reached ({why})") from None
        except http.client.HTTPException:
            raise tg.PluginError(f"{self._server} answered with what is not HTTP") from None
        finally:
            connection.close()
        if response.status != http.HTTPStatus.OK:
            raise StatusError(self._server, response.status, data)
        return data

    def _decode(self, data: bytes, path: str, kind: type[_T]) -> _T:
        try:
            # An answer that is cut at its cap may end in half a character.
            return msgspec.json.decode(data.decode(errors="replace"), type=kind)
        except msgspec.ValidationError as error:  # It names a field and a type, and no value.
            problem = f"JSON that doesn't follow the API ({error})"
        except (msgspec.DecodeError, RecursionError):
            problem = "what is not JSON"
        raise tg.PluginError(f"{self._server} answered {path} with {problem}")
