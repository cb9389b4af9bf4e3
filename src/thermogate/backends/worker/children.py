"""Starting, signalling and ending a worker's process, alone or under a keeper."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
from typing import Any

from thermogate.backends.worker.tree import ProcessTree

_REAP_POLLS = 1000
_REAP_POLL_S = 0.005


class Child:
    """A worker, in a process group of its own so that Ctrl-C reaches the engine alone."""

    def __init__(self, channel: socket.socket, arguments: list[str]) -> None:
        self._process = _spawn(self._command(channel) + arguments, channel)

    @property
    def status(self) -> int | None:
        """Its exit status, or `None` while it runs."""
        return self._process.poll()

    def pids(self) -> list[int]:
        return [self._process.pid]

    def send_signal(self, number: int) -> None:
        if self._process.returncode is None:  # Once it is reaped, its id may be another's.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, number)

    def end(self) -> None:
        self._kill()
        if self._process.stdin:
            self._process.stdin.close()
        # A process stuck in a driver can outlast SIGKILL, so the wait is bounded. `Popen.wait`
        # polls ever more slowly, and one long wait would notice the end up to 50 ms late.
        for _ in range(_REAP_POLLS):
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(_REAP_POLL_S)
                return

    def _command(self, channel: socket.socket) -> list[str]:
        return _python("thermogate.backends.worker", channel)

    def _kill(self) -> None:
        if sys.platform != "win32":
            self.send_signal(signal.SIGKILL)
        self._process.kill()


class KeptChild(Child):
    """A keeper, with the worker and all that it starts below it. Not for Windows."""

    def __init__(self, channel: socket.socket, arguments: list[str]) -> None:
        self._tree = ProcessTree()
        super().__init__(channel, arguments)
        self._tree.root = self._process.pid

    def pids(self) -> list[int]:
        return [self._process.pid, *self._tree.descendants()] if self.status is None else []

    def send_signal(self, number: int) -> None:
        """The keeper itself gets none: it must be running if the engine dies."""
        if self.status is None:
            self._tree.send_signal(number)

    def _command(self, channel: socket.socket) -> list[str]:
        return _python("thermogate.backends.worker.keeper", channel) + super()._command(channel)

    def _kill(self) -> None:
        self.send_signal(signal.SIGKILL)
        self._process.send_signal(signal.SIGCONT)  # In case another program has stopped it.


def _python(module: str, channel: socket.socket) -> list[str]:
    return [sys.executable, "-P", "-m", module, str(channel.fileno())]


def _spawn(command: list[str], channel: socket.socket) -> "subprocess.Popen[bytes]":
    environment = dict(os.environ, PYTHONPATH=os.pathsep.join(map(os.path.abspath, sys.path)))
    # With huge pages the kernel takes back a 2 GiB model in 30 ms instead of 200.
    tunables = ["glibc.malloc.hugetlb=1", os.environ.get("GLIBC_TUNABLES")]
    environment["GLIBC_TUNABLES"] = ":".join(filter(None, tunables))
    handover: dict[str, Any]
    if sys.platform == "win32":
        channel.set_inheritable(True)
        handles = subprocess.STARTUPINFO(lpAttributeList={"handle_list": [channel.fileno()]})
        handover = {"startupinfo": handles, "creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
    else:
        handover = {"pass_fds": [channel.fileno()], "process_group": 0}
    return subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,  # Whatever a runtime prints may hold content.
        stderr=subprocess.DEVNULL,
        env=environment,
        **handover,
    )
