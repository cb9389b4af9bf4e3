"""Finds identifiers by their format: phones, emails, URLs, postcodes, codes and spelt-out words."""

import re
from collections.abc import Iterator

from thermogate_phi.quantities import ONES, has_unit_after
from thermogate_phi.words import Case, Finding, Text

_ONE = f"(?:{'|'.join(sorted(ONES))})"
_LABEL = r"[a-z0-9][\w-]{0,62}"
# Where a speaker pauses, a transcript has a comma, a full stop or an ellipsis.
_PAUSE = r"[,.]{0,3}"
_DOT = rf"(?:\.|{_PAUSE} dot{_PAUSE} )"
# Only these top-level domains count after a full stop and a space. The rest can start a sentence.
_SURE_ENDING = r"(?:com|org|edu|gov|co\.uk|nhs\.(?:uk|net))\b"
_ENDING = (
    r"(?:com|org|net|edu|gov|io|co|uk|us|ca|au|de|fr|ie|nz|info|biz|health|me|nhs|ac|app|dev)"
    r"\b(?!-)"
)
_MAILBOX = rf"(?:(?:{_LABEL}(?:{_DOT}|\+| (?:underscore|dash|hyphen|plus) )){{0,5}}{_LABEL})"
_SPOKEN_DIGITS = rf"(?: {_ONE}){{0,6}}"
_SPOKEN_AT = rf"{_PAUSE}[ .-]at{_PAUSE}[ .-]"
_OCTET = r"\d{1,3}"

_PATTERNS = {
    "email": (
        r"[\w.%+'-]{1,64}(?:@\.? ?| @| @ (?=[\w-]+\.[a-z]))[a-z][\w-]{0,62}"
        rf"(?:\. (?={_SURE_ENDING})\w+|\.[\w-]{{1,63}}){{0,5}}",
        rf"(?:\w{{1,20}}\. (?=\w+ at ))?{_MAILBOX}{_SPOKEN_DIGITS}{_SPOKEN_AT}"
        rf"(?:{_LABEL}[ .]){{0,2}}?{_LABEL}(?:{_DOT}{_ENDING}|\. {_SURE_ENDING}){{1,3}}",
    ),
    "web": (
        r"(?:https?://|www\.)[^\s<>\"|]*[^\s<>\"|.,;:!?)]",
        rf"(?:{_LABEL}{_DOT}){{1,6}}{_ENDING}(?:/[^\s<>\"|]*[\w/]|(?: (?:forward )?slash \w+)+)?",
        rf"{_OCTET}(?:{_DOT}{_OCTET}){{3}}\b",
        r"(?:[0-9a-f]{0,4}:){3,7}[0-9a-f]{1,4}\b|(?:[0-9a-f]{2}-){5}[0-9a-f]{2}\b",
        r"(?<=[\s(]@)[a-z]\w{2,29}",
    ),
    "postcode": (
        rf"(?:(?:[b-hj-z]|{_ONE}|\d)[ ,.-]{{1,2}}){{4,16}}[b-hj-z]\b(?!')",  # Spelt out in speech
        r"[a-pr-uwyz][a-z]?\d[a-z\d]? ?\d(?!th|nd|rd|st|hr|ug)[abd-hjlnp-uw-z]{2}\b",
        r"(?!t\dn\dm|g\dp|e\dv\dm)[a-z]\d[a-z] ?\d[a-z]\d\b",
    ),
    "phone": (
        r"(?:\d{3}\)?(?:\. |[ .-]?\n{0,2})\d{3}(?:\. |[ .-]\n{0,2})"
        r"|\d{3}-\d\d-|[2-9]\d\d-(?!\d\d[05]0))\d{4}\b",
    ),
    "number": (
        r"[a-z]{2}\d\d(?: ?[a-z0-9]{4}){1,2}(?: ?[a-z]{0,3}\d[a-z0-9]{0,3}){2,7}\b",  # IBAN
        r"(?=[a-z0-9]{8,64}\b)(?![ycpr]*t\d\w?n\d|[\dx]+[cm]m)(?:[a-z]*\d+[a-z]+){2}[a-z0-9]*",
        r"(?:(?<=plate )|(?<=registration )|(?<=\breg ))"
        r"(?:[a-z]{1,3}[ -]?)?\d\w{0,6}(?:[ -][a-z]{3}\b)?",
    ),
    "spelling": (
        r"(?<!')(?:[a-z](?:-| -|, |\. | )(?:double )?){3,40}[a-z]\b(?!')",
        # A transcript may join the first letter to the previous word: "speltq-u-i-n-n".
        r"[a-z]{1,20}(?:-[a-z]){3,40}\b|[a-z]-[a-z]-[a-z]\b",
    ),
}
_COMPILED = [
    (kind, re.compile(rf"(?<![^\W_])(?:{pattern})"))
    for kind, patterns in _PATTERNS.items()
    for pattern in patterns
]


def find_patterns(text: Text) -> Iterator[Finding]:
    for kind, pattern in _COMPILED:
        for match in pattern.finditer(text.lower):
            if not _is_look_alike(text, kind, match):
                yield Finding(*match.span(), kind)


def _is_look_alike(text: Text, kind: str, match: re.Match[str]) -> bool:
    """Whether a match only looks like an identifier of this kind."""
    first = text.word_at(match.start())
    last = text.word_at(match.end() - 1)
    if kind == "spelling":
        is_stammer = set(re.findall(r"\b[a-z]\b", match[0])) <= {"i", "a"}
        return is_stammer or first.previous.text in ("vitamins", "vitamin", "hepatitis", "hep")
    if kind == "phone":
        return len(match[0]) <= 8 and has_unit_after(last)
    if kind == "postcode":
        return ", " in match[0] and any(map(str.isdigit, match[0]))  # "K 4, P 3, T 7"
    # A missing space, as in "at night.Health is good".
    is_sentence = last.case is Case.TITLE and last.gap == "." and last.listed.english
    return is_sentence and "@" not in match[0] and "/" not in match[0]
