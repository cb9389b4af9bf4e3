"""Identifiers with a shape of their own: dates, addresses on the net, postcodes, spelt words."""

import re
from collections.abc import Iterator

from thermogate import Span
from thermogate_phi.numbers import TEENS, TENS, UNITS
from thermogate_phi.words import Words

_S = r"[\s,.-]{1,3}"
_UNIT = f"(?:{'|'.join(sorted(UNITS))})"
_TWO_DIGITS = (
    rf"(?:(?:{'|'.join(sorted(TENS))})(?:[ -]{_UNIT})?|{'|'.join(sorted(TEENS))}|oh {_UNIT})"
)
_ORDINAL = (
    r"(?:(?:twenty|thirty)[ -])?(?:first|second|third|fourth|fifth|sixth|seventh|eighth|ninth)"
    r"|tenth|eleventh|twelfth|\w{3,5}teenth|twentieth|thirtieth"
)
_DAY = rf"(?:[0-3]?\d(?:st|nd|rd|th)?|{_ORDINAL}|{_TWO_DIGITS}|{_UNIT})\b"
_YEAR = (
    rf"(?:(?:19|20)\d\d|'\d\d|(?:nineteen|twenty)[ -]{_TWO_DIGITS}"
    rf"|two thousand(?: and)?(?: {_TWO_DIGITS}| {_UNIT})?)\b"
)
_SHORT_YEAR = rf"(?:\d\d|{_TWO_DIGITS})\b(?![ -]?(?:mg|milli|year|yo\b|%|days|weeks))"
_CLEAR_MONTH = "january|february|april|june|july|august|september|october|november|december"
_MONTH = rf"(?:{_CLEAR_MONTH}|march|may|jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec)\b"
_LABEL = r"[a-z0-9][\w-]{0,62}"
_DOT = r"(?:\.| dot )"
_ENDING = (
    r"(?:com|org|net|edu|gov|io|co|uk|us|ca|au|de|fr|ie|nz|info|biz|health|me|nhs|ac|app|dev)\b"
)
_MAILBOX = rf"(?:(?:{_LABEL}(?:[._+]| (?:dot|underscore|dash|hyphen|plus) )){{0,5}}{_LABEL})"
_OCTET = r"\d{1,3}"

_PATTERNS = {
    "date": (
        rf"{_MONTH}{_S}(?:of )?{_YEAR}(?!{_S}{_TWO_DIGITS}\b)",
        rf"{_MONTH}{_S}(?:the )?{_DAY}(?:{_S}(?:of )?(?:{_YEAR}|{_SHORT_YEAR}))?",
        rf"{_MONTH}{_S}(?:twenty|thirty) {_YEAR}",
        rf"{_DAY}(?:{_S}|/)?(?:of )?(?!may (?:be|have|not|also|need)\b){_MONTH}"
        rf"(?:(?:{_S}|/)(?:{_YEAR}|{_SHORT_YEAR}))?",
        rf"{_DAY} of the (?:1?\d(?:st|nd|rd|th)|{_ORDINAL})\b(?:{_S}(?:{_YEAR}|{_SHORT_YEAR}))?",
        rf"(?:(?<=\bborn )|(?<=\bborn on )|(?<=\bdob )|(?<=birth is )){_DAY}{_S}{_DAY}{_S}{_YEAR}",
        r"[0-3]?\d[a-z]{3}(?:19|20)\d\d",
        rf"(?:{_CLEAR_MONTH})\b",
        r"(?:(?<=\bin )|(?<=\blast )|(?<=\bnext )|(?<=\bsince )|(?<=\buntil ))(?:march|may)\b",
        r"\d{1,2}([/.-])\d{1,2}\1(?:\d{4}|\d\d)\b|(?:19|20)\d\d([/.-])\d{1,2}\2\d{1,2}(?:t[\d:.z+]+)?",
        r"(?:0?[1-9]|1[0-2])/(?:19|20)\d\d\b|(?<=\bon )[0-3]?\d/[0-3]?\d\b(?! ?(?:mg|pain))",
        rf"(?<=\bon )the (?:[0-3]?\d(?:st|nd|rd|th)|{_ORDINAL})\b(?= of|[.,?]|$)",
    ),
    "email": (
        r"[\w.%+'-]{1,64} ?@ ?[\w-]{1,63}"
        r"(?:\. ?(?=\w+\.|com\b|org\b)[\w-]{1,63}|\.[\w-]{1,63}){0,5}",
        rf"(?:\w{{1,20}}\. (?=\w+ at ))?{_MAILBOX},?[ .-]at[ .-]"
        rf"(?:{_LABEL}[ .]){{0,2}}?{_LABEL}(?:(?:{_DOT}|\. ){_ENDING}){{1,3}}",
    ),
    "web": (
        r"(?:https?://|www\.)[^\s<>\"]*[^\s<>\".,;:!?)]",
        rf"(?:{_LABEL}{_DOT}){{1,6}}{_ENDING}(?:/[^\s<>\"]*[\w/]|(?: (?:forward )?slash \w+)+)?",
        rf"{_OCTET}(?:{_DOT}{_OCTET}){{3}}\b",
        r"(?:[0-9a-f]{0,4}:){3,7}[0-9a-f]{1,4}\b|(?:[0-9a-f]{2}-){5}[0-9a-f]{2}\b",
        r"(?<=[\s(]@)\w{3,30}",
    ),
    "postcode": (
        rf"(?:(?:[b-hj-z]|{_UNIT}|\d)[ ,.-]{{1,2}}){{4,}}[b-hj-z]\b(?!')",  # Said aloud
        r"[a-z]{1,2}\d[a-z\d]? ?\d[abd-hjlnp-uw-z]{2}\b(?<!\dth)(?<!\dnd)",
        r"[a-z]\d[a-z] ?\d[a-z]\d\b",
    ),
    "number": (
        r"[a-z]{2}\d\d(?: ?[a-z0-9]{4}){1,2}(?: ?[a-z]{0,3}\d[a-z0-9]{0,3}){2,7}\b",  # IBAN
        r"(?=[a-z0-9]{8,64}\b)(?:[a-z]*\d+[a-z]+){2}[a-z0-9]*",  # A serial number
        r"(?:(?<=plate )|(?<=registration ))(?:[a-z]{1,3}[ -]?)?\d\w{0,6}(?:[ -][a-z]{3}\b)?",
    ),
    "age": (r"(?:9\d|1[01]\d)(?=(?:yo|y/o|yrs?)\b)",),
    "spelling": (
        r"(?<!')(?:[a-z](?:-| -|, |\. | )(?:double )?){3,}[a-z]\b(?!')",
        r"[a-z]{1,20}(?:-[a-z]){3,}\b|[a-z]-[a-z]-[a-z]\b",  # Its first letter may be run on.
    ),
}
_COMPILED = [
    (kind, re.compile(rf"(?<![^\W_])(?:{pattern})"))
    for kind, patterns in _PATTERNS.items()
    for pattern in patterns
]


def find_patterns(words: Words) -> Iterator[Span]:
    for kind, pattern in _COMPILED:
        for match in pattern.finditer(words.lower):
            # "I, I, I, I" is a stammer, and spells nothing.
            if kind != "spelling" or set(re.findall(r"\b[a-z]\b", match[0])) - {"i", "a"}:
                yield words.source_span(*match.span(), kind)
