"""Holds a recogniser's text until a screener has cleared it.

Segments are joined with nothing between, so a cut may fall anywhere, even inside a word. Only
final text is screened. A segment leaves once enough final text follows it for the screener to have
judged it in context, or once the host ends the utterance.
"""

import re
import time
from collections import deque
from collections.abc import Callable
from itertools import takewhile

from msgspec import Struct, field

from thermogate.contracts.calls import Private
from thermogate.contracts.checks import check_digest, check_whole, is_finite, utf8_size
from thermogate.contracts.errors import BufferClosedError, ContractError, ScreeningError
from thermogate.contracts.runtime import is_local_adapter
from thermogate.contracts.screening import Screener, ScreenRequest
from thermogate.privacy.spans import REDACTED, Stretch, ask_screener, merge, redact, stretches_of

_WORD = re.compile(r"[^\W_]+")
# Digits, number words and spelt letters: an identifier made of these can be of any length.
_IN_A_RUN = re.compile(
    r"\w*\d\w*|\w|oh|zero|nought|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve"
    r"|\w+teen|(twen|thir|for|fif|six|seven|eigh|nine)ty|hundred|thousand|double|triple|dash|dot",
    re.IGNORECASE,
)
_LEFT_CONTEXT_CHARS = 500


class ReleasedSegment(Private, frozen=True):
    segment_id: int
    revision: int
    text: str
    spans: tuple[Stretch, ...]
    """What was redacted, as offsets into the segment's source."""
    continues: bool = False
    """Its first span goes on from the segment before, whose marker stands for both."""

    def output_offset(self, source_offset: int) -> int:
        """Where a source offset falls in `text`. One inside a span falls at its marker's start."""
        shift = 0
        for start, end in self.spans:
            if source_offset < end:
                return min(source_offset, start) + shift
            shift += len(REDACTED) * (start > 0 or not self.continues) - (end - start)
        return source_offset + shift


class _Segment(Struct):
    segment_id: int
    text: str
    added_at: float
    revision: int = 0
    is_final: bool = False
    ends_utterance: bool = False
    marks: list[Stretch] = field(default_factory=list)

    def __repr__(self) -> str:
        return f"_Segment({self.segment_id})"


class WithholdingBuffer:
    """One stream's text. Use it from one thread at a time."""

    def __init__(
        self,
        screener: Screener,
        *,
        screen_artifact_digest: str,
        context_words: int = 48,
        max_hold_ms: float = 600_000,
        max_screen_ms: float = 60_000,
        max_segments: int = 4096,
        max_chars: int = 2**20,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """`screen_artifact_digest` pins the screener: it is `vlm_adapter_digest(its metadata)`."""
        check_digest("screen_artifact_digest", screen_artifact_digest)
        if not is_local_adapter(screener.metadata, screen_artifact_digest):
            raise ContractError("screener must have the pinned digest, and not use the network")
        check_whole("context_words", context_words, 1, 1000)
        check_whole("max_segments", max_segments, 1, 1_000_000)
        check_whole("max_chars", max_chars, 1, 2**22 - _LEFT_CONTEXT_CHARS)
        for name, limit_ms in (("max_hold_ms", max_hold_ms), ("max_screen_ms", max_screen_ms)):
            if not is_finite(limit_ms) or limit_ms <= 0:
                raise ContractError(f"{name} must be a number above 0")
        self.screen_artifact_digest = screen_artifact_digest
        self.closed_because: str | None = None
        self._screener = screener
        self._context_words = context_words
        self._max_hold_s, self._max_screen_s = max_hold_ms / 1000, max_screen_ms / 1000
        self._max_segments, self._max_chars = max_segments, max_chars
        self._clock = clock
        self._segments: deque[_Segment] = deque()
        self._next_id = self._chars = 0
        self._left_context = ""
        self._ended_in_a_span = False

    @property
    def oldest_at(self) -> float | None:
        """When the oldest text still held was added: `queued_at`, for the gate."""
        return self._segments[0].added_at if self._segments else None

    def append(self, text: str) -> int:
        """Add a provisional segment, at revision 0. Returns its id."""
        utf8_size("text", text)
        self._require_open()
        self._segments.append(_Segment(self._next_id, text, self._clock()))
        self._next_id += 1
        self._grow(len(text))
        return self._next_id - 1

    def edit(self, segment_id: int, text: str, *, revision: int) -> int:
        """Replace a provisional segment that is still at `revision`. Returns its new revision."""
        utf8_size("text", text)
        segment = self._provisional(segment_id, revision)
        growth, segment.text = len(text) - len(segment.text), text
        segment.revision += 1
        self._grow(growth)
        return segment.revision

    def finalize(self, segment_id: int, *, revision: int | None = None) -> None:
        self._provisional(segment_id, revision).is_final = True

    def end_utterance(self) -> None:
        """No more context is coming for what is here, so it may leave once it is final."""
        self._require_open()
        if self._segments:
            self._segments[-1].ends_utterance = True

    def release_ready(self) -> tuple[ReleasedSegment, ...]:
        """The screened segments that may leave, often none. A failure raises `ScreeningError`."""
        self._require_open()
        settled = self._settled()
        if not (count := self._releasable_count(settled)):
            return ()
        request = ScreenRequest(self._left_context + "".join(each.text for each in settled))
        started_at = self._clock()
        result = ask_screener(self._screener, request, self.screen_artifact_digest)
        if self._clock() - started_at > self._max_screen_s:
            raise ScreeningError("the screener took longer than max_screen_ms")
        self._require_open()
        if self._settled() != settled:  # The buffer was changed from inside the screener's call.
            raise ScreeningError("the screener answered for other text")
        self._mark(settled, stretches_of(result))
        if result.unresolved:
            return ()
        return tuple(self._release(self._segments.popleft()) for _ in range(count))

    def tick(self) -> bool:
        """Check the deadline, and nothing else. Returns whether the buffer is still open."""
        if (oldest_at := self.oldest_at) is not None and not (
            0 <= self._clock() - oldest_at <= self._max_hold_s
        ):
            self.close("text was held past its deadline")
        return self.closed_because is None

    def close(self, because: str = "it was closed") -> None:
        """Discard what is held. It is never replayed."""
        self.closed_because = self.closed_because or because
        self._segments.clear()
        self._left_context = ""

    def _require_open(self) -> None:
        if not self.tick():
            raise BufferClosedError(f"the buffer is finished, as {self.closed_because}")

    def _grow(self, chars: int) -> None:
        self._chars += chars
        if self._chars > self._max_chars or len(self._segments) > self._max_segments:
            self.close("it held more than its size limits allow")
            self._require_open()

    def _provisional(self, segment_id: int, revision: int | None) -> _Segment:
        self._require_open()
        check_whole("segment_id", segment_id, 0, self._next_id - 1)
        index = segment_id - (self._next_id - len(self._segments))
        if index < 0 or self._segments[index].is_final:
            raise ContractError("segment_id must be a provisional segment's, and this one is final")
        if revision not in (None, self._segments[index].revision):
            raise ContractError("revision is stale")
        return self._segments[index]

    def _settled(self) -> list[_Segment]:
        return list(takewhile(lambda segment: segment.is_final, self._segments))

    def _releasable_count(self, settled: list[_Segment]) -> int:
        words = list(_WORD.finditer("".join(segment.text for segment in settled)))
        closed_words = len(words) - 1  # The last may still be growing.
        while closed_words > 0 and _IN_A_RUN.fullmatch(words[closed_words - 1][0]):
            closed_words -= 1
        first_kept = min(len(words) - self._context_words, closed_words)
        free_until = words[first_kept].start() if first_kept > 0 else 0
        count = end = 0
        for number, segment in enumerate(settled, start=1):
            end += len(segment.text)
            if 0 < end <= free_until or segment.ends_utterance:
                count = number
        return count

    def _mark(self, settled: list[_Segment], stretches: list[Stretch]) -> None:
        """Marks stay, even if a later screening with more context no longer finds them."""
        offset, pending = len(self._left_context), deque(stretches)
        for segment in settled:
            end = offset + len(segment.text)
            while pending and pending[0][1] <= offset:
                pending.popleft()
            found = takewhile(lambda stretch, end=end: stretch[0] < end, pending)  # type: ignore[misc]
            clipped = [(max(low, offset) - offset, min(high, end) - offset) for low, high in found]
            segment.marks = merge(segment.marks + clipped) if segment.text else []
            offset = end

    def _release(self, segment: _Segment) -> ReleasedSegment:
        source, marks = segment.text, segment.marks
        continues = self._ended_in_a_span and bool(marks) and marks[0][0] == 0
        text = redact(source, marks).removeprefix(REDACTED if continues else "")
        if source:
            self._ended_in_a_span = bool(marks) and marks[-1][1] == len(source)
        self._chars -= len(source)
        self._left_context += source
        if len(self._left_context) > _LEFT_CONTEXT_CHARS:  # From a word's start, not its middle.
            self._left_context = self._left_context[-_LEFT_CONTEXT_CHARS:].split(" ", 1)[-1]
        return ReleasedSegment(segment.segment_id, segment.revision, text, tuple(marks), continues)
