"""A loaded mode, and the supervision of its work: deadlines, pauses and critical readings."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Generic

from msgspec import Struct

from thermogate.admission.decide import find_critical
from thermogate.admission.governor import Pace
from thermogate.backends.reply import Answer, Reply
from thermogate.contracts.calls import Request, answers
from thermogate.contracts.chat import RequestSize
from thermogate.contracts.errors import RequestRefusedError
from thermogate.contracts.plugins import ProviderOffer
from thermogate.contracts.readings import ThermalState
from thermogate.contracts.reasons import GateReason, HoldCode, RefusalCode
from thermogate.device.device import Device, Work
from thermogate.task import Patience

_FASTEST_POLL_S = 0.005
_SLOWEST_POLL_S = 0.1
# Faster than a model can allocate, so that there is always a poll before memory runs out.
_BYTES_PER_SECOND = 8 * 2**30
# A gap this long between two polls means that the engine itself wasn't running.
_SUSPEND_S = 1.5
_LEAST_PAUSE_ALLOWED_S = 15
ERRAND_S = 10
"""The timeout for sizing a request or dropping a cache. Both are too brief to need pacing."""
_UNPACED = Pace(ThermalState.SERIOUS)
WRONG_ANSWER = "its answer was for another request or model, or broke the request's caps"


class BackendEnded(Exception):
    """The backend has been ended, and its memory freed. The message holds no content."""

    def __init__(self, reason: GateReason, why: str, code: HoldCode | None = None) -> None:
        super().__init__(why)
        self.reason = reason
        self.code = code

    @property
    def by_suspend(self) -> bool:
        return self.reason is GateReason.OUTPUT_EXPIRED and self.code is None

    @property
    def costs_mode(self) -> bool:
        """Whether the mode itself was at fault, and so must be given up."""
        return self.reason in (GateReason.LATENCY, GateReason.PROVIDER) and self.code is None


class Terms(Struct, frozen=True):
    """The time limits and the pace of one load or call."""

    timeout_s: float
    """How long it may work at full speed. Time lost to pauses or a lower clock doesn't count."""
    pace: Pace = Pace()
    deadline: float = math.inf
    """When it is too late, on the device's clock, even if pauses are what made it late."""
    late_reason: GateReason = GateReason.LATENCY


class Backend(ABC, Generic[Answer]):
    """One loaded mode. A load or a call that fails ends it, and raises `BackendEnded`.

    A subclass only starts work and polls for its reply. It never blocks for longer than it is
    told to, so that this class can pause work for heat, and end it at its deadline or when a
    reading turns critical.
    """

    def __init__(
        self,
        device: Device,
        offer: ProviderOffer,
        adapter_digest: str,
        patience: Patience,
        *,
        background: bool = False,
    ) -> None:
        self.can_pause = offer.can_pause
        self._device = device
        self._offer = offer
        self._adapter_digest = adapter_digest
        self._background = background
        self._longest_pause_s = max(patience.max_wait_s, _LEAST_PAUSE_ALLOWED_S)
        self.busy = False
        self._can_measure = False
        self.keeps_cache = False

    def load(self, warm_up: Callable[[], Request], terms: Terms) -> Reply[Answer]:
        """Load the mode and make its first call, which is often slow."""
        self._start_load()
        try:
            loaded = self._supervise(terms)
        except BackendEnded as ended:
            if ended.reason is not GateReason.LATENCY or ended.code:
                raise
            why = f"it was still loading after {terms.timeout_s:g} s (patience.max_load_s)"
            advice = self._offer.load_timeout_advice
            raise BackendEnded(ended.reason, f"{why}: {advice}" if advice else why) from None
        if self._offer.takes_images and not loaded.takes_images:
            self._offer.takes_images = False
        self._can_measure = loaded.can_measure
        self.keeps_cache = loaded.keeps_cache
        if not loaded.is_warm:
            self._start_call(warm_up(), rehearsal=True)
            warmed = self._supervise(terms)
            loaded.resident_bytes = warmed.resident_bytes
            loaded.peak_bytes = max(loaded.peak_bytes, warmed.peak_bytes)
            loaded.running_s += warmed.running_s
            loaded.cpu_s += warmed.cpu_s
            loaded.waited_s += warmed.waited_s
        return loaded

    def call(self, request: Request, terms: Terms, *, rehearsal: bool = False) -> Reply[Answer]:
        """Run a request. A rehearsal writes up to its cap, and its memory and CPU are measured.

        This and `measure` raise `RequestRefusedError` for a refusal. The backend then stays.
        """
        self._start_call(request, rehearsal=rehearsal)
        reply = _unless_refused(self._supervise(terms))
        if not answers(reply.answer, request, self._adapter_digest):
            self.end()
            raise BackendEnded(GateReason.PROVIDER, WRONG_ANSWER)
        return reply

    def measure(self, request: Request, timeout_s: float = ERRAND_S) -> RequestSize | None:
        """The request's size, if the provider can tell."""
        if not self._can_measure:
            return None
        self._start_measure(request)
        return _unless_refused(self._supervise(Terms(timeout_s, _UNPACED))).size

    def drop_cache(self) -> None:
        if self.keeps_cache:
            self._start_drop_cache()
            self._supervise(Terms(ERRAND_S, _UNPACED))

    @property
    @abstractmethod
    def alive(self) -> bool: ...

    @abstractmethod
    def pause(self) -> None: ...

    @abstractmethod
    def resume(self) -> None: ...

    @abstractmethod
    def end(self) -> None:
        """Stop any work, and wait until the memory is back. Safe to call again."""

    @abstractmethod
    def _start_load(self) -> None: ...

    @abstractmethod
    def _start_call(self, request: Request, *, rehearsal: bool) -> None: ...

    def _start_measure(self, request: Request) -> None:
        """Needed only if the reply to a load sets `can_measure`."""
        raise NotImplementedError

    def _start_drop_cache(self) -> None:
        """Needed only if the reply to a load sets `keeps_cache`."""
        raise NotImplementedError

    @abstractmethod
    def _poll(self, timeout_s: float) -> Reply[Answer] | None:
        """The reply, if it comes within this long."""

    def _supervise(self, terms: Terms) -> Reply[Answer]:
        self.busy = True
        try:
            with self._device.working(self, terms.pace, background=self._background) as work:
                reply = self._wait_for_reply(work, terms)
            if reply.error:
                raise BackendEnded(GateReason.PROVIDER, reply.error)
        except BaseException:
            self.end()
            raise
        finally:
            self.busy = False
        return reply

    def _wait_for_reply(self, work: Work, terms: Terms) -> Reply[Answer]:
        clock = self._device.clock
        now = clock()
        started_at = now
        last_awake = now
        next_check = now + _FASTEST_POLL_S
        left_s = terms.timeout_s
        while True:
            reply = self._poll(min(next_check - now, left_s, _SLOWEST_POLL_S))
            now = clock()
            if now - last_awake > _SUSPEND_S:
                raise BackendEnded(GateReason.OUTPUT_EXPIRED, "the host was suspended meanwhile")
            last_awake = now
            lost_s = work.lost_s(now)
            running_s = now - started_at - lost_s
            if lost_s and now >= terms.deadline:
                why = f"keeping the device cool delayed it by {lost_s:.1f} s, past its budget"
                raise BackendEnded(terms.late_reason, why, HoldCode.HEAT)
            if reply:
                reply.running_s = running_s
                reply.lost_s = lost_s
                return reply
            left_s = terms.timeout_s - running_s
            if left_s <= 0:
                raise BackendEnded(GateReason.LATENCY, "it was still working at its deadline")
            if now >= next_check:
                next_check = now + self._check_device(work, left_s)
                now = clock()
            if lost_s:
                left_s = min(left_s, terms.deadline - now)

    def _check_device(self, work: Work, timeout_s: float) -> float:
        """Raise if the work must end now. Otherwise, pace it, and say how soon to check again."""
        device = self._device
        if device.stop.is_set():
            raise BackendEnded(GateReason.CLOSED, "the engine was closed")
        reading = device.observe(timeout_s)
        critical = find_critical(reading)
        if critical is HoldCode.HEAT:
            raise BackendEnded(GateReason.RESOURCES, "the heat became critical", HoldCode.HEAT)
        if critical is HoldCode.MEMORY or reading.available_bytes == 0:
            raise BackendEnded(GateReason.RESOURCES, "memory was running out", HoldCode.MEMORY)
        check_in_s = device.govern(work, reading) if self.can_pause else _SLOWEST_POLL_S
        since = work.too_hot_since
        if since is not None and device.clock() - since > self._longest_pause_s:
            why = "the device stayed too hot, even with its work paused"
            raise BackendEnded(GateReason.RESOURCES, why, HoldCode.HEAT)
        if reading.available_bytes is None:
            return check_in_s
        return min(check_in_s, max(reading.available_bytes / _BYTES_PER_SECOND, _FASTEST_POLL_S))


def _unless_refused(reply: Reply[Answer]) -> Reply[Answer]:
    if reply.refusal is not None:
        raise RequestRefusedError(reply.refusal, reply.refusal_code or RefusalCode.UNSUPPORTED)
    return reply
