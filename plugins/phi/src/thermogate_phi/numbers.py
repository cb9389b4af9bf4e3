"""Finds record, account and phone numbers, in digits or words. It skips doses and measurements.

A "run" is a sequence of words that may make up one number, such as "555 0134" or "five five dash".
"""

import re
from collections.abc import Iterator

from thermogate_phi.labels import NUMBER_LABELS, NUMBER_WORDS
from thermogate_phi.quantities import (
    ONES,
    UNITS,
    can_be_large,
    digit_count,
    has_unit_after,
    measure_before,
)
from thermogate_phi.words import Case, Finding, Text, Word, make_finding, vocabulary

_SPOKEN_PUNCTUATION = vocabulary("dash hyphen slash dot point uh um er")
# These can label an identifier, but also have other uses: "Plan: 500 mg".
_LOOSE_LABELS = vocabulary(
    """plan member record chart certificate device plate registration card code ref reference case
    claim insurance group extension cell call cb ph dl rx lot specimen encounter visit hospital hosp
    unit medrec rec safe social ending digits"""
)
_LABEL_FILLERS = vocabulary("is was of as reads uh um it its ends in with")
_CODE_SYSTEMS = vocabulary("cpt hcpcs icd icd9 icd10 loinc snomed sct rxnorm rxcui drg omim ndc")
_LABELS = NUMBER_LABELS | NUMBER_WORDS | _LOOSE_LABELS
_NOT_IN_A_CODE = (_LABELS | UNITS) | vocabulary(
    "ring dial text type aged age old male man boy girl pt hx dob born seen took take ins said"
)
# Whisper puts full stops and commas inside numbers, so those don't end a run.
_INSIDE_A_RUN = re.compile(r"[ .,/()#+_-]{1,4}")
_ITEM = re.compile(r"\d{1,3}(?:,\d{3})+\b|\d+(?:\.\d{1,3}\b)?")
_TIMES = re.compile(r"[0-2]\d[0-5][05] ?- ?[0-2]\d[0-5][05]|\d\d ?[+-][01]\d[03]0")
_AMOUNT = re.compile(r"[1-9]\d{1,2}000( ?- ?[1-9]\d{1,2}000)?|[1-9][\d,]*\.\d\d?")
_YEARS = re.compile(r"(19|20)\d\d(\D+(19|20)\d\d)*|twenty twenty( \w+)?")
# Parity, tumour stage, a gene's variant, a diagnosis code, and a size.
_CLINICAL_CODE = re.compile(
    r"g\d+ ?p\d+\w*|[ycpr]*t[\dx]\w? ?n[\dx]\w? ?m[\dx]\w?|\d+(_\d+)?(del|dup|ins)\w*|rs\d+"
    r"|[a-z]\d{2,4}[a-z]|g20210a|[a-z]\d\d\.\w{1,4}|\d+(\.\d+)?( ?x ?\d+(\.\d+)?)+"
)
_MIN_DIGITS = 5
_MIN_DIGITS_AFTER_LABEL = 3


def find_numbers(text: Text, date_words: set[Word]) -> Iterator[Finding]:
    """Find the numbers. `date_words` holds the words of dates, which are never part of a run."""
    word = text.word_at(0)
    while word:
        if word in date_words or not digit_count(word):
            word = word.next
            continue
        last = _end_of_run(word, date_words)
        run = list(word.through(last))
        written = text.lower[word.start : last.end]
        if _is_labelled(run, written):
            yield make_finding(*_with_letters(word, last), "number", is_explicit=True)
        elif _is_identifier(run, written):
            yield make_finding(*_with_letters(word, last), "number")
        word = last.next


def _end_of_run(last: Word, date_words: set[Word]) -> Word:
    """The last word of the run that starts at `last`. It may span punctuation and a few letters."""
    is_labelled = last.previous.text in NUMBER_LABELS | NUMBER_WORDS
    digits = digit_count(last)
    skipped = 0
    word = last.next
    while word and word not in date_words and skipped < 5:
        is_wrapped = word.gap == "\n" and word.text in ONES and last.text in ONES
        if not (_INSIDE_A_RUN.fullmatch(word.gap) or is_wrapped):
            break
        if digit_count(word):
            is_unfinished = is_labelled and digits < 6 and word.gap == " "
            if _starts_new_number(word, last) and not is_unfinished:
                break
            digits += digit_count(word)
            last = word
            skipped = 0
        elif _is_inside_a_code(word, last):
            skipped += 1
        else:
            break
        word = word.next
    return last


def _starts_new_number(word: Word, last: Word) -> bool:
    """Whether `word` starts a new number, and doesn't continue the one that ends with `last`."""
    if " " not in word.gap or word.text.isalpha():
        return False
    is_ratio = last.gap in ("/", ".") and len(last.text) <= 3 and last.previous.text.isdigit()
    if word.gap in (", ", ". ") and (is_ratio or word.previous is not last):
        return True
    # In "Room 12. 500 mg", the run ends at 12, because the dose is a separate number.
    is_dose = word.text.isdigit() and has_unit_after(word) and not word.text.startswith("0")
    return is_dose or word.text[0].isalpha() or _is_analyte(last)


def _is_analyte(word: Word) -> bool:
    """Whether the word names a lab test or a gene, such as "B12" or "BRCA1", and isn't a code."""
    is_listed = word.listed.ordinary and not word.is_alphabetic
    is_shaped = bool(re.fullmatch(r"([a-z]|[a-z]{3,})\d{1,2}[a-z]?", word.text))
    return (is_listed or is_shaped) and word.previous.text not in _LABELS


def _is_inside_a_code(word: Word, last: Word) -> bool:
    """Whether a word with no digits can be inside a code, as "dash" and single letters can."""
    if word.text in _SPOKEN_PUNCTUATION or (word.text == "and" and word.previous.text == "hundred"):
        return True
    starts_a_variant = word.gap == " " and word.next.gap == "."  # "c.5266dupC"
    starts_an_item = word.gap in (", ", ". ") and last.text[0].isdigit()
    if word.text in UNITS or starts_a_variant or starts_an_item:
        return False
    if len(word.text) == 1:
        return word.text not in ("a", "i", "x")
    return len(word.text) <= 4 and word.written.isupper() and " " not in word.gap


def _is_labelled(run: list[Word], written: str) -> bool:
    """Whether a label such as "MRN" or "account number" marks the run as an identifier."""
    digits = sum(map(digit_count, run))
    is_value = re.fullmatch(r"\d{1,3}[./]\d{1,2}", written)
    if digits < _MIN_DIGITS_AFTER_LABEL or is_value or _is_medical_code(run[0]):
        return False
    label = _label_of(run[0])
    gap = label.next.gap
    has_unit = has_unit_after(run[-1])
    if "\n" in gap and not gap.startswith(":"):
        return False
    is_numbered = label.text in NUMBER_WORDS and (label.text != "no" or not label.starts_phrase)
    if label.text in NUMBER_LABELS or (is_numbered and label.previous.text in _LOOSE_LABELS):
        ends_a_sentence = gap == ". " and label.text not in NUMBER_WORDS
        return not (ends_a_sentence and has_unit)
    if (label.text, run[0].text) == ("last", "four"):
        return True
    is_marked = "#" in run[0].gap and digits > 3
    if not (is_numbered or is_marked or label.text in _LOOSE_LABELS):
        return False
    return not (has_unit or _YEARS.fullmatch(written) or _CLINICAL_CODE.fullmatch(written))


def _label_of(first: Word) -> Word:
    """The word where a number's label would be, skipping a code's letters and words like "is"."""
    word = first.previous
    if len(word.text) <= 4 and word.text not in _LABELS and not word.is_function:
        is_plain = word.case in (Case.TITLE, Case.LOWER) or word.previous.text in _LOOSE_LABELS
        is_apart = first.gap == " " and not first.text.isalpha()
        if word.text != "last" and not (word.listed.ordinary and is_plain and is_apart):
            word = word.previous
    for _ in range(3):
        if word.text in _LABEL_FILLERS:
            word = word.previous
    return word


def _is_medical_code(first: Word) -> bool:
    """Whether the number is a medical code, as in "CPT 43644" and "SNOMED CT code 22298006"."""
    for word in first.preceding(4):
        if word.text in _CODE_SYSTEMS:
            return True
        if word.is_alphabetic and word.text not in ("code", "codes", "ct", "cm"):
            break
    return False


def _is_identifier(run: list[Word], written: str) -> bool:
    """Whether a run with no label is an identifier, judging by its length and format."""
    digits = sum(map(digit_count, run))
    if digits < 4 or _YEARS.fullmatch(written) or _CLINICAL_CODE.fullmatch(written):
        return False
    if _is_medical_code(run[0]) and not re.search(r"\d{9}", written):
        return False
    if not any(map(str.isdigit, written)):
        return _is_spoken_identifier(run, digits)
    if re.search(r"\d{9}", written):  # Nine digits in a row always count, in any context.
        return True
    if re.search(r"[a-z]-?\d{4}|\d{4}[a-z]", written):
        return True
    if _is_measurement(run, written):
        return False
    has_prefix = run[0].gap == "-" and run[0].previous.written.isupper()
    return digits >= _MIN_DIGITS or has_prefix


def _is_spoken_identifier(run: list[Word], digits: int) -> bool:
    """Like `_is_identifier`, for a number in words. Identifiers are usually said digit by digit."""
    spoken = [word.text for word in run]
    single_digits = sum(word in ONES for word in spoken)
    is_measured = has_unit_after(run[-1]) or bool(measure_before(run[0]))
    is_amount = not {"hundred", "thousand", "point"}.isdisjoint(spoken)
    if is_measured:
        return single_digits >= 5 and not is_amount
    if is_amount:
        return digits >= 7 and spoken.count("point") < 2
    return digits >= _MIN_DIGITS or single_digits >= 4


def _is_measurement(run: list[Word], written: str) -> bool:
    """Whether the run is measured values: "6.8, 5.9, 5.1", "875/125", "platelets 245000"."""
    items = _ITEM.findall(written)
    if _TIMES.fullmatch(written) or _AMOUNT.fullmatch(written):
        return True
    if any(re.match(r"0\d", item) for item in items):  # Only a time of day has a leading zero.
        return len(items) <= 2 and all(len(item) <= 2 for item in items)
    # The number of digits before each decimal point. "245,000" is clearly a count, so it gets 0.
    sizes = [0 if "," in item else len(item.partition(".")[0]) for item in items]
    measure = measure_before(run[0])
    if measure and can_be_large(measure):
        return max(sizes) <= 7
    if has_unit_after(run[-1]):
        is_a_count = written.endswith("00") or run[-1].next.text in ("copies", "iu", "cells")
        return max(sizes) <= (7 if is_a_count else 5)
    if measure:
        is_grouped = re.fullmatch(r"\d{4}([ -]\d{3,4})+([ -]\d+)?", written)
        return max(sizes) <= 4 and not (is_grouped and measure.listed.term)
    return _is_series(written, sizes)


def _is_series(written: str, sizes: list[int]) -> bool:
    """Whether numbers look like a series of values, even with no word to say what they measure."""
    is_listed = written.count(", ") == len(sizes) - 1
    if max(sizes) > 3:
        return is_listed and len(sizes) > 2 and set(sizes) == {4}
    if re.search(r"\d[./]\d", written) or 0 in sizes:
        return not re.fullmatch(r"\d{2,3}(\.\d{2,3}){2,}|\d{3}(/\d{2,3}){2,}", written)
    is_round_range = re.fullmatch(r"\d+[05] ?- ?\d+[05]", written)
    return bool(is_round_range) or (min(sizes) < 3 if len(sizes) == 2 else is_listed)


def _with_letters(first: Word, last: Word) -> tuple[Word, Word]:
    """Extend a run to include a code's letters, as in "UCSF-12345" or "a b one two three"."""
    for count in range(4):
        if not _is_code_letters(first.previous, first.gap, is_nearest=count == 0):
            break
        first = first.previous
    for count in range(4):
        word = last.next
        is_spoken = last.text.isalpha()
        if not (is_spoken or _ends_a_code(word)):
            break
        if not _is_code_letters(word, word.gap, is_nearest=count == 0):
            break
        last = word
    return first, last


def _ends_a_code(word: Word) -> bool:
    """Whether letters after a number can end its code. In "730415 L knee", the "L" doesn't."""
    if word.gap == " ":
        return word.next.gap not in (" ", "/") or len(word.next.text) == 1
    is_after_false_stop = word.gap == ". " and len(word.text) == 1 and not word.next.is_joined
    return word.gap in ("-", "_", "/") or is_after_false_stop


def _is_code_letters(word: Word, gap: str, *, is_nearest: bool) -> bool:
    """Whether the word can be a code's letters. `is_nearest` means it is next to the digits."""
    if not word.is_alphabetic:
        return False
    if gap in ("-", "/"):
        return True
    if len(word.text) == 1:
        is_spelt = len(word.next.text) == 1 or len(word.previous.text) == 1
        is_word = word.text in ("a", "i", "w") and not is_spelt
        return gap in (" ", ".", ". ", ", ") and not is_word
    if gap != " " or not is_nearest:
        return False
    if word.case is Case.UNCASED and word.previous.text in _LABELS:
        return len(word.text) <= 5 and word.text not in _LABEL_FILLERS | NUMBER_WORDS
    if word.is_function or word.text in _NOT_IN_A_CODE:
        return False
    is_short = len(word.text) <= 4 and word.case in (Case.UPPER, Case.UNCASED)
    return is_short and (len(word.text) <= 3 or not word.listed.english)
