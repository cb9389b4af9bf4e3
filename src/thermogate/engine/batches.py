"""Many inputs through one engine: a batch, which waits for it, or live frames, which don't."""

import math
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from msgspec.structs import replace

from thermogate.admission.decide import POLL_S
from thermogate.contracts.errors import ContractError
from thermogate.contracts.reasons import GateReason
from thermogate.engine.chat import Question
from thermogate.engine.result import Result
from thermogate.jobs import CHAT
from thermogate.media.frames import Frames
from thermogate.media.images import ImageSource, source_name

if TYPE_CHECKING:
    from thermogate.engine.engine import Engine


def run_batch(
    engine: "Engine", images: Iterable[ImageSource], prompt: Question, every_s: float
) -> Iterator[Result]:
    if isinstance(images, str | bytes):
        raise ContractError("images must be several paths, not one")
    stop = None
    for image in images:
        if stop:
            yield engine.account(stop, source_name(image))
        else:
            result = engine.run(image, prompt)
            stop = _hold_for_the_rest(result)
            yield result


def run_live(engine: "Engine", frames: Frames, prompt: Question) -> Iterator[Result]:
    engine.expect_endless_work()
    ladder = engine.ladders[CHAT]
    hold = None
    engine.live_frames.append(frames)
    try:
        while frames.wait(block=hold is None):
            # Get ready first and choose after, so that no frame ages through a wait or a load.
            hold = next(engine.get_ready(within_s=POLL_S), None)
            stop = _hold_for_the_rest(hold)
            if not hold and (frame := frames.take_freshest(_max_frame_age_s(engine))):
                result = engine.run(frame.image, prompt, queued_at=frame.arrived_at)
                yield replace(result, input=frame.name)
                stop = _hold_for_the_rest(result)
            for name in frames.take_expired(_max_frame_age_s(engine)):
                yield engine.account(ladder.hold(GateReason.QUEUE_EXPIRED), name)
            if stop:
                frames.close()
                for name in frames.take_expired(-math.inf):
                    yield engine.account(stop, name)
    finally:
        engine.live_frames.remove(frames)


def _max_frame_age_s(engine: "Engine") -> float:
    ladder = engine.ladders[CHAT]
    now = engine.clock()
    return ladder.times.useful_wait_s(now - ladder.budget.max_queue_ms / 1000, now)


def _hold_for_the_rest(result: Result | None) -> Result | None:
    """The hold that inputs share when they come after a `stopped` result, and so never run."""
    if result is None or not result.stopped:
        return None
    return replace(result, mode=None, latency_ms=None, paused_ms=None, predicted_ms=None)
