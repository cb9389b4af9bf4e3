"""One gate and at most one worker: get a mode ready, then run one request through it."""

import threading
from collections.abc import Sequence

from thermogate.admission.budget import EdgeBudget
from thermogate.admission.evidence import heat_label
from thermogate.admission.gate import Admission, Outlook, ThermalGate
from thermogate.contracts.checks import MAX_MEMORY_BYTES
from thermogate.contracts.errors import ConfigurationError
from thermogate.contracts.outcome import ThermalOutcome
from thermogate.contracts.readings import MemoryPressure, PlatformObservation, ThermalState
from thermogate.contracts.reasons import GateReason
from thermogate.contracts.vision import VLMRequest, VLMResult
from thermogate.engine.candidates import IMAGE_PROFILE
from thermogate.engine.events import Event, Observer
from thermogate.engine.ladder import Rung
from thermogate.engine.qualification import load_and_warm
from thermogate.engine.result import Result
from thermogate.engine.sensors import SensorSet
from thermogate.engine.task import Task
from thermogate.engine.waiting import POLL_S, Wait, describe_heat, describe_shortage
from thermogate.engine.worker.handle import Worker, WorkerEnded

_MAX_LOSSES_IN_A_ROW = 3
_CAUSES = {
    GateReason.QUEUE_EXPIRED: "it waited longer than budget.max_queue_ms",
    GateReason.OUTPUT_EXPIRED: "its answer came later than budget.max_output_age_ms",
    GateReason.LATENCY: "the call took longer than budget.max_latency_ms",
    GateReason.CLOCK: "the clock can't be trusted",
    GateReason.CLOSED: "the engine was closed",
}


class Driver:
    """Drives a ladder. One thread at a time."""

    def __init__(
        self,
        task: Task,
        ladder: Sequence[Rung],
        sensors: SensorSet,
        observer: Observer,
        stop: threading.Event,
    ) -> None:
        self.ladder = ladder
        self.budget: EdgeBudget = task.budget.settle(max(r.record.slowest_ms for r in ladder))
        self._task = task
        self._sensors = sensors
        self._clock = sensors.clock
        self._observer = observer
        self._stop = stop
        self._modes = [rung.mode for rung in ladder]
        self._load_needs = [rung.record.load_need_bytes for rung in ladder]
        self._reading: PlatformObservation | None = None
        self._worker: Worker | None = None
        self._loaded: int | None = None
        self._wait: Wait | None = None
        self._losses = 0
        self.gate = self._open_gate()

    def run(self, request: VLMRequest, queued_at: float | None) -> Result:
        """Without `queued_at`, queue time starts once a mode is loaded and the device is fit."""
        _ = request.digest
        if hold := self.get_ready(queued_at):
            return hold
        queued_at = self._clock() if queued_at is None else queued_at
        admission = self._admit(queued_at)
        if not isinstance(admission, Admission):
            return self.hold(admission.reason)
        return self._call(admission, request)

    def get_ready(self, queued_at: float | None = None) -> Result | None:
        """Wait and load until a call could start. Returns a hold if none will."""
        if self._worker and not self._worker.alive:  # It died while idle, through no call's fault.
            self.unload()
        while not self._stop.is_set():
            if self.gate.mode_floor == len(self.ladder):
                return self.hold(GateReason.RESOURCES, self._ladder_spent(), stopped=True)
            if queued_at is not None and self._has_expired(queued_at):
                return None  # The gate will say so, and count it.
            outlook = self.gate.outlook(self._needs())
            if outlook.reason in (GateReason.CLOSED, GateReason.CLOCK):
                return self.hold(outlook.reason, stopped=True)
            index = outlook.mode_index
            if (index is None or self._too_hot(outlook.reading)) and not self._pause(outlook):
                continue
            wait, self._wait = self._wait, None
            if index is None:
                assert wait
                why = wait.gave_up(self._cause(outlook.reason))
                return self.hold(outlook.reason, why, stopped=True)
            if index != self.gate.mode_floor:
                self._step_down(index, self._cause(GateReason.RESOURCES))
            elif index == self._loaded:
                return None
            elif hold := self._load(index):
                return hold
        return self.hold(GateReason.CLOSED, stopped=True)

    def hold(
        self,
        reason: GateReason,
        why: str | None = None,
        rung: Rung | None = None,
        *,
        stopped: bool = False,
    ) -> Result:
        return Result(
            reason=reason,
            mode=rung.name if rung else None,
            detail=why or self._cause(reason),
            thermal=heat_label(self._reading, self._sensors.heat_monitored),
            synthetic=self._is_synthetic(rung),
            stopped=stopped,
        )

    def unload(self) -> None:
        if self._worker:
            self._worker.end()
        self._worker = self._loaded = None

    def _open_gate(self) -> ThermalGate:
        return ThermalGate(
            IMAGE_PROFILE,
            self._modes,
            self.budget,
            self._observe,
            clock=self._clock,
            heat_monitored=self._sensors.heat_monitored,
        )

    def _observe(self) -> PlatformObservation:
        self._reading = self._sensors.observe()
        return self._reading

    def _needs(self) -> list[int]:
        """The loaded mode needs a call's bytes; any other its load's, less what unloading frees."""
        if self._loaded is None:
            return self._load_needs
        freed = self.ladder[self._loaded].record.resident_bytes
        needs = [max(0, need - freed) for need in self._load_needs]
        needs[self._loaded] = self._modes[self._loaded].required_available_bytes
        return needs

    def _has_expired(self, queued_at: float) -> bool:
        return not 0 <= (self._clock() - queued_at) * 1000 <= self.budget.max_queue_ms

    def _too_hot(self, reading: PlatformObservation | None) -> bool:
        """Heat passes, and the floor never moves back: so the best mode is worth waiting for."""
        return reading is not None and not self._modes[self.gate.mode_floor].bears_heat(reading)

    def _pause(self, outlook: Outlook) -> bool:
        """Wait a little. Returns true, without waiting, once the wait has gone on too long."""
        reading = outlook.reading
        if reading and (
            reading.memory_pressure is MemoryPressure.CRITICAL
            or reading.thermal is ThermalState.CRITICAL
        ):
            self.unload()
        self._wait = self._wait or Wait(self._clock, self._task.patience.max_wait_s)
        if self._wait.is_over(reading):
            return True
        reason = GateReason.RESOURCES if reading else outlook.reason
        self._observer(Event(f"Waiting, as {self._cause(reason)}", passing=True))
        self._stop.wait(POLL_S)
        return False

    def _load(self, index: int) -> Result | None:
        rung, before = self.ladder[index], self._reading
        self._observer(Event(f"Loading {rung.name}", passing=True))
        worker = Worker(rung.candidate.address, self._sensors, self._stop)
        try:
            load_and_warm(worker, self._clock() + self._task.patience.max_load_s)
        except WorkerEnded as ended:
            if ended.costs_mode:
                self._retire(index, f"it failed to load: {ended}")
            elif ended.for_memory and before and before.available_bytes is not None:
                # What was available has proved too little, whatever the record says.
                self._load_needs[index] = max(self._load_needs[index], before.available_bytes + 1)
            else:
                return self._lost(ended.reason, f"{ended} while {rung.name} was loading")
            return None
        self._worker, self._loaded = worker, index
        return None

    def _admit(self, queued_at: float) -> Admission | ThermalOutcome[None]:
        needs = [MAX_MEMORY_BYTES] * len(self.ladder)  # Only what is loaded can run now.
        if self._loaded is not None:
            needs[self._loaded] = self._modes[self._loaded].required_available_bytes
        admission = self.gate.admit(queued_at, needs)
        if not isinstance(admission, Admission) and admission.reason is GateReason.LIMIT:
            floor, self.gate = self.gate.mode_floor, self._open_gate()
            self.gate.step_down(floor)
            return self.gate.admit(queued_at, needs)
        return admission

    def _call(self, admission: Admission, request: VLMRequest) -> Result:
        assert self._worker
        index, gate = admission.mode_index, self.gate
        deadline = admission.started_at + self.budget.max_latency_ms / 1000
        outcome: ThermalOutcome[VLMResult]
        why = None
        try:
            answer = self._worker.call(request, deadline).result
        except WorkerEnded as ended:
            self.unload()
            why = str(ended)
            if ended.reason is GateReason.PROVIDER:
                outcome = gate.finish(admission, None)
            else:
                outcome = gate.abort(admission, ended.reason)
        except BaseException:
            self.unload()
            gate.abort(admission, GateReason.CLOSED)
            raise
        else:
            latency_ms = round((self._clock() - admission.started_at) * 1000, 1)
            outcome = gate.finish(admission, answer)

        rung = self.ladder[index]
        if gate.mode_floor > index:
            self._retire(index, why or _CAUSES[GateReason.LATENCY])
        if outcome.value is None:
            return self._lost(outcome.reason, why, rung)
        self._losses = 0
        tokens = outcome.value.runtime.output_tokens
        return Result(
            reason=GateReason.READY,
            mode=rung.name,
            text=outcome.value.text,
            latency_ms=latency_ms,
            output_tokens=tokens,
            truncated=tokens == request.prompt.max_output_tokens,
            thermal=heat_label(self._reading, self._sensors.heat_monitored),
            synthetic=self._is_synthetic(rung),
        )

    def _lost(self, reason: GateReason, why: str | None, rung: Rung | None = None) -> Result:
        """A hold after work had begun. If that keeps happening from a fit start, stop."""
        why = why or self._cause(reason)
        self._losses += reason is GateReason.RESOURCES
        if self._losses < _MAX_LOSSES_IN_A_ROW:
            return self.hold(reason, why, rung)
        self._losses = 0
        advice = (
            f"{why}. That has cost {_MAX_LOSSES_IN_A_ROW} results in a row, each from a fit "
            "start. Lower limits.max_output_tokens, or use a smaller mode, or raise its max_thermal"
        )
        return self.hold(reason, advice, rung, stopped=True)

    def _retire(self, index: int, why: str) -> None:
        self._step_down(index + 1, why, given_up=index)
        try:
            self.ladder[index].retire(why)
        except ConfigurationError as error:  # The inputs at hand matter more than the record.
            self._observer(Event(f"Going on, though {error}."))

    def _step_down(self, floor: int, why: str, given_up: int | None = None) -> None:
        lost = self.ladder[self.gate.mode_floor if given_up is None else given_up].name
        self.gate.step_down(floor)
        self.unload()
        then = f"Using {self.ladder[floor].name}" if floor < len(self.ladder) else "No mode is left"
        self._observer(Event(f"Giving up {lost}, as {why}. {then}."))

    def _cause(self, reason: GateReason) -> str:
        reading, floor = self._reading, self.gate.mode_floor
        if reason is not GateReason.RESOURCES or reading is None:
            return _CAUSES.get(reason) or self._sensors.fault or "a reading was out of order"
        if floor == len(self.ladder):
            return self._ladder_spent()
        if self._too_hot(reading):
            return describe_heat(reading)
        needs = zip(self.ladder[floor:], self._needs()[floor:], strict=True)
        return describe_shortage(reading, {rung.name: need for rung, need in needs})

    def _ladder_spent(self) -> str:
        return (
            "every mode has been given up as too slow or failing. The next run qualifies them "
            f"again, as does: {self._task.command('qualify')}. If calls are slow because the "
            "device is busy, raise budget.max_latency_ms"
        )

    def _is_synthetic(self, rung: Rung | None) -> bool:
        return self._sensors.synthetic or bool(rung and rung.candidate.offer.synthetic)
