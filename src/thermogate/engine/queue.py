"""A server's queue, which limits the time and memory that waiting requests may use."""

import asyncio
import math
from typing import Self

from msgspec import Struct

from thermogate.contracts.reasons import GateReason, HoldCode
from thermogate.engine.engine import Engine
from thermogate.engine.result import Result
from thermogate.jobs import CHAT, SPEECH, Job

# A request must leave the queue in time to be decoded, or a backlog would only ever decode.
_WAIT_SHARE = 0.9
_NEGLIGIBLE_BYTES = 8 * 2**20


class _Upload(Struct, frozen=True):
    """How one job's uploads are accounted for."""

    copies_while_parsing: int
    free_bytes_per_s: float
    """An upload that is at least this fast uses none of its queue time."""


# An image goes stale while it arrives. A recording doesn't, and an hour of one takes a while.
_UPLOADS = {CHAT: _Upload(4, math.inf), SPEECH: _Upload(2, 64 * 2**10)}


class Place:
    """A request's place in the queue. Use it in a `with` block around the whole request."""

    def __init__(self, engine: Engine, job: Job, queue: set["Place"]) -> None:
        self.queued_at = engine.clock()
        self._engine = engine
        self._job = job
        self._ladder = engine.ladders[job]
        self._queue = queue
        self._bytes = 0
        self._spare_bytes: float | None = None

    @property
    def seconds_left(self) -> float:
        """The time until the request expires. It grows while a long call is ahead of it."""
        now = self._engine.clock()
        wait_s = self._ladder.times.useful_wait_s(self.queued_at, now)
        return self.queued_at + _WAIT_SHARE * wait_s - now

    async def take(self, size: int) -> Result | None:
        """Account for `size` more bytes of the request. Returns a hold if there is no room.

        Waiting requests are kept in memory, and must never take the memory that a model needs.
        """
        engine = self._engine
        limits = engine.task.limits
        self._bytes += size
        credit_s = size / _UPLOADS[self._job].free_bytes_per_s
        self.queued_at = min(self.queued_at + credit_s, engine.clock())
        queued_bytes = sum(place._bytes for place in self._queue if place._job is self._job)
        largest = limits.max_audio_bytes if self._job is SPEECH else limits.max_file_bytes
        if queued_bytes > self._bytes and queued_bytes > 2 * largest:
            return engine.account(self._ladder.hold(HoldCode.QUEUE_FULL))
        needed = sum(each._bytes * _UPLOADS[each._job].copies_while_parsing for each in self._queue)
        if needed > _NEGLIGIBLE_BYTES:
            if self._spare_bytes is None:
                self._spare_bytes = await asyncio.to_thread(self._read_spare_bytes)
            if needed > self._spare_bytes:
                why = "there is too little free memory to receive it"
                return engine.account(self._ladder.hold(HoldCode.MEMORY, why))
        return None

    def expire(self) -> Result:
        """The hold for a request whose `seconds_left` ran out."""
        return self._engine.account(self._ladder.hold(GateReason.QUEUE_EXPIRED))

    def __enter__(self) -> Self:
        self._queue.add(self)
        return self

    def __exit__(self, *_: object) -> None:
        self._queue.discard(self)

    def _read_spare_bytes(self) -> float:
        """The free memory, minus what the most demanding job needs for its next call."""
        reading = self._engine.device.read()
        if reading is None or reading.available_bytes is None:
            return math.inf  # With no reading, the request will be held anyway.
        ladders = list(self._engine.ladders.values())
        floors = [mode for ladder in ladders if (mode := ladder.floor_mode)]
        return reading.available_bytes - max((m.record.call_need_bytes for m in floors), default=0)
