"""Finds people's names: by a cue such as a title, or else by word lists, case and the model."""

import re
import unicodedata
from collections.abc import Iterator, Mapping

from thermogate_phi import cues
from thermogate_phi.extents import NameExtents
from thermogate_phi.model import FAINT, LIKELY, SURE, EntityScores
from thermogate_phi.terms import could_be_name
from thermogate_phi.words import Case, Finding, Text, Word, make_finding, vocabulary

_LETTERED = vocabulary(
    "vitamin vit hepatitis hep type stage grade class group plan part factor protein appendix ward"
)
_BEFORE_A_THING = vocabulary("a an some show shows showed showing contains eat eats ate drinks")
_FILE_NAME = re.compile(
    r"(?<![^\s\"'(|])([^\s\"'(|]{1,200})\."
    r"(?:pdf|docx?|xlsx?|pptx?|txt|rtf|csv|xml|json|jpe?g|png|tiff?|heic|dcm|nii|wav|mp[34]|m4a|zip)\b"
)
_PART = re.compile(r"[A-Z]?[a-z]{3,}|[A-Z]{4,}(?![a-z])")
_INITIALS = re.compile(r"\b(?:[Pp]atient|[Pp]t|[Cc]lient|with|by|for) ((?:[A-Z]\.){2,3})(?![A-Z])")


class People:
    """Finds the names in one text. `terms` are the words used as clinical terms."""

    def __init__(self, text: Text, terms: set[Word], scores: Mapping[Word, EntityScores]) -> None:
        self._text = text
        self._terms = terms
        self._scores = scores
        self._extents = NameExtents(terms, scores)

    def find(self) -> Iterator[Finding]:
        """Yield the names. A word that the model takes for a place is yielded as one, alone."""
        for word in self._text.words:
            word_scores = self._scores[word]
            if cues.follows_title(word):
                yield make_finding(word.previous, self.expand(word)[1], "name", is_explicit=True)
            elif _is_other_script(word):
                yield make_finding(word, word, "name")
            elif cues.is_introduced(word):
                yield make_finding(*self.expand(word), "name", is_explicit=True)
            elif word in self._terms or not self._is_name(word):
                continue
            elif word_scores.place > max(word_scores.person, LIKELY) and not word.listed.given:
                yield make_finding(word, word, "place")
            else:
                yield make_finding(*self.expand(word), "name")
        yield from self._find_embedded_names()
        for match in _INITIALS.finditer(self._text.plain):
            if match[1] not in ("I.V.", "I.M.", "P.O.", "P.T.", "O.T."):
                yield Finding(*match.span(1), "name")

    def expand(self, word: Word) -> tuple[Word, Word]:
        """The first and last words of the name that contains this word."""
        return self._extents.of(word)

    def _is_name(self, word: Word) -> bool:
        """Whether a word with no title or other cue before it is a name."""
        listed = word.listed
        word_scores = self._scores[word]
        if word.text in ("will", "may"):
            return _is_verb_used_as_name(word)
        if word.text in cues.NEVER_A_NAME or word.text.startswith("\u03bc"):  # Micro-
            return False
        if not could_be_name(word):
            return word_scores.person > SURE and _is_unlisted_name(word)
        if word.is_cell and listed.common_name and not listed.medical and len(word.text) > 3:
            return True
        if word.case is Case.UPPER and len(word.text) <= (3 if listed.only_name else 5):
            return False  # An abbreviation, unless it is beside another name.
        if word_scores.other > SURE and listed.proper and not word.is_possessive:
            return False  # A language or a nationality
        if listed.eponym and not (listed.given or listed.common_name or word.is_possessive):
            # A rare surname that a disease is named after, such as Klinefelter.
            return (
                cues.acts_like_person(word)
                or cues.follows_contact_word(word)
                or cues.is_surname_first(word, word.next)
            )
        if not listed.ordinary:
            return self._is_name_with_no_other_use(word)
        if listed.term or (listed.drug and not listed.common_name):
            is_short = len(word.text) <= 6 and not listed.drug and not listed.proper
            is_subject = cues.acts_like_person(word) and (listed.name or not word.is_possessive)
            return word_scores.person > SURE and (is_subject or is_short)
        if word.case is Case.TITLE:
            return self._is_capitalised_name(word)
        if word.case is Case.LOWER:
            return word_scores.person > SURE and listed.common_name
        return self._is_name_without_case(word)

    def _is_name_with_no_other_use(self, word: Word) -> bool:
        """Whether a word that is neither everyday English nor medical is a name."""
        listed = word.listed
        word_scores = self._scores[word]
        is_short = len(word.text) <= 3
        is_cued = cues.acts_like_person(word) or cues.follows_contact_word(word)
        if listed.name:
            if word.case is Case.TITLE or (listed.common_name and not is_short):
                return True
            return is_cued or word_scores.entity > (LIKELY if is_short else FAINT)
        # On no list: a rare name, or else a brand, an abbreviation or a misspelling.
        if word.case is Case.TITLE:
            is_mid_sentence = not word.starts_phrase and not is_short
            return word_scores.entity > (
                FAINT if is_mid_sentence else LIKELY
            ) or cues.acts_like_person(word)
        if len(word.text) <= 4 or word.case is Case.UPPER:
            return word_scores.person > SURE
        return is_cued or word_scores.entity > (FAINT if word.case is Case.UNCASED else LIKELY)

    def _is_name_without_case(self, word: Word) -> bool:
        """Whether a word that is also an ordinary one is a name, in text that is all one case."""
        listed = word.listed
        word_scores = self._scores[word]
        if not listed.common_name:
            is_possible = len(word.text) > 2 and (listed.english or cues.acts_like_person(word))
            return is_possible and word_scores.person > SURE
        if listed.given and _has_initial(word) and word.next.text not in "aiw":
            return True
        if cues.acts_like_person(word) or cues.has_age(word):
            return True
        if listed.medical and listed.jargon:  # An abbreviation too, such as "tia"
            return cues.follows_contact_word(word) and word_scores.person > SURE
        return word_scores.entity > LIKELY or (
            listed.jargon and listed.given and len(word.text) > 2
        )

    def _is_capitalised_name(self, word: Word) -> bool:
        """Whether a capitalised word that has other uses, such as "Hope" or "Foley", is a name."""
        listed = word.listed
        word_scores = self._scores[word]
        is_usual = listed.proper or listed.given
        if word.next.gap.startswith(":") and not (listed.proper and listed.given):
            return False  # A label
        if cues.acts_like_person(word) and (is_usual or word_scores.person > FAINT):
            return True
        if cues.has_age(word) and (is_usual or not listed.medical):
            return True
        if _has_initial(word) and word.next.next.gap[0] == ".":
            return word.text not in _LETTERED
        if not listed.english:
            return (is_usual and len(word.text) > 3) or word_scores.person > LIKELY
        is_likely = word_scores.person > (LIKELY if is_usual else SURE)
        if _is_in_heading(word):
            return is_likely
        if word.starts_phrase:
            return is_likely or _starts_a_name(word) or _starts_entry(word)
        if word.previous.text in _BEFORE_A_THING:  # Speech models capitalise ordinary nouns too.
            return is_likely
        if listed.proper and (
            cues.follows_contact_word(word) or listed.common_name or not listed.medical
        ):
            return True
        return word_scores.entity > (FAINT if is_usual else SURE)

    def _find_embedded_names(self) -> Iterator[Finding]:
        """Find names inside file names, and inside words such as "OkoroChinedu" and "okoro2024"."""
        text = self._text
        in_files = {
            word
            for match in _FILE_NAME.finditer(text.lower)
            for word in text.words_in(*match.span(1))
        }
        for word in text.words:
            if word in in_files or (word.listed.unknown and word not in self._terms):
                parts = [part.lower() for part in _PART.findall(word.written)]
                for part, listed in zip(parts, text.lexicon.look_up(parts), strict=True):
                    is_possible = listed.common_name or (listed.unknown and len(part) > 4)
                    if (listed.only_name and len(part) > 3) or (is_possible and word in in_files):
                        yield make_finding(word, word, "name")


def _is_verb_used_as_name(word: Word) -> bool:
    """Whether "will" or "may" is a name here. In "will d/c" and "may i" it is not."""
    if word.case is not Case.TITLE:
        return _has_initial(word) and word.next.text not in "aiwcdfxr"
    is_subject = cues.acts_like_person(word) and word.next.text != "to"
    return _has_initial(word) or word.gap == " " or word.is_cell or is_subject


def _is_unlisted_name(word: Word) -> bool:
    """Whether an ordinary word that no list has as a name is capitalised and used like one."""
    if word.case is not Case.TITLE or word.is_function or not word.listed.english:
        return False
    return cues.acts_like_person(word) or not (
        word.starts_phrase or word.listed.medical or _is_in_heading(word)
    )


def _has_initial(word: Word) -> bool:
    return word.next.gap == " " and cues.is_initial(word.next)


def _starts_a_name(word: Word) -> bool:
    """Whether the word starts a full name, as in "Hope Baker" or "Baker, Hope"."""
    after = word.next
    has_surname = after.gap == " " and after.case is Case.TITLE and after.listed.common_name
    return (word.listed.given and has_surname) or cues.is_surname_first(word, after)


def _starts_entry(word: Word) -> bool:
    """Whether a common name starts an entry, as in "Ruby - cellulitis" but not "Frank blood"."""
    after = word.next
    is_apart = after.gap in (" - ", ": ", ", ", " (") or after.case is Case.UPPER
    is_value = word.gap.startswith(":")  # "Urine: Amber, clear"
    return word.listed.common_name and not word.listed.medical and is_apart and not is_value


def _is_in_heading(word: Word) -> bool:
    """Whether an ordinary word next to it is capitalised too, as in "White Cell Count"."""
    beside = [word.next] if word.next.is_joined else []
    if word.is_joined and (not word.previous.starts_phrase or word.previous.listed.medical):
        beside.append(word.previous)
    return any(
        each.case is Case.TITLE and each.listed.ordinary and not each.listed.common_name
        for each in beside
    )


def _is_other_script(word: Word) -> bool:
    """Whether the word is in a non-Latin script, and so likely a name. Greek symbols aren't."""
    if word.text.isascii():
        return False
    scripts = [unicodedata.name(each, "").partition(" ")[0] for each in word.text if each.isalpha()]
    others = [script for script in scripts if script not in ("LATIN", "MODIFIER")]
    return len(others) > 2 or any(script != "GREEK" for script in others)
