"""Finds ages of 90 and over. They count as identifiers, because so few people are that old."""

import re
from collections.abc import Iterator

from thermogate_phi.labels import KIN
from thermogate_phi.quantities import digit_count, has_unit_after
from thermogate_phi.words import Finding, Text, Word, vocabulary

_AGES_OVER_89 = range(90, 126)
_AGE_AFTER = re.compile(
    r"[ -]?(?:(?:years?|yrs?|y)[ -](?:old|of age)|y[ ./]?o[mf]?\b|(?:yrs?|y|years)\b(?! ago)"
    r"|(?:st|nd|rd|th)? birthday|(?:male|female|man|woman|lady|gentleman)\b)"
)
_SEX_AFTER = re.compile(r"[ /,]{0,2}[mf]\b(?![/.]\w)")
_PEOPLE = KIN | vocabulary("he she i you pt patient who")
_TEMPERATURES = vocabulary("t temp temps temperature tmax fever fevers febrile spiked walked walks")


def find_ages(text: Text, named: set[Word]) -> Iterator[Finding]:
    """Find the ages. `named` holds the words of people's names, for "Mrs Lee is 92"."""
    for first in text.words:
        if is_age_over_89(first.text) and not _is_part_of_a_number(first):
            last = first
            end = first.end - len(first.text.lstrip("0123456789"))
        elif first.text == "ninety" or (
            first.text in ("a", "one") and first.next.text == "hundred"
        ):
            last = _end_of_spoken_number(first)
            end = last.end
        else:
            continue
        if _is_age(text, first, last, end, named):
            yield Finding(first.start, end, "age")


def _is_part_of_a_number(word: Word) -> bool:
    """Whether the word is one side of a decimal or a ratio, as in "98.6" and "140/90"."""
    follows_digits = word.gap in (".", "/") and word.previous.text.isdigit()
    return follows_digits or (word.next.gap == "." and word.next.text.isdigit())


def _end_of_spoken_number(last: Word) -> Word:
    """The last word of a number that is written in words, such as "a hundred and two"."""
    for _ in range(4):
        continues = digit_count(last.next) or (last.text, last.next.text) == ("hundred", "and")
        if not (continues and last.next.is_joined):
            break
        last = last.next
    return last


def _is_age(text: Text, first: Word, last: Word, end: int, named: set[Word]) -> bool:
    """Whether the context makes the number from `first` to `last` an age, not a measurement."""
    if _AGE_AFTER.match(text.lower, end):
        return True
    if _SEX_AFTER.match(text.lower, end):
        return not any(word.text in _TEMPERATURES for word in first.preceding(4))
    if has_unit_after(last) or end < last.end or last.next.gap == "/":
        return False
    before = first.previous
    if before.text in ("age", "aged", "ages", "turned", "turns", "turning"):
        return True
    if "\n" in first.gap or first.gap in (". ", "|"):
        return False
    while before.text in ("is", "was", "am", "are", "now", "of", "at", "nearly", "almost", "be"):
        before = before.previous
    is_about_person = before.text in _PEOPLE | {"age", "died"} or before in named
    return is_about_person or (before.text in ("m", "f", "male", "female") and first.gap != ": ")


def is_age_over_89(value: str) -> bool:
    """Whether the text starts with a number from 90 to 125."""
    digits = re.match(r"\d{2,3}(?!\d)", value)
    return bool(digits and int(digits[0]) in _AGES_OVER_89)
