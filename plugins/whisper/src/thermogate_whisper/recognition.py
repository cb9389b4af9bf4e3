"""Recognises one window of audio, so that all its speech becomes either words or a reported gap.

The speech is cut at pauses into clips, and each clip is decoded. If a clip's words don't cover its
speech, the clip is split and its parts are decoded again: Whisper can't skip a sentence that it is
given alone. A clip too short to split is retried in the 30 s window that Whisper was trained on.
"""

import math
import re
from typing import NamedTuple

from thermogate import SpeechRequest
from thermogate_whisper import coverage
from thermogate_whisper.model import FULL_WINDOW_S, MAX_TOKENS, Decoding, Model, Word
from thermogate_whisper.voice import FRAME_MS, FrameRange, Voice

# The encoder's cost grows with the square of its window, so clips are short. Without some silence
# after a clip, Whisper hallucinates.
_CLIP_FRAMES = 15_000 // FRAME_MS
_MARGIN_S = 3

# The minimum encoder windows. 15 s is about as accurate as 30.
_WINDOW_S = 15
_BRIEF_WINDOW_S = 12  # For a request of 5 to 10 s: it has many words, and someone is waiting.
_PART_WINDOW_S = 10  # For the parts of a split clip, of which there can be many.

# Limits on a batch of clips, which keep its memory below that of one 30 s window.
_BATCH_S = 48
_BATCH_TOKENS = 410  # Including the hints.

# A clip's token limit is above any real speech rate. It stops a model that is repeating itself.
_BASE_TOKENS = 12
_TOKENS_PER_S = 9
_ANY_LANGUAGE_TOKENS_PER_S = 25  # Some scripts take a token or more for each letter.
_SHORT_HINT_TOKENS = 48
_HINT_TOKEN_SHARE = 0.1  # The cost of reading a hint's token, relative to generating one.

# A window's compute budget, in the units of `_cost`. It is about five times ordinary speech's cost.
_BASE_BUDGET = 400
_BUDGET_PER_S = 30

# Thresholds on a clip's mean log probability.
_CONFIDENT_LOGPROB = -1.0
_MIN_LOGPROB = -1.5
_SURELY_SPEECH = 0.97  # A voice detector score that a cough, a laugh or music seldom reaches.
_MIN_EVIDENCE = 4.0
_LAUGH_OR_COUGH = re.compile(r"ahem|a?choo|a?ha+|hee|heh|hoo?|woo|ugh|\W", re.IGNORECASE)
_SENTENCE_MS = 1200

# A clip is in another language if the expected language's probability is below these. Whisper often
# takes English for something else, especially a word or two, but seldom by this much.
_MIN_LANGUAGE_PROBABILITY = 0.25
_MIN_PROBABILITY_FOR_A_WORD = 0.1
_MIN_PROBABILITY_TO_KEEP = 0.35  # When the expected language was itself only detected.


class Gap(NamedTuple):
    """Speech that could not be transcribed."""

    at: FrameRange
    foreign_language: str | None = None


WordsAndGaps = list[Word | Gap]


class Recognition:
    """Recognises one window. Its passes share a compute budget, which bounds the total time."""

    def __init__(self, model: Model, request: SpeechRequest) -> None:
        self.language = request.language
        """The language expected in the next clip."""
        self._model = model
        self._other_languages = request.other_languages
        self._hint = model.encode_hint(request.prompt)
        self._voice = Voice(request.pcm)
        self._budget = _BASE_BUDGET + _BUDGET_PER_S * self._voice.whole.seconds
        self.tokens = 0

    def recognise(self) -> WordsAndGaps:
        whole = self._voice.whole
        window_s = _BRIEF_WINDOW_S if 5 < whole.seconds < 10 else _WINDOW_S
        return self._recognise(self._voice.clips(whole, _CLIP_FRAMES), window_s)

    def warm_up(self) -> None:
        self._decode([self._voice.whole], _PART_WINDOW_S)

    def rehearse(self) -> None:
        """Do the worst-case work, for qualification: the largest pass, then the whole budget."""
        whole = self._voice.whole
        for clip in whole, whole.overlap(FrameRange(0, 1000 // FRAME_MS)):
            while self._decode([clip], _PART_WINDOW_S, endless=True):
                self._hint = []

    def _recognise(self, clips: list[FrameRange], min_window_s: int) -> WordsAndGaps:
        # In case the budget runs out, decode every clip before any retry, and likely noise last.
        most_likely_first = sorted(clips, key=self._voice.probability, reverse=True)
        decodings = self._decode(most_likely_first, min_window_s)
        if len(self._hint) > _SHORT_HINT_TOKENS:
            self._hint = []  # Repeating a long hint for each part would be slow, and misleading.
        return [each for clip in clips for each in self._resolve(clip, decodings.get(clip))]

    def _resolve(self, clip: FrameRange, decoding: Decoding | None) -> WordsAndGaps:
        """A clip's words and gaps: from this decoding if it passes the checks, or from retries."""
        if decoding is None:
            is_speech = self._voice.probability(clip) >= _SURELY_SPEECH
            return [self._gap(clip)] if is_speech else []
        if not self._is_speech(clip, decoding):
            return []
        if decoding.other_language and self._other_languages == "gap":
            return [Gap(self._voice.trim(clip), decoding.other_language)]
        if self._voice.voiced_ms(clip) >= _SENTENCE_MS:
            self.language = decoding.info.language

        words: WordsAndGaps = list(coverage.trim_pauses(self._voice, clip, decoding.words))
        uncovered = coverage.uncovered_speech(self._voice, clip, decoding.words)
        repeats = coverage.may_repeat_too_often(self._voice, decoding.words)
        is_reliable = (
            self._is_usable(clip, decoding) and decoding.info.avg_logprob >= _CONFIDENT_LOGPROB
        )
        if is_reliable and not uncovered and not repeats:
            return words
        parts = self._voice.split(clip)
        if not parts:
            return self._resolve_unsplittable(clip, decoding, is_reliable)

        retried = self._recognise(parts, _PART_WINDOW_S)
        new_words = [each for each in retried if isinstance(each, Word)]
        gaps = [each.at for each in retried if isinstance(each, Gap)]
        if (
            not is_reliable
            or any(gap.overlap(each).frames for gap in gaps for each in uncovered)
            or coverage.has_more_text(new_words, decoding.words)
            or (repeats and coverage.has_more_text(decoding.words, new_words))
        ):
            return retried
        return words  # The retry found nothing new, and the first pass had more context.

    def _resolve_unsplittable(
        self, clip: FrameRange, decoding: Decoding, is_reliable: bool
    ) -> WordsAndGaps:
        """Resolve a clip that is too short to split, retrying it in a full window if needed."""
        decodings = [decoding]
        if not is_reliable or self._lost_sentences(clip, decoding):
            decodings += self._decode([clip], FULL_WINDOW_S).values()
        usable = [each for each in decodings if self._is_usable(clip, each)]
        if not usable:
            return [self._gap(clip)]
        best = max(
            usable, key=lambda each: (not self._lost_sentences(clip, each), each.info.avg_logprob)
        )
        gaps = map(self._gap, self._lost_sentences(clip, best))
        recognised: WordsAndGaps = [*coverage.trim_pauses(self._voice, clip, best.words), *gaps]
        return sorted(recognised, key=lambda each: each.at.start)

    def _lost_sentences(self, clip: FrameRange, decoding: Decoding) -> list[FrameRange]:
        """Speech with no words that is too long to be one drawn-out word."""
        uncovered = coverage.uncovered_speech(self._voice, clip, decoding.words)
        return [each for each in uncovered if self._voice.voiced_ms(each) >= _SENTENCE_MS]

    def _gap(self, region: FrameRange) -> Gap:
        return Gap(self._voice.trim(region))

    def _is_speech(self, clip: FrameRange, decoding: Decoding) -> bool:
        """Whether a clip is speech. Whisper finds words in any noise, so weigh several signs."""
        probability = self._voice.probability(clip)
        text = "".join(word.text for word in decoding.words)
        is_brief = self._voice.voiced_ms(clip) < 2 * _SENTENCE_MS
        if is_brief and any(map(str.isalpha, text)) and not _LAUGH_OR_COUGH.sub("", text):
            return False
        evidence = 6 * probability - 2 * decoding.info.no_speech_prob + decoding.info.avg_logprob
        if text.endswith("!"):  # This is how Whisper writes a sneeze or a shriek.
            evidence -= 0.5
        return probability >= _SURELY_SPEECH or evidence >= _MIN_EVIDENCE

    def _is_usable(self, clip: FrameRange, decoding: Decoding) -> bool:
        """Whether a decoding has words, and they are neither hallucinated nor a guess."""
        hallucinates = decoding.tokens >= self._token_cap(clip) or coverage.has_instant_words(
            decoding.words
        )
        return (
            bool(decoding.words) and not hallucinates and decoding.info.avg_logprob >= _MIN_LOGPROB
        )

    def _token_cap(self, clip: FrameRange) -> int:
        is_english = self.language == "en" and self._other_languages != "follow"
        rate = _TOKENS_PER_S if is_english else _ANY_LANGUAGE_TOKENS_PER_S
        return min(MAX_TOKENS, _BASE_TOKENS + round(rate * clip.seconds))

    def _min_language_probability(self, clip: FrameRange) -> float:
        if self._other_languages == "ignore":
            return 0
        if self._voice.voiced_ms(clip) < _SENTENCE_MS:
            return _MIN_PROBABILITY_FOR_A_WORD
        return (
            _MIN_PROBABILITY_TO_KEEP
            if self._other_languages == "follow"
            else _MIN_LANGUAGE_PROBABILITY
        )

    def _decode(
        self, clips: list[FrameRange], min_window_s: int, *, endless: bool = False
    ) -> dict[FrameRange, Decoding]:
        """Decode the clips in batches, skipping any that the remaining budget can't cover."""
        decodings: dict[FrameRange, Decoding] = {}
        while clips:
            batches = (clips[:count] for count in range(len(clips), 0, -1))
            batch = next((each for each in batches if self._can_afford(each, min_window_s)), [])
            clips = clips[len(batch) or 1 :]
            if batch:
                window_s = _window_s(batch, min_window_s)
                recognised = self._model.decode(
                    {clip.start: self._voice.audio(clip) for clip in batch},
                    self.language,
                    min_probabilities=list(map(self._min_language_probability, batch)),
                    follow=self._other_languages == "follow",
                    hint=self._hint,
                    window_s=window_s,
                    max_tokens=max(map(self._token_cap, batch)),
                    endless=endless,
                )
                decodings.update(zip(batch, recognised, strict=True))
                self._budget -= sum(self._cost(window_s, each.tokens) for each in recognised)
                self.tokens += sum(each.tokens for each in recognised)
        return decodings

    def _can_afford(self, batch: list[FrameRange], min_window_s: int) -> bool:
        """Whether a batch fits both the memory limits and the remaining budget."""
        window_s = _window_s(batch, min_window_s)
        tokens = max(map(self._token_cap, batch))
        return (
            len(batch) * window_s <= _BATCH_S
            and (len(batch) == 1 or len(batch) * (len(self._hint) + tokens) <= _BATCH_TOKENS)
            and len(batch) * self._cost(window_s, tokens) <= self._budget
        )

    def _cost(self, window_s: int, tokens: int) -> float:
        """The estimated time of a pass, in units of one token's time in a very short window."""
        steps = tokens + _HINT_TOKEN_SHARE * len(self._hint)
        return 5 + window_s * (1 + window_s / 12) + steps * (1 + window_s / 30)


def _window_s(clips: list[FrameRange], min_s: int) -> int:
    """The encoder window for a batch: its longest clip plus a margin, and at least `min_s`."""
    longest_s = math.ceil(max(clip.seconds for clip in clips))
    return min(max(longest_s + _MARGIN_S, min_s), FULL_WINDOW_S)
