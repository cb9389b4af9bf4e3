"""Checks that a clip's words cover its speech.

Whisper skips and repeats sentences with full confidence, so its own scores can't detect that. These
checks compare the words' timestamps with the voice detector's output instead.
"""

import re
from itertools import pairwise

from thermogate_whisper.model import Word
from thermogate_whisper.voice import FRAME_MS, FrameRange, Voice

# The longest that a word takes to say: a base time, plus a time for each character.
_WORD_MS = 500
_LETTER_MS = 70
_SPELT_MS = 500  # For each digit, or each letter of an abbreviation.
_DRAWN_OUT_MS = 350  # Extra for the last word of a clause.
_JITTER_MS = 100
_SYLLABLE_FRAMES = 8
_REPEAT = re.compile(r"\b([^\W\d]{2}.*) \1\b")


def uncovered_speech(voice: Voice, clip: FrameRange, words: list[Word]) -> list[FrameRange]:
    """The ranges of speech that have no word, or last too long for the word that they have."""
    utterances = voice.utterances(clip)
    if not words:
        return utterances
    rest = words[-1]._replace(text="", at=FrameRange(words[-1].at.end, clip.end))
    stretched = [word.at for word in (*words, rest) if voice.voiced_ms(word.at) > _longest_ms(word)]
    owners = [_utterance_of(word, utterances) for word in words]
    wordless = []
    for utterance in utterances:
        own = [index for index, owner in enumerate(owners) if owner == utterance]
        if utterance.frames >= _SYLLABLE_FRAMES and not _were_said_in(voice, utterance, words, own):
            wordless.append(utterance)
    return stretched + wordless


def _were_said_in(voice: Voice, utterance: FrameRange, words: list[Word], own: list[int]) -> bool:
    """Whether the words at indices `own` were said in the utterance, or only stretch over it.

    When Whisper skips an utterance, it stretches the previous word over it, or the next one or two.
    """
    spans = [words[index].at for index in own]
    elsewhere_ms = [voice.voiced_ms(at) - voice.voiced_ms(at.overlap(utterance)) for at in spans]
    if all(ms > _JITTER_MS for ms in elsewhere_ms):
        return False
    opens_a_sentence = own[0] == 0 or words[own[0] - 1].text.endswith((".", "?", "!"))
    is_unfinished = own[-1] < len(words) - 1 and all(
        words[index].text[-1].isalpha() for index in own
    )
    return not (len(own) <= 2 and opens_a_sentence and is_unfinished)


def has_instant_words(words: list[Word]) -> bool:
    """Whether two adjacent words take almost no time, which is a sign of hallucination."""
    return any(one.at.frames + two.at.frames <= 2 for one, two in pairwise(words))


def may_repeat_too_often(voice: Voice, words: list[Word]) -> bool:
    """Whether some words appear twice in a row, and some word has no speech under it."""
    is_voiceless = any(voice.voiced_ms(word.at) <= FRAME_MS for word in words)
    return is_voiceless and bool(_REPEAT.search(" ".join(_spoken(words))))


def has_more_text(words: list[Word], others: list[Word]) -> bool:
    """Whether `words` has more words and more letters. One misheard word can become several."""
    spoken = _spoken(words)
    other = _spoken(others)
    return len(spoken) > len(other) and len("".join(spoken)) > len("".join(other))


def trim_pauses(voice: Voice, clip: FrameRange, words: list[Word]) -> list[Word]:
    """Trim each word's time range to its utterance, so that it excludes the pauses around it."""
    utterances = voice.utterances(clip)
    owners = (word.at.overlap(_utterance_of(word, utterances)) for word in words)
    return [
        word._replace(at=at) if at.frames else word for word, at in zip(words, owners, strict=True)
    ]


def _utterance_of(word: Word, utterances: list[FrameRange]) -> FrameRange:
    """The utterance that the word overlaps most, or else the nearest."""
    start, end = word.at
    return max(
        utterances, key=lambda each: min(end, each.end) - max(start, each.start), default=word.at
    )


def _longest_ms(word: Word) -> int:
    """The longest that this word could plausibly take to say."""
    text = word.text.strip(" .,?!\u3001\u3002\uff01\uff0c\uff1f")
    is_spelt = text.isupper() or any(map(str.isdigit, text))
    size = len(text.encode())  # A character of three bytes is often a whole syllable.
    longest_ms = _WORD_MS + size * (_SPELT_MS if is_spelt and text != "I" else _LETTER_MS)
    return longest_ms if word.text.endswith(text) else longest_ms + _DRAWN_OUT_MS


def _spoken(words: list[Word]) -> list[str]:
    """The words in lower case. Each digit counts as a word, as a retry may spell it out."""
    return re.findall(r"\d|[^\W\d]+(?:'\w+)?", "".join(word.text for word in words).lower())
