"""The process: its socket, its signals and its log."""

import asyncio
import ipaddress
import logging
import signal
import socket
import sys

import uvicorn
from uvicorn.loops.auto import auto_loop_factory
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

import thermogate as tg
from thermogate_serve.app import make_app

# Below systemd's 90 s, after which it would kill what is left.
_DRAIN_S = 80
# Above a balancer's, so that it never sends a request down a connection that is closing.
_KEEP_ALIVE_S = 75
_MAX_HEADER_BYTES = 2**16


class _BoundedHeaders(HttpToolsProtocol):
    """httptools reads a large body far faster than h11 does, but would collect headers for ever."""

    _header_bytes: int | None = 0

    def data_received(self, data: bytes) -> None:
        if self._header_bytes is not None:
            self._header_bytes += len(data)
        super().data_received(data)
        if (self._header_bytes or 0) > _MAX_HEADER_BYTES:
            self.send_400_response("The request's headers are too large.")

    def on_headers_complete(self) -> None:
        self._header_bytes = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._header_bytes = 0
        super().on_message_complete()


def bind(host: str, port: int, *, has_key: bool) -> socket.socket:
    """Bound before qualifying, so that a bad address is told at once. It listens only after."""
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
        family, kind, protocol, _, address = min(found)  # IPv4, where a name has both.
        if not has_key and not ipaddress.ip_address(address[0]).is_loopback:
            raise tg.ConfigurationError(
                "--host must be a loopback address unless clients need a key; give "
                "--api-key-file, or set THERMOGATE_API_KEY"
            )
        listener = socket.socket(family, kind, protocol)
        if sys.platform != "win32":
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except (OSError, UnicodeError) as error:
        why = getattr(error, "strerror", "it is no host name")
        raise tg.ConfigurationError(f"{host} port {port} can't be listened on: {why}") from None
    return listener


def run(service: tg.Service, listener: socket.socket, key: str | None) -> None:
    # Their warnings quote the bytes that they could not parse.
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)
    if sys.platform != "win32":
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)  # While starting, it is qualifying anyway.
    # So that a crowd of clients can't keep the engine's thread waiting.
    sys.setswitchinterval(0.0005)
    with asyncio.Runner(loop_factory=auto_loop_factory()) as runner:
        runner.run(_serve(service, listener, key))


async def _serve(service: tg.Service, listener: socket.socket, key: str | None) -> None:
    async with service, asyncio.TaskGroup() as tasks:
        config = uvicorn.Config(
            make_app(service, key),
            http=_BoundedHeaders,
            ws="none",
            lifespan="off",
            log_level="critical",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_S,
            timeout_graceful_shutdown=_DRAIN_S,
        )
        server = uvicorn.Server(config)
        # uvicorn raises the signal again once it has drained, and a drain is a clean end.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, server.handle_exit)
        if sys.platform != "win32":
            asyncio.get_running_loop().add_signal_handler(
                signal.SIGUSR1, lambda: tasks.create_task(_requalify(service))
            )
        listener.listen(config.backlog)
        address, port = listener.getsockname()[:2]
        host = f"[{address}]" if ":" in address else address
        tg.print_event(tg.Event(f"Serving on http://{host}:{port}/v1"))
        await server.serve([listener])
        await service.close()
    tg.print_event(tg.Event("Drained."))


async def _requalify(service: tg.Service) -> None:
    if hold := await service.requalify():
        tg.print_event(tg.Event(f"Keeping the old session, as {hold.detail}."))
