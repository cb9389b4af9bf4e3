"""The request and result of a speech recognition call. Its text is unscreened."""

import hashlib
from functools import cached_property
from typing import Final, Literal

from thermogate.contracts.calls import Private, check_answer
from thermogate.contracts.checks import check_label, check_whole, freeze_items, utf8_size
from thermogate.contracts.digests import digest_of
from thermogate.contracts.errors import ContractError
from thermogate.contracts.runtime import RuntimeMetadata

SAMPLE_RATE = 16_000
BYTES_PER_MS = 32
MAX_WINDOW_MS = 30_000
UNRECOGNISED_SPEECH: Final = "unrecognised_speech"
UNSUPPORTED_LANGUAGE: Final = "unsupported_language"
_GAPS = UNRECOGNISED_SPEECH, UNSUPPORTED_LANGUAGE
_MAX_WINDOW_TEXT_BYTES = 8192
_MAX_PROMPT_BYTES = 2**15


class SpeechRequest(Private, frozen=True, dict=True, tag=True):
    pcm: bytes
    """One window: 16 kHz, mono, signed 16-bit little-endian."""
    language: str = "en"
    other_languages: Literal["gap", "follow", "ignore"] = "gap"
    """What to do with speech that seems to be in another language.

    `gap` reports a gap, `follow` transcribes it in that language, and `ignore` in `language`.
    """
    prompt: str = ""
    """A hint: words that may be said, spelt as they should be."""

    def __post_init__(self) -> None:
        pcm = self.pcm
        if not isinstance(pcm, bytes) or len(pcm) % 2 or not 0 < self.duration_ms <= MAX_WINDOW_MS:
            raise ContractError("pcm must be whole 16-bit samples, from 1 ms to 30 s of them")
        check_label("language", self.language)
        if utf8_size("prompt", self.prompt) > _MAX_PROMPT_BYTES:
            raise ContractError(f"prompt must be at most {_MAX_PROMPT_BYTES:,} bytes")

    @property
    def duration_ms(self) -> int:
        return len(self.pcm) // BYTES_PER_MS

    @cached_property
    def digest(self) -> str:
        audio = hashlib.sha256(self.pcm).hexdigest()
        return digest_of(audio, self.language, self.other_languages, self.prompt)

    def accepts(self, result: object) -> bool:
        return (
            isinstance(result, SpeechResult)
            and all(phrase.end_ms <= self.duration_ms for phrase in result.phrases)
            and sum(len(phrase.text.encode()) for phrase in result.phrases)
            <= _MAX_WINDOW_TEXT_BYTES
        )


class Word(Private, frozen=True):
    """A word, and when it was said."""

    start_ms: int
    end_ms: int
    text: str


class Phrase(Private, frozen=True):
    """Some words, and when in the window they were said."""

    start_ms: int
    end_ms: int
    text: str
    gap: str | None = None
    """For speech that has no text, the reason: `unrecognised_speech` or `unsupported_language`."""
    words: tuple[Word, ...] = ()
    """Empty unless the model gives word times. Their texts, concatenated, must equal `text`."""
    language: str | None = None
    """This phrase's language. `None` means the result's `language`."""
    avg_logprob: float | None = None
    no_speech_prob: float | None = None

    def __post_init__(self) -> None:
        check_whole("start_ms", self.start_ms, 0, MAX_WINDOW_MS)
        check_whole("end_ms", self.end_ms, self.start_ms, MAX_WINDOW_MS)
        utf8_size("text", self.text)
        words = freeze_items(self, "words", Word)
        if words and "".join(word.text for word in words) != self.text:
            raise ContractError("words must make up the text")
        if self.gap is not None and (self.text or self.gap not in _GAPS):
            raise ContractError(f"gap must be one of {', '.join(_GAPS)}, and have no text")


class SpeechResult(Private, frozen=True, tag=True):
    request_digest: str
    runtime: RuntimeMetadata
    phrases: tuple[Phrase, ...]
    language: str
    """The detected language, which may differ from the requested one."""

    def __post_init__(self) -> None:
        check_answer(self.request_digest, self.runtime)
        freeze_items(self, "phrases", Phrase)
        check_label("language", self.language)
