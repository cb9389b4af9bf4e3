"""Live input: a bounded queue that stamps frames on arrival, and gives the freshest first."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain, repeat
from typing import Self

from msgspec import Struct

from thermogate.contracts.checks import check_whole
from thermogate.contracts.rasters import copy_source
from thermogate.device.clock import boot_clock
from thermogate.media.images import ImageSource, source_name

_NAMES_KEPT = 100_000


class Frame(Struct, frozen=True):
    image: ImageSource
    name: str | None
    arrived_at: float

    def __repr__(self) -> str:
        return "Frame()"


class Frames:
    """Put frames in from any thread, and give this to `Engine.run_live`."""

    def __init__(self, capacity: int = 16, *, clock: Callable[[], float] = boot_clock) -> None:
        """`clock` must be the engine's."""
        check_whole("capacity", capacity, 1, 10_000)
        self._capacity = capacity
        self._clock = clock
        self._changed = threading.Condition()
        self._waiting: deque[Frame] = deque()
        self._pushed_out: deque[str | None] = deque()
        self._pushed_out_nameless = 0
        self._closed = False

    def put(self, image: ImageSource, name: str | None = None) -> bool:
        """Never blocks: when the queue is full, its oldest frame expires. False once closed.

        Pixels are copied, so the caller may reuse its buffer at once.
        """
        image = copy_source(image)
        with self._changed:
            if self._closed:
                return False
            if len(self._waiting) == self._capacity:
                self._expire_oldest()
            self._waiting.append(Frame(image, name or source_name(image), self._clock()))
            self._changed.notify_all()
        return True

    def close(self) -> None:
        """Take no more frames. Those that are waiting still get their results."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def wait(self, *, block: bool = True) -> bool:
        """Block until a frame needs a result. Returns false once closed and empty."""
        with self._changed:
            self._changed.wait_for(lambda: self._has_any() or self._closed or not block)
            return self._has_any() or not self._closed

    def take_expired(self, max_age_s: float) -> Iterator[str | None]:
        """The names of the frames that are older than this, or were pushed out."""
        with self._changed:
            now = self._clock()
            while self._waiting and now - self._waiting[0].arrived_at > max_age_s:
                self._expire_oldest()
            expired = chain(self._pushed_out, repeat(None, self._pushed_out_nameless))
            self._pushed_out = deque()
            self._pushed_out_nameless = 0
        return expired

    def take_freshest(self, max_age_s: float) -> Frame | None:
        with self._changed:
            if self._waiting and self._clock() - self._waiting[-1].arrived_at <= max_age_s:
                return self._waiting.pop()
        return None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _has_any(self) -> bool:
        return bool(self._waiting or self._pushed_out)

    def _expire_oldest(self) -> None:
        """Free its pixels, and keep its name unless `_NAMES_KEPT` are waiting for results."""
        name = self._waiting.popleft().name
        if len(self._pushed_out) < _NAMES_KEPT:
            self._pushed_out.append(name)
        else:
            self._pushed_out_nameless += 1
