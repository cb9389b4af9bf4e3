"""Runs Whisper on CTranslate2, turning clips of audio into words with timestamps."""

from pathlib import Path
from typing import Any, NamedTuple

import ctranslate2
import numpy as np
import tokenizers
from faster_whisper.feature_extractor import FeatureExtractor
from faster_whisper.tokenizer import Tokenizer
from faster_whisper.transcribe import get_suppressed_tokens

from thermogate_whisper.voice import FRAME_MS, FrameRange, Samples

FULL_WINDOW_S = 30
MAX_TOKENS = 220
_RATE = 16_000
_STEP_MS = 20
_LEAD_MS = 64  # Whisper attends to a word slightly before it is said.
_MAX_HINT_TOKENS = 223  # With `MAX_TOKENS` and the control tokens, this fills the decoder's 448.
_UNSPACED_LANGUAGES = {"zh", "yue", "ja", "th", "lo", "my"}
_BEAMS = 3


class ClipInfo(NamedTuple):
    """The language and the scores of one decoded clip, which all its words share."""

    language: str
    avg_logprob: float
    """The mean log probability of its tokens."""
    no_speech_prob: float


class Word(NamedTuple):
    text: str
    at: FrameRange
    info: ClipInfo


class Decoding(NamedTuple):
    """The result of decoding one clip once."""

    words: list[Word]
    tokens: int
    info: ClipInfo
    other_language: str | None
    """The language that the clip seems to be in, if that is not the expected one."""


class Model:
    def __init__(self, folder: Path, threads: int) -> None:
        self._whisper = ctranslate2.models.Whisper(
            str(folder), compute_type="int8", intra_threads=threads
        )
        self._features = FeatureExtractor(self._whisper.n_mels)
        self._vocabulary = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._suppressed = list(get_suppressed_tokens(self._tokenizer("en"), [-1]))

    def supports_language(self, language: str) -> bool:
        if not self._whisper.is_multilingual:
            return language == "en"
        is_code = len(language) <= 3 and language.isalpha()
        return is_code and self._vocabulary.token_to_id(f"<|{language}|>") is not None

    def encode_hint(self, text: str) -> list[int]:
        """Tokenize the end of a hint as previous speech. Control tokens in it are dropped."""
        text = text.strip()
        if not text:
            return []
        if text[-1].isalnum():
            text += "."  # Otherwise Whisper copies the hint's style, and omits punctuation.
        tokenizer = self._tokenizer("en")
        tokens = [token for token in tokenizer.encode(f" {text}") if token < tokenizer.eot]
        return [tokenizer.sot_prev, *tokens[-_MAX_HINT_TOKENS:]]

    def decode(
        self,
        clips: dict[int, Samples],
        language: str,
        *,
        min_probabilities: list[float],
        follow: bool,
        hint: list[int],
        window_s: int,
        max_tokens: int,
        endless: bool = False,
    ) -> list[Decoding]:
        """Decode a batch of clips, given as a mapping from first frame to samples.

        Batching is faster because most of a decoding step is spent reading the weights.

        If `language` has a lower probability for a clip than its entry in `min_probabilities`, the
        result names the most likely language. With `follow`, the clip is also decoded in that one.
        `endless` suppresses the end token, so that each clip uses all of `max_tokens`.
        """
        encoded = [self._encode(audio, window_s) for audio in clips.values()]
        other_languages = [
            self._detect_other_language(each, language, minimum)
            for each, minimum in zip(encoded, min_probabilities, strict=True)
        ]
        clip_tokenizers = [
            self._tokenizer(other if follow and other else language) for other in other_languages
        ]
        prompts = [[*hint, *each.sot_sequence, each.no_timestamps] for each in clip_tokenizers]
        results = self._whisper.generate(
            ctranslate2.StorageView.from_array(np.concatenate(encoded)),
            prompts,
            beam_size=_BEAMS,
            # CTranslate2 stops at half of this, or at what the prompt leaves of it.
            max_length=max_tokens + max(max_tokens, len(prompts[0])),
            suppress_tokens=self._suppressed + ([clip_tokenizers[0].eot] if endless else []),
            return_scores=True,
            return_no_speech_prob=True,
        )
        decodings = []
        for index, (start, audio) in enumerate(clips.items()):
            tokenizer = clip_tokenizers[index]
            result = results[index]
            tokens = result.sequences_ids[0]
            text_tokens = [token for token in tokens if token < tokenizer.eot]
            duration_ms = min(len(audio) * 1000 // _RATE, window_s * 1000)
            avg_logprob = result.scores[0] * len(tokens) / (len(tokens) + 1)
            info = ClipInfo(tokenizer.language_code, avg_logprob, result.no_speech_prob)
            timed = self._align(encoded[index], tokenizer, text_tokens, start, duration_ms)
            words = [Word(text, at, info) for text, at in timed]
            decodings.append(Decoding(words, len(tokens), info, other_languages[index]))
        return decodings

    def _detect_other_language(
        self, encoded: Any, language: str, min_probability: float
    ) -> str | None:
        """The detected language, if it isn't `language` and `language` is improbable enough."""
        if not self._whisper.is_multilingual or not min_probability:
            return None
        [detected] = self._whisper.detect_language(encoded)
        probabilities: dict[str, float] = {
            token.strip("<|>"): probability for token, probability in detected
        }
        most_likely = max(probabilities, key=probabilities.__getitem__)
        return (
            most_likely
            if most_likely != language and probabilities[language] < min_probability
            else None
        )

    def _encode(self, audio: Samples, window_s: int) -> Any:
        audio = audio[: window_s * _RATE]
        features = self._features(np.pad(audio, (0, window_s * _RATE - len(audio))), padding=0)
        features = np.ascontiguousarray(features[None], np.float32)
        return self._whisper.encode(ctranslate2.StorageView.from_array(features))

    def _tokenizer(self, language: str) -> Tokenizer:
        return Tokenizer(self._vocabulary, self._whisper.is_multilingual, "transcribe", language)

    def _align(
        self, encoded: Any, tokenizer: Tokenizer, tokens: list[int], start: int, duration_ms: int
    ) -> list[tuple[str, FrameRange]]:
        """Time the words. Each lasts until the next begins, so skipped speech lengthens one."""
        if not tokens:
            return []
        # Alignment fails on audio that is shorter than its median filter.
        mel_frames = max(duration_ms, 200) // 10
        [aligned] = self._whisper.align(encoded, tokenizer.sot_sequence, [tokens], mel_frames)
        begins = dict(reversed(aligned.alignments))
        words: list[tuple[str, FrameRange]] = []
        is_unspaced = tokenizer.language_code in _UNSPACED_LANGUAGES
        index = 0
        for text, own in zip(*tokenizer.split_to_word_tokens(tokens), strict=True):
            first = index
            index += len(own)
            times = (min(begins[at] * _STEP_MS + _LEAD_MS, duration_ms) for at in (first, index))
            low, high = (start + round(ms / FRAME_MS) for ms in times)
            begins_a_word = text.startswith(" ") or (is_unspaced and text[:1].isalpha())
            if words and not begins_a_word:  # Punctuation, or the "-0134" of "555-0134".
                before, at = words.pop()
                text = before + text
                low = at.start
            words.append((text, FrameRange(low, high)))
        return words
