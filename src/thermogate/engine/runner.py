"""The engine, as a library user meets it."""

import contextlib
import math
import os
import threading
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Self

from msgspec.structs import replace

from thermogate.admission.budget import EdgeBudget
from thermogate.contracts.checks import check_finite
from thermogate.contracts.errors import ContractError, InvalidInputError
from thermogate.contracts.plugins import Host
from thermogate.contracts.reasons import GateReason
from thermogate.contracts.vision import VLMRequest
from thermogate.engine.candidates import runnable_candidates
from thermogate.engine.clock import boot_clock
from thermogate.engine.context import Context
from thermogate.engine.driver import Driver
from thermogate.engine.events import Observer, log_event
from thermogate.engine.evidence import Evidence, EvidenceFile
from thermogate.engine.images import ImageSource, Photo, check_source, source_name
from thermogate.engine.ladder import Qualifier
from thermogate.engine.live import Frames
from thermogate.engine.result import INVALID_INPUT, Result
from thermogate.engine.sensors import SensorSet
from thermogate.engine.task import Task, TaskSource, as_task
from thermogate.engine.waiting import describe_shortage
from thermogate.registry.discovery import Registry

# Below this, decoding fits within the reserve that a sensor keeps back.
_CHECK_DECODE_FROM_BYTES = 32 * 2**20
_LATENCIES_KEPT = 3


class Engine:
    """Runs images through the best mode that this host can bear.

    Making one qualifies any mode that has no valid record, which can take minutes. It never
    downloads. Calls from several threads take turns.
    """

    def __init__(
        self,
        task: TaskSource = None,
        *,
        allow_unmonitored_heat: bool = False,
        observer: Observer = log_event,
        clock: Callable[[], float] = boot_clock,
        recover: bool = False,
        evidence: str | os.PathLike[str] | None = None,
        stop: threading.Event | None = None,
    ) -> None:
        """`task` is a `Task` or a task file. Setting `stop`, from any thread, ends all work."""
        settings = as_task(task)
        self.task: Task = replace(settings, recover=recover or settings.recover)
        self.clock = clock
        self._stop = stop or threading.Event()
        self._turn = threading.RLock()
        self._feeds: list[Frames] = []
        registry = Registry(self.task.plugins)
        with contextlib.ExitStack() as stack:
            self._sensors = sensors = stack.enter_context(
                SensorSet(self.task, registry, Host(clock))
            )
            sensors.require_fit_for_work(allow_unmonitored_heat or self.task.allow_unmonitored_heat)
            candidates = runnable_candidates(self.task, registry, observer)
            sensors.serve(candidate.offer for candidate in candidates)
            log = stack.enter_context(EvidenceFile(evidence, observer))
            context = Context(self.task, sensors, observer, self._stop)
            if not sensors.heat_monitored:
                context.say("Heat is unmonitored: work is gated on memory and time alone.")
            ladder = Qualifier(context).build_ladder(candidates)

            self._evidence = Evidence(log, clock, sensors.limit_c if evidence else lambda: None)
            self._driver = Driver(context, ladder, self._evidence)
            synthetic = sensors.synthetic or any(each.offer.synthetic for each in candidates)
            source = "synthetic" if synthetic else "measured"
            self._evidence.start(source, sensors.heat_monitored, len(ladder), self.budget)
            sensors.on_reading = self._evidence.reading
            seconds = self.budget.max_latency_ms / 1000
            context.say(f"Ladder: {', '.join(self.modes)}. Latency budget: {seconds:,.3g} s.")
            stack.callback(lambda: self._evidence.session("close", None, self.to_json()))
            self._open = stack.pop_all()

    @property
    def modes(self) -> tuple[str, ...]:
        """The names of the ladder's modes, best first."""
        return tuple(rung.name for rung in self._driver.ladder)

    @property
    def budget(self) -> EdgeBudget:
        return self._driver.budget

    def prepare(self) -> Result | None:
        """Load a mode now instead of at the first input. Returns a hold if none can be."""
        with self._turn:
            return self._driver.get_ready()

    def run(
        self, image: ImageSource, prompt: str | None = None, *, queued_at: float | None = None
    ) -> Result:
        """Run one image, given as a path or as a file's bytes. A hold is a result, not an error.

        For live input, give `queued_at` from `engine.clock()`, and a stale image is not run.
        Without it, the call waits for loading and cooling, and its queue time starts after.
        """
        check_source(image)
        if queued_at is not None:
            check_finite("queued_at", queued_at)
        with self._turn:
            return self._account(self._run(image, prompt, queued_at), source_name(image))

    def run_batch(
        self, images: Iterable[ImageSource], prompt: str | None = None
    ) -> Iterator[Result]:
        """A result for each image, as it comes. After a `stopped` one, the rest share its hold."""
        if isinstance(images, str | bytes):
            raise ContractError("images must be several paths, not one")
        stop = None
        for image in images:
            if stop:
                yield self._account(stop, source_name(image))
            else:
                result = self.run(image, prompt)
                stop = _stop_of(result)
                yield result

    def run_live(self, frames: Frames, prompt: str | None = None) -> Iterator[Result]:
        """A result for each frame, until `frames` is closed and empty, or one is `stopped`.

        The freshest frame runs first. One too old to be answered in time is `queue_expired`. Call
        `prepare` before the first frame comes, or it will age while the model loads.
        """
        self._feeds.append(frames)
        try:
            stop = None
            latencies_ms: deque[float] = deque(maxlen=_LATENCIES_KEPT)
            expired = self._driver.result(GateReason.QUEUE_EXPIRED)
            while not stop and frames.wait():
                # Ready first and choose after, so that no frame ages through a wait or a load.
                stop = _stop_of(self.prepare())
                max_age_s = self._max_frame_age_s(latencies_ms)
                if not stop and (frame := frames.take_freshest(max_age_s)):
                    with self._turn:
                        result = self._run(frame.image, prompt, frame.arrived_at)
                    yield self._account(result, frame.name)
                    stop = _stop_of(result)
                    latencies_ms.extend(filter(None, [result.latency_ms]))
                for name in frames.take_expired(max_age_s):
                    yield self._account(expired, name)
            if stop:
                frames.close()
                for name in frames.take_expired(-math.inf):
                    yield self._account(stop, name)
        finally:
            self._feeds.remove(frames)

    def to_json(self) -> str:
        """The gate's report. It holds no content."""
        return self._driver.gate.to_json()

    def interrupt(self) -> None:
        """The part of `close` that never blocks: whatever is waiting or in flight ends `closed`."""
        self._stop.set()
        self._driver.gate.close()
        for frames in self._feeds:
            frames.close()

    def close(self) -> None:
        """End the worker, and withhold any result in flight."""
        self.interrupt()
        with self._turn:
            self._driver.unload()
            self._open.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, image: ImageSource, words: str | None, queued_at: float | None) -> Result:
        if self._stop.is_set():
            return self._driver.result(GateReason.CLOSED, stopped=True)
        try:
            prompt = self.task.prompt_for(words)
            photo = Photo(image, self.task.limits)
            if shortage := self._lacks_room_to_decode(photo.footprint.decode_bytes):
                return self._driver.result(GateReason.RESOURCES, shortage)
            request = VLMRequest(photo.decode(), prompt)
        except (InvalidInputError, ContractError) as error:
            return Result(reason=INVALID_INPUT, detail=str(error))
        result = self._driver.run(request, queued_at)
        return replace(result, detail=photo.note) if result.ready else result

    def _account(self, result: Result, name: str | None) -> Result:
        index = self.modes.index(result.mode) if result.mode else None
        self._evidence.outcome(result.reason, index, result.latency_ms)
        return replace(result, input=name)

    def _max_frame_age_s(self, latencies_ms: Collection[float]) -> float:
        """Running a frame whose answer would come too late only delays the next."""
        budget = self.budget
        spare_ms = budget.max_output_age_ms - min(latencies_ms, default=0)
        return min(budget.max_queue_ms, max(spare_ms, budget.max_output_age_ms / 10)) / 1000

    def _lacks_room_to_decode(self, needed: int) -> str | None:
        if needed >= _CHECK_DECODE_FROM_BYTES:
            reading = self._sensors.observe()
            if reading.available_bytes is not None and reading.available_bytes < needed:
                return describe_shortage(reading, {"decoding this image": needed})
        return None


def _stop_of(result: Result | None) -> Result | None:
    """The hold that inputs share when they come after a `stopped` result, and so never run."""
    return replace(result, mode=None, latency_ms=None) if result and result.stopped else None
