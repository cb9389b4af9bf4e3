"""A real ladder and governor, whose sensor, clock control and backend are a simulated board."""

import math
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from thermogate.backends.backend import Backend
from thermogate.backends.reply import Reply
from thermogate.boards import SimulatedDevice
from thermogate.contracts.calls import Request
from thermogate.contracts.clocks import ClockControl
from thermogate.contracts.readings import MemoryPressure, PlatformObservation, judge_heat
from thermogate.contracts.reasons import GateReason
from thermogate.contracts.runtime import RuntimeMetadata
from thermogate.contracts.vision import TextRequest, VLMResult
from thermogate.device.device import Device
from thermogate.device.sensors import SensorSet
from thermogate.engine.evidence import Evidence, Line
from thermogate.engine.ladder import Ladder
from thermogate.jobs import CHAT
from thermogate.modes.mode import Mode
from thermogate.modes.records import Record
from thermogate.modes.selection import Selector
from thermogate.planning.cost import Measurement
from thermogate.task import ModeEntry, Task

_CLOCK_STEP = 1 / 24  # 100 MHz, of 2.4 GHz.


class SimulatedEngine:
    """Runs calls on a simulated board, until the board's clock reaches `until_s`."""

    def __init__(
        self,
        board: SimulatedDevice,
        task: Task,
        usual_work_s: float,
        until_s: float,
        sink: Callable[[Line], None] | None,
    ) -> None:
        self._board = board
        self._request = TextRequest(task.prompt_for(None))
        sensors = _Sensors(board, task)
        self._device = Device(sensors, clock_control=_Clock(board) if task.control_clock else None)
        self._device.sleep = board.rest
        self._evidence = Evidence(sink, self._device)
        self._mode = _Mode(board, task, usual_work_s)
        self._ladder = Ladder([self._mode], task.budget, self._device, _ignore, self._evidence)
        self._evidence.start("simulated", 1, self._ladder.budget)

        def on_reading(reading: PlatformObservation) -> None:
            self._evidence.reading(reading)
            if board.now_s >= until_s:
                self._device.stop.set()

        sensors.on_reading = on_reading

    def call(self, work_s: float) -> GateReason | None:
        """Wait as the engine would, then make one call. Returns `None` if no call started."""
        self._mode.next_work_s = work_s
        result, _ = self._ladder.run(self._request, None)
        if result.mode is None:
            self._board.rest(1)
            return None
        if not self._device.stop.is_set():
            self._evidence.outcome(result.reason, 0, result.latency_ms)
        return GateReason(result.reason)


class _Sensors(SensorSet):
    def __init__(self, board: SimulatedDevice, task: Task) -> None:
        self.clock = lambda: board.now_s
        self.sensors = []
        self.fault = ""
        self.heat_monitored = True
        self.synthetic = True
        self._max_age_ms = math.inf
        self._board = board
        self._limit_c = min(board.board.limit_c, task.max_temp_c or math.inf)

    def observe(self, timeout_s: float = 0) -> PlatformObservation:
        degrees = self._board.read_c()
        state = judge_heat(degrees, self._limit_c)
        headroom_c = self._limit_c - degrees
        reading = PlatformObservation(self.clock(), state, MemoryPressure.NORMAL, 2**30, headroom_c)
        self.on_reading(reading)
        return reading

    def limit_c(self) -> float:
        return self._limit_c


class _Clock(ClockControl):
    def __init__(self, board: SimulatedDevice) -> None:
        self._board = board

    def speeds(self) -> Sequence[float]:
        steps = int((1 - self._board.board.min_speed) / _CLOCK_STEP + 1e-6)
        return [1 - step * _CLOCK_STEP for step in range(steps, -1, -1)]

    def set_speed(self, speed: float) -> None:
        self._board.clock_cap = speed

    def close(self) -> None:
        self.set_speed(1)


class _Mode(Mode[VLMResult]):
    """The synthetic provider's offer, with a record that is made up and never stored."""

    def __init__(self, board: SimulatedDevice, task: Task, usual_work_s: float) -> None:
        max_thermal = task.modes[0].max_thermal if task.modes else None
        entry = ModeEntry("synthetic", "simulated", max_thermal=max_thermal)
        task = replace(task, modes=(entry,), plugins=None, checks=())
        [real] = Selector(task, _ignore).runnable(CHAT)
        super().__init__(CHAT, task, real.plugin, real.offer, entry, real.options)
        self.board = board
        self.next_work_s = usual_work_s
        self.record = Record(
            version=1,
            mode=self.name,
            binding=self.record_file.binding,
            qualified_at="",
            load_ms=0,
            load_peak_bytes=0,
            resident_bytes=0,
            calls=(Measurement(None, usual_work_s * 1000, 0),),
            worst_thermal="fair",
            synthetic=True,
        )

    def start_backend(self, device: Device, *, background: bool = False) -> Backend[VLMResult]:
        return _Backend(device, self)

    def save_record(self, retired: str | None = None) -> None:
        pass


class _Backend(Backend[VLMResult]):
    alive = True

    def __init__(self, device: Device, mode: _Mode) -> None:
        super().__init__(device, mode.offer, mode.adapter_digest, mode.task.patience)
        self._mode = mode
        self._board = mode.board
        self._paused = False

    def pause(self) -> None:
        self._paused = True

    def resume(self) -> None:
        self._paused = False

    def end(self) -> None:
        pass

    def _start_load(self) -> None:
        self._done_at_s = self._board.done_s
        self._reply: Reply[VLMResult] = Reply(is_warm=True)

    def _start_call(self, request: Request, *, rehearsal: bool) -> None:
        self._done_at_s = self._board.done_s + self._mode.next_work_s
        runtime = RuntimeMetadata(self._mode.metadata, 0, 0)
        self._reply = Reply(VLMResult(request.digest, runtime, ""))

    def _poll(self, timeout_s: float) -> Reply[VLMResult] | None:
        timeout_s = max(timeout_s, 1e-4)
        if self._paused:
            self._board.rest(timeout_s)
        else:
            self._board.work(self._done_at_s - self._board.done_s, timeout_s)
        return self._reply if self._board.done_s >= self._done_at_s - 1e-6 else None


def _ignore(_: object) -> None:
    pass
