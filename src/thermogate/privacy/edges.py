"""Finds where streamed text can be cut safely, and which words at a cut may be identifiers."""

import re

from thermogate.privacy.spans import TextRange

_WORD = re.compile(r"[^\W_]+(?:['\u2019][^\W\d_]+)?")
# Digits, number words and single letters. An identifier made of these can be of any length.
_NUMBER_OR_LETTER = re.compile(
    r"\w*\d\w*|\w|oh|zero|nought|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve"
    r"|\w+teen|(twen|thir|for|fif|six|seven|eigh|nine)ty|hundred|thousand|double|triple|dash|dot",
    re.IGNORECASE,
)
_STARTS_DATE_OR_NAME = re.compile(
    r"(jan|febr)uary|march|april|may|june|july|august|(septem|octo|novem|decem)ber"
    r"|first|second|third|(four|fif|six|seven|eigh|nin|ten|eleven|twelf|\w+teen|\w+tie)th"
    r"|dr|mrs?|ms|miss|mister",
    re.IGNORECASE,
)
_UNIT = re.compile(
    r" ?(%|(mg|mcg|g|kg|ml|mmol|units?|(milli|micro|kilo)\w+|tablets?|times|percent|degrees"
    r"|(minute|hour|day|week|month)s?)\b)",
    re.IGNORECASE,
)
_SPOKEN_MARK = r"(?: (?:dot|underscore|hyphen)\b)"
_NEXT_PART = rf"(?:(?:{_SPOKEN_MARK} |[.+-])\w+)"
_NAME = rf"(?:\w+{_NEXT_PART}*)"
_AT = r"(?:[,.]* at\b| ?@)(?:[,.]* ?\b)?"
_MAIL_HOST = r"(?:gmail|yahoo|hotmail|outlook|icloud|proton(?:mail)?|aol)"
# The ways that an email address or URL, written or spoken, can be cut short at the end of a text.
_PARTIAL_ADDRESSES = [
    re.compile(rf"\b{cue}({address})\W*$", re.IGNORECASE)
    for cue, address in (
        ("", rf"{_NAME}(?:{_AT}{_NAME})?{_SPOKEN_MARK}(?: \w+)?"),  # "t dot", "t at example dot"
        ("", rf"{_NAME}{_AT}{_MAIL_HOST}?"),  # "tfenn at", "tfenn at gmail"
        ("", rf"\w+{_NEXT_PART}+{_AT}{_NAME}"),  # "t dot fenn at example"
        (r"(?:e-?mail|address|write to)\b.*?\b", rf"{_NAME}{_AT}{_NAME}"),  # "email t at example"
        (r"e-?mail(?: address)?(?: is|:) ", _NAME),  # "my email is tfenn"
        ("", r"[a-z]\w*(?:\.[a-z]\w+)+"),  # "t.fenn"
    )
]
_LONGEST_ADDRESS_CHARS = 100
_COMMON_WORDS = {"i", "a", "oh", "may"}


def releasable_until(text: str, context_words: int) -> int:
    """The offset up to which text has enough context after it to be released.

    That excludes the last `context_words` words, and any run of numbers that may still continue.
    """
    words = list(_WORD.finditer(text))
    run_start = len(words) - 1  # The last word may be incomplete.
    while run_start > 0 and _NUMBER_OR_LETTER.fullmatch(words[run_start - 1][0]):
        run_start -= 1
    first_kept = min(len(words) - context_words, run_start)
    return words[first_kept].start() if first_kept > 0 else 0


def partial_identifier_before(text: str, cut: int) -> list[TextRange]:
    """The range just before `cut` that could be the start of an identifier, if there is one."""
    for pattern in _PARTIAL_ADDRESSES:
        if address := pattern.search(text, max(0, cut - _LONGEST_ADDRESS_CHARS), cut):
            return [address.span(1)]
    words = []
    for word in reversed(list(_WORD.finditer(text, 0, cut))):
        is_mid_sentence = text[max(0, word.start() - 4) : word.start()].rstrip()[-1:] not in ".?!"
        if not (_could_be_in_identifier(word[0]) or (word[0].istitle() and is_mid_sentence)):
            break
        words.append(word)
    return _range_of(text, words[::-1])


def partial_identifier_after(text: str, cut: int) -> list[TextRange]:
    """The range just after `cut` that could be the end of an identifier, if there is one."""
    words = []
    for word in _WORD.finditer(text, cut):
        if not _could_be_in_identifier(word[0]):
            break
        words.append(word)
    return _range_of(text, words)


def _could_be_in_identifier(word: str) -> bool:
    return bool(_NUMBER_OR_LETTER.fullmatch(word) or _STARTS_DATE_OR_NAME.fullmatch(word))


def _range_of(text: str, words: list[re.Match[str]]) -> list[TextRange]:
    """One range covering the words, or none if they are a quantity or only words such as "I"."""
    if {word[0].lower() for word in words} <= _COMMON_WORDS or _UNIT.match(text, words[-1].end()):
        return []
    return [(words[0].start(), words[-1].end())]
