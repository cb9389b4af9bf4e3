"""Text as words with their places, and the small vocabularies that the rules share."""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Iterator

from thermogate import Span


def vocabulary(words: str) -> frozenset[str]:
    return frozenset(words.split())


FUNCTION_WORDS = vocabulary(
    """a about after again all also am an and any are around as at back be because been before
    being between both but by can could did do does during each for from get go going got had has
    have he her here hers him his how i if in into is it its just like may me mine my near no nor
    not now of off oh ok okay on once one only or other our out over per please she should since so
    some such than thank thanks that the their them then there these they this those through to too
    uh um under until up us via vs w was we well were what when where whether which while who whom
    whose why will with within without would yeah yes yet you your"""
)
# Clinical shorthand, and the stems of generic drug names. A model trained on news takes both for
# organisations.
_SHORTHAND = vocabulary(
    """pt pts pt's tx tx'd dx hx rx sx px yo rec recs meds mgmt doc dob mrn ssn acct medrec id male
    female insurance contact afib af mi chf copd cad ckd htn dm dvt pe uti gerd sle ra aml wbc bp
    hiv ecg ekg mri ct ibs ibd tia cva bph hba hba1c a1c brca covid lupus gp loo mom mom's mum"""
)
_DRUG = re.compile(
    r"\w{3,}(statin|pril|sartan|olol|dipine|xaban|gatran|farin|darone|formin|gliptin|gliflozin"
    r"|glutide|[uiz]mab|tinib|[aio]vir|cillin|mycin|cycline|floxacin|azole|oxetine|azepam|pentin"
    r"|profen|thiazide|nisone)"
)
_PLAIN = str.maketrans("\u2018\u2019\u02bc\u2010\u2011\u2012\u2013\u2212", "'''-----")
# An apostrophe stays inside its word, as in O'Neil and Mary's.
_WORD = re.compile(r"[^\W_]+(?:'[^\W\d_]+)*")


def is_jargon(word: str) -> bool:
    return word in _SHORTHAND or bool(_DRUG.fullmatch(word))


def _plain_character(character: str) -> str:
    if character.isspace():
        return "\n" if character in "\n\r" else " "
    if character.isdecimal():
        return str(unicodedata.decimal(character))
    if unicodedata.category(character) in ("Cf", "Mn"):
        return ""
    return unicodedata.normalize("NFKD", character.translate(_PLAIN))[0]


class Words:
    """`plain` is the text without accents or invisible characters, and `lower` without case too."""

    def __init__(self, text: str) -> None:
        self._size = len(text)
        self._places: list[int] | None = None
        self.plain = text.replace("\t", " ")
        if not text.isascii():
            pieces = list(map(_plain_character, text))
            self._places = [place for place, piece in enumerate(pieces) if piece]
            self.plain = "".join(pieces)
        self.lower = self.plain.lower()
        self.spans = [match.span() for match in _WORD.finditer(self.lower)]
        self._words = [self.lower[start:end] for start, end in self.spans]

    def __len__(self) -> int:
        return len(self._words)

    def __getitem__(self, index: int) -> str:
        """A word in lower case; empty beyond either end."""
        return self._words[index] if 0 <= index < len(self._words) else ""

    def __iter__(self) -> Iterator[str]:
        return iter(self._words)

    def gap(self, index: int) -> str:
        """What lies between this word and the one before, with any run of spaces as one."""
        if not 0 < index < len(self._words):
            return "|"
        between = self.lower[self.spans[index - 1][1] : self.spans[index][0]]
        return between if between == " " else re.sub(r"\s+", " ", between)

    def is_in_phrase(self, index: int) -> bool:
        """Whether no comma or line break parts this word from the one before."""
        between = self.lower[self.spans[index - 1][1] : self.spans[index][0]]
        return "," not in between and "\n" not in between

    def is_capitalised(self, index: int) -> bool:
        return bool(self[index]) and self.plain[self.spans[index][0]].isupper()

    def is_upper(self, index: int) -> bool:
        return self.plain[slice(*self.spans[index])].isupper()

    def is_cased_near(self, index: int) -> bool:
        """Whether the writer uses capitals hereabouts, so that a lack of one means something."""
        start = self.spans[index][0]
        nearby = self.plain[max(0, start - 150) : start + 150]
        return nearby != nearby.lower() and nearby != nearby.upper()

    def span(self, first: int, last: int, kind: str) -> Span:
        """From one word to another, both included, in the source."""
        return self.source_span(self.spans[first][0], self.spans[last][1], kind)

    def plain_offset(self, source_offset: int) -> int:
        return source_offset if self._places is None else bisect_left(self._places, source_offset)

    def source_span(self, start: int, end: int, kind: str) -> Span:
        if self._places is not None:
            end = self._places[end] if end < len(self._places) else self._size
            start = self._places[start]
        return Span(start, end, kind)
