"""Holds a speech recogniser's text until a screener has checked it.

Segments are joined with no separator, so a boundary may fall anywhere, even inside a word. Only
final segments are screened. A segment is released once enough final text follows it to give the
screener context, or once the caller ends the utterance.
"""

import copy
import time
from collections import deque
from collections.abc import Callable
from itertools import accumulate, takewhile
from typing import Self

from msgspec import Struct, field

from thermogate.contracts.calls import Private
from thermogate.contracts.checks import check_digest, check_whole, is_finite, utf8_size
from thermogate.contracts.errors import BufferClosedError, ContractError, ScreeningError
from thermogate.contracts.runtime import is_local_adapter
from thermogate.contracts.screening import Screener, ScreenRequest
from thermogate.privacy.edges import (
    partial_identifier_after,
    partial_identifier_before,
    releasable_until,
)
from thermogate.privacy.spans import REDACTED, TextRange, ask_screener, merge, ranges_of, redact

_LEFT_CONTEXT_CHARS = 500


class ReleasedSegment(Private, frozen=True):
    """A segment that has been screened, with its identifiers redacted."""

    segment_id: int
    revision: int
    text: str
    spans: tuple[TextRange, ...]
    """The redacted ranges, as offsets into the segment's original text."""
    continues: bool = False
    """Whether its first span continues the previous segment's last one, and so has no marker."""

    def output_offset(self, source_offset: int) -> int:
        """Convert an offset in the original text to one in `text`.

        An offset inside a redacted span maps to the start of its marker.
        """
        shift = 0
        for start, end in self.spans:
            if source_offset < end:
                return min(source_offset, start) + shift
            shift -= end - start
            has_marker = start > 0 or not self.continues
            if has_marker:
                shift += len(REDACTED)
        return source_offset + shift


class _Segment(Struct):
    segment_id: int
    text: str
    added_at: float
    revision: int = 0
    is_final: bool = False
    follows_gap: bool = False
    precedes_gap: bool = False
    precedes_pause: bool = False
    ends_utterance: bool = False
    marks: list[TextRange] = field(default_factory=list)
    """The ranges of `text` to redact."""

    def __repr__(self) -> str:
        return f"_Segment({self.segment_id})"


class WithholdingBuffer:
    """Holds one stream's text until it has been screened. It is not thread-safe."""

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
        """`screen_artifact_digest` pins the screener: `vlm_adapter_digest(screener.metadata)`."""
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
        self._screener = screener
        self._context_words = context_words
        self._max_hold_s = max_hold_ms / 1000
        self._max_screen_s = max_screen_ms / 1000
        self._max_segments = max_segments
        self._max_chars = max_chars
        self._clock = clock
        self._memory: tuple[str, ...] = ()
        self._open("")

    def _open(self, context: str) -> None:
        self.closed_because: str | None = None
        self._segments: deque[_Segment] = deque()
        self._next_id = 0
        self._chars = 0
        self._left_context = _tail(context)
        self._ended_in_a_span = False
        self._in_a_gap = False

    @property
    def oldest_at(self) -> float | None:
        """When the oldest text still held was added. Pass it to the gate as `queued_at`."""
        return self._segments[0].added_at if self._segments else None

    def append(self, text: str) -> int:
        """Add a provisional segment, at revision 0. Returns its id."""
        utf8_size("text", text)
        self._require_open()
        self._segments.append(
            _Segment(self._next_id, text, self._clock(), follows_gap=self._in_a_gap)
        )
        self._in_a_gap = False
        self._next_id += 1
        self._add_to_size(len(text))
        return self._next_id - 1

    def edit(self, segment_id: int, text: str, *, revision: int) -> int:
        """Replace a provisional segment that is still at `revision`. Returns its new revision."""
        utf8_size("text", text)
        segment = self._get_provisional(segment_id, revision)
        growth = len(text) - len(segment.text)
        segment.text = text
        segment.revision += 1
        self._add_to_size(growth)
        return segment.revision

    def finalize(self, segment_id: int, *, revision: int | None = None) -> None:
        """Mark a provisional segment as final. It can then be screened, and no longer edited."""
        self._get_provisional(segment_id, revision).is_final = True

    def end_utterance(self) -> None:
        """Say that no more context is coming, so every segment can be released once it is final."""
        self._require_open()
        if self._segments:
            self._segments[-1].ends_utterance = True

    def pause(self) -> None:
        """Mark a silence. Text before it can be released, unless it could start an identifier."""
        self._require_open()
        if self._segments:
            self._segments[-1].precedes_pause = True

    def mark_gap(self) -> None:
        """Mark lost speech, and end the utterance. Partial identifiers beside it are redacted."""
        self.end_utterance()
        self._in_a_gap = True
        if self._segments:
            self._segments[-1].precedes_gap = True

    def successor(self, context: str = "") -> Self:
        """Close this buffer, and return a new one for the same stream with the same settings.

        The screener sees `context` as the preceding text. The context is never released.
        """
        utf8_size("context", context)
        self.close()
        fresh = copy.copy(self)
        fresh._open(context)
        return fresh

    def release_ready(self) -> tuple[ReleasedSegment, ...]:
        """Screen and return the segments that can be released, which is often none.

        Raises `ScreeningError` if the screener fails.
        """
        self._require_open()
        segments = self._final_segments()
        count = self._releasable_count(segments)
        if count == 0:
            return ()
        text = self._left_context + "".join(each.text for each in segments)
        held_from = len(text) - sum(len(each.text) for each in segments[count:])
        request = ScreenRequest(text, self._memory, held_from if held_from < len(text) else None)
        started_at = self._clock()
        result = ask_screener(self._screener, request, self.screen_artifact_digest)
        if self._clock() - started_at > self._max_screen_s:
            raise ScreeningError("the screener took longer than max_screen_ms")
        self._require_open()
        if (
            self._final_segments() != segments
        ):  # The buffer was changed from inside the screener's call.
            raise ScreeningError("the screener answered for other text")
        self._mark(segments, merge(ranges_of(result) + self._ranges_beside_gaps(text, segments)))
        self._memory = result.memory
        if result.unresolved:
            return ()
        return tuple(self._release(self._segments.popleft()) for _ in range(count))

    def tick(self) -> bool:
        """Close the buffer if it has held text past `max_hold_ms`. Returns whether it is open."""
        oldest_at = self.oldest_at
        if oldest_at is not None and not 0 <= self._clock() - oldest_at <= self._max_hold_s:
            self.close("text was held past its deadline")
        return self.closed_because is None

    def close(self, because: str = "it was closed") -> None:
        """Close the buffer, and discard the text that it holds."""
        self.closed_because = self.closed_because or because
        self._segments.clear()
        self._left_context = ""

    def _require_open(self) -> None:
        if not self.tick():
            raise BufferClosedError(f"the buffer can't be used, because {self.closed_because}")

    def _add_to_size(self, chars: int) -> None:
        self._chars += chars
        if self._chars > self._max_chars or len(self._segments) > self._max_segments:
            self.close("it held more than its size limits allow")
            self._require_open()

    def _get_provisional(self, segment_id: int, revision: int | None) -> _Segment:
        self._require_open()
        check_whole("segment_id", segment_id, 0, self._next_id - 1)
        index = segment_id - (self._next_id - len(self._segments))
        if index < 0 or self._segments[index].is_final:
            raise ContractError("segment_id must name a provisional segment, but this one is final")
        if revision not in (None, self._segments[index].revision):
            raise ContractError("revision is stale: the segment has been edited since")
        return self._segments[index]

    def _final_segments(self) -> list[_Segment]:
        """The segments before the first provisional one."""
        return list(takewhile(lambda segment: segment.is_final, self._segments))

    def _releasable_count(self, segments: list[_Segment]) -> int:
        """How many of the leading segments have enough context after them to be released."""
        text = "".join(segment.text for segment in segments)
        ends = list(accumulate(len(segment.text) for segment in segments))
        safe_until = releasable_until(text, self._context_words)
        pauses = [end for end, each in zip(ends, segments, strict=True) if each.precedes_pause]
        if pauses:
            partial = partial_identifier_before(text, pauses[-1])
            safe_until = max(safe_until, partial[0][0] if partial else pauses[-1])
        count = 0
        for index, segment in enumerate(segments):
            if 0 < ends[index] <= safe_until or segment.ends_utterance:
                count = index + 1
        return count

    def _ranges_beside_gaps(self, text: str, segments: list[_Segment]) -> list[TextRange]:
        """The ranges on either side of each gap that could be part of an identifier."""
        found = []
        offset = len(self._left_context)
        for segment in segments:
            if segment.follows_gap:
                found += partial_identifier_after(text, offset)
            offset += len(segment.text)
            if segment.precedes_gap:
                found += partial_identifier_before(text, offset)
        return found

    def _mark(self, segments: list[_Segment], ranges: list[TextRange]) -> None:
        """Add ranges of the screened text to the marks of the segments that they overlap.

        A mark is never removed, even if a later screening with more context doesn't find it.
        """
        offset = len(self._left_context)
        pending = deque(ranges)
        for segment in segments:
            end = offset + len(segment.text)
            while pending and pending[0][1] <= offset:
                pending.popleft()
            clipped = []
            for low, high in pending:
                if low >= end:
                    break
                clipped.append((max(low, offset) - offset, min(high, end) - offset))
            segment.marks = merge(segment.marks + clipped) if segment.text else []
            offset = end

    def _release(self, segment: _Segment) -> ReleasedSegment:
        source = segment.text
        marks = segment.marks
        continues = self._ended_in_a_span and bool(marks) and marks[0][0] == 0
        text = redact(source, marks).removeprefix(REDACTED if continues else "")
        if source:
            self._ended_in_a_span = bool(marks) and marks[-1][1] == len(source)
        self._chars -= len(source)
        self._left_context = _tail(self._left_context + source)
        return ReleasedSegment(segment.segment_id, segment.revision, text, tuple(marks), continues)


def _tail(text: str) -> str:
    """The end of a text, cut at a word boundary, to use as context for what follows."""
    if len(text) <= _LEFT_CONTEXT_CHARS:
        return text
    return text[-_LEFT_CONTEXT_CHARS:].split(" ", 1)[-1]
