"""Starting a server from within a worker, and talking to it. The worker's keeper ends it."""

import contextlib
import errno
import math
import os
import re
import signal
import socket
import subprocess
import tempfile
import threading
import time
from collections import deque
from pathlib import Path
from typing import TypeVar

import thermogate as tg
from thermogate.builtin.command.settings import PORT, SOCKET, Settings
from thermogate.builtin.relay.client import Address, Client, UnreachableError

_T = TypeVar("_T")
POLL_S = 0.02
_LINES_SHOWN = 6
_LINE_BYTES = 200
_EXIT_WAIT_S = 0.2
_OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "LLAMA_ARG_OFFLINE": "1",
    "LLAMA_OFFLINE": "1",
    "OLLAMA_NO_CLOUD": "1",
}
# Otherwise llama-server keeps up to 8 GiB of past prompts, which no qualification could measure.
_BOUNDED_MEMORY = {
    "LLAMA_ARG_CACHE_RAM": "0",
    "LLAMA_ARG_CTX_CHECKPOINTS": "0",
    "LLAMA_ARG_N_PARALLEL": "1",
}
_NETWORK_TROUBLE = re.compile(
    r"socket|resolv|resolution|connect|download|offline|bind|\[Errno 13\] Permission denied$",
    re.IGNORECASE,
)


class Server:
    def __init__(self, program: Path, settings: Settings, folder: str) -> None:
        """Start it. Raises `PluginError` if it can't be run."""
        self._settings = settings
        self._address = _choose_address(settings)
        self._client = Client(self._address, "its server")
        self._last_lines: deque[bytes] = deque(maxlen=_LINES_SHOWN)
        self._is_started = False
        self._in_call = threading.Lock()
        self._last_call_was_cut_off = False
        own_env = {name: self._fill_in(value) for name, value in settings.env.items()}
        try:
            self._process = subprocess.Popen(
                [program, *map(self._fill_in, settings.command[1:])],
                cwd=folder,
                env={**_BOUNDED_MEMORY, **os.environ, **_OFFLINE, **own_env},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                close_fds=False,  # It inherits only the worker's lifeline: see `_die_with_parent`.
            )
        except OSError as error:
            raise tg.PluginError(f"{program.name} can't be run: {error.strerror}") from None
        self._reader = threading.Thread(target=self._read_output, daemon=True)
        self._reader.start()

    def wait_until_listening(self) -> None:
        timeout_s = self._settings.listen_timeout_s
        for _ in range(math.ceil(timeout_s / POLL_S)):  # A clock would count pauses for heat too.
            if self._client.is_listening():
                self._check_only_on_loopback()
                return
            self._check_running()
            time.sleep(POLL_S)
        where = PORT if self._settings.uses(PORT) else SOCKET
        raise self._failure(
            f"its server was not listening on {where} after {timeout_s:g} s "
            "(options.listen_timeout_s)"
        )

    def note_started(self) -> None:
        """Stop keeping its output, which may hold content from now on, and watch for its end."""
        self._is_started = True
        threading.Thread(target=self._exit_when_it_ends, daemon=True).start()

    def post(self, path: str, body: object, kind: type[_T]) -> _T:
        """Send it a request. If the server ends meanwhile, the error says how."""
        with self._in_call:
            self._last_call_was_cut_off = False
            try:
                return self._client.post(path, body, kind)
            except UnreachableError:
                self._last_call_was_cut_off = True
                self._check_running(_EXIT_WAIT_S)
                raise

    def _check_running(self, wait_s: float = 0) -> None:
        """Raises if it has ended, unless it was only a launcher that left a daemon behind."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(wait_s)
        status = self._process.returncode
        if status is None or (status == 0 and _has_other_processes()):
            return
        self._reader.join(_EXIT_WAIT_S)
        if status < 0:
            raise self._failure(f"its server died ({signal.strsignal(-status)})")
        raise self._failure(f"its server exited with status {status}")

    def _exit_when_it_ends(self) -> None:
        """If the server ends between calls, end the worker: the engine then loads the mode again.

        If it ends during a call, the worker must stay, to report the cause.
        """
        if self._process.wait() == 0 and self._client.is_listening():
            return
        with self._in_call:
            if not self._last_call_was_cut_off:
                os._exit(1)

    def _fill_in(self, text: str) -> str:
        if isinstance(self._address, str):
            text = text.replace(SOCKET, self._address)
        else:
            text = text.replace(PORT, str(self._address[1]))
        return os.path.expanduser(text)

    def _read_output(self) -> None:
        assert self._process.stdout
        while line := self._process.stdout.readline(_LINE_BYTES):
            if not self._is_started and line.strip():
                self._last_lines.append(line)

    def _failure(self, why: str) -> tg.PluginError:
        if self._is_started or not self._last_lines:
            return tg.PluginError(why)
        lines = [line.decode(errors="replace").strip() for line in list(self._last_lines)]
        if self._settings.uses(SOCKET) and any(map(_NETWORK_TROUBLE.search, lines)):
            why += f". It may have tried the network, which is refused to a server on {SOCKET}"
        return tg.PluginError(f"{why}. Its last output: {tg.printable(' | '.join(lines))}")

    def _check_only_on_loopback(self) -> None:
        """A server that listens on every address holds its port on 127.0.0.2 as well."""
        if isinstance(self._address, str):
            return
        try:
            with socket.socket() as probe:
                probe.bind(("127.0.0.2", self._address[1]))
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                raise tg.PluginError(
                    "its server listens on every address, where other hosts could use it with no "
                    "gate; have options.command make it listen on 127.0.0.1"
                ) from None


def _choose_address(settings: Settings) -> Address:
    if settings.uses(SOCKET):
        # Only this user can open the keeper's folder. llama-server needs the ending `.sock`.
        folder = os.environ.get("THERMOGATE_SCRATCH") or tempfile.mkdtemp()
        return os.path.join(folder, "server.sock")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return "127.0.0.1", probe.getsockname()[1]


def _has_other_processes() -> bool:
    """Whether the keeper, which adopts every orphan, has a child besides this worker."""
    import psutil

    return len(psutil.Process(os.getppid()).children()) > 1
