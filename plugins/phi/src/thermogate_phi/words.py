"""Splits text into a linked list of words, which is what the rules work on.

`Word.listed` says which word lists contain a word. The rules use these of its attributes:

    english      in the dictionary in lower case
    proper       in the dictionary with a capital
    ordinary     has some use other than as a name, in English or in medicine
    jargon       has a medical use, and none in everyday English
    term         jargon, and on no list of names
    name         on some list of names; `given` and `surname` say which
    only_name    a name with no other use
    common_name  a name that the dictionary has too
    unknown      on no list
"""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from enum import Enum, auto
from functools import cache
from typing import NamedTuple, Protocol

from thermogate_phi.lexicon import Lexicon, listing


def vocabulary(words: str) -> frozenset[str]:
    """A set of words, from a string of them separated by whitespace."""
    return frozenset(words.split())


FUNCTION_WORDS = vocabulary(
    """a about after again all also am an and any are around as at back be because been before being
    between both but by can could did do does during each for from get go going got had has have he
    her here hers him his how i if in into is it its just let like may me mine my near no nor not
    now of off oh ok okay on once one only or other our out over per please she should since so some
    such than thank thanks that the their them then there these they this those through to too uh um
    under until up us via vs w was we well were what when where whether which while who whom whose
    why will with within without would yeah yes yet you your hi hello hey bye mm hmm"""
)
DETERMINERS = vocabulary("a an the my your his her our their this that")
ABBREVIATIONS = vocabulary("dr drs mr mrs ms mx prof rev sr fr st mt ft med univ gen")

_PLAIN = str.maketrans("\u2018\u2019\u02bc\u2010\u2011\u2012\u2013\u2212", "'''-----")
# An apostrophe stays inside its word, as in O'Neil and Mary's.
_WORD = re.compile(r"[^\W_]+(?:'[^\W\d_]+)*")
_CLITIC = re.compile(r"'(s|ll|d|ve|re|m)$")
_OPENS_A_PHRASE = re.compile(r'[\n|:;!?.*>"\u2022]| - ')
_TITLE_CASE = re.compile(r"[A-Z][a-z]")
_NEARBY_CHARS = 150


class TextRange(Protocol):
    """Anything with start and end offsets."""

    @property
    def start(self) -> int: ...

    @property
    def end(self) -> int: ...


class Finding(NamedTuple):
    """An identifier that a rule has found, as offsets into the normalized text."""

    start: int
    end: int
    kind: str
    is_explicit: bool = False
    """Whether a label or a title marks it. If so, the task's `keep` list can't override it."""


class Case(Enum):
    TITLE = auto()
    LOWER = auto()
    UPPER = auto()
    UNCASED = auto()
    """The surrounding text is all in one case, so this word's case is no evidence."""


class Word:
    """One word, linked to its neighbours.

    Past either end of the text is an empty word that links to itself, so a rule can follow `next`
    and `previous` without checking for `None`.
    """

    __slots__ = (
        "case",
        "end",
        "gap",
        "is_function",
        "is_possessive",
        "listed",
        "next",
        "previous",
        "start",
        "text",
        "written",
    )

    def __init__(self, written: str = "", start: int = 0, gap: str = "\n") -> None:
        self.written = written
        self.text = written.lower()
        """The word in lower case, without an ending such as 's."""
        self.is_possessive = self.text.endswith("'s")
        if "'" in written:
            self.text = _CLITIC.sub("", self.text)
        self.is_function = self.text in FUNCTION_WORDS or self.text.endswith("n't")
        """Whether it is a function word, such as "the" or "with"."""
        self.start = start
        self.end = start + len(written)
        self.gap = gap
        """The text between the previous word and this one. A column separator appears as "|"."""
        self.case = Case.UNCASED
        self.listed = listing(0)
        self.previous = self.next = self

    def __bool__(self) -> bool:
        return bool(self.written)

    @property
    def is_capitalised(self) -> bool:
        return self.case in (Case.TITLE, Case.UPPER)

    @property
    def is_alphabetic(self) -> bool:
        return self.text.replace("'", "").isalpha()

    @property
    def has_possessive_form(self) -> bool:
        """Whether it is a possessive of either form: "Bell's" or "Graves'"."""
        return self.is_possessive or (self.text.endswith("s") and self.next.gap.startswith("'"))

    @property
    def is_cell(self) -> bool:
        """Whether it is the only word in a table cell."""
        edges = self.gap.rstrip('"')[-1:], self.next.gap.lstrip('"')[:1]
        return set(edges) <= {"|", "^", "\n"} and edges != ("\n", "\n")

    @property
    def follows_abbreviation(self) -> bool:
        """Whether the full stop before it ends an initial or an abbreviation, not a sentence."""
        before = self.previous.text
        is_initial = len(before) == 1 and before.isalpha()
        return self.gap in (". ", ".") and (is_initial or before in ABBREVIATIONS)

    @property
    def is_joined(self) -> bool:
        """Whether the gap before it could be inside a name, as a space or a hyphen could."""
        return self.gap in (" ", "-", "_", "^", " & ", "' ") or self.follows_abbreviation

    @property
    def starts_phrase(self) -> bool:
        """Whether it starts a sentence, line, item or cell, where any word may be capitalised."""
        if self.gap == " " or self.follows_abbreviation:
            return False
        return bool(_OPENS_A_PHRASE.search(self.gap))

    def following(self, count: int) -> Iterator["Word"]:
        """Up to `count` words after it in its sentence."""
        word = self.next
        while count and word and not word.starts_phrase:
            yield word
            word = word.next
            count -= 1

    def preceding(self, count: int) -> Iterator["Word"]:
        """Up to `count` words before it in its sentence, nearest first. It reads past a colon."""
        word = self
        while count and word.previous and (not word.starts_phrase or word.gap in (": ", ":", ".")):
            word = word.previous
            count -= 1
            yield word

    def joined_before(self, count: int, is_part: Callable[["Word"], bool]) -> list["Word"]:
        """Up to `count` words before it that are joined to it and pass a test, nearest first."""
        words: list[Word] = []
        word = self
        while len(words) < count and word.is_joined and is_part(word.previous):
            word = word.previous
            words.append(word)
        return words

    def through(self, last: "Word") -> Iterator["Word"]:
        """The words from this one to `last`, inclusive."""
        word = self
        while word and word.start <= last.start:
            yield word
            word = word.next


def make_finding(first: Word, last: Word, kind: str, *, is_explicit: bool = False) -> Finding:
    """A finding that covers the words from `first` to `last`."""
    return Finding(first.start, last.end, kind, is_explicit)


@cache
def _plain_character(character: str) -> str:
    if character.isspace():
        if character in "\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029":
            return "\n"
        return "\t" if character == "\t" else " "
    if character.isdecimal():
        return str(unicodedata.decimal(character))
    if unicodedata.category(character) in ("Cf", "Mn", "Mc", "Me"):
        return ""
    return unicodedata.normalize("NFKD", character.translate(_PLAIN))[0]


def plain_text(text: str) -> str:
    """Drop accents and invisible characters, and unify spaces, dashes and digits."""
    return text if text.isascii() and text.isprintable() else "".join(map(_plain_character, text))


def source_offsets(text: str) -> list[int]:
    """The offset in `text` of each character of `plain_text(text)`, and then the text's length."""
    return [*(at for at, each in enumerate(text) if _plain_character(each)), len(text)]


def split_words(plain: str) -> list[Word]:
    words = []
    edge = Word()
    previous = edge
    for match in _WORD.finditer(plain):
        gap = plain[previous.end : match.start()] if previous else "\n"
        word = Word(match[0], match.start(), gap if gap == " " else _normalize_gap(gap))
        word.previous = previous
        word.next = edge
        if previous:
            previous.next = word
        words.append(word)
        previous = word
    return words


def _normalize_gap(gap: str) -> str:
    """Normalize a gap: column separators become "|", and a run of line breaks becomes one."""
    gap = re.sub(r" *[\t|][ \t]*| {3,}", "|", gap).replace("  ", " ")
    return re.sub(r" *\n\s*", "\n", gap)


class Text:
    """A normalized text and its words, each looked up in the lexicon."""

    def __init__(self, plain: str, lexicon: Lexicon) -> None:
        self.plain = plain
        self.lower = plain.lower()
        self.lexicon = lexicon
        self.words = split_words(plain)
        keys = list({word.text for word in self.words})
        listings = lexicon.look_up([key.replace("'", "") for key in keys])
        listed = dict(zip(keys, listings, strict=True))
        self._word_at = [Word()] * (len(plain) + 1)
        for word in self.words:
            word.listed = listed[word.text]
            word.case = self._case_of(word)
            self._word_at[word.previous.end : word.end] = [word] * (word.end - word.previous.end)

    def word_at(self, offset: int) -> Word:
        """The word that contains this offset, or else the next word."""
        return self._word_at[offset]

    def words_in(self, start: int, end: int) -> Iterator[Word]:
        word = self.word_at(start)
        while word and word.start < end:
            yield word
            word = word.next

    def covered_by(self, ranges: Iterable[TextRange]) -> set[Word]:
        """The words that overlap any of these ranges."""
        return {word for each in ranges for word in self.words_in(each.start, each.end)}

    def _case_of(self, word: Word) -> Case:
        written = word.written[: len(word.text)]
        if written.isupper():
            beside = (word.previous.previous, word.previous, word.next, word.next.next)
            is_all_caps = not any(each.written != each.written.upper() for each in beside)
            return Case.UNCASED if is_all_caps else Case.UPPER
        if written[0].isupper():
            return Case.TITLE
        start = max(0, word.start - _NEARBY_CHARS)
        is_cased = _TITLE_CASE.search(self.plain, start, word.end + _NEARBY_CHARS)
        return Case.LOWER if is_cased else Case.UNCASED
