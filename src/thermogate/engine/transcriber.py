"""Transcribes audio one window at a time. Recognition and screening each have their own gate."""

import heapq
import math
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import IO, TYPE_CHECKING, Self, Unpack

from msgspec.structs import replace

from thermogate.contracts.checks import check_whole
from thermogate.contracts.errors import RequestRefusedError
from thermogate.contracts.reasons import GateReason, RefusalCode
from thermogate.contracts.speech import (
    BYTES_PER_MS,
    UNRECOGNISED_SPEECH,
    UNSUPPORTED_LANGUAGE,
    Phrase,
    SpeechRequest,
    Word,
)
from thermogate.engine.engine import Engine, EngineOptions
from thermogate.engine.held_text import HeldText
from thermogate.engine.passage import Passage, Transcript, gap_for
from thermogate.engine.result import INVALID_INPUT, Result
from thermogate.jobs import SCREEN, SPEECH
from thermogate.privacy.buffer import WithholdingBuffer
from thermogate.task import TaskSource

if TYPE_CHECKING:
    from thermogate.media.audio import Window

_DUPLICATE_WITHIN_MS = 300


class Transcriber:
    """Transcribes speech. Text is screened unless the task sets `screen_transcripts = false`."""

    def __init__(self, task: TaskSource = None, **options: Unpack[EngineOptions]) -> None:
        self.engine = Engine(task, jobs=[SPEECH], **options)

    def transcribe(
        self, file: str | os.PathLike[str] | bytes, *, language: str | None = None, prompt: str = ""
    ) -> Iterator[Passage]:
        """Yield the passages and gaps of an audio file, or of its bytes, in order.

        `prompt` lists words that may be said, to help the model spell them.
        """
        return chain.from_iterable(Transcription(self.engine, language, prompt).read_file(file))

    def transcribe_live(
        self,
        pcm: IO[bytes],
        *,
        rate: int = 16_000,
        channels: int = 1,
        language: str | None = None,
        prompt: str = "",
    ) -> Iterator[Passage]:
        """Like `transcribe`, for a live stream of signed 16-bit little-endian samples.

        Audio that has waited too long to be processed becomes a gap.
        """
        from thermogate.media import audio, decoding

        check_whole("rate", rate, 4000, 384_000)
        check_whole("channels", channels, 1, 64)
        self.engine.expect_endless_work()
        windows = audio.cut_at_pauses(decoding.decode_raw(pcm, rate, channels), eagerly=True)
        stamped = audio.stamp_on_arrival(windows, self.engine.clock)
        return chain.from_iterable(Transcription(self.engine, language, prompt).read(stamped))

    def prepare(self) -> Result | None:
        """Load the models now. See `Engine.prepare`."""
        return self.engine.prepare()

    def close(self) -> None:
        self.engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Transcription:
    """The transcription of one recording or stream. Other work may run between its windows.

    The constructor raises `RequestRefusedError` or `ContractError` for unsupported arguments.
    """

    def __init__(self, engine: Engine, language: str | None, prompt: str) -> None:
        task = engine.task
        self.screened = task.screen_transcripts
        self.duration_ms = 0
        self._engine = engine
        requested_language = language or task.speech_language
        if self.screened and requested_language != task.speech_language:
            why = f"language must be '{task.speech_language}', the language that is screened"
            raise RequestRefusedError(why, RefusalCode.UNSUPPORTED)
        if prompt and not all(mode.offer.takes_hint for mode in engine.ladders[SPEECH].modes):
            why = "the speech model takes no prompt, so leave it out"
            raise RequestRefusedError(why, RefusalCode.UNSUPPORTED)
        requested_language = None if requested_language == "auto" else requested_language
        # A template for each window's request, in which only the audio and the language change.
        self._request = SpeechRequest(
            bytes(BYTES_PER_MS), requested_language or "en", prompt=prompt
        )
        if not self.screened:
            self._request = replace(
                self._request, other_languages="ignore" if requested_language else "follow"
            )

    def read_file(
        self, file: str | os.PathLike[str] | bytes, max_ms: float = math.inf
    ) -> Iterator[list[Passage]]:
        from thermogate.media import audio, decoding

        return self.read(audio.cut_at_pauses(decoding.decode_file(file, max_ms)))

    def read(self, windows: Iterable["Window"]) -> Iterator[list[Passage]]:
        """Transcribe the windows, and after each one yield the passages that can be released."""
        engine = self._engine
        hint = self._request.prompt
        held = HeldText(engine.ladders[SCREEN], engine.clock) if self.screened else None
        with engine.turn:
            gap = held.screen_hint(hint) if held and hint.strip() else None
        if gap:
            yield [replace(gap, end_ms=None)]
            return
        for window in windows:
            self.duration_ms = window.end_ms
            with engine.turn:
                recognised = self._recognise(window)
                passages = []
                for passage in held.add(recognised, window) if held else recognised:
                    passages.append(replace(passage, screened=self.screened))
                    if passage.stopped:
                        break
            yield passages
            if passages and passages[-1].stopped:
                return
        with engine.turn:
            passages = held.release(WithholdingBuffer.end_utterance) if held else []
        yield passages

    def as_transcript(self, passages: list[Passage]) -> Transcript:
        """Collect passages into a transcript, whose language is the one spoken for longest."""
        spoken_ms: Counter[str] = Counter({self._request.language: 0})
        for each in passages:
            if each.language and each.end_ms:  # A gap has no language.
                spoken_ms[each.language] += each.end_ms - each.start_ms
        return Transcript(passages, self.duration_ms, spoken_ms.most_common(1)[0][0], self.screened)

    def _recognise(self, window: "Window") -> list[Passage]:
        """Recognise one window. Returns its gaps and unscreened phrases, in time order."""
        passages = [
            Passage(
                start_ms=each.start_ms, end_ms=each.end_ms, reason=INVALID_INPUT, detail=each.detail
            )
            for each in window.damage
        ]
        if window.end_ms == window.start_ms:
            return passages
        # Recognise each distinct track separately: in a mix, one voice could mask another.
        audible = [pcm for pcm in dict.fromkeys(window.tracks) if pcm.strip(b"\0")]
        for pcm in audible or window.tracks[:1]:
            recognised = self._recognise_track(window, pcm)
            recognised = [
                each for each in recognised if not any(_is_duplicate(each, old) for old in passages)
            ]
            passages = list(heapq.merge(passages, recognised, key=lambda passage: passage.start_ms))
        return passages

    def _recognise_track(self, window: "Window", pcm: bytes) -> list[Passage]:
        engine = self._engine
        request = replace(self._request, pcm=pcm)
        recognised = None
        # If the screener isn't ready, the text could not be released, so don't recognise it.
        result = engine.ladders[SCREEN].get_ready() if self.screened else None
        if result is None:
            queued_at = window.arrived_at and min(window.arrived_at, engine.clock())
            result, recognised = engine.ladders[SPEECH].run(request, queued_at)
        engine.account(result)
        if not recognised:
            # A model that refuses one window (for its language, say) would refuse all, so stop.
            result = replace(result, stopped=result.stopped or result.reason == INVALID_INPUT)
            return [gap_for(window.start_ms, window.end_ms, result)]
        if request.other_languages == "follow":
            self._request = replace(self._request, language=recognised.language)
        phrases = recognised.phrases
        if self.screened and recognised.language != request.language:
            phrases = (Phrase(0, window.end_ms - window.start_ms, "", UNSUPPORTED_LANGUAGE),)
        return [
            self._as_passage(phrase, window.start_ms, recognised.language, result)
            for phrase in phrases
            if phrase.gap or phrase.text.strip()
        ]

    def _as_passage(self, phrase: Phrase, at_ms: int, language: str, result: Result) -> Passage:
        start_ms = at_ms + phrase.start_ms
        details = {
            UNSUPPORTED_LANGUAGE: f"this is not '{self._request.language}', so it can't be "
            "screened; --no-screen transcribes any language",
            UNRECOGNISED_SPEECH: f"the speech at {start_ms / 1000:.1f} s could not be transcribed",
        }
        return Passage(
            start_ms=start_ms,
            end_ms=at_ms + phrase.end_ms,
            reason=phrase.gap or GateReason.READY,
            text=phrase.text.strip() or None,
            mode=result.mode,
            detail=details[phrase.gap] if phrase.gap else None,
            synthetic=result.synthetic,
            language=None if phrase.gap else phrase.language or language,
            words=tuple(
                Word(at_ms + word.start_ms, at_ms + word.end_ms, word.text.strip())
                for word in phrase.words
                if word.text.strip()
            ),
            avg_logprob=phrase.avg_logprob,
            no_speech_prob=phrase.no_speech_prob,
        )


def _is_duplicate(passage: Passage, other: Passage) -> bool:
    """Whether two tracks have the same words, or the same gap, at the same time."""
    if passage.text is None or other.text is None:
        return passage == other
    words, other_words = (re.findall(r"\w+", text.lower()) for text in (passage.text, other.text))
    return words == other_words and abs(passage.start_ms - other.start_ms) <= _DUPLICATE_WITHIN_MS
