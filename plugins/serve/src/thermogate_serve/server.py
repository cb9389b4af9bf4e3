"""The process: its socket, its signals and its log."""

import asyncio
import ipaddress
import logging
import signal
import socket
import sys
from datetime import datetime

import uvicorn
from msgspec.structs import replace
from uvicorn.loops.auto import auto_loop_factory

import thermogate as tg
from thermogate_serve.app import make_app
from thermogate_serve.connections import BoundedConnection

# Below systemd's 90 s, after which it would kill what is left.
_DRAIN_S = 80
# Longer than a load balancer's timeout, so that it never reuses a connection that is closing.
_KEEP_ALIVE_S = 75
_DESCRIPTORS = 8192


def log(event: tg.Event) -> None:
    """Print an event to standard error with a timestamp, unless it is only a progress update."""
    time = datetime.now().astimezone().isoformat(timespec="seconds")
    tg.print_event(replace(event, message=f"{time} {event.message}"))


def bind(host: str, port: int, *, has_key: bool) -> socket.socket:
    """Bind the socket. Do this before anything slow, so that a bad address is reported at once."""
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
        why = getattr(error, "strerror", "it is not a valid host name")
        raise tg.ConfigurationError(f"{host} port {port} can't be listened on: {why}") from None
    return listener


def run(service: tg.Service, listener: socket.socket, key: str | None) -> None:
    # This parser's warnings would quote the request's bytes.
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)
    if sys.platform != "win32":
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)  # While starting, it is qualifying anyway.
        _raise_descriptor_limit()
    # Switch threads often, so that many clients can't keep the GIL from the engine's thread.
    sys.setswitchinterval(0.0005)
    with asyncio.Runner(loop_factory=auto_loop_factory()) as runner:
        runner.run(_serve(service, listener, key))


def _raise_descriptor_limit() -> None:
    """The usual 1,024 leaves little room for a burst of connections beside workers and sensors."""
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _DESCRIPTORS:
        wanted = _DESCRIPTORS if hard == resource.RLIM_INFINITY else min(_DESCRIPTORS, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


async def _serve(service: tg.Service, listener: socket.socket, key: str | None) -> None:
    async with service, asyncio.TaskGroup() as tasks:
        config = uvicorn.Config(
            make_app(service, key, log),
            http=BoundedConnection,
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
        # uvicorn raises the signal again after it has drained. Handle it, so that we exit with 0.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, server.handle_exit)
        if sys.platform != "win32":
            asyncio.get_running_loop().add_signal_handler(
                signal.SIGUSR1, lambda: tasks.create_task(_requalify(service))
            )
        listener.listen(config.backlog)
        address, port = listener.getsockname()[:2]
        host = f"[{address}]" if ":" in address else address
        announcing = tasks.create_task(_announce(service, f"http://{host}:{port}/v1"))
        await server.serve([listener])
        announcing.cancel()
        await service.close()
    log(tg.Event("Drained."))


async def _announce(service: tg.Service, url: str) -> None:
    log(tg.Event(f"Listening on {url}. Each job answers once it is ready."))
    async for job in service.jobs_as_ready():
        log(tg.Event(f"Serving on {url}: {job} is ready."))


async def _requalify(service: tg.Service) -> None:
    if hold := await service.requalify():
        log(tg.Event(f"Keeping the old session, as {hold.detail}."))
