"""Redacts text in the calling process, with no gate, worker or sensor."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate

from thermogate.contracts.errors import ContractError, ScreeningError
from thermogate.contracts.events import Observer, log_event
from thermogate.contracts.screening import Screener
from thermogate.jobs import SCREEN
from thermogate.modes.selection import Selector
from thermogate.privacy.buffer import ReleasedSegment, WithholdingBuffer
from thermogate.privacy.spans import UNRESOLVED, TextRange, find_identifiers, merge, redact
from thermogate.task import TaskSource, as_task

MAX_TEXT_CHARS = 4_000_000
_DAY_MS = 86_400_000  # In effect no timeout: stored text doesn't go stale as live speech does.
_BACK_OFF_ABOVE_CHUNKS = 500

Progress = Callable[[int], None]
"""A callback that receives the number of characters screened so far."""


def _ignore(characters: int) -> None:
    pass


class Redactor:
    """Redacts identifiers with the task's screener, or else with the best one installed."""

    def __init__(self, task: TaskSource = None, *, observer: Observer = log_event) -> None:
        [mode] = Selector(as_task(task), observer).runnable(SCREEN)
        self.screener: Screener = mode.plugin.ask(mode.offer.load)
        self.digest = mode.adapter_digest

    def redact(self, text: str) -> str:
        return redact(text, self.find(text))

    def find(self, text: str, *, on_progress: Progress = _ignore) -> list[TextRange]:
        """The `(start, end)` ranges to redact. Raises `ScreeningError` if in doubt."""
        _check_size(len(text))
        with _reporting_progress(self.screener, on_progress):
            return find_identifiers(self.screener, text, self.digest)

    def find_in_stream(
        self, chunks: Sequence[str], *, on_progress: Progress = _ignore
    ) -> list[TextRange]:
        """Like `find`, but feeds the text through a withholding buffer, one chunk at a time."""
        starts = [0, *accumulate(map(len, chunks))]
        _check_size(starts[-1])
        buffer = WithholdingBuffer(
            self.screener,
            screen_artifact_digest=self.digest,
            max_chars=MAX_TEXT_CHARS,
            max_segments=1_000_000,
            max_hold_ms=_DAY_MS,
            max_screen_ms=_DAY_MS,
        )
        released: list[ReleasedSegment] = []
        next_try = 0
        for number, chunk in enumerate(chunks, start=1):
            buffer.finalize(buffer.append(chunk))
            if number == len(chunks):
                buffer.end_utterance()
            elif number < next_try:
                continue
            released += buffer.release_ready()
            # Each attempt reads all the held text, so make fewer during a very long run of numbers.
            held = number - len(released)
            next_try = number + (held // 4 if held > _BACK_OFF_ABOVE_CHUNKS else 0)
            on_progress(starts[len(released)])
        if len(released) < len(chunks):
            raise ScreeningError(UNRESOLVED)
        return merge(
            (starts[each.segment_id] + start, starts[each.segment_id] + end)
            for each in released
            for start, end in each.spans
        )


@contextlib.contextmanager
def _reporting_progress(screener: Screener, on_progress: Progress) -> Iterator[None]:
    """Install a progress callback, if the screener supports one by having `on_progress`."""
    if not hasattr(screener, "on_progress"):
        yield
        return
    screener.on_progress = on_progress
    try:
        yield
    finally:
        screener.on_progress = _ignore


def _check_size(chars: int) -> None:
    if chars > MAX_TEXT_CHARS:
        raise ContractError(f"text must be at most {MAX_TEXT_CHARS:,} characters")
