"""The loaded model. Importing this imports the runtime, so only a worker does."""

import ctypes
import os
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

# ctranslate2 imports these for its converters whenever they are installed: 4 s and 300 MiB.
_hidden = [name for name in ("torch", "transformers") if name not in sys.modules]
sys.modules.update(dict.fromkeys(_hidden))  # type: ignore[arg-type]
try:
    import onnxruntime
    from faster_whisper import WhisperModel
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

# More than anyone says in 30 s, and so the bound on a model that starts repeating itself.
_MAX_TOKENS = 220
_TOKENS_PER_S = 8
_M_MMAP_THRESHOLD = -3
_MAX_WINDOW_BYTES = 8000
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


class WhisperProvider:
    def __init__(self, folder: Path, metadata: LocalProviderMetadata) -> None:
        self.metadata = metadata
        _map_large_blocks()
        onnxruntime.disable_telemetry_events()  # The voice detector runs on it.
        cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
        self._model = _Listening(
            str(folder),
            "cpu",
            compute_type="int8",
            cpu_threads=min(cores, 8),
            local_files_only=True,
        )

    def infer(self, request: SpeechRequest) -> SpeechResult:
        # Whisper makes up text for silence, so it only hears what the voice detector passes.
        return self._recognise(request, vad_filter=True, temperature=(0.0, 0.4))

    def rehearse(self, request: SpeechRequest) -> SpeechResult:
        """The voice detector, then as many tokens as could be said in the window."""
        self.infer(request)
        end = self._model.hf_tokenizer.token_to_id("<|endoftext|>")
        tokens = min(_MAX_TOKENS, 1 + request.duration_ms * _TOKENS_PER_S // 1000)
        return self._recognise(
            request,
            temperature=0.0,
            suppress_tokens=[end],
            max_new_tokens=tokens,
            without_timestamps=True,
            no_speech_threshold=None,
        )

    def _recognise(self, request: SpeechRequest, **options: Any) -> SpeechResult:
        started, self._model.languages = time.perf_counter(), []
        audio = np.frombuffer(request.pcm, "<i2").astype(np.float32) / 32768
        options.setdefault("max_new_tokens", _MAX_TOKENS)
        segments, _ = self._model.transcribe(
            audio, request.language, condition_on_previous_text=False, **options
        )
        phrases, tokens, size = [], 0, 0
        for segment in segments:
            start_ms, end_ms = (
                min(max(round(at * 1000), 0), request.duration_ms)
                for at in (segment.start, segment.end)
            )
            tokens, size = tokens + len(segment.tokens), size + len(segment.text.encode())
            if size > _MAX_WINDOW_BYTES:  # Only a model that is stuck in a loop says this much.
                break
            phrases.append(Phrase(start_ms, max(start_ms, end_ms), segment.text))
        language = request.language
        # A later pass covers only the window's last moments, too few to judge by.
        for chances in self._model.languages[:1]:
            if chances.get(language, 0) < _LEAST_LANGUAGE_CHANCE:
                language = max(chances, key=chances.__getitem__)
        runtime = RuntimeMetadata(self.metadata, (time.perf_counter() - started) * 1000, tokens)
        heard = tuple(phrases) if language == request.language else ()
        return SpeechResult(request.digest, runtime, heard, language)
