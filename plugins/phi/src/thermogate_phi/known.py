"""Finds words that are known in advance: a task's own lists, and names seen earlier in the text."""

import re
from collections.abc import Iterable, Iterator

from thermogate_phi.cues import TITLES
from thermogate_phi.words import (
    DETERMINERS,
    FUNCTION_WORDS,
    Case,
    Finding,
    Text,
    Word,
    make_finding,
    plain_text,
    split_words,
)


class Phrases:
    """A list of phrases to find as whole words, ignoring case and punctuation."""

    def __init__(self, entries: Iterable[str]) -> None:
        split = (tuple(map(_key, split_words(plain_text(entry)))) for entry in entries)
        self.phrases = set(split) - {()}
        self._lengths = {len(phrase) for phrase in self.phrases}

    def find(self, text: Text) -> Iterator[list[Word]]:
        """Yield the words of each occurrence."""
        if not self.phrases:
            return
        keys = tuple(map(_key, text.words))
        for length in self._lengths:
            for first in range(len(keys) - length + 1):
                if keys[first : first + length] in self.phrases:
                    yield text.words[first : first + length]


class TaskNames:
    """The names listed in the task. Each is found in full, or by any word of 3 letters or more."""

    def __init__(self, names: Iterable[str]) -> None:
        self._whole = Phrases(names)
        parts = {part for name in self._whole.phrases for part in name if len(part) > 2}
        self._parts = parts - FUNCTION_WORDS

    def find(self, text: Text) -> Iterator[Finding]:
        for name in self._whole.find(text):
            yield make_finding(name[0], name[-1], "name", is_explicit=True)
        if not self._parts:
            return
        for word in text.words:
            if _key(word) in self._parts:
                yield make_finding(word, word, "name", is_explicit=True)


def _key(word: Word) -> str:
    return word.text.replace("'", "").casefold()


def words_to_remember(text: Text, findings: Iterable[Finding]) -> Iterator[str]:
    """The words of these findings that should also be redacted wherever else they occur."""
    for finding in findings:
        words = list(text.words_in(finding.start, finding.end))
        if finding.kind == "name":
            yield from (word.text for word in words if _is_identifying(word, finding))
        elif finding.kind == "place":
            named = (word for word in words if word.is_alphabetic and not word.listed.ordinary)
            yield from (word.text for word in named if len(word.text) > 3)
        elif finding.kind == "number" and finding.is_explicit and len(words) == 1:
            yield from (word.text for word in words if len(word.text) > 3)


def _is_identifying(word: Word, finding: Finding) -> bool:
    """Whether this word of a name identifies someone, and isn't just an ordinary word."""
    if len(word.text) == 1 or word.text in TITLES:
        return False
    is_plain = word.listed.english and (word.listed.medical or not word.listed.name)
    return finding.is_explicit or word.is_capitalised or not is_plain


def find_recurring(text: Text, names: Iterable[str]) -> Iterator[Word]:
    """Find other occurrences of names that have already been found."""
    known = set(names)
    if not known:
        return
    for word in text.words:
        if word.text in known:
            if _is_used_as_name(word):
                yield word
        elif not word.listed.ordinary and not known.isdisjoint(_names_inside(word)):
            yield word


def _is_used_as_name(word: Word) -> bool:
    """Whether a known name is used as one: after "Mr Stone", "Stone" but not "a kidney stone"."""
    if word.is_function:
        return word.case is Case.TITLE and not word.starts_phrase
    if not word.listed.english:
        return len(word.text) > 2 or not word.listed.ordinary or word.case is not Case.UPPER
    if word.case is Case.UNCASED:
        return word.previous.text not in DETERMINERS or word.starts_phrase
    return word.is_capitalised or word.is_possessive or "_" in word.gap + word.next.gap


def _names_inside(word: Word) -> Iterator[str]:
    """Possible names inside a user name or a plural: "jmbeki", "mbekij", "mbeki2", "Mbekis"."""
    for letters in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", word.written):
        letters = letters.lower()
        parts = (letters, letters[1:], letters[2:], letters[:-1])
        yield from (part for part in parts if len(part) > 3)
