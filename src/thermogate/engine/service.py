"""The engine behind a bounded queue, for a server whose clients don't take turns."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Self, TypeVar

from thermogate.contracts.errors import ThermogateError
from thermogate.contracts.reasons import GateReason
from thermogate.engine.aio import AsyncEngine
from thermogate.engine.jobs import SPEECH, VISION
from thermogate.engine.result import INVALID_INPUT, Result
from thermogate.engine.station import Health, Station
from thermogate.engine.transcriber import Passage
from thermogate.engine.waiting import POLL_S

QUEUE_FULL = "the queue is full"

# A request must leave the queue in time to be decoded, or a backlog would only ever decode.
_WAIT_SHARE = 0.9
_NEGLIGIBLE_BYTES = 2 * 2**20
_COPIES_WHILE_PARSING = 4
_T = TypeVar("_T")


class Place:
    """A request's place in the queue, from its first byte until it is answered."""

    def __init__(self, service: "Service") -> None:
        self.queued_at = service.clock()
        self._service = service
        self._bytes = 0
        self._spare_bytes: float | None = None

    @property
    def seconds_left(self) -> float:
        """Until it would be too late to answer."""
        service = self._service
        return self.queued_at + _WAIT_SHARE * service.station.longest_wait_s - service.clock()

    def take(self, size: int) -> Result | None:
        """Make room for more of the request, or say that there is none.

        Requests that wait are in memory, and must never crowd out a model.
        """
        station = self._service.station
        self._bytes += size
        held = sum(place._bytes for place in self._service.places)
        if held > self._bytes and held > 2 * station.task.limits.max_file_bytes:
            return station.refuse(GateReason.RESOURCES, QUEUE_FULL)
        if held > _NEGLIGIBLE_BYTES:
            self._spare_bytes = self._spare_bytes or station.spare_bytes()
            if _COPIES_WHILE_PARSING * held > self._spare_bytes:
                return station.refuse(GateReason.RESOURCES, "there is too little memory to take it")
        return None

    def expire(self) -> Result:
        return self._service.station.refuse(GateReason.QUEUE_EXPIRED)

    def __enter__(self) -> Self:
        self._service.places.add(self)
        return self

    def __exit__(self, *_: object) -> None:
        self._service.places.discard(self)


class Service(AsyncEngine):
    """Use with `async with`, from one event loop. Requests are served in order of arrival.

    Unlike a batch, a request never waits out a hold: it is told at once, and can go elsewhere.
    """

    _kind = Station
    _tending: "asyncio.Task[None] | None" = None
    _requalifying = False
    places: set[Place]

    @property
    def station(self) -> Station:
        assert isinstance(self.engine, Station)
        return self.engine

    def reserve(self) -> Place | Result:
        """Call this as a request arrives, and enter the place. Its queue time starts now."""
        if self._requalifying:
            return self.station.refuse(GateReason.RESOURCES, "the modes are being qualified")
        if len(self.places) > self.station.task.budget.max_waiting_frames:
            return self.station.refuse(GateReason.RESOURCES, QUEUE_FULL)
        return Place(self)

    async def answer(
        self, place: Place, image: bytes | None, prompt: str | None, max_output_tokens: int | None
    ) -> Result:
        """Run an image, or a prompt alone. Cancelled before its turn, it is never run."""
        station = self.station
        if not station.sees:
            return Result(reason=INVALID_INPUT, detail="no image model is in service")
        asked = image, prompt, place.queued_at, max_output_tokens
        return await self._in_turn(place, lambda: station.foresee(VISION) or station.attend(*asked))

    async def transcribe(self, place: Place, audio: bytes) -> list[Passage] | Result:
        """A whole screened transcript, or the first gap in it. Others run between its windows."""
        station, passages = self.station, list[Passage]()
        if not station.hears:
            return Result(reason=INVALID_INPUT, detail="no speech model is in service")
        windows, first = station.hear(audio), True

        def step() -> list[Passage] | Result | None:
            return station.foresee(SPEECH) or next(windows, None)

        while (more := await self._in_turn(place if first else None, step)) is not None:
            if isinstance(more, Result):
                return more
            if gap := next((each for each in more if each.text is None), None):
                return gap.as_hold()
            first, passages = False, passages + more
        return passages

    async def health(self) -> Health:
        """Takes a fresh reading, even while a call is in flight."""
        health = await asyncio.to_thread(self.station.health, len(self.places))
        if health.hold:
            self._tend_soon()
        return health

    async def requalify(self) -> Result | None:
        """As `Engine.requalify`. What is queued is served first, and new work is held."""
        if self._requalifying:
            return None
        self._requalifying = True
        try:
            return await self._on_thread(self.station.requalify)
        except ThermogateError as error:
            return Result(reason=GateReason.PROVIDER, detail=str(error))
        finally:
            self._requalifying = False
            self._tend_soon()

    async def close(self) -> None:
        if self._tending:
            self._tending.cancel()
        await super().close()

    def _open(self) -> None:
        self.places = set()
        super()._open()
        self.station.tend()

    async def _in_turn(self, place: Place | None, work: Callable[[], _T]) -> _T | Result:
        # The thread's queue keeps even cancelled work until its turn, so it gets no content.
        pending = [work]
        future = self._thread.submit(lambda: pending.pop()())
        outcome = asyncio.wrap_future(future)
        try:
            if place:
                await asyncio.wait([outcome], timeout=place.seconds_left)
                if future.cancel():
                    return place.expire()
            if isinstance(done := await outcome, Result) and done.reason is GateReason.RESOURCES:
                self._tend_soon()
            return done
        finally:
            outcome.cancel()
            if future.cancel():
                pending.clear()
            if not self.station.is_settled:
                self._tend_soon()

    def _tend_soon(self) -> None:
        if not self._stop.is_set() and (self._tending is None or self._tending.done()):
            self._tending = asyncio.create_task(self._tend())

    async def _tend(self) -> None:
        """With a balancer in front, no request comes to a server that isn't ready by itself."""
        with contextlib.suppress(ThermogateError):
            while await self._on_thread(self.station.tend):
                await asyncio.sleep(POLL_S)
