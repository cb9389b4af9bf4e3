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
from thermogate.contracts.modes import LocalMode
from thermogate.contracts.readings import PlatformObservation
from thermogate.contracts.reasons import GateReason, HoldCode
from thermogate.contracts.sizes import CallSize
from thermogate.device.device import Device
from thermogate.device.wording import describe_gpu_shortage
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

_MAX_INTERRUPTED_IN_A_ROW = 3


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
        """With `background`, a lost mode is requalified on that executor while the ladder waits."""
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
        self._interrupted_in_a_row = 0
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
        """Get ready, then make one call. Without `queued_at`, queue time starts once ready."""
        if hold := self.get_ready(queued_at):
            return hold, None
        return self.call(Quote(request), queued_at)

    def call(self, quote: Quote, queued_at: float | None) -> tuple[Result, Answer | None]:
        """Make one call on the loaded mode. `get_ready` must have returned no hold."""
        mode, backend = self.floor_mode, self._backend
        assert mode
        assert backend
        _ = quote.request.digest  # Hashing a large image is not the model's latency.
        self._observer(Event(f"Running {mode.name}", passing=True))
        if shortage := self._find_gpu_shortage_for(quote.size):
            return self.hold(HoldCode.MEMORY, shortage), None
        admission = self.session.admit(quote.size, queued_at, loaded=True)
        if isinstance(admission, GateReason):
            return self.hold(admission), None
        verdict = self.session.call(admission, backend, quote)
        if verdict.answer is not None and quote.size:
            self._needs.note_answered(admission.mode_index, quote.size)
        if not backend.alive:
            self.unload()
        if self.gate.mode_floor > admission.mode_index:
            self._disable_mode(
                admission.mode_index, verdict.why or PLAIN_CAUSES[GateReason.LATENCY]
            )
        return self._result_of_call(mode, verdict), verdict.answer

    def measure(self, request: Request, timeout_s: float | None = None) -> RequestSize | None:
        """Ask the loaded mode how large a request is. Raises `HeldError` if its backend ends.

        Pass `timeout_s` for a request that may be hard to size. A failure then refuses the request,
        and doesn't disable the mode.
        """
        assert self._backend
        try:
            return self._backend.measure(request, timeout_s or self.budget.max_latency_ms / 1000)
        except BackendEnded as ended:
            self.unload()
            if ended.costs_mode and timeout_s:
                raise RequestRefusedError(f"the mode could not size it: {ended}") from None
            if ended.costs_mode:
                self._disable_mode(self.gate.mode_floor, str(ended))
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
        """Follow `decide` until a call can start. Returns a hold if none can.

        After waiting for `within_s` it returns a hold, and the next call continues that wait. The
        device cools down for a call of this `size`, or else for an ordinary one.
        """
        if not self.is_loaded:  # If it died while idle, that is no call's fault.
            self.unload()
        # A server starts an attempt at recovery between requests, never in place of one.
        may_recover = self._background is None or within_s <= 0
        # A server's request waits for loading and pacing. Any other hold is returned at once.
        is_served = self._background is not None and queued_at is not None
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
            state = self._state_to_decide_on(reading, now, size, may_recover=may_recover)
            decision = decide(state, reading, self._device.clock())
            is_short = decision.code is HoldCode.MEMORY or (reading and is_short_of_memory(reading))
            if is_short and self._cache.drop():
                continue
            if is_served and decision.action is not Action.RUN:
                hold = self.find_hold(reading)
                if hold and hold.code is not HoldCode.LOADING:
                    return hold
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
        """The hold that a new request would get now, if any. Has no side effects."""
        if self._is_closed:
            return self.hold(GateReason.CLOSED, stopped=True)
        now = self._device.clock()
        state = self._state(now)
        needs = [need - self._cache.held_bytes for need in state.needs]
        modes = list(state.modes)
        if state.loaded and (backend := self._backend) and backend.busy:
            # The call in flight has taken its memory already.
            needs[state.floor] = 0
            modes[state.floor] = replace(modes[state.floor], required_gpu_bytes=0)
        decision = decide(replace(state, modes=modes, needs=needs), reading, now)
        if decision.action is Action.RUN:
            return None
        code = HoldCode.LOADING if decision.action is Action.STEP_DOWN else decision.code
        return self.hold(code, self._explain(code, reading), stopped=decision.action is Action.STOP)

    def hold(
        self, cause: GateReason | HoldCode, why: str | None = None, *, stopped: bool = False
    ) -> Result:
        """Build the result for a held request, from a gate's reason or a more specific code."""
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
        """The time limits of an ordinary request."""
        return self.times.budget

    @property
    def floor_mode(self) -> Mode[Answer] | None:
        """The best mode still allowed, or `None` if all are disabled."""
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
        """Whether a disabled mode may yet be enabled again."""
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
        loaded_index = floor if loaded else None
        modes = self._needs.with_gpu_needs(self.session.gate_modes, loaded_index)
        needs = self._needs.ram_bytes(now, loaded_index)
        return LadderState(modes, needs, floor, loaded, self.is_requalifying, self.recovers)

    def _find_gpu_shortage_for(self, size: CallSize | None) -> str | None:
        """Why the GPU can't take a call this large. It holds the request, and costs no mode."""
        floor, reading = self.gate.mode_floor, self.session.reading
        mode = self.session.gate_modes[floor]
        if mode.gpu is None or size is None or reading is None:
            return None
        need_bytes = self._needs.gpu_bytes_for_call(floor, size)
        return _find_gpu_shortage(replace(mode, required_gpu_bytes=need_bytes), reading)

    def _state_to_decide_on(
        self,
        reading: PlatformObservation | None,
        now: float,
        size: CallSize | None,
        *,
        may_recover: bool,
    ) -> LadderState:
        """The state, with the next recovery attempt and the governor's cool-down time added."""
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
                self._disable_mode(index, f"it failed to load: {ended}")
            elif ended.code is HoldCode.MEMORY:
                self._needs.note_out_of_memory(index, available, device.clock())
            elif not ended.by_suspend:
                why = f"{ended} while a mode was loading"
                return self._count_interrupted(self.hold(ended.code or ended.reason, why))
            return None
        self._backend = backend
        self._needs.note_loaded(index)
        self.times.note_loaded(loaded.running_s / idle_s(loaded))
        if loaded.warning and loaded.warning not in device.warnings:
            device.warnings.add(loaded.warning)
            self._observer(Event(loaded.warning))
        return None

    def _result_of_call(self, mode: Mode[Answer], verdict: Verdict[Answer]) -> Result:
        if verdict.refusal:
            result = refusal(verdict.refusal)
        elif verdict.answer is None:
            hold = self.hold(verdict.reason, verdict.why)
            result = self._count_interrupted(replace(hold, code=verdict.code or hold.code))
        else:
            result = self._result(GateReason.READY)
            self._interrupted_in_a_row = 0
        return replace(
            result,
            mode=mode.name,
            thermal=self._heat_label(mode),
            latency_ms=verdict.latency_ms,
            paused_ms=verdict.paused_ms,
            predicted_ms=verdict.predicted_ms,
            synthetic=result.synthetic or mode.offer.synthetic,
        )

    def _count_interrupted(self, hold: Result) -> Result:
        """Count work that heat or memory interrupted, and stop if that keeps happening."""
        if hold.code in (HoldCode.HEAT, HoldCode.MEMORY):
            self._interrupted_in_a_row += 1
        if self._interrupted_in_a_row < _MAX_INTERRUPTED_IN_A_ROW:
            return hold
        self._interrupted_in_a_row = 0
        advice = (
            f"{hold.detail}. That has cost {_MAX_INTERRUPTED_IN_A_ROW} results in a row, though "
            "each call started on good readings. In the task, lower limits.max_output_tokens, use "
            "a smaller mode, or raise the budget or the mode's max_thermal"
        )
        return replace(hold, detail=advice, stopped=True)

    def _stop(self, decision: Decision) -> Result:
        self._waiting = None
        why = self._explain(decision.code, self.session.reading)
        if decision.waiting:
            why = self._patience.describe_giving_up(why)
        return self.hold(decision.code, why, stopped=True)

    def _disable_mode(self, index: int, why: str) -> None:
        """Step down past a mode, and mark its record stale, so that a restart requalifies it."""
        self.unload()
        # A runtime reports a full GPU as an ordinary error, which is not the mode's fault.
        mode = self._needs.with_gpu_needs(self.session.gate_modes, loaded=None)[index]
        reading = None if mode.gpu is None else self._device.read()
        if reading and (shortage := _find_gpu_shortage(mode, reading)):
            self._step_down(index, index + 1, f"{shortage}, and {why}")
            return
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
        except ConfigurationError as error:  # A failure to save must not stop the work.
            self._observer(Event(f"Going on, though {error}."))

    def _start_requalifying(self, index: int) -> None:
        self.unload()
        if self._background:
            self._requalifying = self._background.submit(self._requalify, index)
        else:
            self._requalify(index)

    def _requalify(self, index: int) -> None:
        """Enable a lost mode again if it qualifies. Store no failure: the host may be busy."""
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
        thermal = self._heat_label(self.floor_mode)
        return Result(reason=reason, thermal=thermal, synthetic=self._device.sensors.synthetic)

    def _heat_label(self, mode: Mode[Answer] | None) -> str | None:
        sensors, reading = self._device.sensors, self.session.reading
        if mode is None or mode.gpu is None:
            return heat_label(reading, sensors.heat_monitored)
        reading = reading and reading.for_gpu(mode.gpu.index)
        return heat_label(reading, sensors.monitors_heat_of(mode.gpu))

    def _find_code(self, reason: GateReason | HoldCode) -> HoldCode:
        """The specific cause of the gate's hold, judging by the reading that the gate saw."""
        if reason is GateReason.OBSERVATION or self.session.reading is None:
            return HoldCode.NO_READING
        if self.gate.mode_floor == len(self.modes):
            return HoldCode.LADDER_SPENT
        bears_heat = self.session.gate_modes[self.gate.mode_floor].bears_heat(self.session.reading)
        return HoldCode.MEMORY if bears_heat else HoldCode.HEAT

    def _explain(self, cause: GateReason | HoldCode, reading: PlatformObservation | None) -> str:
        now = self._device.clock()
        sensors = self._device.sensors
        if cause is HoldCode.LADDER_SPENT:
            return describe_spent(self.recovers, self.recovery.seconds_to_next(now))
        if reading and (cause is HoldCode.HEAT or cause is HoldCode.MEMORY):
            state = self._state(now)
            if state.floor < len(state.modes):
                mode = state.modes[state.floor]
                if cause is HoldCode.MEMORY and (shortage := _find_gpu_shortage(mode, reading)):
                    return shortage
                reading = reading.for_gpu(mode.gpu)
            names = [mode.name for mode in self.modes]
            return describe_unfit(cause, reading, state, names, sensors.explain())
        return PLAIN_CAUSES.get(cause) or sensors.fault or "a reading came late"


def _find_gpu_shortage(mode: LocalMode, reading: PlatformObservation) -> str | None:
    if mode.gpu is None or mode.has_gpu_memory(reading):
        return None
    available_bytes = reading.gpu_available_bytes(mode.gpu)
    return describe_gpu_shortage(mode.gpu, mode.required_gpu_bytes, available_bytes)
