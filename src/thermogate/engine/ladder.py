"""One job's qualified modes, with their session, their backend and their recovery.

`decide` says what comes next, and this does it. One thread at a time may use a ladder, but any may
call `find_hold`.
"""

import math
from concurrent.futures import Executor, Future
from typing import Generic

from msgspec.structs import replace

from thermogate.admission.budget import EdgeBudget
from thermogate.admission.decide import Action, Decision, LadderState, Waiting, decide
from thermogate.admission.evidence import heat_label
from thermogate.admission.gate import ThermalGate
from thermogate.admission.timing import CheckedClock, is_fresh
from thermogate.backends.backend import Backend, BackendEnded, Terms
from thermogate.contracts.calls import Request
from thermogate.contracts.chat import RequestSize
from thermogate.contracts.errors import (
    ConfigurationError,
    HeldError,
    RequestRefusedError,
    ThermogateError,
)
from thermogate.contracts.events import Event, Observer
from thermogate.contracts.readings import PlatformObservation
from thermogate.contracts.reasons import GateReason, HoldCode
from thermogate.contracts.sizes import CallSize
from thermogate.device.device import Device
from thermogate.engine.cache import CacheKeeper, is_short_of_memory
from thermogate.engine.evidence import Evidence
from thermogate.engine.holds import PLAIN_CAUSES, describe_spent, describe_unfit
from thermogate.engine.needs import MemoryNeeds
from thermogate.engine.pricing import Quote
from thermogate.engine.recovery import Recovery
from thermogate.engine.result import Result, refusal
from thermogate.engine.session import Session, Verdict
from thermogate.engine.timekeeper import Timekeeper
from thermogate.jobs.job import Answer
from thermogate.modes.mode import Mode
from thermogate.modes.qualification import Qualifier
from thermogate.modes.trial import idle_s
from thermogate.task import Budget

_MAX_LOSSES_IN_A_ROW = 3


class Ladder(Generic[Answer]):
    def __init__(
        self,
        modes: list[Mode[Answer]],
        budget: Budget,
        device: Device,
        observer: Observer,
        evidence: Evidence,
        background: Executor | None = None,
        cache: CacheKeeper | None = None,
    ) -> None:
        """With `background`, a lost mode is qualified there, and the ladder waits meanwhile."""
        self.job = modes[0].job
        self.recovers = False
        self._patience = modes[0].task.patience
        self._stated_budget = budget
        self._device = device
        self._observer = observer
        self._evidence = evidence
        self._background = background
        self._cache = cache or CacheKeeper(device)
        self._requalifying: Future[None] | None = None
        self._backend: Backend[Answer] | None = None
        self._waiting: Waiting | None = None
        self._losses = 0
        self.restart(modes)

    def restart(self, modes: list[Mode[Answer]]) -> None:
        """Start a new session from the first of these qualified modes."""
        self.unload()
        self.modes = modes
        self._clock = CheckedClock(self._device.clock)
        self.session = Session(
            modes, self._stated_budget, self._device, self._evidence, self._cache
        )
        self.recovery = Recovery(len(modes), self._patience.recover_after_s)
        self._needs = MemoryNeeds(modes)

    def run(self, request: Request, queued_at: float | None) -> tuple[Result, Answer | None]:
        """Without `queued_at`, queue time starts once a mode is loaded and the device is fit."""
        if hold := self.get_ready(queued_at):
            return hold, None
        return self.call(Quote(request), queued_at)

    def call(self, quote: Quote, queued_at: float | None) -> tuple[Result, Answer | None]:
        """One call on the loaded mode, once `get_ready` has given no hold."""
        mode, backend = self.floor_mode, self._backend
        assert mode
        assert backend
        _ = quote.request.digest  # Hashing a large image is not the model's latency.
        self._observer(Event(f"Running {mode.name}", passing=True))
        admission = self.session.admit(quote.size, queued_at, loaded=True)
        if isinstance(admission, GateReason):
            return self.hold(admission), None
        verdict = self.session.call(admission, backend, quote)
        if not backend.alive:
            self.unload()
        if self.gate.mode_floor > admission.mode_index:
            self._retire(admission.mode_index, verdict.why or PLAIN_CAUSES[GateReason.LATENCY])
        return self._report(mode, verdict), verdict.answer

    def measure(self, request: Request, timeout_s: float | None = None) -> RequestSize | None:
        """Ask the loaded mode how large a request is. Raises `HeldError` if its backend ends.

        With `timeout_s`, the request may be hard to size, and is refused if the backend fails.
        """
        assert self._backend
        try:
            return self._backend.measure(request, timeout_s or self.budget.max_latency_ms / 1000)
        except BackendEnded as ended:
            self.unload()
            if ended.costs_mode and timeout_s:
                raise RequestRefusedError(f"the mode could not size it: {ended}") from None
            if ended.costs_mode:
                self._retire(self.gate.mode_floor, str(ended))
            raise HeldError(ended.reason, str(ended), ended.code) from None

    def rest_s(self, size: CallSize | None) -> float:
        """How long the device should cool before a call of this size, or an ordinary one."""
        mode, reading = self.floor_mode, self.session.reading
        if mode is None or reading is None:
            return 0
        can_pause = self._backend is None or self._backend.can_pause
        return self._device.rest_s(reading, self.times.pace(mode, size, can_pause=can_pause))

    def get_ready(
        self,
        queued_at: float | None = None,
        *,
        within_s: float = math.inf,
        size: CallSize | None = None,
    ) -> Result | None:
        """Do as `decide` says until a call could start. Returns a hold if none will.

        After `within_s` of waiting it returns a hold, and goes on from there when asked again.
        The device rests for a call of this `size`, or else for an ordinary one.
        """
        if not self.is_loaded:  # If it died while idle, that is no call's fault.
            self.unload()
        # A server starts an attempt at recovery between requests, never in place of one.
        may_recover = self._background is None or within_s <= 0
        while not self._is_closed:
            now = self._clock.read()
            if now is None:
                self.gate.close()
                return self.hold(GateReason.CLOCK, stopped=True)
            if self._has_expired(queued_at, now):
                reason = self.session.admit(None, queued_at, loaded=False)  # So that it is counted.
                assert isinstance(reason, GateReason)
                return self.hold(reason)
            reading = self.session.read()
            state = self._plan(reading, now, size, may_recover=may_recover)
            decision = decide(state, reading, self._device.clock())
            is_short = decision.code is HoldCode.MEMORY or (reading and is_short_of_memory(reading))
            if is_short and self._cache.drop():
                continue
            self._waiting = decision.waiting
            match decision.action:
                case Action.RUN:
                    return None
                case Action.STOP:
                    return self._stop(decision)
                case Action.WAIT if within_s <= 0:
                    return self.hold(decision.code)
                case Action.WAIT:
                    why = self._explain(decision.code, reading)
                    self._observer(Event(f"Waiting, as {why}", passing=True, kind="waiting"))
                    self._device.sleep(decision.wait_s)
                    within_s -= decision.wait_s
                case Action.UNLOAD:
                    self.unload()
                case Action.STEP_DOWN:
                    why = self._explain(decision.code, reading)
                    self._step_down(state.floor, decision.mode_index, why)
                case Action.REQUALIFY:
                    self._start_requalifying(decision.mode_index)
                    may_recover = False
                case Action.LOAD:
                    if hold := self._load(decision.mode_index):
                        return hold
        return self.hold(GateReason.CLOSED, stopped=True)

    def find_hold(self, reading: PlatformObservation | None) -> Result | None:
        """The hold that new work would meet now. It changes nothing."""
        if self._is_closed:
            return self.hold(GateReason.CLOSED, stopped=True)
        now = self._device.clock()
        state = self._state(now)
        needs = [need - self._cache.held_bytes for need in state.needs]
        if state.loaded and (backend := self._backend) and backend.busy:
            needs[state.floor] = 0  # That call has taken its memory already.
        decision = decide(replace(state, needs=needs), reading, now)
        if decision.action is Action.RUN:
            return None
        code = HoldCode.LOADING if decision.action is Action.STEP_DOWN else decision.code
        return self.hold(code, self._explain(code, reading), stopped=decision.action is Action.STOP)

    def hold(
        self, cause: GateReason | HoldCode, why: str | None = None, *, stopped: bool = False
    ) -> Result:
        """A result with no answer, for a gate's reason or for a more exact code."""
        if cause in (GateReason.RESOURCES, GateReason.OBSERVATION):
            cause = self._find_code(cause)
        detail = why or self._explain(cause, self.session.reading)
        if isinstance(cause, HoldCode):
            return replace(self._result(cause.reason), code=cause, detail=detail, stopped=stopped)
        return replace(self._result(cause), detail=detail, stopped=stopped)

    def unload(self) -> None:
        if self._backend:
            with self._cache.lock:
                self._cache.forget(self._backend)
                self._backend.end()
        self._backend = None

    @property
    def gate(self) -> ThermalGate:
        return self.session.gate

    @property
    def times(self) -> Timekeeper:
        return self.session.times

    @property
    def budget(self) -> EdgeBudget:
        """For an ordinary request."""
        return self.times.budget

    @property
    def floor_mode(self) -> Mode[Answer] | None:
        """The best mode still allowed; `None` once the ladder is spent."""
        allowed = self.modes[self.gate.mode_floor :]
        return allowed[0] if allowed else None

    @property
    def is_loaded(self) -> bool:
        backend = self._backend
        return backend is not None and backend.alive

    @property
    def is_requalifying(self) -> bool:
        return self._requalifying is not None and not self._requalifying.done()

    @property
    def is_recovering(self) -> bool:
        """Whether there is a lost mode that may be taken back."""
        return self.recovers and self.gate.mode_floor > 0 and not self._is_closed

    @property
    def _is_closed(self) -> bool:
        return self._device.stop.is_set() or (not self.is_requalifying and self.gate.closed)

    def _has_expired(self, queued_at: float | None, now: float) -> bool:
        if queued_at is None:
            return False
        return not is_fresh(queued_at, now, self.times.max_queue_ms(queued_at, now))

    def _state(self, now: float) -> LadderState:
        floor = self.gate.mode_floor
        loaded = self.is_loaded and floor < len(self.modes)
        needs = self._needs.at(now, floor if loaded else None)
        return LadderState(
            self.session.gate_modes, needs, floor, loaded, self.is_requalifying, self.recovers
        )

    def _plan(
        self,
        reading: PlatformObservation | None,
        now: float,
        size: CallSize | None,
        *,
        may_recover: bool,
    ) -> LadderState:
        """The state, with what recovery and the governor make of this reading."""
        state = self._state(now)
        is_spent = state.floor == len(self.modes)
        attempt = None
        if self.is_recovering and not state.qualifying:
            attempt = self.recovery.plan(state, reading, now)
        can_recover = self.recovers and not self.recovery.is_hopeless
        if not may_recover and not (is_spent and can_recover):
            attempt = None
        return replace(
            state,
            can_recover=can_recover,
            attempt=attempt,
            rest_s=self.rest_s(size),
            max_wait_s=self._patience.max_wait_s,
            waiting=self._waiting,
        )

    def _load(self, index: int) -> Result | None:
        mode, device = self.modes[index], self._device
        available = (self.session.reading.available_bytes or 0) if self.session.reading else 0
        self._observer(Event(f"Loading {mode.name}", passing=True))
        self.unload()
        backend = mode.start_backend(device)
        try:
            warm_up = self.job.warm_up_for(mode.task, mode.offer)
            loaded = backend.load(warm_up, Terms(self._patience.max_load_s, mode.pace))
        except BackendEnded as ended:
            if ended.costs_mode:
                self._retire(index, f"it failed to load: {ended}")
            elif ended.code is HoldCode.MEMORY:
                self._needs.note_ran_out(index, available, device.clock())
            elif not ended.by_suspend:
                why = f"{ended} while a mode was loading"
                return self._lost(self.hold(ended.code or ended.reason, why))
            return None
        self._backend = backend
        self._needs.note_loaded(index)
        self.times.note_loaded(loaded.running_s / idle_s(loaded))
        if loaded.warning and loaded.warning not in device.warnings:
            device.warnings.add(loaded.warning)
            self._observer(Event(loaded.warning))
        return None

    def _report(self, mode: Mode[Answer], verdict: Verdict[Answer]) -> Result:
        if verdict.refusal:
            result = refusal(verdict.refusal)
        elif verdict.answer is None:
            hold = self.hold(verdict.reason, verdict.why)
            result = self._lost(replace(hold, code=verdict.code or hold.code))
        else:
            result = self._result(GateReason.READY)
            self._losses = 0
        return replace(
            result,
            mode=mode.name,
            latency_ms=verdict.latency_ms,
            paused_ms=verdict.paused_ms,
            predicted_ms=verdict.predicted_ms,
            synthetic=result.synthetic or mode.offer.synthetic,
        )

    def _lost(self, hold: Result) -> Result:
        """A hold after work had begun. If that keeps happening from a fit start, stop."""
        if hold.code in (HoldCode.HEAT, HoldCode.MEMORY):
            self._losses += 1
        if self._losses < _MAX_LOSSES_IN_A_ROW:
            return hold
        self._losses = 0
        advice = (
            f"{hold.detail}. That has cost {_MAX_LOSSES_IN_A_ROW} results in a row, each after "
            "waiting for a fit start. In the task, lower limits.max_output_tokens, use a smaller "
            "mode, or raise the budget or the mode's max_thermal"
        )
        return replace(hold, detail=advice, stopped=True)

    def _stop(self, decision: Decision) -> Result:
        self._waiting = None
        why = self._explain(decision.code, self.session.reading)
        if decision.waiting:
            why = self._patience.describe_giving_up(why)
        return self.hold(decision.code, why, stopped=True)

    def _retire(self, index: int, why: str) -> None:
        """Step past a mode, and make its record stale, so that a restart qualifies it again."""
        self._step_down(index, index + 1, why)
        self._save(self.modes[index], retired=why)

    def _step_down(self, lost: int, floor: int, why: str) -> None:
        self.unload()
        self.gate.step_down(floor)
        then = f"Using {self.modes[floor].name}" if floor < len(self.modes) else "No mode is left"
        message = f"Giving up {self.modes[lost].name}, as {why}. {then}."
        self._observer(Event(message, kind="step_down"))

    def _save(self, mode: Mode[Answer], retired: str | None = None) -> None:
        try:
            mode.save_record(retired)
        except ConfigurationError as error:  # The inputs at hand matter more than the record.
            self._observer(Event(f"Going on, though {error}."))

    def _start_requalifying(self, index: int) -> None:
        self.unload()
        if self._background:
            self._requalifying = self._background.submit(self._requalify, index)
        else:
            self._requalify(index)

    def _requalify(self, index: int) -> None:
        """Take a lost mode back if it passes. No failure is stored: the host may just be busy."""
        mode = self.modes[index]
        message = f"Qualifying {mode.name}, as readings have been healthy."
        self._observer(Event(message, kind="qualifying"))
        try:
            record = Qualifier(self._device, self._stated_budget, self._observer).measure(mode)
            if record.failure or record.slowest_ms > self.times.allowed_ms(mode):
                raise HeldError(GateReason.LATENCY, record.failure or "it is still too slow")
        except ThermogateError as error:
            self.recovery.note_failure(index)
            self._observer(Event(f"Not taking {mode.name} back: {error}.", kind="left_out"))
            return
        self.recovery.note_success(index, self._device.clock())
        mode.record = record
        self._save(mode)
        self._needs = MemoryNeeds(self.modes)
        self.session.replace_gate("recovery", index)
        self._observer(Event(f"Starting a new session from {mode.name}.", kind="recovered"))

    def _result(self, reason: GateReason) -> Result:
        sensors = self._device.sensors
        thermal = heat_label(self.session.reading, sensors.heat_monitored)
        return Result(reason=reason, thermal=thermal, synthetic=sensors.synthetic)

    def _find_code(self, reason: GateReason | HoldCode) -> HoldCode:
        """What lies behind the gate's hold, going by the reading that the gate saw."""
        if reason is GateReason.OBSERVATION or self.session.reading is None:
            return HoldCode.NO_READING
        if self.gate.mode_floor == len(self.modes):
            return HoldCode.LADDER_SPENT
        bears_heat = self.session.gate_modes[self.gate.mode_floor].bears_heat(self.session.reading)
        return HoldCode.MEMORY if bears_heat else HoldCode.HEAT

    def _explain(self, cause: GateReason | HoldCode, reading: PlatformObservation | None) -> str:
        now, sensors = self._device.clock, self._device.sensors
        if cause is HoldCode.LADDER_SPENT:
            return describe_spent(self.recovers, self.recovery.seconds_to_next(now()))
        if reading and (cause is HoldCode.HEAT or cause is HoldCode.MEMORY):
            names = [mode.name for mode in self.modes]
            return describe_unfit(cause, reading, self._state(now()), names, sensors.explain())
        return PLAIN_CAUSES.get(cause) or sensors.fault or "a reading came late"
