"""Expands one word of a person's name to the whole name."""

from collections.abc import Mapping

from thermogate_phi import cues
from thermogate_phi.model import FAINT, LIKELY, SURE, EntityScores
from thermogate_phi.words import DETERMINERS, Case, Word


class NameExtents:
    """Finds where names start and end. `terms` are the words used as clinical terms."""

    def __init__(self, terms: set[Word], scores: Mapping[Word, EntityScores]) -> None:
        self._terms = terms
        self._scores = scores

    def of(self, word: Word) -> tuple[Word, Word]:
        """The first and last words of the name that contains this word."""
        first = last = word
        for _ in range(4):
            if not self._continues(last, last.next):
                break
            last = last.next
        for _ in range(3):
            if not self._continues(first, first.previous):
                break
            first = first.previous
        return first, last

    def _continues(self, name: Word, word: Word) -> bool:
        """Whether `word` belongs to the same name as `name`, the word just before or after it."""
        is_after = word is name.next
        earlier, later = (name, word) if is_after else (word, name)
        if not word.is_alphabetic or earlier.is_possessive:
            return False
        if word.text in cues.NEVER_A_NAME:
            return is_after and word.gap == " & "  # "Blackwell & Sons"
        if later.gap == ", ":
            return cues.is_surname_first(earlier, later) and later not in self._terms
        if later.gap == "|":
            return name.is_cell and self._is_name_in_a_cell(word)
        is_label = is_after and word.next.gap.startswith(":")
        if is_label or not later.is_joined:
            return False
        if len(word.text) == 1:
            return cues.is_initial(word, is_leading=not is_after)
        if later.gap in (". ", "-", "^"):
            return self._continues_over(later.gap, word)
        if word.text in cues.PARTICLES:
            return True
        if word.case is Case.TITLE:
            return self._continues_with_a_capital(word, is_after=is_after)
        if word.case is Case.LOWER and name.is_capitalised:
            return False
        return self._continues_without_case(name, word)

    def _is_name_in_a_cell(self, word: Word) -> bool:
        """Whether a table cell holds a name. A name may be split over two columns."""
        is_name = word.listed.common_name or (word.listed.name and not word.listed.medical)
        return is_name and word.is_cell and word not in self._terms

    def _continues_over(self, gap: str, word: Word) -> bool:
        """Whether the name continues across a `^`, a hyphen, or an initial's full stop."""
        listed = word.listed
        if gap == "^":  # HL7 separates the parts of a name with these.
            return True
        if gap == "-":
            is_name = listed.name or not listed.ordinary or word.case is Case.TITLE
            return is_name and not word.is_function
        # The full stop after an initial may end the sentence too.
        is_likely = not listed.ordinary or self._scores[word].person > LIKELY
        return listed.name and is_likely and word.case is not Case.LOWER

    def _continues_with_a_capital(self, word: Word, *, is_after: bool) -> bool:
        """Whether a capitalised word next to a name is part of it."""
        listed = word.listed
        if word.is_function:
            if word.gap == " " and word.previous.case is Case.LOWER:  # "for Per Lindgren"
                return not is_after
            return listed.common_name and (listed.given or is_after) and len(word.text) > 2
        if self._scores[word].person > SURE:
            return True
        if word.starts_phrase:
            return listed.given and (listed.proper or not listed.medical)
        return listed.name or not listed.ordinary or (is_after and not listed.jargon)

    def _continues_without_case(self, name: Word, word: Word) -> bool:
        """Whether a word next to a name is part of it, where its case gives no evidence."""
        listed = word.listed
        probability = self._scores[word].person
        if word.is_function:
            return word.text in ("will", "may") and probability > LIKELY
        if not listed.ordinary:
            return listed.name or len(word.text) > 4 or probability > LIKELY
        if not listed.name:
            is_verb = word.text.endswith(("ed", "s", "ing"))
            return probability > SURE and listed.english and not (listed.medical or is_verb)
        if probability > (FAINT if listed.common_name else LIKELY):
            return True
        if listed.medical:
            return False
        if word is name.next:
            is_surname = listed.surname and (listed.proper or not word.next.is_joined)
            return is_surname and name.listed.given
        before = word.previous
        is_at_start = word.starts_phrase or (before.is_function and before.text not in DETERMINERS)
        return listed.given and is_at_start and not name.listed.given
