"""The loaded Whisper provider. This imports the runtime, so only a worker imports it."""

import ctypes
import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

from msgspec.structs import replace

# If torch and transformers are installed, ctranslate2 imports them, which costs 4 s and 300 MiB.
# A `None` in `sys.modules` hides them while it is imported.
_hidden = [name for name in ("torch", "transformers") if name not in sys.modules]
sys.modules.update(dict.fromkeys(_hidden))  # type: ignore[arg-type]
try:
    import onnxruntime

    from thermogate_whisper.model import Model, Word
    from thermogate_whisper.recognition import Gap, Recognition, WordsAndGaps
    from thermogate_whisper.voice import FRAME_MS, FrameRange
finally:
    for _name in _hidden:
        del sys.modules[_name]

from thermogate import (  # noqa: E402
    LocalProviderMetadata,
    Phrase,
    RequestRefusedError,
    RuntimeMetadata,
    SpeechRequest,
    SpeechResult,
)
from thermogate import Word as TimedWord  # noqa: E402
from thermogate.adapters import usable_cores  # noqa: E402

# The parameter numbers of glibc's mallopt.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_LONGEST_HINT = "so " * 300
_PHRASE_WORDS = 20
_PHRASE_PAUSE_MS = 2000
_SENTENCE_END = re.compile(
    r"(?<!\b[DM][rs])(?<!\bMrs)(?<!\bSt)[.?!]$|[\u0964\u061f\u3002\uff01\uff1f]$"
)


class WhisperProvider:
    def __init__(self, folder: Path, metadata: LocalProviderMetadata) -> None:
        self.metadata = metadata
        _use_mmap_for_large_blocks()
        onnxruntime.disable_telemetry_events()  # The voice detector runs on it.
        self._model = Model(folder, usable_cores())

    def infer(self, request: SpeechRequest) -> SpeechResult:
        started = time.perf_counter()
        if not self._model.supports_language(request.language):
            raise RequestRefusedError("language must be a code that the model knows, such as en")
        recognition = Recognition(self._model, request)
        recognised = recognition.recognise()
        foreign = [
            each.foreign_language
            for each in recognised
            if isinstance(each, Gap) and each.foreign_language
        ]
        language = (
            foreign[0] if recognised and len(foreign) == len(recognised) else recognition.language
        )
        runtime = self._runtime(started, recognition)
        return SpeechResult(request.digest, runtime, tuple(_phrases(recognised, request)), language)

    def rehearse(self, request: SpeechRequest) -> SpeechResult:
        """Do the most work that any window of this length can take, for qualification."""
        started = time.perf_counter()
        recognition = Recognition(self._model, replace(request, prompt=_LONGEST_HINT))
        recognition.rehearse()
        return SpeechResult(
            request.digest, self._runtime(started, recognition), (), request.language
        )

    def warm_up(self) -> None:
        Recognition(self._model, SpeechRequest(bytes(3200))).warm_up()

    def _runtime(self, started: float, recognition: Recognition) -> RuntimeMetadata:
        latency_ms = (time.perf_counter() - started) * 1000
        return RuntimeMetadata(self.metadata, latency_ms, recognition.tokens)


def _use_mmap_for_large_blocks() -> None:
    """Have glibc allocate large blocks with mmap.

    On the heap they cause fragmentation, which raises peak memory by a fifth. A lower threshold
    would slow the encoder.
    """
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, 6 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 16 * 2**20)


def _phrases(recognised: WordsAndGaps, request: SpeechRequest) -> Iterator[Phrase]:
    """Group words into phrases: one sentence each, or as much of one as fits in a subtitle."""

    def times(at: FrameRange) -> tuple[int, int]:
        start_ms, end_ms = (min(frame * FRAME_MS, request.duration_ms) for frame in at)
        return start_ms, max(start_ms, end_ms)

    words: list[Word] = []
    for each, following in zip(recognised, [*recognised[1:], None], strict=False):
        if isinstance(each, Gap):
            gap = "unsupported_language" if each.foreign_language else "unrecognised_speech"
            yield Phrase(*times(each.at), "", gap)
            continue
        words.append(each)
        if (
            not isinstance(following, Word)
            or (following.at.start - each.at.end) * FRAME_MS >= _PHRASE_PAUSE_MS
            or following.info.language != each.info.language
            or len(words) >= _PHRASE_WORDS
            or _SENTENCE_END.search(each.text)
        ):
            yield Phrase(
                *times(FrameRange(words[0].at.start, each.at.end)),
                "".join(word.text for word in words),
                words=tuple(TimedWord(*times(word.at), word.text) for word in words),
                language=each.info.language,
                avg_logprob=fmean(word.info.avg_logprob for word in words),
                no_speech_prob=fmean(word.info.no_speech_prob for word in words),
            )
            words = []
