"""Tells eponyms from people: "Foley catheter", "Babinski negative", "pouch of Douglas".

No word list has every eponym, so grammar is used too. A person takes a possessive and is the
subject of a sentence: "Okafor's ulcer is healing". An eponym takes none, or is an item in a list.

The "head" of a term is its main noun: "catheter" in "Foley catheter".
"""

import re

from thermogate_phi.labels import KIN, NUMBER_LABELS, ROLES
from thermogate_phi.quantities import has_unit_after, is_dose, is_number
from thermogate_phi.words import Text, Word, vocabulary

# A patient can't own one of these, so the name before it is an eponym even with 's.
_NAMED_THINGS = vocabulary(
    """sign maneuver maneuvre manoeuvre criteria criterion classification triad pentad phenomenon
    law formula equation pouch fascia canal duct triangle tubercle membrane plexus diverticulum
    stain forceps respiration principle"""
)
# Instruments, scales and body parts. A name with no 's before one of these is an eponym.
_THINGS = _NAMED_THINGS | vocabulary(
    """test tests testing pattern striae fistula serology nevus naevus ring prep mucosa balance
    ankle score scores scoring scale index inventory questionnaire rule rules signs staging grading
    grade class risk assessment exam examination screen grid fields reflex reflexes point node nodes
    nodule nodules capsule space area angle gland spots lines body bodies cell cells rings tendon
    ligament solution lactate position respirations breathing contractions method technique catheter
    cath drain tube line needle clamp retractor stent valve filter shunt pump mask bag collar splint
    brace boot frame lift wire blade airway suture stitch flap graft incision scar procedure
    operation repair approach block bypass fundoplication protocol regimen guidelines guideline
    trial study society diet exercises monitor smear stool view views lamp probe pacemaker inhaler
    ratio calculator virus fever reaction effect disease syndrome"""
)
_AILMENTS = vocabulary(
    """palsy paralysis injury injuries disorder fracture fractures ulcer cyst tumor tumour tear
    hernia lesion lesions dementia esophagus oesophagus chorea malformation anomaly dystrophy
    contracture deformity angina murmur pupil stage type level"""
)
_AILMENT_OR_OPERATION = re.compile(
    r"\w{2,}(itis|oma|[eo]sis|[emx]ia|asia|pathy|tomy|plasty|pexy|metry)"
)
_NAMED_AFTER = vocabulary(
    """circle pouch ligament foramen foramina sphincter ampulla islets islet loop bundle angle
    tetralogy triangle canal duct aqueduct space organ artery vein sinus crypts arcade tail line
    node nodes valve fascia"""
)
_RESULTS = vocabulary("positive negative pos neg equivocal upgoing downgoing")
_OUTCOMES = vocabulary(
    """normal abnormal absent present intact placed inserted removed performed done draining patent
    situ place care out"""
)
_BEFORE_A_TERM = re.compile(
    r"\b(?:(?:hx|history|diagnosis|signs|evidence|suggestive) of|h/o|s/p|status post|r/o|pmhx?"
    r"|dx|diagnosis|hx|underwent|diagnosed with|known|suspected|rule out|consistent with|grew"
    r"|(?:positive|negative|screened) for|positive|negative|reverse|modified|lactated"
    r"|prior|previous|recurrent|chronic|severe|advanced|early|left|right|bilateral"
    r"|factor v|insert|remove|place|pull|flush|d/c|via|way):? (?:an? )?$"
)
_OF_A_PERSON = (KIN | ROLES | NUMBER_LABELS) | vocabulary(
    """family household residence bed room age dob male female man woman lady gentleman tomorrow
    tonight overnight last next fell left went came saw felt took spoke"""
)
_HAVING = vocabulary("has had have with a an no and or")
_VERBS = vocabulary("is was are were has have had will came comes can may did does should")
_AFTER_AN_ITEM = vocabulary(
    "of on in with and left right considered suspected excluded likely unlikely possible"
)
_AFTER_A_SCORE = vocabulary("today and on at after before in with")
_NUMERAL = re.compile(r"(?:i{1,3}|iv|vi{0,3})[abc]?")
_SMALL_NUMBER = re.compile(r"[0-2]?\d[abc]?")


def is_head(word: Word) -> bool:
    """Whether the word is a noun that often follows an eponym, such as "sign" or "palsy"."""
    if word.text in _THINGS or word.text in _AILMENTS:
        return True
    return (
        word.listed.ordinary
        and not word.listed.given
        and bool(_AILMENT_OR_OPERATION.fullmatch(word.text))
    )


class Candidate:
    """A possible eponym: one name, or a few, as in "Dix-Hallpike" and "Stevens Johnson"."""

    def __init__(self, text: Text, words: list[Word]) -> None:
        self._text = text
        self._words = words
        self._first = words[0]
        self._last = words[-1]
        self._is_possessive = self._last.has_possessive_form
        after = self._last.next
        if after.written == "s" and after.gap == " ":  # Some transcripts have no apostrophes.
            after = after.next
            self._is_possessive = True
        self._after = after if after.is_joined and not after.follows_abbreviation else Word()
        """The next word of the same phrase, or an empty word."""
        self._is_phrase = len(words) > 1 and text.lexicon.has_phrase(words[0].text, words[1].text)
        self._is_known = self._is_phrase or all(
            word.listed.jargon or word.listed.eponym for word in words
        )
        """Whether a medical word list has it. It may still be a person's name too."""

    def is_eponym(self) -> bool:
        before = self._first.previous
        if self._is_known_compound():
            return True
        if before.text == "of" and before.previous.text in _NAMED_AFTER:
            return True
        if self._is_personal():
            return False
        if head := self._head():
            return (
                self._is_possessive_term_with(head)
                if self._is_possessive
                else self._is_term_with(head)
            )
        if self._has_result() or self._modifies_a_noun():
            return True
        return self._is_disease_without_noun() if self._is_possessive else self._is_bare_term()

    def _is_known_compound(self) -> bool:
        """Whether it is a listed eponym of several names, such as "Creutzfeldt-Jakob"."""
        if len(self._words) == 1 or not self._is_known:
            return False
        is_hyphenated = self._last.gap == "-"
        if self._is_phrase:
            return is_hyphenated or not all(word.listed.common_name for word in self._words)
        is_a_place = self._first.previous.text in ("at", "to", "from", "in")
        return is_hyphenated and not (self._last.listed.name or is_a_place)

    def _is_personal(self) -> bool:
        """Whether it looks like a person: a first name, alone or with a surname or an initial."""
        first = self._first
        after = self._after
        if not first.listed.given or self._is_phrase:
            return False
        if len(after.text) == 1 and after.text.isalpha() and self._last.gap != "-":
            return not is_head(after.next) and (after.text != "i" or after.next.gap[0] == ".")
        is_full_name = self._last.gap == " " and self._last is not first
        if is_full_name and self._words[1].listed.name:
            head = self._head()
            return self._is_possessive or not head or head.text in ("test", "exam", "risk", "score")
        is_first_name = not (first.listed.surname or first.listed.ordinary)
        return is_first_name and (self._is_possessive or after.text not in _NAMED_THINGS)

    def _head(self) -> Word:
        """The noun that ends the term, as in "Glasgow Coma Scale", or else an empty word."""
        word = self._after
        for _ in range(4):
            if is_head(word):
                return word
            is_modifier = word.listed.medical and not word.text.endswith(("ed", "s"))
            is_grade = bool(_NUMERAL.fullmatch(word.text) or _SMALL_NUMBER.fullmatch(word.text))
            is_bare = not self._is_possessive and (
                is_grade or (is_modifier and not word.is_function)
            )
            is_capitalised = word.is_capitalised and not word.is_function
            if not (is_bare or is_capitalised) or not word.next.is_joined:
                break
            if word.text.isdigit() and word.next.text not in _THINGS:
                break
            word = word.next
        return Word()

    def _is_term_with(self, head: Word) -> bool:
        """Whether a name with no 's modifies this noun, as in "Foley catheter".

        An ailment needs more evidence, because a ward list has entries like "Mensah pneumonia".
        """
        first = self._first
        if head.text in _THINGS or self._is_known or len(self._words) > 1:
            return True
        if first.previous.text.isdigit() and first.gap in (" ", " - ", ": "):
            return False
        is_staged = head.text in ("stage", "type", "level") and head is self._after
        if is_staged and head.next.next.is_joined and not head.next.next.is_function:
            return self._follows_cue()  # "Mensah type 2 diabetes"
        return first.previous.is_function or self._follows_cue() or self._is_an_item(head)

    def _is_possessive_term_with(self, head: Word) -> bool:
        """Whether a possessive before this noun is an eponym, as in "Bell's palsy"."""
        first = self._first
        last = self._last
        if head.text in _NAMED_THINGS or self._text.lexicon.has_phrase(last.text, self._after.text):
            return True
        is_usual_name = last.listed.common_name or last.listed.given
        if self._is_known and not is_usual_name and len(last.text) > 3:
            return True
        is_result = head.next.text in _RESULTS | (_OUTCOMES - {"done", "out"})
        if is_result and head.next.gap in (" ", ": "):
            return head.next.next.text != "for"
        is_landmark = head.text in ("point", "nodes", "signs", "lines", "area", "space")
        if is_landmark and not first.starts_phrase:
            return head.next.text not in _VERBS
        follows_has = first.previous.text in _HAVING - {"and", "or", "with"} and first.gap == " "
        return follows_has or self._follows_cue() or self._is_an_item(head)

    def _is_an_item(self, end: Word) -> bool:
        """Whether the term is an item, as in a list of problems, and not a sentence's subject."""
        first = self._first
        after = end.next
        has_verb = any(word.text in _VERBS for word in end.following(6))
        if has_verb and first.starts_phrase and after.gap == " ":
            return False
        is_ended = after.gap != " " or not after.is_alphabetic or after.text in _AFTER_AN_ITEM
        return is_ended and (first.gap != " " or first.previous.text in _HAVING)

    def _modifies_a_noun(self) -> bool:
        """Whether it modifies a noun that isn't a known head, as in "an old Ghon focus"."""
        first = self._first
        noun = self._after
        if self._is_possessive or not noun.is_alphabetic or noun.is_function or noun.is_capitalised:
            return False
        if noun.text in _OF_A_PERSON or noun.text.endswith("day") or noun.listed.drug:
            return False
        before = first.previous
        is_described = before.listed.english and not before.is_function and before.gap == " "
        article = before.previous if is_described else before
        if article.text in ("a", "an") and first.gap == " " and before.text not in _OF_A_PERSON:
            return not noun.text.endswith("ed") and not before.text.endswith("ed")
        is_noun = noun.listed.noun or (noun.listed.term and len(noun.text) > 8)
        if self._last.gap == "-":
            is_noun = is_noun or not noun.text.endswith(("ed", "s", "ing"))
            return is_noun and self._is_known
        # Lines of a ward list start with patients' names, so require the middle of a line.
        is_inside = first.gap in (". ", "; ", ", ", " - ") and not before.text.isdigit()
        # "Kowalski nausea settled" is about a patient, so the noun must not be a symptom.
        is_thing = first.listed.proper and not noun.listed.medical
        return is_noun and is_inside and (is_thing or (self._is_known and not first.listed.given))

    def _has_result(self) -> bool:
        """Whether a result follows, as in "Romberg positive". "Positive for" is about a person."""
        after = self._after
        if not after and self._last.next.gap in (": ", " - ", "|"):
            after = self._last.next
        if after.text == "and" and not after.next.listed.english:  # "Lachman and McMurray negative"
            after = after.next.next
            return after.gap == " " and after.text in _RESULTS | {"signs", "tests"}
        if after.text in _VERBS and (self._is_known or self._is_possessive):
            after = after.next
        if after.text in _RESULTS:
            return after.next.text != "for"
        if after.text == "in":
            after = after.next if after.next.is_joined else Word("situ")
        if after.text not in _OUTCOMES:
            return False
        is_last = not after.next.is_joined
        is_rare = not self._last.listed.common_name or self._is_possessive
        if after.text in ("present", "absent", "out", "care", "done"):
            return self._is_known and (is_rare or after.text in ("out", "care"))
        return self._is_known or is_last

    def _is_disease_without_noun(self) -> bool:
        """Whether a possessive with no noun is a disease, as in "history of Addison's"."""
        before = self._first.previous
        after = self._after
        has_noun = after.is_alphabetic and not after.is_function and after.text != "day"
        if has_noun or before.text in ("st", "saint"):
            return False
        if self._follows_cue():
            return True
        if before.text in ("at", "to", "from", "is", "was") and self._first.gap == " ":
            return False
        if after.text in _VERBS:
            return self._is_known
        if self._is_known and not self._last.listed.given:
            return True
        # "Kelly's in the waiting room" is short for "Kelly is".
        is_ended = not after.is_alphabetic or after.text in ("of", "and", "day")
        if self._is_known:
            return is_ended or after.text == "with" or before.text in _HAVING | {"of", "for"}
        is_apart = self._first.gap != " " or before.text in _HAVING or not before.is_function
        return is_ended and is_apart and not self._last.listed.given

    def _is_bare_term(self) -> bool:
        """Whether a bare name is a term: "s/p Whipple", "a Holter", "Candida glabrata"."""
        listed = self._last.listed
        after = self._after
        is_usual_name = self._first.listed.given and self._first.listed.proper
        is_person = is_usual_name and not self._is_known and not is_number(after)
        if self._follows_cue() and not is_person:
            is_verb = after.is_alphabetic and after.text.endswith(("ed", "s"))
            return after.is_function or not is_verb
        article = self._first.previous
        is_jargon = self._is_known and not listed.eponym
        if article.text == "the" and is_jargon and not after.is_capitalised:
            return not listed.proper or listed.surname
        if article.text in ("a", "an") and (self._is_known or not listed.given):
            return self._first.gap == " " and (article.written.islower() or article.starts_phrase)
        is_species = after.listed.term and not after.listed.drug and len(after.text) > 4
        has_latin_ending = after.text.endswith(("a", "s", "i", "e", "um"))
        if is_species and has_latin_ending and not after.is_capitalised:
            return (self._is_known or not listed.surname) and not listed.common_name
        is_noun = (
            after.listed.medical
            and not after.is_function
            and not after.is_capitalised
            and len(after.text) > 2
            and not after.text.endswith(("ed", "s", "ing"))
        )
        if is_noun and self._is_known and not listed.common_name and self._first.gap != " ":
            return True
        return self._has_score()

    def _has_score(self) -> bool:
        """Whether a score or a grade follows, as in "Braden 14", and not a patient's age."""
        first = self._first
        listed = self._last.listed
        value = self._last.next
        if value.text in ("of", "is", "was") and self._is_known:
            value = value.next
        if value.gap not in (" ", ": ", " = ", "=", "-") or has_unit_after(value) or is_dose(value):
            return False
        if value.text in ("a", "b", "c", "d"):
            is_typed = value.next.gap == " " and is_head(value.next)
            is_listed = value.next.gap == ", " and not listed.given
            is_compound = self._last.gap == "-" and not listed.given
            return is_typed or is_listed or is_compound
        if _NUMERAL.fullmatch(value.text):
            return value.text != "i" or not value.next.is_joined
        if self._is_known and not listed.common_name and is_number(value):
            return not re.fullmatch(r"\d+[mf]|\d+yo", value.text)
        if not _SMALL_NUMBER.fullmatch(value.text):
            return False
        is_out_of = value.next.gap == "/" and not listed.common_name and value.next.next.gap != "/"
        is_last = value.next.gap[0] in ".,;\n()+" or value.next.text in _AFTER_A_SCORE
        is_apart = first.gap != " " or first.previous.is_function or self._is_known
        return is_apart and (is_last or is_out_of)

    def _follows_cue(self) -> bool:
        """Whether it follows words that introduce a diagnosis, such as "history of"."""
        start = self._first.start
        return bool(_BEFORE_A_TERM.search(self._text.lower, max(0, start - 24), start))
