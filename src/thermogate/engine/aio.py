"""The engine for asyncio programs: the same engine, on a thread of its own."""

import asyncio
import functools
import threading
from collections.abc import AsyncIterator, Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self, TypeVar, Unpack

from thermogate.contracts.chat import ChatRequest
from thermogate.contracts.errors import ContractError
from thermogate.device.clock import boot_clock
from thermogate.engine.batches import BatchInput
from thermogate.engine.chat import Question
from thermogate.engine.engine import Engine, EngineOptions
from thermogate.engine.result import Result
from thermogate.media.frames import Frames
from thermogate.media.images import ImageSource
from thermogate.task import TaskSource

_T = TypeVar("_T")


class EngineThread:
    """An engine, and the one thread on which it is opened, used and closed."""

    def __init__(self, task: TaskSource, **options: Any) -> None:
        self.stop = threading.Event()
        self._make = functools.partial(Engine, task, stop=self.stop, **options)
        self._engine: Engine | None = None
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="thermogate")

    @property
    def engine(self) -> Engine:
        if self._engine is None:
            raise ContractError("the engine must be opened first, with `async with`")
        return self._engine

    def submit(self, work: Callable[[], _T]) -> Future[_T]:
        return self._thread.submit(work)

    async def call(self, work: Callable[[], _T]) -> _T:
        return await asyncio.wrap_future(self.submit(work))

    async def open(self) -> None:
        try:
            await self.call(self._open)
        except BaseException:
            await self.close()
            raise

    async def close(self) -> None:
        self.stop.set()
        if self._engine:
            self._engine.interrupt()
        await asyncio.shield(asyncio.wrap_future(self.submit(self._close)))

    def _open(self) -> None:
        self._engine = self._make()

    def _close(self) -> None:
        if self._engine:
            self._engine.close()


class AsyncEngine:
    """Use with `async with`. Calls take turns, and never block the event loop.

    Cancelling a call that hasn't started drops it. One in flight runs on, and its result is
    discarded, which costs less than loading the model again.
    """

    def __init__(self, task: TaskSource = None, **options: Unpack[EngineOptions]) -> None:
        self.clock = options.get("clock", boot_clock)
        self._thread = EngineThread(task, **options)

    @property
    def engine(self) -> Engine:
        """The plain engine, for its `modes`, `budget` and `to_json()`."""
        return self._thread.engine

    async def prepare(self) -> Result | None:
        """As `Engine.prepare`."""
        return await self._thread.call(self.engine.prepare)

    async def run(
        self, image: ImageSource, prompt: Question = None, *, queued_at: float | None = None
    ) -> Result:
        """As `Engine.run`."""
        return await self._thread.call(lambda: self.engine.run(image, prompt, queued_at=queued_at))

    async def chat(self, request: ChatRequest, *, queued_at: float | None = None) -> Result:
        """As `Engine.chat`."""
        return await self._thread.call(lambda: self.engine.chat(request, queued_at=queued_at))

    async def run_batch(
        self, images: Iterable[BatchInput], prompt: Question = None, *, every_s: float = 1
    ) -> AsyncIterator[Result]:
        """As `Engine.run_batch`."""
        results = self.engine.run_batch(images, prompt, every_s=every_s)
        while result := await self._thread.call(lambda: next(results, None)):
            yield result

    async def run_live(self, frames: Frames, prompt: Question = None) -> AsyncIterator[Result]:
        """As `Engine.run_live`. Leaving the loop early closes `frames`."""
        results = self.engine.run_live(frames, prompt)
        with frames:
            while result := await self._thread.call(lambda: next(results, None)):
                yield result

    async def close(self) -> None:
        """End the worker. Calls in flight or waiting give `closed`."""
        await self._thread.close()

    async def __aenter__(self) -> Self:
        await self._thread.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
