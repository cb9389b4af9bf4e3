"""Measures one mode on this host, in a new backend."""

from datetime import UTC, datetime
from typing import Any

from msgspec.structs import replace

from thermogate.admission.decide import Action, LadderState, decide
from thermogate.backends.backend import Backend, BackendEnded, Terms
from thermogate.backends.reply import Reply
from thermogate.contracts.calls import Request
from thermogate.contracts.errors import HeldError, RequestRefusedError
from thermogate.contracts.events import Event, Observer
from thermogate.contracts.modes import LocalMode
from thermogate.contracts.printing import format_bytes
from thermogate.contracts.readings import MemoryPressure, PlatformObservation, ThermalState
from thermogate.contracts.reasons import GateReason, HoldCode
from thermogate.contracts.sizes import CallSize
from thermogate.contracts.vision import MAX_OUTPUT_TOKENS
from thermogate.device.device import Device
from thermogate.device.hardware import count_cores, cpu_quota
from thermogate.device.wording import describe_heat, describe_shortage
from thermogate.jobs.functions import describe_too_much
from thermogate.jobs.job import Sample
from thermogate.modes.gpu_meter import GpuMeter
from thermogate.modes.mode import Mode
from thermogate.modes.records import Record
from thermogate.planning.cost import Cost, Measurement
from thermogate.task import LATENCY_FACTOR

# The temperature has settled once this long passes without it rising a degree.
_SETTLED_S = 10
_SPARE_S = 0.5
# After a sample this slow, a function is given no larger one.
_SLOW_SIZING_MS = 3000


class WaitOverError(HeldError):
    """The readings never allowed work, so there is no point in trying another mode."""


def describe_too_slow(cap_ms: float) -> str:
    return f"a call took longer than the task's budget of {cap_ms:,g} ms"


class Trial:
    """One qualification. `run` raises `HeldError` if the host's state, not the mode, stopped it."""

    def __init__(
        self, device: Device, mode: Mode, cap_ms: float | None, observer: Observer
    ) -> None:
        self._device = device
        self._mode = mode
        self._task = mode.task
        self._cap_ms = cap_ms
        self._observer = observer
        self._least_bytes = mode.plugin.ask(mode.offer.least_bytes)
        self._is_synthetic = mode.offer.synthetic or device.sensors.synthetic
        self._step = 0
        self._steps = 0
        self._calls: list[Measurement] = []
        self._resident_bytes: list[int] = []
        self._states: list[ThermalState] = []
        self._was_slowed = False
        self._gpu_meter: GpuMeter | None = None

    def run(self) -> Record:
        reading = self._wait_until_fit()
        gpu = self._mode.gpu
        if gpu is None:
            self._require_room_for_weights(reading, gpu_bytes=0)
            return self._measure(reading)
        with GpuMeter(self._device.sensors, gpu) as meter:
            self._gpu_meter = meter
            gpu_bytes = meter.available_bytes if gpu.has_own_memory else 0
            self._require_room_for_weights(reading, gpu_bytes)
            return meter.add_to(self._measure(reading))

    def _require_room_for_weights(self, reading: PlatformObservation, gpu_bytes: int) -> None:
        if self._least_bytes > (reading.available_bytes or 0) + gpu_bytes:
            shortage = describe_shortage(reading, {"it": self._least_bytes - gpu_bytes})
            raise HeldError(GateReason.RESOURCES, shortage, HoldCode.MEMORY)

    def _measure(self, reading: PlatformObservation) -> Record:
        binding = self._mode.record_file.binding
        available = reading.available_bytes or 0
        self._show_progress("loading")
        backend = self._mode.start_backend(self._device, background=True)
        try:
            terms = Terms(self._task.patience.max_load_s, self._mode.pace)
            warm_up = self._mode.job.warm_up_for(self._task, self._mode.offer)
            loaded = backend.load(warm_up, terms)
            if self._gpu_meter:
                self._gpu_meter.end_step()
            failure = self._find_failure(backend)
            most_tokens = MAX_OUTPUT_TOKENS if failure else self._find_highest_cap(backend)
        except RequestRefusedError as refusal:
            raise HeldError(GateReason.PROVIDER, f"it refused a sample: {refusal}") from None
        except BackendEnded as ended:
            why = str(ended)
            if ended.code is HoldCode.MEMORY:
                why += f" (it needs more than the {format_bytes(available)} available)"
            raise HeldError(ended.reason, why, ended.code) from None
        finally:
            backend.end()
        worst: Any = str(max(self._states)) if self._states else None
        return Record(
            version=2,
            mode=self._mode.record_name,
            binding=binding,
            qualified_at=datetime.now(UTC).isoformat(timespec="seconds"),
            load_ms=round(loaded.running_s * 1000, 1),
            load_peak_bytes=loaded.peak_bytes,
            resident_bytes=min(self._resident_bytes, default=loaded.resident_bytes),
            calls=tuple(self._calls),
            worst_thermal=worst,
            synthetic=self._is_synthetic,
            failure=failure,
            max_output_tokens=most_tokens,
        )

    def _find_failure(self, backend: Backend[Any]) -> str | None:
        """Make every qualification call. Returns why the mode fails, or `None` if it passes."""
        job, offer = self._mode.job, self._mode.offer
        samples, sizing = job.samples(self._task, offer), job.sizing_samples(self._task, offer)
        self._steps = len(samples) + len(self._task.checks) + len(sizing)
        try:
            for sample in samples:
                self._count_step()
                reading = self._rehearse(backend, sample())
            for index, (request, passes) in enumerate(job.checks(self._task, offer)):
                self._count_step()
                reply, reading = self._call(backend, request, self._cap_ms)
                backend.drop_cache()
                if not passes(reply.answer):
                    return f"its answer to checks[{index}] lacks an expected word"
        except BackendEnded as ended:
            if ended.reason is GateReason.LATENCY and self._cap_ms:
                return describe_too_slow(self._cap_ms)
            raise
        self._measure_growth(backend, sizing)
        is_monitored = self._device.sensors.monitors_heat_of(self._mode.gpu)
        if is_monitored and backend.alive and not self._is_synthetic:
            self._warm_device(backend, samples[-1](), reading)
        return None

    def _measure_growth(self, backend: Backend[Any], samples: list[Sample]) -> None:
        """Measure ever larger samples. One that proves too large does not fail the mode."""
        is_function = self._mode.offer.is_function
        for sample in samples:
            self._count_step()
            try:
                self._rehearse(backend, sample(), is_ordinary=False)
            except RequestRefusedError:
                continue
            except BackendEnded as ended:
                # A function may accept only one size of image, and a runtime reports a full GPU
                # as an ordinary error.
                may_fail = is_function or self._mode.gpu is not None
                if ended.code is HoldCode.MEMORY or (may_fail and ended.costs_mode):
                    return
                raise
            if is_function and self._calls[-1].latency_ms > _SLOW_SIZING_MS:
                return

    def _find_highest_cap(self, backend: Backend[Any]) -> int:
        """The highest token cap that the provider accepts, tested by starting a call with it."""
        mode, ordinary = self._mode, self._calls[0].size
        sample = mode.job.longest_sample(self._task, mode.offer)
        if sample is None or ordinary is None or not backend.alive:
            return MAX_OUTPUT_TOKENS
        request = sample()
        timeout_s = max(call.latency_ms for call in self._calls) / 1000 + _SPARE_S
        try:
            sent = mode.job.as_sent(request, mode.offer, self._task)
            backend.call(sent, Terms(timeout_s, mode.pace), rehearsal=True)
        except RequestRefusedError:
            return ordinary.max_output_tokens
        except BackendEnded as ended:
            size = mode.job.size_of(request, mode.offer, lambda _: None)
            was_predicted = Cost(self._calls).ms(size) > timeout_s * 1000 / LATENCY_FACTOR
            if ended.costs_mode and not (ended.reason is GateReason.LATENCY and was_predicted):
                return ordinary.max_output_tokens
        return MAX_OUTPUT_TOKENS

    def _warm_device(
        self, backend: Backend[Any], request: Request, reading: PlatformObservation
    ) -> None:
        """Call back to back until the temperature settles, or is so high that work is slowed."""
        clock = self._device.clock
        started = last_rise = clock()
        least_headroom_c = reading.headroom_c or 0
        while (
            max(self._states) < ThermalState.SERIOUS
            and not self._was_slowed
            and clock() - last_rise < _SETTLED_S
            and clock() - started < self._task.patience.max_warm_s
        ):
            self._show_progress(f"warming the device ({reading.thermal})")
            try:
                reading = self._rehearse(backend, request)
            except BackendEnded as ended:
                if ended.reason is GateReason.LATENCY and self._cap_ms:
                    return  # The states recorded so far are those under which it met the budget.
                raise
            headroom_c = reading.headroom_c or 0
            if headroom_c <= least_headroom_c - 1:
                least_headroom_c = headroom_c
                last_rise = clock()

    def _rehearse(
        self, backend: Backend[Any], request: Any, *, is_ordinary: bool = True
    ) -> PlatformObservation:
        job, size = self._mode.job, None
        if job.is_priced:
            size = job.size_of(request, self._mode.offer, backend.measure)
            request = replace(request, max_output_tokens=size.max_output_tokens)
            if not is_ordinary:
                self._require_memory(size)
        cap_ms = self._cap_ms if is_ordinary else None
        reply, reading = self._call(backend, request, cap_ms, rehearsal=True)
        answer: Any = reply.answer
        if is_ordinary and self._mode.offer.is_function and answer.finish_reason == "length":
            raise HeldError(GateReason.PROVIDER, describe_too_much(self._task))
        image = job.image_size(request)
        geometry = self._mode.geometry(image) if image else None
        call = Measurement(geometry, round(reply.running_s * 1000, 1), reply.peak_bytes)
        self._calls.append(_with_size(call, size, reply, is_ordinary) if size else call)
        self._resident_bytes.append(reply.resident_bytes)
        if self._gpu_meter:
            self._gpu_meter.end_step()
        return reading

    def _require_memory(self, size: CallSize) -> None:
        need_bytes = Cost(self._calls).planned_bytes(size) - self._resident_bytes[-1]
        if need_bytes > (self._device.observe().available_bytes or 0):
            raise RequestRefusedError("there is too little memory for it")

    def _call(
        self, backend: Backend[Any], request: Request, cap_ms: float | None, rehearsal: bool = False
    ) -> tuple[Reply[Any], PlatformObservation]:
        mode = self._mode
        timeout_s = cap_ms / 1000 if cap_ms else self._task.patience.max_load_s
        sent = mode.job.as_sent(request, mode.offer, self._task)
        reply = backend.call(sent, Terms(timeout_s, mode.pace), rehearsal=rehearsal)
        self._was_slowed = reply.lost_s > 0
        reading = self._read()
        if reading is None:
            raise HeldError(GateReason.OBSERVATION, self._device.sensors.fault)
        if reading.thermal is ThermalState.CRITICAL:
            raise HeldError(GateReason.RESOURCES, describe_heat(reading), HoldCode.HEAT)
        if reading.thermal is not None:
            self._states.append(reading.thermal)
        if reading.thermal is ThermalState.SERIOUS:
            self._wait_until_fit()  # Going straight on could take a bare board to critical.
        return reply, reading

    def _wait_until_fit(self) -> PlatformObservation:
        """Wait for readings that allow work, ignoring the mode's memory need, which is unknown."""
        device, mode, patience = self._device, self._mode, self._task.patience
        hottest = max(mode.max_thermal or ThermalState.FAIR, ThermalState.FAIR)
        digest = mode.adapter_digest
        modes = [LocalMode(digest, digest, mode.capabilities, 0, hottest, MemoryPressure.WARNING)]
        waiting = None
        while not device.stop.is_set():
            reading = self._read()
            state = LadderState(modes, [0], max_wait_s=patience.max_wait_s, waiting=waiting)
            decision = decide(state, reading, device.clock())
            if reading and decision.action is Action.LOAD:
                return reading
            if reading is None:
                why = device.sensors.fault
            elif decision.code is HoldCode.HEAT:
                why = describe_heat(reading, device.sensors.explain())
            else:
                why = describe_shortage(reading, {"it": self._least_bytes})
            if decision.action is Action.STOP:
                raise WaitOverError(decision.code.reason, patience.describe_giving_up(why))
            self._show_progress(f"waiting, as {why}")
            waiting = decision.waiting
            device.sleep(decision.wait_s)
        raise WaitOverError(GateReason.CLOSED, "the engine was closed")

    def _read(self) -> PlatformObservation | None:
        reading, gpu = self._device.read(), self._mode.gpu
        return reading.for_gpu(gpu.index) if reading and gpu else reading

    def _count_step(self) -> None:
        self._step += 1
        self._show_progress(f"call {self._step} of {self._steps}")

    def _show_progress(self, doing: str) -> None:
        message = f"Qualifying {self._mode.label}: {doing}"
        self._observer(Event(message, passing=True, kind="qualifying"))


def _with_size(
    call: Measurement, size: CallSize, reply: Reply[Any], is_ordinary: bool
) -> Measurement:
    answer: Any = reply.answer
    share = None
    if answer.reading_ms is not None and answer.runtime.duration_ms:
        share = min(max(answer.reading_ms / answer.runtime.duration_ms, 0), 1)
    return replace(
        call,
        size=size,
        output_tokens=answer.runtime.output_tokens,
        idle_ms=round(idle_s(reply) * 1000, 1),
        reading_share=share,
        is_ordinary=is_ordinary,
    )


def idle_s(reply: Reply[Any]) -> float:
    """How long a load or a rehearsal would have taken with no other program using the CPU."""
    running_s = max(reply.running_s, 1e-6)
    threads = max(1, (reply.cpu_s + reply.waited_s) / running_s)  # On average, running or ready.
    least_s = reply.cpu_s / min(count_cores(), cpu_quota())  # Its own threads may be in its way.
    return min(running_s, max(running_s - reply.waited_s / threads, least_s, 1e-6))
