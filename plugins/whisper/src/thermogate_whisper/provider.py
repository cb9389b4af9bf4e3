"""The loaded model. Importing this imports the runtime, so only a worker does."""

import ctypes
import re
import sys
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

# ctranslate2 imports these for its converters whenever they are installed: 4 s and 300 MiB.
_hidden = [name for name in ("torch", "transformers") if name not in sys.modules]
sys.modules.update(dict.fromkeys(_hidden))  # type: ignore[arg-type]
try:
    import onnxruntime
    from faster_whisper import WhisperModel
    from faster_whisper.vad import get_speech_timestamps
finally:
    for _name in _hidden:
        del sys.modules[_name]

from thermogate import (  # noqa: E402
    LocalProviderMetadata,
    Phrase,
    RuntimeMetadata,
    SpeechRequest,
    SpeechResult,
)
from thermogate.adapters import usable_cores  # noqa: E402

# More than anyone says in 30 s, and so the bound on a model that starts repeating itself.
_MAX_TOKENS = 220
_TOKENS_PER_S = 8
_M_MMAP_THRESHOLD = -3
_MAX_PASSES = 3
_RATE = 16_000
_PHRASE_WORDS = 20
_SENTENCE_END = re.compile(r"(?<!\b[DM][rs])(?<!\bMrs)(?<!\bSt)[.?!]$")
# Short English is often guessed to be something else, but seldom with English this unlikely.
_LEAST_LANGUAGE_CHANCE = 0.25


class _Listening(WhisperModel):  # type: ignore[misc]
    """Also notes the language, from the encoding that recognition needs anyway."""

    languages: list[dict[str, float]]

    def encode(self, features: Any) -> Any:
        encoded = super().encode(features)
        if self.model.is_multilingual:
            chances = self.model.detect_language(encoded)[0]
            self.languages.append({token.strip("<|>"): chance for token, chance in chances})
        return encoded


def _map_large_blocks() -> None:
    """Left in glibc's heap, they fragment it, and the peak creeps up by a fifth in half an hour."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, 2 * 2**20)


def _has_speech(audio: Any) -> bool:
    """Enough of it to be more than the tail of a word whose end was timed early."""
    found = get_speech_timestamps(audio, speech_pad_ms=0) if len(audio) > _RATE else []
    return bool(sum(each["end"] - each["start"] for each in found) > _RATE)


def _phrases(words: list[Any], duration_ms: int) -> Iterator[Phrase]:
    """A sentence at a time, or as much of one as a subtitle holds."""
    first = 0
    for count, word in enumerate(words, start=1):
        is_long = count - first >= _PHRASE_WORDS
        # A word with no space before it, as in "555" and "-0134", belongs to the one before.
        is_whole = count == len(words) or words[count].word.startswith(" ")
        if count == len(words) or (is_whole and (is_long or _SENTENCE_END.search(word.word))):
            start_ms, end_ms = (
                min(max(round(at * 1000), 0), duration_ms) for at in (words[first].start, word.end)
            )
            text = "".join(each.word for each in words[first:count])
            yield Phrase(start_ms, max(start_ms, end_ms), text)
            first = count


class WhisperProvider:
    def __init__(self, folder: Path, metadata: LocalProviderMetadata) -> None:
        self.metadata = metadata
        _map_large_blocks()
        onnxruntime.disable_telemetry_events()  # The voice detector runs on it.
        self._model = _Listening(
            str(folder),
            "cpu",
            compute_type="int8",
            cpu_threads=usable_cores(),
            local_files_only=True,
        )

    def infer(self, request: SpeechRequest) -> SpeechResult:
        # Whisper makes up text for silence, so it only hears what the voice detector passes.
        # A doubtful window is tried again, with one sample: each would copy the audio's cache.
        return self._recognise(
            request, _MAX_TOKENS, vad_filter=True, temperature=(0.0, 0.4), best_of=1
        )

    def rehearse(self, request: SpeechRequest) -> SpeechResult:
        """The voice detector, then as many tokens as could be said in the window."""
        self.infer(request)
        end = self._model.hf_tokenizer.token_to_id("<|endoftext|>")
        tokens = min(_MAX_TOKENS, 1 + request.duration_ms * _TOKENS_PER_S // 1000)
        return self._recognise(
            request, tokens, temperature=0.0, suppress_tokens=[end], no_speech_threshold=None
        )

    def _recognise(self, request: SpeechRequest, max_tokens: int, **options: Any) -> SpeechResult:
        started, self._model.languages = time.perf_counter(), []
        audio = np.frombuffer(request.pcm, "<i2").astype(np.float32) / 32768
        # Timing the words fails on audio that is shorter than a frame.
        audio = np.pad(audio, (0, max(0, _RATE // 10 - len(audio))))
        segments, _ = self._model.transcribe(
            audio,
            request.language,
            condition_on_previous_text=False,
            without_timestamps=True,
            word_timestamps=True,
            max_new_tokens=2 * max_tokens,  # CTranslate2 stops at half of what it is given.
            **options,
        )
        words, tokens = [], 0
        for segment in islice(segments, _MAX_PASSES):
            words += segment.words
            tokens += len(segment.tokens)
            # Asked for more, faster-whisper would encode the last silence as a window of its own.
            # Nor may a window that makes it babble cost much more than qualification measured.
            if tokens >= 2 * _MAX_TOKENS or not _has_speech(audio[round(segment.end * _RATE) :]):
                break
        phrases = tuple(_phrases(words, request.duration_ms))
        language = request.language
        # A later pass covers only the window's last moments, too few to judge by.
        for chances in self._model.languages[:1]:
            if chances.get(language, 0) < _LEAST_LANGUAGE_CHANCE:
                language = max(chances, key=chances.__getitem__)
        runtime = RuntimeMetadata(self.metadata, (time.perf_counter() - started) * 1000, tokens)
        heard = phrases if language == request.language else ()
        return SpeechResult(request.digest, runtime, heard, language)
