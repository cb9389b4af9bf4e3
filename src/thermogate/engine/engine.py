"""The engine: a device, and a ladder for each job.

A request goes from `Engine.chat` through `ChatRunner` to its ladder, which asks `decide` until a
mode is loaded and the device is fit. The gate admits the call, a `Backend` makes it, and the gate
judges the answer.
"""

import contextlib
import math
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from typing import Any, Self, TypedDict

from msgspec.structs import replace

from thermogate.admission.budget import EdgeBudget
from thermogate.contracts.chat import ChatRequest
from thermogate.contracts.checks import check_finite, check_type
from thermogate.contracts.errors import (
    ContractError,
    HeldError,
)
from thermogate.contracts.events import Event, Observer, log_event
from thermogate.contracts.fields import Fields
from thermogate.contracts.plugins import Host
from thermogate.contracts.rasters import check_source
from thermogate.contracts.reasons import GateReason
from thermogate.device.clock import boot_clock
from thermogate.device.opening import open_device
from thermogate.engine.batches import BatchInput, run_batch, run_live, run_one
from thermogate.engine.cache import CacheKeeper
from thermogate.engine.chat import ChatRunner, Question, ask_about
from thermogate.engine.evidence import Evidence, EvidenceFile
from thermogate.engine.ladder import Ladder
from thermogate.engine.result import INVALID_OUTPUT, Result
from thermogate.jobs import CHAT, SCREEN, SPEECH, Job
from thermogate.media.frames import Frames
from thermogate.media.images import ImageSource, source_name
from thermogate.media.streams import StreamInput
from thermogate.modes.qualification import Qualifier
from thermogate.modes.selection import Selector
from thermogate.task import TaskSource, as_task


class EngineOptions(TypedDict, total=False):
    """The keywords of `Engine`, for the classes that pass them on."""

    allow_unmonitored_heat: bool
    observer: Observer
    clock: Callable[[], float]
    recover: bool | None
    endless: bool
    max_temp_c: float | None
    control_clock: bool
    evidence: str | os.PathLike[str] | None


class Engine:
    """Runs work on the best mode that this host can bear. Calls from several threads take turns.

    Making one qualifies any mode that has no valid record, which can take minutes. It never
    downloads.
    """

    def __init__(
        self,
        task: TaskSource = None,
        *,
        allow_unmonitored_heat: bool = False,
        observer: Observer = log_event,
        clock: Callable[[], float] = boot_clock,
        recover: bool | None = None,
        endless: bool = False,
        max_temp_c: float | None = None,
        control_clock: bool = False,
        evidence: str | os.PathLike[str] | None = None,
        stop: threading.Event | None = None,
        jobs: Sequence[Job] | None = (CHAT,),
        background: Executor | None = None,
    ) -> None:
        """`task` is a `Task` or a task file. Setting `stop`, from any thread, ends all work.

        The last two are for `Transcriber` and `Service`. With `jobs=None` it does all that the task
        can do here. With `background`, it starts with no ladder, and the caller calls `qualify`.
        """
        self.task = as_task(task, allow_unmonitored_heat, max_temp_c, control_clock)
        self.clock = clock
        self.turn = threading.RLock()
        self.ladders: dict[Job, Ladder[Any]] = {}
        self._recover = self.task.recover if recover is None else recover
        self._endless = endless
        self._observer = observer
        self._background = background
        self.live_frames: list[Frames | StreamInput] = []
        selector = Selector(self.task, observer)
        with contextlib.ExitStack() as stack:
            opening = open_device(self.task, selector.registry, Host(clock), stop)
            self.device = stack.enter_context(opening)
            sensors = self.device.sensors
            self._cache = CacheKeeper(self.device)
            self._chat = ChatRunner(self.task, self.device, self._cache, self.ladders)
            self.jobs = list(jobs or selector.jobs_to_serve())
            """The main job first, and screening last if any results need it."""
            if (SPEECH in self.jobs and self.task.screen_transcripts) or self.task.screen:
                self.jobs.append(SCREEN)
            # Whatever is missing is said before any time goes on qualifying.
            self._candidates = selector.runnable_on(sensors, self.jobs)
            if not sensors.heat_monitored:
                observer(Event("Heat is unmonitored: work is gated on memory and time alone."))
            log = stack.enter_context(EvidenceFile(evidence, observer))
            self._evidence = Evidence(log if evidence else None, self.device)
            sensors.on_reading = self._evidence.reading
            stack.callback(self._end_session, self.jobs[0])
            for job in () if background else self.jobs:
                self.qualify(job)
            self._open = stack.pop_all()

    def run(
        self, image: ImageSource, prompt: Question = None, *, queued_at: float | None = None
    ) -> Result:
        """Run one image: a path, a file's bytes, a Pillow image or an RGB array.

        A hold is a result, not an error. A PDF of one page runs too. A file of several pages, or a
        video, is `invalid_input`: use `run_batch`.

        `prompt` is words, `Fields` to read, or a `ChatRequest` whose last turn the image starts.
        For live input, give `queued_at` from `engine.clock()`, and a stale image is not run.
        Without it, the call waits for loading and cooling, and its queue time starts after.
        """
        check_source(image)
        return run_one(self, image, prompt, queued_at)

    def attend(
        self,
        image: ImageSource | None,
        prompt: Question = None,
        queued_at: float | None = None,
        max_output_tokens: int | None = None,
    ) -> Result:
        """As `run`, but the image may be `None`, and the cap on tokens lower than the task's."""
        if isinstance(prompt, Fields):
            return self._read_fields(image, prompt, queued_at)

        def ask() -> ChatRequest:
            request = ask_about(self.task, [] if image is None else [image], prompt)
            if max_output_tokens is None:
                return request
            return replace(request, max_output_tokens=max_output_tokens)

        return self._answer(ask, queued_at, None if image is None else source_name(image))

    def chat(self, request: ChatRequest, *, queued_at: float | None = None) -> Result:
        """As `run`, for any messages of text and images."""
        check_type("request", request, ChatRequest)
        return self._answer(lambda: request, queued_at, None)

    def run_batch(
        self, images: Iterable[BatchInput], prompt: Question = None, *, every_s: float = 1
    ) -> Iterator[Result]:
        """A result for each image, each page of a document, and a video's frame every `every_s`.

        After a `stopped` result, the rest share its hold.
        """
        return run_batch(self, images, prompt, every_s)

    def run_live(self, frames: Frames, prompt: Question = None) -> Iterator[Result]:
        """A result for each frame, until `frames` is closed and empty, or one is `stopped`.

        The freshest frame runs first. One too old to be answered in time is `queue_expired`. Call
        `prepare` before the first frame comes, or it will age while the model loads.
        """
        return run_live(self, frames, prompt)

    def prepare(self) -> Result | None:
        """Load now instead of at the first input. Returns a hold if that can't be done."""
        return next(self.get_ready(within_s=math.inf), None)

    def requalify(self) -> Result | None:
        """Measure every mode afresh, and start a new session from the best that qualifies.

        Returns a hold if no mode of some job does, and that job's old session then goes on.
        """
        holds = []
        with self.turn:
            self.unload()
            for job in self.jobs:
                try:
                    self.qualify(job, afresh=True)
                except HeldError as hold:
                    holds.append(Result(reason=hold.reason, code=hold.code, detail=str(hold)))
        return holds[0] if holds else None

    @property
    def modes(self) -> tuple[str, ...]:
        """The names of the main ladder's modes, best first."""
        return tuple(self.mode_digests)

    @property
    def mode_digests(self) -> dict[str, str]:
        """Each of those modes' adapter digest, by its name."""
        return {mode.name: mode.adapter_digest for mode in self.ladders[self.jobs[0]].modes}

    @property
    def budget(self) -> EdgeBudget:
        return self.ladders[self.jobs[0]].budget

    def to_json(self) -> str:
        """The main gate's report. It holds no content."""
        return self.ladders[self.jobs[0]].gate.to_json()

    def close(self) -> None:
        """End the workers, and withhold any result in flight."""
        self.interrupt()
        with self.turn:
            self.unload()
            self._open.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # The rest is for the classes that have an engine, and is not part of the library's interface.

    def qualify(self, job: Job, *, afresh: bool = False) -> None:
        """Start a session on the job's modes that qualify. Raises `HeldError` if none does."""
        budget = job.budget(self.task, self.jobs)
        qualifier = Qualifier(self.device, budget, self._observer)
        modes = qualifier.qualify_all(self._candidates[job], afresh=afresh)
        if ladder := self.ladders.get(job):
            self._end_session(job)
            ladder.restart(modes)
        else:
            parts = self.device, self._observer, self._evidence, self._background, self._cache
            ladder = Ladder(modes, budget, *parts)
        if job is self.jobs[0] or not self._evidence.has_started:
            sensors = self.device.sensors
            offers = (mode.offer for each in self._candidates.values() for mode in each)
            synthetic = sensors.synthetic or any(offer.synthetic for offer in offers)
            source = "synthetic" if synthetic else "measured"
            self._evidence.start(source, len(modes), ladder.budget)
        ladder.recovers = self.recovers
        self.ladders[job] = ladder
        if job is not SCREEN:
            names = ", ".join(mode.name for mode in modes)
            seconds = ladder.budget.max_latency_ms / 1000
            scope = (
                ", for an ordinary request" if job.is_priced and not budget.max_latency_ms else ""
            )
            message = f"Ladder: {names}. Latency budget: {seconds:,.4g} s{scope}."
            self._observer(Event(message, kind="ladder"))

    def check(self, request: ChatRequest) -> Result | None:
        """The refusal that needs no model. Any thread may ask, while a call is in flight."""
        refusal = self._chat.check(request)
        return refusal and self.account(refusal)

    @property
    def recovers(self) -> bool:
        return self._endless if self._recover is None else self._recover

    def expect_endless_work(self) -> None:
        """Turn recovery on, unless the task or the caller has turned it off."""
        self._endless = True
        for ladder in self.ladders.values():
            ladder.recovers = self.recovers

    def get_ready(self, within_s: float) -> Iterator[Result]:
        """The hold of each ladder that isn't ready after waiting for this long."""
        # The screener first: a ladder can step down to make room for it, and it has no other mode.
        for ladder in filter(None, map(self.ladders.get, reversed(self.jobs))):
            with self.turn:
                hold = ladder.get_ready(within_s=within_s)
            if hold:
                yield hold

    def account(self, result: Result, name: str | None = None) -> Result:
        """Write a result's outcome to the evidence, and give it its input's name."""
        main = self.ladders.get(self.jobs[0])
        names = [mode.name for mode in main.modes] if main else []
        index = names.index(result.mode) if result.mode in names else None
        reason = GateReason.PROVIDER if result.reason == INVALID_OUTPUT else result.reason
        self._evidence.outcome(reason, index, result.latency_ms)
        return replace(result, input=name)

    def unload(self) -> None:
        for ladder in self.ladders.values():
            ladder.unload()

    def interrupt(self) -> None:
        """The part of `close` that never blocks: whatever is waiting or in flight ends `closed`."""
        self.device.stop.set()
        for ladder in list(self.ladders.values()):
            ladder.gate.close()
        for frames in list(self.live_frames):
            frames.close()

    def _answer(
        self, ask: Callable[[], ChatRequest], queued_at: float | None, name: str | None
    ) -> Result:
        if queued_at is not None:
            check_finite("queued_at", queued_at)
        with self.turn:
            return self.account(self._chat.answer(ask, queued_at), name)

    def _read_fields(
        self, image: ImageSource | None, fields: Fields, queued_at: float | None
    ) -> Result:
        if image is None:
            raise ContractError("fields need an image to be read from")
        if queued_at is not None:
            check_finite("queued_at", queued_at)
        with self.turn:
            result = self._chat.read_fields(image, fields, queued_at)
            return self.account(result, source_name(image))

    def _end_session(self, job: Job) -> None:
        if job is self.jobs[0] and job in self.ladders:
            self._evidence.session("close", None, self.to_json())
