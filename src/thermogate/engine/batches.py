"""Running many inputs on one engine. A batch waits for the engine, and live frames don't."""

import contextlib
import io
import itertools
import math
import os
import time
from collections.abc import Container, Generator, Iterable, Iterator, Sequence
from typing import IO, TYPE_CHECKING, Any, Self, cast

from msgspec.structs import replace
from PIL import Image

from thermogate.admission.decide import POLL_S
from thermogate.contracts.chat import ChatRequest
from thermogate.contracts.checks import check_finite
from thermogate.contracts.errors import ContractError, InvalidInputError
from thermogate.contracts.rasters import check_source
from thermogate.contracts.reasons import GateReason
from thermogate.engine.chat import Question, ask_about
from thermogate.engine.result import INVALID_INPUT, Result, refusal
from thermogate.jobs import CHAT
from thermogate.media.frames import Frames
from thermogate.media.images import SEVERAL_PARTS, ImageSource, source_name
from thermogate.media.kinds import Kind, kind_of
from thermogate.media.parts import WHOLE_INPUT, Input, Part, PartReader, Place, input_name
from thermogate.media.streams import StreamInput

if TYPE_CHECKING:
    from thermogate.engine.engine import Engine

BatchInput = ImageSource | IO[bytes]
"""An image, a document or a video. An open binary stream may hold any of them."""

MIN_EVERY_S = 0.001
MAX_EVERY_S = 86_400


class Batch:
    """Gives a result for each image, page and frame. After a `stopped` result, nothing more runs.

    Use it in a `with` block.
    """

    def __init__(self, engine: "Engine", prompt: Question, every_s: float = 1) -> None:
        self._engine = engine
        self._prompt = prompt
        self._reader = _open_reader(engine, every_s)
        self.stop: Result | None = None
        """The hold that all later inputs get."""

    def run(
        self, source: Input, done: Container[Place] = (), queued_at: float | None = None
    ) -> Iterator[Result]:
        """The results of one input's parts, except for those that are `done`."""
        with contextlib.closing(self._split(source)) as parts:
            for part in parts:
                if part.place in done:
                    continue
                if self.stop:
                    result = self._engine.account(self.stop)
                else:
                    result = _run_part(self._engine, part, self._prompt, queued_at)
                    self.stop = _hold_for_the_rest(result)
                yield _label(result, source, part)
                if self.stop and part.time_ms is not None:  # A video may never end.
                    return
                queued_at = None  # Only a document's first page can be too late to start.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._reader.close()

    def _split(self, source: Input) -> Generator[Part, None, None]:
        if not isinstance(source, StreamInput):
            yield from self._reader.parts(source)
            return
        self._engine.live_frames.append(source)  # So that closing the engine ends a wait for it.
        try:
            if not self.stop:  # Load the model first, so that no frame ages meanwhile.
                hold = next(self._engine.get_ready(within_s=POLL_S), None)
                self.stop = _hold_for_the_rest(hold)
            yield from self._reader.parts(source)
        finally:
            self._engine.live_frames.remove(source)


def run_batch(
    engine: "Engine", images: Iterable[BatchInput], prompt: Question, every_s: float
) -> Iterator[Result]:
    is_one_array = len(getattr(images, "shape", ())) == 3
    if is_one_array or isinstance(images, str | bytes | os.PathLike | Image.Image | io.IOBase):
        raise ContractError("images must be several paths, not one: put it in a list")
    check_finite("every_s", every_s)
    if not MIN_EVERY_S <= every_s <= MAX_EVERY_S:
        raise ContractError(f"every_s must be from {MIN_EVERY_S} to {MAX_EVERY_S:,}")
    with Batch(engine, prompt, every_s) as batch:
        for image in images:
            yield from batch.run(_as_input(image))


def run_live(
    engine: "Engine", frames: Frames, prompt: Question, every_s: float = 1
) -> Iterator[Result]:
    engine.expect_endless_work()
    ladder = engine.ladders[CHAT]
    hold = None
    with contextlib.ExitStack() as stack:
        batch = stack.enter_context(Batch(engine, prompt, every_s))
        engine.live_frames.append(frames)
        stack.callback(engine.live_frames.remove, frames)
        while frames.wait(block=hold is None):
            # Get ready before choosing a frame, so that it doesn't age during a wait or a load.
            hold = next(engine.get_ready(within_s=POLL_S), None)
            batch.stop = _hold_for_the_rest(hold)
            if not hold and (frame := frames.take_freshest(_max_frame_age_s(engine))):
                for result in batch.run(frame.image, queued_at=frame.arrived_at):
                    yield replace(result, input=frame.name)
            for name in frames.take_expired(_max_frame_age_s(engine)):
                yield engine.account(ladder.hold(GateReason.QUEUE_EXPIRED), name)
            if batch.stop:
                frames.close()
                for name in frames.take_expired(-math.inf):
                    yield engine.account(batch.stop, name)


def run_one(
    engine: "Engine", image: ImageSource, prompt: Question, queued_at: float | None
) -> Result:
    """Run an image, or a document of one page. Refuse any other, so that no page goes unread."""
    kind = kind_of(image)
    if kind is Kind.IMAGE:
        return engine.attend(image, prompt, queued_at)
    if kind is not Kind.VIDEO:
        with contextlib.closing(_open_reader(engine)) as reader:
            first, *others = itertools.islice(reader.parts(image), 2)
            if not others:
                return _label(_run_part(engine, first, prompt, queued_at), image, first)
    return engine.account(Result(reason=INVALID_INPUT, detail=SEVERAL_PARTS), source_name(image))


def run_together(
    engine: "Engine", inputs: Sequence[Input], request: ChatRequest, every_s: float
) -> Result:
    """Ask one question about all of the images, pages and frames."""
    name = ", ".join(input_name(source) or "" for source in inputs)
    max_images = engine.task.limits.max_images
    images: list[ImageSource] = []
    try:
        with contextlib.closing(_open_reader(engine, every_s)) as reader:
            for part in itertools.chain.from_iterable(map(reader.parts, inputs)):
                # The engine counts plain images. Pages and frames are counted before decoding.
                if len(images) >= max_images and part.place != WHOLE_INPUT:
                    raise InvalidInputError(
                        f"it has over {max_images:,} images, pages and frames (limits.max_images)"
                    )
                images.append(_load_numbered(part, len(images) + 1))
    except InvalidInputError as error:
        return engine.account(refusal(error), name)
    return replace(engine.chat(ask_about(engine.task, images, request)), input=name)


def hold_parts(
    reader: PartReader, source: Input, done: Container[Place], hold: Result
) -> Iterator[Result]:
    """The results that a stopped `Batch` would give, for when no engine could be opened."""
    for part in reader.parts(source):
        if part.place not in done:
            yield _label(hold, source, part)
            if part.time_ms is not None:
                return


def _open_reader(engine: "Engine", every_s: float = 1) -> PartReader:
    # A function's coordinates must refer to the user's own pixels.
    has_function = any(mode.offer.is_function for mode in engine.ladders[CHAT].modes)
    return PartReader(engine.task.limits, every_s, keep_size=has_function)


def _run_part(engine: "Engine", part: Part, prompt: Question, queued_at: float | None) -> Result:
    if part.is_stale:
        return engine.account(engine.ladders[CHAT].hold(GateReason.QUEUE_EXPIRED))
    if part.arrived_at is not None:
        engine.expect_endless_work()
        waited_s = time.monotonic() - part.arrived_at
        queued_at = engine.clock() - waited_s
    try:
        image = part.load()
    except InvalidInputError as error:
        return engine.account(refusal(error))
    return engine.attend(image, prompt, queued_at)


def _label(result: Result, source: Input, part: Part) -> Result:
    return replace(result, input=input_name(source), page=part.page, time_ms=part.time_ms)


def _load_numbered(part: Part, number: int) -> ImageSource:
    try:
        return part.load()
    except InvalidInputError as error:
        raise InvalidInputError(f"image {number}: {error}") from None


def _as_input(image: Any) -> Input:
    if isinstance(image, io.TextIOBase):
        raise ContractError("a stream must be binary, such as sys.stdin.buffer")
    if isinstance(image, io.IOBase):
        return StreamInput(cast(IO[bytes], image))
    check_source(image)
    return cast(Input, image)


def _max_frame_age_s(engine: "Engine") -> float:
    ladder = engine.ladders[CHAT]
    now = engine.clock()
    return ladder.times.useful_wait_s(now - ladder.budget.max_queue_ms / 1000, now)


def _hold_for_the_rest(result: Result | None) -> Result | None:
    """The hold for the inputs that come after this result, if it is `stopped`."""
    if result is None or not result.stopped:
        return None
    return replace(result, mode=None, latency_ms=None, paused_ms=None, predicted_ms=None)
