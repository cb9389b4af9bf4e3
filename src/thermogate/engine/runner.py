"""The engine, as a library user meets it."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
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
from thermogate.engine.driver import Driver
from thermogate.engine.events import Event, Observer, log_event
from thermogate.engine.images import ImageSource, Photo
from thermogate.engine.ladder import Qualifier
from thermogate.engine.result import INVALID_INPUT, Result
from thermogate.engine.sensors import SensorSet
from thermogate.engine.task import Task, TaskSource, as_task
from thermogate.engine.waiting import describe_shortage
from thermogate.registry.discovery import Registry

# Below this, decoding fits within the reserve that a sensor keeps back.
_CHECK_DECODE_FROM_BYTES = 32 * 2**20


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
        stop: threading.Event | None = None,
    ) -> None:
        """`task` is a `Task` or a task file. Setting `stop`, from any thread, ends all work."""
        self.task: Task = as_task(task)
        self.clock = clock
        self._stop = stop or threading.Event()
        self._turn = threading.RLock()
        registry = Registry(self.task.plugins)
        self._sensors = sensors = SensorSet(self.task, registry, Host(clock))
        try:
            sensors.require_fit_for_work(allow_unmonitored_heat or self.task.allow_unmonitored_heat)
            candidates = runnable_candidates(self.task, registry, observer)
            sensors.serve(candidate.offer for candidate in candidates)
            if not sensors.heat_monitored:
                observer(Event("Heat is unmonitored: work is gated on memory and time alone."))
            ladder = Qualifier(self.task, sensors, observer, self._stop).build_ladder(candidates)
            self._driver = Driver(self.task, ladder, sensors, observer, self._stop)
            seconds = self.budget.max_latency_ms / 1000
            observer(Event(f"Ladder: {', '.join(self.modes)}. Latency budget: {seconds:.3g} s."))
        except BaseException:
            sensors.close()
            raise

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
        if not isinstance(image, str | bytes | os.PathLike):
            raise ContractError("image must be a path, or the bytes of an image file")
        if queued_at is not None:
            check_finite("queued_at", queued_at)
        with self._turn:
            return replace(self._run(image, prompt, queued_at), input=_name(image))

    def run_batch(
        self, images: Iterable[ImageSource], prompt: str | None = None
    ) -> Iterator[Result]:
        """A result for each image, as it comes. After a `stopped` one, the rest share its hold."""
        if isinstance(images, str | bytes):
            raise ContractError("images must be several paths, not one")
        stop = None
        for image in images:
            if stop:
                yield replace(stop, input=_name(image), mode=None)
            else:
                result = self.run(image, prompt)
                stop = result if result.stopped else None
                yield result

    def to_json(self) -> str:
        """The gate's report. It holds no content."""
        return self._driver.gate.to_json()

    def close(self) -> None:
        """End the worker, and withhold any result in flight."""
        self._stop.set()
        self._driver.gate.close()
        with self._turn:
            self._driver.unload()
            self._sensors.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, image: ImageSource, words: str | None, queued_at: float | None) -> Result:
        if self._stop.is_set():
            return self._driver.hold(GateReason.CLOSED, stopped=True)
        try:
            prompt = self.task.prompt_for(words)
            photo = Photo(image, self.task.limits)
            if shortage := self._lacks_room_to_decode(photo.footprint.decode_bytes):
                return self._driver.hold(GateReason.RESOURCES, shortage)
            request = VLMRequest(photo.decode(), prompt)
        except (InvalidInputError, ContractError) as error:
            return Result(reason=INVALID_INPUT, detail=str(error))
        result = self._driver.run(request, queued_at)
        return replace(result, detail=photo.note) if result.ready else result

    def _lacks_room_to_decode(self, needed: int) -> str | None:
        if needed >= _CHECK_DECODE_FROM_BYTES:
            reading = self._sensors.observe()
            if reading.available_bytes is not None and reading.available_bytes < needed:
                return describe_shortage(reading, {"decoding this image": needed})
        return None


def _name(image: ImageSource) -> str | None:
    return None if isinstance(image, bytes) else os.fspath(image)
