"""The engine behind a bounded queue, for a server with concurrent clients.

Requests run on the engine's thread. Qualification runs on a second one, and its worker is paused
whenever a request's is working, so a job that is ready never waits for one that isn't.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Self, TypeVar, Unpack

from msgspec import Struct

from thermogate.admission.decide import POLL_S
from thermogate.contracts.chat import ChatRequest
from thermogate.contracts.errors import HeldError, RequestRefusedError, ThermogateError
from thermogate.contracts.events import Event, log_event
from thermogate.contracts.readings import PlatformObservation
from thermogate.contracts.reasons import GateReason, HoldCode
from thermogate.device.clock import boot_clock
from thermogate.engine.aio import EngineThread
from thermogate.engine.engine import Engine, EngineOptions
from thermogate.engine.holds import PLAIN_CAUSES
from thermogate.engine.passage import Passage, Transcript
from thermogate.engine.queue import Place
from thermogate.engine.recovery import retry_delay_s
from thermogate.engine.result import INVALID_INPUT, Result
from thermogate.engine.transcriber import Transcription
from thermogate.jobs import CHAT, SCREEN, SPEECH, Job
from thermogate.task import Task, TaskSource

_T = TypeVar("_T")
_JOBS = {job.name: job for job in (CHAT, SPEECH, SCREEN)}
_MAX_AUDIO_MS = 3_600_000
_DEFAULT_RETRY_AFTER_S = 5


class JobHealth(Struct, frozen=True):
    """The current state of one job."""

    hold: Result | None
    """The hold that a new request would get; `None` if it would be admitted."""
    modes: tuple[str, ...]
    """The names of the qualified modes, best first."""
    mode_floor: int


class Health(Struct, frozen=True):
    """The current state of a service. It contains no user content."""

    jobs: dict[str, JobHealth]
    reading: PlatformObservation | None
    queued: int


class Service:
    """Serves requests in order of arrival. Use it with `async with`, from one event loop.

    It opens at once, and each job starts answering when it has qualified. Unlike a batch, a request
    doesn't wait for an unfit device: it gets its hold at once, so the client can try another.
    """

    def __init__(self, task: TaskSource = None, **options: Unpack[EngineOptions]) -> None:
        self.clock = options.get("clock", boot_clock)
        self._observer = options.get("observer", log_event)
        self._background = ThreadPoolExecutor(1, thread_name_prefix="thermogate-qualify")
        self._thread = EngineThread(
            task, **{"endless": True, **options}, jobs=None, background=self._background
        )
        self._queue: set[Place] = set()
        self._failures: dict[Job, ThermogateError] = {}
        self._tasks: list[asyncio.Task[None]] = []
        self._needs_maintenance = asyncio.Event()
        self._maintained = asyncio.Event()
        self._requalifying = False

    @property
    def task(self) -> Task:
        return self._engine.task

    def modes(self, job: str) -> tuple[str, ...]:
        """The names of a job's qualified modes, best first."""
        ladder = self._engine.ladders.get(_JOBS[job])
        return tuple(mode.name for mode in ladder.modes) if ladder else ()

    def mode_in_service(self, job: str) -> str | None:
        ladder = self._engine.ladders.get(_JOBS[job])
        return mode.name if ladder and (mode := ladder.floor_mode) else None

    def reserve(self, job: str) -> Place | Result:
        """Reserve a place in the queue, or return a hold. Call it as soon as a request arrives.

        Use the place in a `with` block. The request's queue time starts now.
        """
        engine = self._engine
        wanted = _JOBS[job]
        if wanted not in engine.jobs:
            return Result(
                reason=INVALID_INPUT, detail=f"it needs {wanted.noun}, and this server has none"
            )
        for each in self._required_jobs(wanted):
            if hold := self._find_unqualified(each):
                return engine.account(hold)
        if len(self._queue) > engine.task.budget.max_waiting_frames:
            return engine.account(engine.ladders[wanted].hold(HoldCode.QUEUE_FULL))
        return Place(engine, wanted, self._queue)

    def check(self, request: ChatRequest) -> Result | None:
        """The refusal of a request that is invalid on its face, or `None`. It uses no model."""
        return self._engine.check(request)

    async def chat(self, place: Place, request: ChatRequest) -> Result:
        """Like `Engine.chat`. If it is cancelled before its turn, the request never runs."""
        engine = self._engine
        # The engine checks it too. Checking early only spares an invalid request the queue.
        if len(self._queue) > 1 and (refusal := self.check(request)):
            return refusal
        return await self._in_turn(place, lambda: engine.chat(request, queued_at=place.queued_at))

    async def transcribe(
        self, place: Place, audio: bytes, *, language: str | None = None, prompt: str = ""
    ) -> Transcript | Result:
        """Transcribe a recording. Other requests run between its windows.

        A gap that the recording causes, such as unintelligible speech, stays in the transcript,
        because a retry would give the same gap. Any other gap ends the work and is returned as a
        hold, as is a transcript that has only gaps.
        """
        try:
            transcription = Transcription(self._engine, language, prompt)
        except RequestRefusedError as error:
            return Result(reason=INVALID_INPUT, code=error.code, detail=str(error))
        windows = transcription.read_file(audio, _MAX_AUDIO_MS)

        def next_window() -> list[Passage] | Result | None:
            # A window has no queue time, so its ladder would wait for an unfit device. Check first.
            hold = self._find_hold(SPEECH, self._engine.device.read())
            if hold and hold.code is not HoldCode.LOADING:
                return self._engine.account(hold)
            return next(windows, None)

        passages: list[Passage] = []
        more = await self._in_turn(place, next_window)
        while more is not None:
            if not isinstance(more, Result):
                if hold := next((each for each in more if each.is_hold or each.stopped), None):
                    return hold.as_result()
                passages += more
            elif more.code is HoldCode.QUALIFYING and passages:
                await asyncio.sleep(POLL_S)  # Don't throw away what has been transcribed.
            else:
                return more
            more = await self._in_turn(None, next_window)
        if passages and all(each.text is None for each in passages):
            return passages[0].as_result()
        return transcription.as_transcript(passages)

    async def health(self) -> Health:
        """The state of each job, from a fresh reading. It doesn't wait for a call in flight."""
        health = await asyncio.to_thread(self._read_health)
        if any(job.hold and job.modes for job in health.jobs.values()):
            self._needs_maintenance.set()
        return health

    async def jobs_as_ready(self) -> AsyncIterator[str]:
        """Yield `chat` and `speech`, each when it is ready for the first time."""
        waiting = [job.name for job in self._engine.jobs if job is not SCREEN]
        while waiting:
            await self._maintained.wait()
            self._maintained.clear()
            jobs = (await asyncio.to_thread(self._read_health)).jobs
            for name in [name for name in waiting if not jobs[name].hold]:
                waiting.remove(name)
                yield name

    def retry_after_s(self, job: str, hold: Result) -> float:
        """How long a client should wait before it tries again."""
        ladders = [self._engine.ladders.get(each) for each in self._required_jobs(_JOBS[job])]
        if hold.code is HoldCode.LADDER_SPENT:
            waits = [each.recovery.seconds_to_next(self.clock()) for each in ladders if each]
            return max(filter(None, waits), default=_DEFAULT_RETRY_AFTER_S)
        is_queue = hold.code is HoldCode.QUEUE_FULL or hold.reason is GateReason.QUEUE_EXPIRED
        if is_queue and ladders[0]:
            return ladders[0].modes[0].record.typical_ms / 1000
        return _DEFAULT_RETRY_AFTER_S

    async def requalify(self) -> Result | None:
        """Like `Engine.requalify`. Queued requests are served first, and new ones are held."""
        if self._requalifying:
            return None
        self._requalifying = True
        try:
            return await self._run_exclusively(self._engine.requalify)
        except ThermogateError as error:
            return Result(reason=GateReason.PROVIDER, detail=str(error))
        finally:
            self._requalifying = False
            self._needs_maintenance.set()

    async def close(self) -> None:
        self._thread.stop.set()
        for task in self._tasks:
            task.cancel()
        await asyncio.shield(asyncio.wrap_future(self._background.submit(lambda: None)))
        await self._thread.close()

    async def __aenter__(self) -> Self:
        await self._thread.open()
        # The screener before speech, as it is quick, and answers about images may need it.
        jobs = [job for job in (CHAT, SCREEN, SPEECH) if job in self._engine.jobs]
        self._tasks = [asyncio.create_task(self._bring_into_service(job)) for job in jobs]
        self._tasks.append(asyncio.create_task(self._maintain()))
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @property
    def _engine(self) -> Engine:
        return self._thread.engine

    def _required_jobs(self, job: Job) -> list[Job]:
        """The jobs that must all be ready for this one to answer."""
        is_screened = {SPEECH: self.task.screen_transcripts, CHAT: self.task.screen}.get(job)
        return [job, SCREEN] if is_screened else [job]

    def _find_unqualified(self, job: Job) -> Result | None:
        if job in self._engine.ladders and not self._requalifying:
            return None
        if self._requalifying or job not in self._failures:
            code = HoldCode.QUALIFYING
            return Result(reason=code.reason, code=code, detail=PLAIN_CAUSES[code])
        code = HoldCode.NOT_QUALIFIED
        why = str(self._failures[job])
        return Result(reason=code.reason, code=code, detail=why, stopped=not self._engine.recovers)

    def _find_hold(self, job: Job, reading: PlatformObservation | None) -> Result | None:
        holds = [self._engine.ladders[each].find_hold(reading) for each in self._required_jobs(job)]
        return min(filter(None, holds), key=lambda h: h.code is HoldCode.LOADING, default=None)

    def _read_health(self) -> Health:
        reading = self._engine.device.read()
        jobs = {}
        for job in self._engine.jobs:
            unqualified = filter(None, map(self._find_unqualified, self._required_jobs(job)))
            hold = next(unqualified, None) or self._find_hold(job, reading)
            ladder = self._engine.ladders.get(job)
            floor = ladder.gate.mode_floor if ladder else 0
            jobs[job.name] = JobHealth(hold, self.modes(job.name), floor)
        return Health(jobs, reading, len(self._queue))

    async def _in_turn(self, place: Place | None, work: Callable[[], _T]) -> _T | Result:
        """Run the work on the engine's thread, unless its place expires first."""
        # The executor keeps a cancelled item until its turn. Pass the work through a list that
        # can be emptied, so that a cancelled request's content is freed at once.
        pending = [work]
        future = self._thread.submit(lambda: pending.pop()())
        outcome = asyncio.wrap_future(future)
        done = None
        try:
            while place and not outcome.done():
                await asyncio.wait([outcome], timeout=place.seconds_left)
                if place.seconds_left <= 0:
                    if future.cancel():
                        return place.expire()
                    break
            done = await outcome
            return done
        finally:
            outcome.cancel()
            if future.cancel():
                pending.clear()
            was_held = isinstance(done, Result) and done.reason is GateReason.RESOURCES
            ladders = list(self._engine.ladders.values())
            if was_held or any(each.is_recovering or not each.is_loaded for each in ladders):
                self._needs_maintenance.set()

    async def _run_exclusively(self, work: Callable[[], _T]) -> _T:
        """Run the work while occupying both threads, so that nothing else runs or qualifies."""
        return await self._thread.call(lambda: self._background.submit(work).result())

    async def _bring_into_service(self, job: Job) -> None:
        """Qualify a job's modes. With recovery on, retry with backoff until one qualifies."""
        engine = self._engine
        failures = 0
        while job not in engine.ladders:
            try:
                await self._qualify(job)
            except ThermogateError as error:
                self._failures[job] = error
                self._observer(Event(f"Not serving {job.name} yet: {error}.", kind="left_out"))
                if not engine.recovers:
                    return
                delay_s = retry_delay_s(engine.task.patience.recover_after_s, failures)
                await asyncio.sleep(max(delay_s, 1))
                failures += 1
        self._needs_maintenance.set()

    async def _qualify(self, job: Job) -> None:
        engine = self._engine

        def qualify(*, making_room: bool = False) -> None:
            if making_room:
                engine.unload()
            if job not in engine.ladders:
                engine.qualify(job)

        try:
            await asyncio.wrap_future(self._background.submit(qualify))
        except HeldError as hold:
            if hold.code is not HoldCode.MEMORY or job in self._failures or not engine.ladders:
                raise
            # Another job's model may be using the memory. Unload it: it can step down afterwards.
            await self._run_exclusively(lambda: qualify(making_room=True))

    async def _maintain(self) -> None:
        """Load and recover in the background.

        A load balancer sends nothing to an unready server, so no request would trigger either.
        """
        engine = self._engine

        def has_more_to_do() -> bool:
            holds = list(engine.get_ready(within_s=0))
            is_waiting = any(not hold.stopped for hold in holds)
            return is_waiting or any(each.is_recovering for each in list(engine.ladders.values()))

        while await self._needs_maintenance.wait():
            self._needs_maintenance.clear()
            with contextlib.suppress(ThermogateError, OSError):
                while await self._thread.call(has_more_to_do):
                    self._maintained.set()
                    await asyncio.sleep(POLL_S)
            self._maintained.set()
