"""Finds the names of towns and of facilities such as hospitals."""

from collections.abc import Iterator, Mapping

from thermogate_phi.addresses import is_state
from thermogate_phi.cues import NEVER_A_NAME
from thermogate_phi.model import LIKELY, SURE, EntityScores
from thermogate_phi.quantities import UNITS, digit_count
from thermogate_phi.terms import could_be_name
from thermogate_phi.words import DETERMINERS, Case, Finding, Text, Word, make_finding, vocabulary

_INSTITUTIONS = vocabulary(
    """hospital hospitals hosp institute infirmary hospice healthcare memorial university college
    school academy elementary va campus manor lodge prison church"""
)
# These can also end the name of a service, as in "Heart Failure Clinic".
_SERVICES = vocabulary("clinic clinics center centre ctr health general gen med pharmacy national")
# These end a facility's name even less often, as in "Cardiac Surgery".
_LOOSE_ENDINGS = vocabulary(
    """laboratories labs surgery practice home house associates group rehab medical medicine dental
    pediatrics"""
)
_FACILITY_WORDS = (_INSTITUTIONS | _SERVICES | _LOOSE_ENDINGS) | vocabulary(
    """med gen regional community county city children childrens women womens heart cancer care
    system family nursing methodist presbyterian baptist veterans oncology cardiology rehabilitation
    senior network partners state district er ed office trust"""
)
_SAINTS = vocabulary("st saint mt mount")
_PREFIXES = _SAINTS | vocabulary("fort ft new san santa los las north south east west port md")
_PREPOSITIONS = vocabulary("at from to in near our visited attended attends seen")
_LIVING_VERBS = vocabulary(
    "live lives lived living resides moved relocated born raised based works"
)
_NOT_IN_A_NAME = UNITS | vocabulary(
    """seen treated admitted evaluated diagnosed referred visited attended attends visit visiting
    discharged presenting presented local outpatient inpatient nearby nearest private walk mental
    sexual public overall poor better last recent same another man woman old outside"""
)


class Places:
    """Finds the places in one text. `terms` are the words used as clinical terms."""

    def __init__(self, text: Text, terms: set[Word], scores: Mapping[Word, EntityScores]) -> None:
        self._text = text
        self._terms = terms
        self._scores = scores

    def find(self) -> Iterator[Finding]:
        for word in self._text.words:
            if _is_lived_in(word):
                yield make_finding(*self.expand(word, word), "place", is_explicit=True)
            elif word not in self._terms and (self._is_place(word) or _is_saint(word)):
                yield make_finding(*self.expand(word, word), "place")
            if first := self._start_of_facility(word):
                yield make_finding(*self.expand(first, word), "place")

    def is_part_of_place(self, name: Word) -> bool:
        """Whether what looked like a person's name is part of a place, as in "Baylor Medical"."""
        word = name.next.next if name.next.text == "s" else name.next
        is_ending = word.text in _INSTITUTIONS or word.text in ("clinic", "medical", "health")
        is_facility = is_ending or (word.text in _FACILITY_WORDS and word.case is Case.TITLE)
        return (is_facility and word.is_joined) or self._is_likely_place(name)

    def expand(self, first: Word, last: Word) -> tuple[Word, Word]:
        """Extend these words in both directions, to the first and last words of the whole name."""
        for _ in range(6):
            if last.next.is_joined and self._continues(last.next):
                last = last.next
            elif self._joins_parts(last.next):
                last = last.next.next
            else:
                break
        region = last.next
        is_region = region.gap == ", " and region.listed.proper and self._is_likely_place(region)
        if is_state(region) or (is_region and region not in self._terms):
            last = region
        for _ in range(3):
            before = first.previous
            is_part = before.text in _PREFIXES or (
                self._is_likely_place(before) and _could_be_in_name(before)
            )
            is_article = before.text == "the" and first.text in ("bronx", "hague")
            if not (first.is_joined and (is_part or is_article)):
                break
            first = before
        return first, last

    def _is_likely_place(self, word: Word) -> bool:
        """Whether the model thinks that the word is likely part of a place."""
        return self._scores[word].place > LIKELY

    def _continues(self, word: Word) -> bool:
        """Whether the word continues the place name just before it."""
        if word.next.gap.startswith(":") or word in self._terms:
            return False
        if word.text in _FACILITY_WORDS:
            return word.case is not Case.LOWER or word.text not in _LOOSE_ENDINGS
        if word.next.text == "clinic" and word.case is Case.LOWER:  # "Chicago downtown clinic"
            return not (word.is_function or word.listed.medical or word.listed.jargon)
        is_marked = word.case is Case.TITLE or self._is_likely_place(word)
        return _could_be_in_name(word) and (is_marked or word.next.text in _INSTITUTIONS)

    def _joins_parts(self, word: Word) -> bool:
        """Whether the word joins two parts: "Mayo Clinic in Rochester", "Brigham and Women's"."""
        if word.gap != " " or word.next.gap != " ":
            return False
        if word.text == "and" and self._is_likely_place(word) and self._is_likely_place(word.next):
            return True
        if word.text in ("and", "s"):
            return word.next.text in _FACILITY_WORDS - _LOOSE_ENDINGS - {"family", "care"}
        return word.text in ("in", "of") and self._is_likely_place(word.next)

    def _is_place(self, word: Word) -> bool:
        """Whether the word is a place that `People` would miss, such as an abbreviation."""
        listed = word.listed
        probability = self._scores[word].place
        if not _could_be_in_name(word) or listed.drug:
            return False
        cue = cue_before(word)
        if self._starts_capitalised_pair(word):
            return True
        if not cue:
            is_town = listed.proper and not listed.english and word.next.gap == ", "
            is_town = is_town and (is_state(word.next) or word.next.listed.proper)
            is_inside = word.gap in (" ", ", ", " (") and word.previous.text not in DETERMINERS
            is_named = listed.proper and not (listed.english or listed.medical or listed.eponym)
            return probability > SURE and (is_town or (is_inside and is_named))
        if word.text == "va" or (word.text in _INSTITUTIONS and self._joins_parts(word.next)):
            return probability > LIKELY
        if cue == "at" and word.case is Case.TITLE and not listed.medical:
            return True
        if not listed.english:
            is_term = listed.medical or (listed.eponym and not listed.proper)
            return not is_term and probability > (LIKELY if cue == "at" else SURE)
        if word.case is Case.TITLE:
            is_plain = listed.medical and not listed.name and not could_be_name(word.next)
            return not is_plain and probability > (LIKELY if listed.proper else SURE)
        is_possible = listed.name or (cue != "in" and not listed.medical)
        return word.case is Case.UNCASED and is_possible and probability > SURE

    def _starts_capitalised_pair(self, word: Word) -> bool:
        """Whether the word starts a capitalised pair that the model is sure of, like "Rite Aid"."""
        pair = word, word.next
        is_inside = word.gap == " " and word.previous.case is Case.LOWER and word.next.is_joined
        return (
            is_inside
            and all(each.case is Case.TITLE and each not in self._terms for each in pair)
            and all(self._scores[each].place > SURE for each in pair)
            and any(each.listed.name and not each.listed.medical for each in pair)
        )

    def _start_of_facility(self, last: Word) -> Word | None:
        """The first word of the facility's name that ends with `last`, if there is one."""
        if not any(last.text in each for each in (_INSTITUTIONS, _SERVICES, _LOOSE_ENDINGS)):
            return None
        name = last.joined_before(4, _could_be_in_name)
        if not name:
            return None
        first = name[-1]
        return first if self._is_facility(name, last, cue_before(first)) else None

    def _is_facility(self, name: list[Word], ending: Word, cue: str) -> bool:
        """Whether these words name one facility, like "Mercy Clinic", and not a kind of service."""
        is_capitalised = ending.case is Case.TITLE
        if ending.case is Case.LOWER and not cue:
            return False
        is_marked = any(map(self._is_likely_place, name))
        is_named = any(
            (word.listed.common_name or not word.listed.ordinary) and word not in self._terms
            for word in name
        )
        is_service = all(
            word.listed.medical or word.listed.term or word in self._terms for word in name
        )
        if ending.text in _INSTITUTIONS:
            return bool(cue) or is_capitalised or is_named
        if ending.text in _LOOSE_ENDINGS:
            return is_marked and (is_named or (is_capitalised and not is_service))
        if ending.text == "health" and name[0].text == "good" and not is_marked:
            return False
        if not is_service:
            return bool(cue) or (is_capitalised and (is_named or is_marked))
        if ending.text in ("clinic", "clinics"):
            return cue == "at" and is_marked
        return bool(cue) and (is_marked or is_capitalised or cue in ("at", "to"))


def cue_before(word: Word) -> str:
    """The preposition before a possible place, such as "at" or "in", or "" if there is none."""
    if "@" in word.gap:
        return "at"
    before = word.previous.previous if word.previous.text in ("the", "new") else word.previous
    return before.text if before.text in _PREPOSITIONS and word.gap == " " else ""


def _could_be_in_name(word: Word) -> bool:
    if not word.is_alphabetic or word.is_function or word.text in NEVER_A_NAME - {"children", "md"}:
        return False
    if word.text in _NOT_IN_A_NAME and (word.case is not Case.TITLE or word.starts_phrase):
        return False
    return word.case is not Case.LOWER and not digit_count(word)


def _is_saint(word: Word) -> bool:
    """Whether the word is the name in a place such as "St Mary's" or "Mount Sinai"."""
    before = word.previous
    is_name = word.listed.given or word.is_possessive or not word.listed.ordinary
    is_name = is_name or (bool(cue_before(before)) and not word.listed.english)
    is_segment = before.case is Case.UPPER and word.case is not Case.UPPER  # "ST elevation"
    return (
        before.text in _SAINTS
        and word.is_joined
        and _could_be_in_name(word)
        and is_name
        and not is_segment
    )


def _is_lived_in(word: Word) -> bool:
    """Whether the word is a place after words such as "lives in" or "moved to"."""
    cue = word.previous
    if cue.text not in ("in", "at", "near", "to", "from") or word.gap != " ":
        return False
    if not any(each.text in _LIVING_VERBS for each in cue.preceding(2)) or not _could_be_in_name(
        word
    ):
        return False
    listed = word.listed
    return word.case is Case.TITLE or (len(word.text) > 3 and (listed.proper or not listed.english))
