"""Finds written and spoken dates. It skips a year on its own, and look-alike scores and doses."""

import re
from collections.abc import Iterator

from thermogate_phi.quantities import ONES, TEENS, TENS, has_unit_after
from thermogate_phi.words import Case, Finding, Text, Word, vocabulary

_SEP = r"(?:[ /_.-]|, ?|\. |,?\n\n?|  )"
_ONE = f"(?:{'|'.join(sorted(ONES))})"
_TWO_DIGITS = (
    rf"(?:(?:{'|'.join(sorted(TENS))})(?:[ -]{_ONE})?|{'|'.join(sorted(TEENS))}|oh {_ONE})"
)
_ORDINAL = (
    r"(?:(?:(?:twenty|thirty)[ -])?(?:first|second|third|fourth|fifth|sixth|seventh|eighth|ninth)"
    r"|tenth|eleventh|twelfth|\w{3,5}teenth|twentieth|thirtieth|[0-3]?\d(?:st|nd|rd|th))"
)
_END = r"(?![^\W_])"
_DD = r"(?:[12]\d|3[01]|0?[1-9])"
_MM = r"(?:1[0-2]|0?[1-9])"
_DAY = rf"(?:{_ORDINAL}|{_DD}|{_TWO_DIGITS}|{_ONE}){_END}"
_YEAR = (
    rf"(?:(?:19|20)\d\d|'\d\d|(?:nineteen|twenty)[ -]{_TWO_DIGITS}"
    rf"|two thousand(?: and)?(?: {_TWO_DIGITS}| {_ONE})?){_END}"
)
_SHORT_YEAR = rf"(?:\d\d|{_TWO_DIGITS}){_END}(?![ -]?(?:mg|milli|year|yo\b|%|days|weeks|[:.]\d))"
_ANY_YEAR = rf"(?:(?!\n){_SEP}(?:of )?(?:{_YEAR}|{_SHORT_YEAR}))"
_UNAMBIGUOUS_MONTH = "january|february|april|june|july|august|september|october|november|december"
_MONTH = rf"(?:{_UNAMBIGUOUS_MONTH}|march|may|jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec)"
_NO_MORE_DIGITS = r"(?!\d|[./-]\d)"


def _compile(*patterns: str) -> list[re.Pattern[str]]:
    """Compile patterns so that each matches only at the start of a word."""
    return [re.compile(rf"(?<![^\W_])(?:{pattern})") for pattern in patterns]


# These are always dates. The later groups of patterns need their context checked.
_CERTAIN_DATES = _compile(
    rf"{_MONTH}{_SEP}(?:of )?{_YEAR}(?!{_SEP}{_TWO_DIGITS}\b)",
    rf"{_MONTH}{_SEP}(?:twenty|thirty) {_YEAR}",
    rf"(?:{_DD}(?:st|nd|rd|th)?{_MONTH}(?:\d{{4}}|\d\d)?|{_MONTH}(?:\d{{4}}|\d\d?)){_END}",
    rf"(?:19|20)\d\d[ /-]?{_MONTH}[ /-]?{_DD}{_END}",
    rf"{_DAY} of the {_ORDINAL}\b{_ANY_YEAR}?",
    rf"{_DD}[ ./-](?:i{{1,3}}|iv|vi{{0,3}}|ix|xi{{0,2}})[ ./-](?:19|20)\d\d\b",
    rf"(?:{_UNAMBIGUOUS_MONTH}){_END}",
    r"(?:(?<=\bin )|(?<=\blast )|(?<=\bnext )|(?<=\bsince )|(?<=\buntil )|(?<=\bmid[ -])"
    rf"|(?<=\bearly )|(?<=\blate )|(?<=\bend of )){_MONTH}\b",
    rf"(?:19|20)\d\d([/._-]){_MM}\1{_DD}(?:t[\d:.z+]*[\dz])?(?!\d)",
    rf"{_DD}( ?[/._ -] ?){_DD}\1(?:19|20)\d\d(?!\d)",
    rf"(?<![\d.]/)(?:{_MM}[/-](?:19|20)\d\d|(?:19|20)\d\d-(?:0\d|1[0-2]))"
    rf"{_NO_MORE_DIGITS}(?! ?m[gl])",
    rf"(?<=\bon )the {_ORDINAL}\b(?= of|[.,?]|$| at | and )",
    r"(?:(?<=day )|(?<=\b(?:mon|tue|wed|thu|fri) )|(?<=\btues )|(?<=\bthurs ))"
    r"(?:the )?[0-3]?\d(?:st|nd|rd|th)\b",
    r"(?:christmas|new year's|thanksgiving|easter|boxing)(?: (?:day|eve))?"
    rf"(?: {_YEAR}|(?<=day)|(?<=eve))",
)
_AFTER_A_LABEL = re.compile(
    r"\b(?:dob|d\.o\.b|born|birth|birthday|birthdate)\b(?: is| was| on| the)*[ .:#|-]{1,4}"
    rf"(?P<date>{_DAY}{_SEP}{_DAY}{_ANY_YEAR}?|\d{{6,8}}\b)"
)
_WITH_A_MONTH = _compile(
    rf"(?P<month>{_MONTH}){_SEP}(?:the )?{_DAY}(?!:\d)(?:-{_DD}\b(?!-))?(?P<year>{_ANY_YEAR})?",
    rf"(?:{_DD}-)?{_DAY}(?!\n){_SEP}(?:of )?(?P<month>{_MONTH}){_END}(?P<year>{_ANY_YEAR})?",
)
_IN_THREE_PARTS = re.compile(
    rf"(?<![^\W_])(?<!\d[./])(?:{_MM}([/.-]){_DD}\1|{_DD}([/.-]){_MM}\2)\d\d{_END}(?![./]\d)"
)
_IN_TWO_PARTS = re.compile(
    rf"(?<![^\W_])(?<!\d[./])(?:{_MM}/{_DD}|{_DD}/{_MM}|0\d/\d\d){_END}(?![./]\d)"
)

# Months that are also words or abbreviations: "dec" is decreased, and "MAR" is a drug chart.
_AMBIGUOUS_MONTHS = vocabulary("may march mar dec oct")
_BEFORE_A_DATE = vocabulary(
    """on since until till thru through dated date dob admitted admit adm discharged discharge dc
    seen born died lmp edd due scheduled booked appt appointment visit u fu review started stopped
    placed removed done drawn collected performed last next surgery op ct mri echo cxr biopsy mon
    tue wed thu fri sat sun monday tuesday wednesday thursday friday saturday sunday"""
)
_BEFORE_A_DURATION = vocabulary("for in x over after past last clinic review u fu")
_SCORED = vocabulary(
    """pain power strength score scores scored scoring rated rates rating grade gcs apgar apgars
    murmur sem systolic reflexes dtrs pulses vision acuity va od os ou bipap cpap ps peep severity
    intensity motor recall nrs vas"""
)
_COUNTED = vocabulary(
    """bottles cultures sets nodes cores criteria pack packs ppd cup tsp inch ns saline of history
    hx ago bilaterally throughout"""
)


def find_dates(text: Text) -> Iterator[Finding]:
    for match in _AFTER_A_LABEL.finditer(text.lower):
        yield Finding(*match.span("date"), "date", is_explicit=True)
    checks = (
        (_CERTAIN_DATES, lambda *_: True),
        (_WITH_A_MONTH, _has_a_real_month),
        ([_IN_THREE_PARTS], _is_three_part_date),
        ([_IN_TWO_PARTS], _is_two_part_date),
    )
    for patterns, is_date in checks:
        for match in (each for pattern in patterns for each in pattern.finditer(text.lower)):
            if is_date(text, match):
                yield Finding(*match.span(), "date")


def _first_and_last(text: Text, match: re.Match[str]) -> tuple[Word, Word]:
    """The first and last words of a match."""
    return text.word_at(match.start()), text.word_at(match.end() - 1)


def _has_a_real_month(text: Text, match: re.Match[str]) -> bool:
    """Whether the month in a match is really one, unlike those in "may 2" and "dec 5 mg"."""
    month = text.word_at(match.start("month"))
    first, last = _first_and_last(text, match)
    if "\n" in month.next.gap and month is first and last.next.gap.startswith((".", ")")):
        return False  # The number of the next item in a list
    if month is not first and month.gap in (". ", ", ") and not match["year"]:
        return False
    if month.text not in _AMBIGUOUS_MONTHS or match["year"] or re.search(_ORDINAL, match[0]):
        return True
    if month.case is Case.LOWER or has_unit_after(last):
        return first.previous.text in _BEFORE_A_DATE - {"on"} and not has_unit_after(last)
    is_verb = month is last and month.text == "may" and month.case is Case.UNCASED
    continues_sentence = last.next.is_joined and last.next.text not in (
        "at",
        "and",
        "for",
        "with",
        "to",
    )
    return not (is_verb and continues_sentence) or first.previous.text in _BEFORE_A_DATE


def _is_three_part_date(text: Text, match: re.Match[str]) -> bool:
    """Whether three numbers are a date, and not doses or scores such as "insulin 10-10-12"."""
    first, last = _first_and_last(text, match)
    if first.previous.text in _BEFORE_A_DATE - {"on"} or re.search(r"\b0", match[0]):
        return True
    is_regimen = "-" in match[0] and first.previous.listed.drug and first.gap == " "
    is_scored = first.previous.text in _SCORED and int(last.text) <= 10
    return not (is_regimen or is_scored or (has_unit_after(last) and len(last.next.text) > 1))


def _is_two_part_date(text: Text, match: re.Match[str]) -> bool:
    """Whether "3/14" is a date. It is, unless something makes it a score, a dose or a duration."""
    first, last = _first_and_last(text, match)
    cue = first.previous
    after = last.next
    is_cued = cue.text in _BEFORE_A_DATE and "\n" not in first.gap
    has_leading_zero = first.text.startswith("0") or last.text.startswith("0")
    if has_leading_zero or (is_cued and first.gap.startswith(":")):
        return True
    is_counted = after.text in _COUNTED | _SCORED and after.gap == " "
    if is_counted or (has_unit_after(last) and len(after.text) > 1):
        return False
    if _is_duration(first, last):
        return False
    heads_an_entry = first.starts_phrase and after.gap.startswith((":", " - "))
    return is_cued or heads_an_entry or not _is_score_or_dose(first, last)


def _is_duration(first: Word, last: Word) -> bool:
    """Whether a ratio is a duration. British notes write 3/7 for three days, 3/12 for 3 months."""
    if last.text not in ("7", "12") or int(first.text) > int(last.text):
        return False
    cue = first.previous.text
    return cue in _BEFORE_A_DURATION or (last.text == "7" and cue not in _BEFORE_A_DATE)


def _is_score_or_dose(first: Word, last: Word) -> bool:
    """Whether a ratio is a score such as "pain 7/10", or a drug's strength such as "5/10"."""
    top = int(first.text)
    bottom = int(last.text)
    before = first.previous
    if any(word.text in _SCORED for word in (*first.preceding(6), *last.following(2))):
        return True
    is_strength = before.listed.drug and (bottom % 5 == 0 or top % bottom == 0)
    if is_strength or (top, bottom) == (24, 7):
        return True
    is_scale = before.case is Case.TITLE and before.listed.term and not before.listed.medical
    is_procedure = before.text.endswith(("y", "gram"))
    return top <= bottom and (bottom <= 6 or bottom == 10 or (is_scale and not is_procedure))
