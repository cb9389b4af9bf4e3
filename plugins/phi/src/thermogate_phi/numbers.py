"""Record, account, card and phone numbers, in digits or in words. Doses and vital signs stay."""

import re
from collections.abc import Iterator

from thermogate import Span
from thermogate_phi.words import FUNCTION_WORDS, Words, vocabulary

UNITS = vocabulary("zero oh nought one two three four five six seven eight nine")
TEENS = vocabulary(
    "ten eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen"
)
TENS = vocabulary("twenty thirty forty fifty sixty seventy eighty ninety")
_REPEATS = {"double": 1, "triple": 2, "treble": 2, "hundred": 1, "thousand": 2}
_SAID_MARKS = vocabulary("dash hyphen slash dot point uh um er")
_MEASURES = vocabulary(
    """mg mcg ug g kg ml l dl mmol meq iu units unit milligrams milligram micrograms grams kilos
    kilograms millilitres milliliters litres liters mmhg bpm percent cm mm km miles steps calories
    kcal cells copies pg ng pounds lbs dollars euros people patients times tablets puffs degrees
    minutes hours days weeks months years year yo"""
)
_CUES = vocabulary(
    """mrn ssn id identifier acct account policy plan member record chart licence license
    certificate serial device plate registration passport iban card pin code zip postcode phone fax
    tel mobile ext extension number no num ref reference case claim badge vin npi nhs medicare
    medicaid insurance"""
)
_CUE_FILLERS = vocabulary("is was number no num id of as reads uh um it's its ending ends in with")
_NOT_A_PREFIX = (
    FUNCTION_WORDS
    | _CUES
    | _MEASURES
    | vocabulary(
        """call ring dial text type aged age old male man boy girl pt hx dob born seen took take ins
    said"""
    )
)
# Whisper puts full stops and commas inside numbers, so those don't end a run.
_INSIDE_A_RUN = re.compile(r"[ .,/()#+_-]{1,4}")
_QUANTITY = re.compile(
    r"\d{1,3}(,\d{3})+(\.\d+)?|\d{1,3}\.\d{1,3}|\d{2,3} ?/ ?\d{2,3}|(19|20)\d\d(\D+(19|20)\d\d)+"
    r"|(?!\d{3}\D+\d{3})\d{1,3}(\.\d{1,2})?(, | ?- ?|\. )\d{1,3}(\.\d{1,2})?"
)
_DOSE = re.compile(rf"\d+({'|'.join(_MEASURES)}|st|nd|rd|th|s|am|pm)")
_LEAST_DIGITS, _LEAST_DIGITS_AFTER_CUE = 5, 3


def digits_in(words: Words, index: int) -> int:
    """How many digits a word stands for; 0 if it is no part of a number."""
    word = words[index]
    if word in UNITS or word in TEENS:
        return 1 if word in UNITS else 2
    if word in TENS:
        return 1 if words[index + 1] in UNITS - {"oh", "zero"} else 2
    if word in _REPEATS:
        return _REPEATS[word]
    return 0 if word.isalpha() or _DOSE.fullmatch(word) else sum(map(str.isdigit, word))


def find_numbers(words: Words) -> Iterator[Span]:
    first = 0
    while first < len(words):
        if not digits_in(words, first):
            first += 1
            continue
        last = _end_of_run(words, first)
        if _is_identifier(words, first, last):
            yield words.span(*_with_letters(words, first, last), "number")
        elif _is_great_age(words, first, last):
            yield words.span(first, last, "age")
        first = last + 1


def _end_of_run(words: Words, last: int) -> int:
    """A run goes on over marks, said or written, and over the few letters inside a code."""
    while True:
        for ahead in range(last + 1, last + 6):
            if not _INSIDE_A_RUN.fullmatch(words.gap(ahead)):
                return last
            if digits_in(words, ahead):
                # "Room 12. 500 mg" ends at the 12, since the dose is a number of its own.
                if (
                    words[ahead + 1] in _MEASURES
                    and words[ahead].isdigit()
                    and " " in words.gap(ahead)
                ):
                    return last
                last = ahead
                break
            if words[ahead] == "and" and words[ahead - 1] == "hundred":
                continue
            word, is_joined = words[ahead], " " not in words.gap(ahead)
            is_letter = len(word) == 1 and word not in ("a", "i", "x")
            is_code = len(word) <= 4 and words.is_upper(ahead)
            if word in _MEASURES or not (
                word in _SAID_MARKS
                or is_letter
                or (is_code and (is_joined or not words[last].isdigit()))
            ):
                return last
        else:
            return last


def _is_identifier(words: Words, first: int, last: int) -> bool:
    run = range(first, last + 1)
    digits = sum(digits_in(words, index) for index in run)
    text = words.lower[words.spans[first][0] : words.spans[last][1]]
    after = words.lower[words.spans[last][1] : words.spans[last][1] + 2]
    if digits >= 9:  # Whatever its checksum, and whatever follows it.
        return not re.fullmatch(r"(19|20)\d\d(\D+(19|20)\d\d)+", text)
    if words[last + 1] in _MEASURES or after.startswith(("%", "/m", "/u", "/\u03bc")):
        return digits >= 7 and not _QUANTITY.fullmatch(text) and "thousand" not in text
    if _follows_cue(words, first):
        return digits >= _LEAST_DIGITS_AFTER_CUE and not _is_year(text)
    if digits >= 7 and not re.search(r"(19|20)\d\d\D+(19|20)\d\d|,\d{3},", text):
        return True
    if _QUANTITY.fullmatch(text) or {"hundred", "thousand", "point"} & {words[i] for i in run}:
        return False
    said_singly = sum(words[index] in UNITS for index in run) >= 4
    has_letters = bool(re.search(r"[a-z]\d{4}|\d{4}[a-z]", text)) or (
        words.gap(first) == "-" and words.is_upper(first - 1) and digits >= 4
    )
    return digits >= _LEAST_DIGITS or said_singly or (has_letters and not _is_year(text))


def _is_year(text: str) -> bool:
    return bool(re.fullmatch(r"(19|20)\d\d|twenty twenty( \w+)?", text))


def _follows_cue(words: Words, index: int) -> bool:
    index -= 1
    if words[index] not in _NOT_A_PREFIX and len(words[index]) <= 4:
        index -= 1
    for _ in range(3):
        if words[index] in _CUES - {"no"}:
            return True
        if words[index] not in _CUE_FILLERS:
            break
        index -= 1
    return False


def _with_letters(words: Words, first: int, last: int) -> tuple[int, int]:
    """A code's letters, as in UCSF-12345, or "a b one two three" when said."""

    def belongs(index: int, gap: str, is_said: bool) -> bool:
        word = words[index]
        if gap in ("-", "_", "/", "."):
            return gap != "." or len(word) == 1
        if gap not in (" ", ". ", ", ") or not word or (gap == ", " and len(word) > 1):
            return False
        if len(word) == 1:
            return (
                word not in ("a", "i", "w") or len(words[index + (1 if index < first else -1)]) == 1
            )
        if words.is_cased_near(index):
            is_upper = words.is_upper(index)
            return is_upper and len(word) <= 4 and gap == " " and word not in _CUES
        if index < first and words[index - 1] in _CUES | {"medrec"} and word not in _CUES:
            return is_said and len(word) <= 5 and word not in FUNCTION_WORDS
        return is_said and word not in _NOT_A_PREFIX and len(word) <= (4 if index < first else 3)

    is_said = not words.is_cased_near(first)
    for _ in range(4):
        if not belongs(first - 1, words.gap(first), is_said):
            break
        first, is_said = first - 1, False
    is_said = not words.is_cased_near(last)
    for _ in range(4):
        if not belongs(last + 1, words.gap(last + 1), is_said):
            break
        last, is_said = last + 1, False
    return first, last


def _is_great_age(words: Words, first: int, last: int) -> bool:
    word = words[first]
    is_great = (
        word == "ninety"
        or "hundred" in (word, words[first + 1])
        or (word.isdigit() and len(word) <= 3 and 90 <= int(word) <= 125)
    )
    after = " ".join(words[index] for index in range(last + 1, last + 4))
    if words[last + 1] in _MEASURES - {"year", "years", "yo"}:
        return False
    return is_great and (
        bool(re.match(r"(years?|yrs?) (old|of age)|yo\b|y o\b", after))
        or words[first - 1] in ("age", "aged", "turned", "she's", "he's")
        or (words[first - 1] in ("is", "of") and words[first - 2] in ("he", "she", "age"))
    )
