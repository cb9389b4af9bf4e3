"""What a worker does to itself before any plugin runs in it.

These guard against accidents. A plugin is trusted code, and this is no sandbox.
"""

import contextlib
import ctypes
import errno
import ipaddress
import os
import signal
import socket
import struct
import sys
import threading
from pathlib import Path
from typing import Any

_LOOKUPS = {
    "socket.getaddrinfo",
    "socket.gethostbyaddr",
    "socket.gethostbyname",
    "socket.getnameinfo",
}
_SENDS = {"socket.connect", "socket.sendmsg", "socket.sendto"}
_IP = (socket.AF_INET, socket.AF_INET6)
# By machine: its audit architecture, and its numbers for the system calls socket and seccomp.
_SYSTEM_CALLS = {"x86_64": (0xC000003E, 41, 317), "aarch64": (0xC00000B7, 198, 277)}
# A filter's instructions and verdicts.
_LOAD = 0x20
_SKIP_IF_EQUAL = 0x15
_RETURN = 0x06
_ALLOW = 0x7FFF0000
_DENY = 0x00050000 | errno.EACCES
# Arguments of prctl and seccomp.
_NO_NEW_PRIVILEGES = 38
_SET_FILTER = 1
_KEEP_SPECULATION = 4


class NetworkRefusedError(PermissionError):
    """What Python code in a worker gets when it tries the network."""

    def __init__(self) -> None:
        super().__init__("a thermogate worker makes no network connection")


class NetworkGuard:
    """An audit hook that refuses the network to Python code, and remembers having done so."""

    def __init__(self, *, allows_loopback: bool) -> None:
        self.allows_loopback = allows_loopback
        self._has_refused = False

    def __call__(self, event: str, arguments: tuple[Any, ...]) -> None:
        if uses_network(event, arguments):
            if not (self.allows_loopback and stays_on_loopback(event, arguments)):
                self._has_refused = True
                raise NetworkRefusedError
        elif event == "socket.__new__" and arguments[1] in _IP and not self.allows_loopback:
            raise NetworkRefusedError  # Not remembered: libraries make one to test for IPv6.

    def forget(self) -> None:
        self._has_refused = False

    def is_cause_of(self, error: BaseException) -> bool:
        """A library may wrap the refusal in an error of its own, or hide it and fail later."""
        seen = set()
        cause: BaseException | None = error
        while cause is not None and id(cause) not in seen:
            if isinstance(cause, NetworkRefusedError):
                return True
            seen.add(id(cause))
            cause = cause.__cause__ or cause.__context__
        return self._has_refused


def confine(guard: NetworkGuard) -> str | None:
    """Confine this process. Returns a warning for the user, if native code keeps its network."""
    warning = None
    try:
        if not guard.allows_loopback:  # A filter can't read the address that a socket is for.
            _refuse_native_sockets()  # First, as it covers only threads that start after it.
    except OSError as error:
        warning = (
            f"The worker's seccomp filter can't be installed ({error.strerror}), so only its "
            "Python code is kept off the network, and a runtime's native code is not."
        )
    _die_with_parent()
    sys.addaudithook(guard)
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A core file would hold the image.
    if sys.platform == "linux":
        with contextlib.suppress(OSError):  # If the kernel must kill, let it be this process.
            Path("/proc/self/oom_score_adj").write_text("1000")
    return warning


def _die_with_parent() -> None:
    """Standard input is a pipe that the parent never writes to, and that closes when it dies."""
    lifeline = os.dup(0)
    os.set_inheritable(lifeline, True)  # A child that keeps it dies even if this is killed first.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    if sys.platform == "linux":
        import fcntl

        # The kernel itself then kills the process group, even if a model holds the GIL for ever.
        # PR_SET_PDEATHSIG won't do: it fires when the thread that started the worker ends.
        with contextlib.suppress(OSError):
            fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
            fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)

    def wait_for_the_end() -> None:
        os.read(lifeline, 1)
        os._exit(1)

    threading.Thread(target=wait_for_the_end, daemon=True).start()


def _refuse_native_sockets() -> None:
    """Install a seccomp filter, since an audit hook can't see what native code does."""
    if sys.platform != "linux":
        return
    if os.uname().machine not in _SYSTEM_CALLS or sys.maxsize < 2**32:
        raise OSError(errno.ENOSYS, "there is one only for 64-bit x86 and Arm")
    architecture, socket_call, seccomp_call = _SYSTEM_CALLS[os.uname().machine]
    # Each step is: what to do, how many to skip if equal and if not, and the operand.
    steps = [
        (_LOAD, 0, 0, 4),
        (_SKIP_IF_EQUAL, 0, 5, architecture),
        (_LOAD, 0, 0, 0),
        (_SKIP_IF_EQUAL, 0, 3, socket_call),
        (_LOAD, 0, 0, 16),  # Its first argument, the family.
        (_SKIP_IF_EQUAL, 2, 0, socket.AF_INET),
        (_SKIP_IF_EQUAL, 1, 0, socket.AF_INET6),
        (_RETURN, 0, 0, _ALLOW),
        (_RETURN, 0, 0, _DENY),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    libc = ctypes.CDLL(None, use_errno=True)
    word = ctypes.c_ulong
    _check("prctl", libc.prctl(_NO_NEW_PRIVILEGES, *map(word, (1, 0, 0, 0))))
    arguments = map(word, (seccomp_call, _SET_FILTER, _KEEP_SPECULATION))
    _check("seccomp", libc.syscall(*arguments, program))


def _check(call: str, result: int) -> None:
    if result != 0:
        code = ctypes.get_errno()
        raise OSError(code, f"{call}: {os.strerror(code)}")


def uses_network(event: str, arguments: tuple[Any, ...]) -> bool:
    """Whether an audit event is a name lookup, or a connection or datagram over IP."""
    return event in _LOOKUPS or (event in _SENDS and arguments[0].family in _IP)


def stays_on_loopback(event: str, arguments: tuple[Any, ...]) -> bool:
    """Whether such an event names this host, by a loopback address or as `localhost`."""
    target = arguments[1] if event in _SENDS else arguments[0]
    host = target[0] if isinstance(target, tuple) else target
    try:
        return host == "localhost" or ipaddress.ip_address(str(host)).is_loopback
    except ValueError:
        return False
