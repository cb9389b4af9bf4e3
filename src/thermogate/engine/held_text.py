"""Holds a transcript's phrases until the screener has checked them."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from thermogate.contracts.errors import BufferClosedError, ScreeningError
from thermogate.contracts.reasons import GateReason
from thermogate.contracts.screening import ScreenResult
from thermogate.contracts.speech import Word
from thermogate.engine.ladder import Ladder
from thermogate.engine.passage import Passage, gap_for
from thermogate.engine.screening import GatedScreener
from thermogate.jobs.screen import MAX_HOLD_MS, MAX_SCREENED_CHARS
from thermogate.privacy.buffer import ReleasedSegment, WithholdingBuffer
from thermogate.privacy.spans import REDACTED, UNRESOLVED

if TYPE_CHECKING:
    from thermogate.media.audio import Window

_LONG_SILENCE_MS = 4000

_Ending = Callable[[WithholdingBuffer], None]
"""A buffer method that says what follows the text: `pause`, `mark_gap` or `end_utterance`."""


class HeldText:
    """One stream's unscreened phrases. If screening fails, they are dropped and become a gap."""

    def __init__(self, screening: Ladder[ScreenResult], clock: Callable[[], float]) -> None:
        self._screening = screening
        self._clock = clock
        self._held: deque[Passage] = deque()
        self._speech_end_ms = 0
        self._screener = GatedScreener(screening, lambda: self._buffer.oldest_at)
        self._buffer: WithholdingBuffer = WithholdingBuffer(
            self._screener,
            screen_artifact_digest=self._screener.digest,
            max_hold_ms=MAX_HOLD_MS,
            max_screen_ms=MAX_HOLD_MS,  # The gate enforces the screening call's own timeout.
            max_chars=MAX_SCREENED_CHARS - 1000,
            clock=clock,
        )

    def screen_hint(self, hint: str) -> Passage | None:
        """Screen the prompt, so that the screener recognises its names when they are spoken.

        Returns a gap if screening fails. The prompt is not kept as context for the speech, because
        a client could word it to mislead the screener.
        """
        said = Passage(start_ms=0, end_ms=0, reason=GateReason.READY, text=hint)
        outcome = self.release(WithholdingBuffer.end_utterance, [said])
        self._buffer = self._buffer.successor()
        return next((each for each in outcome if each.text is None), None)

    def add(self, passages: list[Passage], window: "Window") -> Iterator[Passage]:
        """Add one window's passages, and yield those that can now be released."""
        if not self._buffer.tick():  # Turn expired text into a gap first, to save the new text.
            yield from self.release()
        phrases: list[Passage] = []
        for passage in passages:
            if passage.text is None:
                yield from self.release(WithholdingBuffer.mark_gap, phrases)
                yield passage
                phrases = []
            else:
                phrases.append(passage)
                self._speech_end_ms = max(self._speech_end_ms, passage.end_ms or 0)
        yield from self.release(self._ending(window), phrases)

    def _ending(self, window: "Window") -> _Ending | None:
        """Decide whether to stop waiting for more context after this window.

        Text is held as long as possible, since the next words may complete an identifier.
        """
        oldest_at = self._buffer.oldest_at
        waited_ms = 0 if oldest_at is None else (self._clock() - oldest_at) * 1000
        if waited_ms > MAX_HOLD_MS / 2:
            return WithholdingBuffer.mark_gap
        is_urgent = window.arrived_at is not None or waited_ms > MAX_HOLD_MS / 4
        is_silent = window.end_ms - self._speech_end_ms >= _LONG_SILENCE_MS
        return WithholdingBuffer.pause if is_urgent and is_silent else None

    def release(
        self, ending: _Ending | None = None, phrases: Sequence[Passage] = ()
    ) -> list[Passage]:
        """Add these phrases, apply `ending`, and return the passages that the buffer releases."""
        buffer = self._buffer
        self._held += phrases
        try:
            for phrase in phrases:
                buffer.finalize(buffer.append(f" {phrase.text}"))
            if ending:
                ending(buffer)
            released = buffer.release_ready()
            if ending not in (None, WithholdingBuffer.pause) and buffer.oldest_at is not None:
                raise ScreeningError(UNRESOLVED)
        except ScreeningError as error:
            return [self._discard(error)]
        passages = [_as_screened(self._held.popleft(), each) for each in released]
        return [passage for passage in passages if passage.text]

    def _discard(self, error: ScreeningError) -> Passage:
        """Drop the held text, start a new buffer, and return a gap in place of the text."""
        hold = self._screener.hold_for(error)
        if isinstance(error, BufferClosedError):
            hold = self._screening.hold(GateReason.QUEUE_EXPIRED, str(error))
        gap = gap_for(self._held[0].start_ms, self._speech_end_ms, hold)
        self._buffer = self._buffer.successor("".join(f" {each.text}" for each in self._held))
        self._buffer.mark_gap()
        self._held.clear()
        return gap


def _as_screened(passage: Passage, segment: ReleasedSegment) -> Passage:
    """Apply a segment's redactions to its passage, and to the passage's timed words.

    Each word is sliced from the redacted text, so it can't contain anything that was redacted.
    """
    source = f" {passage.text}"
    end = 0
    words: list[Word] = []
    removed: list[Word] = []
    for word in passage.words:
        start = source.index(word.text, end)
        end = start + len(word.text)
        text = segment.text[segment.output_offset(start) : segment.output_offset(end)].strip()
        if text:
            first = removed[0] if removed and REDACTED in text else word
            words.append(Word(first.start_ms, word.end_ms, text))
            removed.clear()
        else:
            removed.append(word)
    return replace(passage, text=segment.text.strip(), words=tuple(words))
