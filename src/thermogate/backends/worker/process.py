"""The engine's side of a worker: a child process, and the socket to it."""

import signal
import socket
import sys
import threading
import weakref

import msgspec

from thermogate.backends.backend import WRONG_ANSWER, Backend, BackendEnded
from thermogate.backends.reply import Answer, Reply
from thermogate.backends.worker.children import Child, KeptChild
from thermogate.backends.worker.messages import (
    ALLOW_LOOPBACK,
    REPLY_SIZE,
    ModeAddress,
    Verb,
    serialize,
)
from thermogate.backends.worker.usage import SAMPLE_EVERY_S, TreeUsage
from thermogate.contracts.calls import Request
from thermogate.contracts.plugins import ProviderOffer
from thermogate.contracts.reasons import GateReason
from thermogate.device.device import Device
from thermogate.task import Patience

_SEND_BUFFER_BYTES = 4 * 2**20  # So that a frame goes in one write, where the system allows it.
_MAX_PARTS_A_WRITE = 64
_UNLOAD_S = 15
_UNLOAD_IN_A_CALL_S = 0.1


class Worker(Backend[Answer]):
    """One mode in a child process."""

    def __init__(
        self,
        device: Device,
        offer: ProviderOffer,
        address: ModeAddress,
        answer_type: type[Answer],
        patience: Patience,
        *,
        background: bool,
    ) -> None:
        super().__init__(device, offer, address.adapter_digest, patience, background=background)
        has_signals = sys.platform != "win32"
        self.can_pause = self.can_pause and has_signals
        self._has_keeper = offer.starts_processes and has_signals
        self._usage: TreeUsage | None = None
        self._address = address
        self._replies = msgspec.msgpack.Decoder(Reply[answer_type])  # type: ignore[valid-type]
        self._unsent: list[memoryview] = []
        self._received = bytearray()
        self._channel, theirs = socket.socketpair()
        self._channel.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER_BYTES)
        with theirs:
            kind = KeptChild if self._has_keeper else Child
            self._child = kind(theirs, [ALLOW_LOOPBACK] if offer.uses_loopback else [])
        self._finalizer = weakref.finalize(self, _end_and_unload, self._child, self._channel, offer)

    @property
    def alive(self) -> bool:
        return self._finalizer.alive and self._child.status is None

    def pause(self) -> None:
        if sys.platform != "win32":
            self._child.send_signal(signal.SIGSTOP)

    def resume(self) -> None:
        if sys.platform != "win32":
            self._child.send_signal(signal.SIGCONT)

    def end(self) -> None:
        if self._finalizer.detach():
            _end(self._child, self._channel)
            # Another program may be slow to free a model, and a failed call must not wait for it.
            unloading = threading.Thread(target=self._offer.unload, name="thermogate-unload")
            unloading.start()
            unloading.join(_UNLOAD_IN_A_CALL_S if self.busy else _UNLOAD_S)

    def _start_load(self) -> None:
        self._start_sampling()
        self._unsent = serialize(self._address)

    def _start_call(self, request: Request, *, rehearsal: bool) -> None:
        if rehearsal:
            self._start_sampling()
        verb = Verb.REHEARSE if rehearsal else Verb.INFER
        self._unsent = serialize((verb, request, request.digest))

    def _start_sampling(self) -> None:
        """Measure the whole process tree from here. A worker with no keeper measures itself."""
        if self._has_keeper:
            self._usage = TreeUsage(self._child.pids)

    def _start_measure(self, request: Request) -> None:
        self._unsent = serialize((Verb.MEASURE, request, ""))

    def _start_drop_cache(self) -> None:
        self._unsent = serialize((Verb.DROP_CACHE, None, ""))

    def _poll(self, timeout_s: float) -> Reply[Answer] | None:
        if self._usage is None:
            return self._exchange(timeout_s)
        reply = self._exchange(min(timeout_s, SAMPLE_EVERY_S))
        if reply is None:
            self._usage.sample()
        else:
            self._usage.report(reply)
            self._usage = None
        return reply

    def _exchange(self, timeout_s: float) -> Reply[Answer] | None:
        # Rounded, so that quick calls share one timeout and skip the system call that sets it.
        timeout_s = max(round(timeout_s, 3), 1e-4)
        try:
            if timeout_s != self._channel.gettimeout():
                self._channel.settimeout(timeout_s)
            if self._unsent:
                self._send_some()
                return None
            return self._receive_some()
        except TimeoutError:
            return None
        except msgspec.DecodeError:
            raise BackendEnded(GateReason.PROVIDER, WRONG_ANSWER) from None
        except (OSError, EOFError):
            self.end()
            raise BackendEnded(GateReason.PROVIDER, self._cause_of_death()) from None

    def _send_some(self) -> None:
        if sys.platform == "win32":
            sent = self._channel.send(self._unsent[0])
        else:  # All parts in one write, so that the worker wakes once.
            sent = self._channel.sendmsg(self._unsent[:_MAX_PARTS_A_WRITE])
        while self._unsent and sent >= len(self._unsent[0]):
            sent -= len(self._unsent.pop(0))
        if sent:
            self._unsent[0] = self._unsent[0][sent:]

    def _receive_some(self) -> Reply[Answer] | None:
        chunk = self._channel.recv(2**16)
        if not chunk:
            raise EOFError
        self._received += chunk
        size = len(self._received) - REPLY_SIZE.size
        if size < 0 or size < REPLY_SIZE.unpack_from(self._received)[0]:
            return None
        body = self._received[REPLY_SIZE.size :]
        self._received.clear()
        return self._replies.decode(body)

    def _cause_of_death(self) -> str:
        status = self._child.status
        if status is not None and status < 0:
            return f"its worker died ({signal.strsignal(-status)})"
        return f"its worker exited with status {status}"


def _end(child: Child, channel: socket.socket) -> None:
    child.end()
    channel.close()


def _end_and_unload(child: Child, channel: socket.socket, offer: ProviderOffer) -> None:
    """Clean up a worker that nobody ended. This may run at exit, when no thread can start."""
    _end(child, channel)
    offer.unload()
