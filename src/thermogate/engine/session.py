"""A ladder's gate, and the steps of one call: admit it, run it on a backend, judge the result."""

import math
from collections.abc import Sequence
from typing import Any, Generic

from msgspec import Struct

from thermogate.admission.gate import Admission, ThermalGate
from thermogate.backends.backend import Backend, BackendEnded
from thermogate.backends.reply import Reply
from thermogate.contracts.checks import MAX_MEMORY_BYTES
from thermogate.contracts.errors import RequestRefusedError
from thermogate.contracts.readings import PlatformObservation
from thermogate.contracts.reasons import GateReason, HoldCode
from thermogate.contracts.sizes import CallSize
from thermogate.device.device import Device
from thermogate.engine.cache import CacheKeeper
from thermogate.engine.evidence import Evidence
from thermogate.engine.pricing import Quote
from thermogate.engine.timekeeper import Timekeeper
from thermogate.jobs.job import Answer
from thermogate.modes.mode import Mode
from thermogate.task import Budget

# Reuse a reading this recent, since taking one costs a sixth of a quick call's time.
_REUSE_READING_S = 0.005


class Verdict(Struct, Generic[Answer]):
    """How a call ended."""

    reason: GateReason
    answer: Answer | None = None
    code: HoldCode | None = None
    why: str | None = None
    """A more detailed explanation than `reason`, if there is one."""
    refusal: RequestRefusedError | None = None
    """Set if the request was at fault, and not the mode."""
    latency_ms: float | None = None
    paused_ms: float | None = None
    predicted_ms: float | None = None


class Session(Generic[Answer]):
    def __init__(
        self,
        modes: Sequence[Mode[Answer]],
        budget: Budget,
        device: Device,
        evidence: Evidence,
        cache: CacheKeeper,
    ) -> None:
        self.times = Timekeeper(budget, modes)
        self.gate_modes = [mode.for_gate() for mode in modes]
        self.gate = ThermalGate(
            modes[0].job.profile,
            self.gate_modes,
            self.times.budget,
            self._observe_for_gate,
            clock=device.clock,
            heat_monitored=device.sensors.heat_monitored,
        )
        self.reading: PlatformObservation | None = None
        """The latest reading that a decision was based on."""
        self._is_reading_unused = False
        self._modes = modes
        self._device = device
        self._evidence = evidence
        self._cache = cache

    def observe(self) -> PlatformObservation:
        self.reading = self._device.observe()
        return self.reading

    def read(self) -> PlatformObservation | None:
        """Take a reading, or `None` if it is incomplete. An admission straight after reuses it."""
        self.reading = self._device.read()
        self._is_reading_unused = True
        return self.reading

    def admit(
        self, size: CallSize | None, queued_at: float | None, *, loaded: bool
    ) -> Admission | GateReason:
        """Ask the gate to admit a call. Only the floor mode can be admitted, and only if loaded."""
        floor = self.gate.mode_floor
        needs = [MAX_MEMORY_BYTES] * len(self._modes)
        if loaded:
            needs[floor] = self.gate_modes[floor].required_available_bytes
        now = self._device.clock()
        queued_at = now if queued_at is None else queued_at
        budget = self.times.budget_for(self._modes[floor if loaded else 0], size, queued_at, now)
        admission = self.gate.admit(queued_at, needs, budget)
        if not isinstance(admission, Admission) and admission.reason is GateReason.LIMIT:
            self.replace_gate("operation_limit", floor)
            admission = self.gate.admit(queued_at, needs, budget)
        return admission if isinstance(admission, Admission) else admission.reason

    def call(self, admission: Admission, backend: Backend[Answer], quote: Quote) -> Verdict[Answer]:
        """Make an admitted call. If the mode is at fault, the gate's floor moves past it."""
        mode = self._modes[admission.mode_index]
        pace = self.times.pace(mode, quote.size, can_pause=backend.can_pause)
        self.times.note_started(admission.started_at, mode, quote.size)
        verdict: Verdict[Answer]
        try:
            reply = backend.call(quote.request, self.times.terms(admission, pace))
        except RequestRefusedError as error:
            self.gate.abort(admission, GateReason.PROVIDER)
            verdict = Verdict(GateReason.PROVIDER, refusal=error)
        except BackendEnded as ended:
            verdict = self._abort(admission, quote, ended)
        except BaseException:
            self.gate.abort(admission, GateReason.CLOSED)
            raise
        else:
            if backend.keeps_cache:
                held_bytes = max(0, reply.resident_bytes - mode.record.resident_bytes)
                self._cache.keep(backend, held_bytes, admission.need_bytes)
            verdict = self._finish(admission, quote, reply)
        now = self._device.clock()
        verdict.latency_ms = round((now - admission.started_at) * 1000, 1)
        self.times.note_ended(now, verdict.latency_ms)
        return verdict

    def replace_gate(self, ended_by: str, floor: int) -> None:
        """Start a new gate: a gate's floor can't move back, and its operations are limited."""
        old = self.gate
        self.gate_modes = [mode.for_gate() for mode in self._modes]
        self.gate = old.next_session(self.gate_modes, floor)
        self._evidence.session(ended_by, floor, old.to_json())

    def _observe_for_gate(self) -> PlatformObservation:
        unused = self.reading if self._is_reading_unused else None
        self._is_reading_unused = False
        if unused and self._device.clock() - unused.observed_at < _REUSE_READING_S:
            return unused
        return self.observe()

    def _finish(self, admission: Admission, quote: Quote, reply: Reply[Any]) -> Verdict[Answer]:
        assert reply.answer
        mode, size = self._modes[admission.mode_index], quote.size
        tokens = reply.answer.runtime.output_tokens
        slow_after_ms = self.times.slow_after_ms(mode, size, tokens)
        if slow_after_ms and quote.is_unproven:
            slow_after_ms = math.inf
        outcome = self.gate.finish(
            admission, reply.answer, paused_s=reply.lost_s, slow_after_ms=slow_after_ms
        )
        predicted_ms = round(mode.cost.ms(size, tokens), 1) if size else None
        self.times.note_work(reply.running_s * 1000, predicted_ms or 0, tokens)
        if self.reading:
            self._evidence.reading(self.reading, always=True)
        paused_ms = round(reply.lost_s * 1000, 1)
        return Verdict(
            outcome.reason, outcome.value, paused_ms=paused_ms, predicted_ms=predicted_ms
        )

    def _abort(self, admission: Admission, quote: Quote, ended: BackendEnded) -> Verdict[Answer]:
        mode = self._modes[admission.mode_index]
        is_late = ended.reason is GateReason.LATENCY
        is_too_large = quote.is_unproven or (is_late and self.times.is_tight(mode, quote.size))
        if ended.costs_mode and is_too_large:
            self.gate.abort(admission, ended.reason, blameless=True)
            why = f"it is larger than what {mode.name} was measured on, and {ended}; send less"
            refusal = None if is_late else RequestRefusedError(why)
            return Verdict(ended.reason, why=why, refusal=refusal)
        if ended.reason is GateReason.PROVIDER:
            reason = self.gate.finish(admission, None).reason
        else:
            reason = self.gate.abort(admission, ended.reason, blameless=not ended.costs_mode).reason
        return Verdict(reason, code=ended.code, why=str(ended))
