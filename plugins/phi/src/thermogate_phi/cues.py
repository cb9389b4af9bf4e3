"""Cues: nearby words which show that a word is a person's name, such as titles and relatives."""

import re

from thermogate_phi.labels import KIN, NUMBER_LABELS, ROLES
from thermogate_phi.quantities import digit_count
from thermogate_phi.terms import could_be_name
from thermogate_phi.words import DETERMINERS, Case, Word, vocabulary

_SURE_TITLES = vocabulary("dr drs mr mrs mx mister prof mme mlle")
# These are certainly titles only in this exact case: "MS" is also a disease.
_CAPITALISED_TITLES = vocabulary("Ms Miss Master Rev Sr Sir Dame")
TITLES = _SURE_TITLES | vocabulary(
    """ms miss master doctor professor nurse sister sir dame madam lady lord rev reverend pastor
    rabbi imam sr officer sgt capt"""
)
_CREDENTIALS = vocabulary(
    "md rn np pa phd pharmd dds mbbs frcs frcp mrcp lcsw msw lpn cna crna aprn dpt rgn fnp sho jr"
)
NEVER_A_NAME = (KIN | ROLES | TITLES | NUMBER_LABELS | _CREDENTIALS) | vocabulary(
    """dob age male female monday tuesday wednesday thursday friday saturday sunday mon tue tues wed
    thu thur thurs fri sat christmas easter ramadan god today"""
)
PARTICLES = vocabulary("van von der den de del della di da dos du la le al el bin binti ibn abu ap")
_GREETINGS = vocabulary(
    "dear hi hello hey hiya thanks morning afternoon regards sincerely cheers bye"
)
_NAMING = vocabulary("name surname forename nickname named aka nee")
_MEETING = vocabulary(
    "ring call by per told asked with saw met informed update updated paged phoned rang as"
)
_HUMAN_VERBS = vocabulary(
    """said says reports reported states stated denies denied complains called calls phoned rang
    came comes attended arrived presented presents agreed agrees asked asks feels felt lives works
    wants told thinks visited visits brought declined refused slept ate takes took tolerated drove
    aware notified needs remains fell scored tested continues underwent went returned"""
)
_SEVERITIES = vocabulary("mild moderate severe trace trivial no")
_AGE_AND_SEX = re.compile(r"\d{2,3} ?(?:[mf]|yo[mf]?|y o|year old)\b")


def follows_title(word: Word) -> bool:
    """Whether the word is a name that follows a title, as in "Dr Okafor"."""
    title = word.previous
    if title.text not in TITLES or title.is_possessive or not word.is_alphabetic:
        return False
    is_sure = title.text in _SURE_TITLES or title.written in _CAPITALISED_TITLES
    if word.gap not in ((" ", ". ", ".", "\n", ".\n", "_") if is_sure else (" ",)):
        return False
    if word.text in TITLES and not word.listed.common_name:
        return False
    if "\n" in word.gap and word.next.gap.startswith(":"):  # It is the next line's label.
        return False
    listed = word.listed
    if is_sure and title.case is Case.TITLE:
        return word.is_capitalised or (listed.name and not word.is_function) or not listed.ordinary
    if word.case is Case.TITLE:
        # "MS" and "MR" are diseases too, and "Nurse" starts "Nurse Practitioner".
        is_name = could_be_name(word) and word.text not in NEVER_A_NAME
        if title.case is Case.UPPER:
            return is_name and not listed.jargon
        return is_name or (is_sure and title.case is Case.LOWER)
    return _is_titled_without_case(word, is_sure=is_sure)


def _is_titled_without_case(word: Word, *, is_sure: bool) -> bool:
    """Like `follows_title`, for a word that isn't in title case, as in "dr okafor"."""
    title = word.previous
    listed = word.listed
    if not listed.ordinary and not word.is_function:
        return word.case is not Case.UPPER or len(word.text) > 3
    is_noun = title.previous.text in DETERMINERS | _SEVERITIES and title.gap == " "
    if is_noun or (title.case is Case.UPPER and word.case is Case.LOWER):
        return False
    if len(word.text) == 1:
        return is_initial(word) and (is_sure or (word.is_capitalised and word.text != "i"))
    if title.text in ("mrs", "mister", "mx"):
        return True
    if is_sure:
        is_scan = title.text == "mr" and (listed.medical or listed.jargon) and len(word.text) > 4
        is_verb = word.text.endswith(("ed", "s")) or word.text in _HUMAN_VERBS
        return listed.name or not (
            is_scan
            or is_verb
            or word.text in ("and", "is", "in", "on", "for", "at", "of", "the", "with")
        )
    return listed.common_name and not word.is_function and word.case is not Case.LOWER


def is_introduced(word: Word) -> bool:
    """Whether a word such as "daughter", "named" or "RN" says that this is a person."""
    if not word.is_alphabetic or word.text in NEVER_A_NAME:
        return False
    return (
        _starts_ward_entry(word)
        or _has_credential(word)
        or _is_stated_name(word)
        or _follows_relation(word)
    )


def _starts_ward_entry(word: Word) -> bool:
    """Whether the word is a name that starts an entry in a ward list, as in "2. Swan, 97F"."""
    listed = word.listed
    is_usual = could_be_name(word) and (listed.common_name or not listed.ordinary)
    is_set_apart = word.case is Case.TITLE and word.gap != " " and word.next.gap == ", "
    is_name = is_usual or (is_set_apart and not listed.medical)
    return is_name and word.case is not Case.LOWER and has_age(word)


def _has_credential(word: Word) -> bool:
    """Whether the word is a name followed by a credential, as in "Okafor, RN"."""
    letters = word.next
    if letters.text not in _CREDENTIALS or letters.gap not in (", ", " ", " ("):
        return False
    if letters.text in ("pa", "md") and letters.gap == " " and word.listed.ordinary:
        return False
    is_name = word.listed.common_name or not word.listed.ordinary
    if word.case is Case.TITLE and letters.gap == ", ":
        is_name = could_be_name(word)
    return is_name and not word.is_function and word.case is not Case.LOWER and len(word.text) > 2


def _is_stated_name(word: Word) -> bool:
    """Whether the word is a name that follows words such as "my name is"."""
    cue = word.previous
    listed = word.listed
    is_announced = cue.text in ("is", "was") and cue.previous.text in _NAMING
    if not (is_announced or cue.written.lower() == "name's") or word.gap != " ":
        return False
    if word.case is Case.TITLE:
        return listed.name or not listed.drug
    return not word.is_function and (listed.name or not listed.ordinary)


def _follows_relation(word: Word) -> bool:
    """Whether the word is a name after a relative, a role or a greeting: "her son Tom"."""
    cue = word.previous
    listed = word.listed
    is_close = cue.text in KIN or cue.text in _NAMING or (cue.text, cue.gap) == ("law", "-")
    if not (is_close or cue.text in ROLES or cue.text in _GREETINGS) or cue.is_possessive:
        return False
    is_direct = word.gap in (" ", " (", ' "')
    if not (is_direct or word.gap in (", ", " - ", ",\n")):
        return False
    if listed.jargon and (word.is_possessive or not (listed.given or word.gap == " ")):
        return False  # A family history: "mother, Alzheimer's"
    if word.case is Case.TITLE:
        if cue.case is Case.TITLE and listed.english:  # A heading: "Patient Education"
            return not word.is_function and (listed.proper or listed.given)
        if is_close and is_direct and cue.case is Case.LOWER:
            return not (listed.drug or (listed.medical and not listed.name and len(word.text) > 4))
        return could_be_name(word) and not listed.term
    if word.case is not Case.UNCASED or word.is_function:
        return False
    if not listed.ordinary:
        return listed.name or (is_close and len(word.text) > 4)
    is_verb = word.text in _HUMAN_VERBS or word.text.endswith(("ed", "s"))
    return (
        is_direct
        and listed.given
        and not is_verb
        and (is_close or (listed.proper and not listed.medical) or not word.next.is_joined)
    )


def follows_contact_word(word: Word) -> bool:
    """Whether the word follows one such as "told" or "with", which often precedes a person."""
    return word.previous.text in _MEETING and word.gap == " "


def acts_like_person(word: Word) -> bool:
    """Whether the word is a possessive, or is the subject of a verb such as "said"."""
    verb = word.next
    if word.is_possessive:
        return not word.is_function
    if verb.gap != " " or (word.previous.text in DETERMINERS and not word.starts_phrase):
        return False
    is_usual = word.listed.common_name and not word.listed.medical and word.case is Case.TITLE
    is_subject = verb.text in ("is", "was", "has", "had", "will", "and", "from", "to", "on")
    return verb.text in _HUMAN_VERBS or (is_usual and is_subject)


def has_age(word: Word) -> bool:
    """Whether an age and a sex follow the word, as in a ward list's "Green 72F"."""
    age = word.next
    if age.gap not in (" ", ", ", " (", " - "):
        return False
    return bool(_AGE_AND_SEX.match(f"{age.text} {age.next.text} {age.next.next.text}"))


def is_initial(word: Word, *, is_leading: bool = False) -> bool:
    """Whether the word is an initial. `is_leading` means that it comes before the name."""
    if len(word.text) != 1 or not word.text.isalpha() or "/" in (word.gap, word.next.gap):
        return False
    if word.case is Case.LOWER:
        return "_" in (word.gap, word.next.gap)
    if word.next.gap.startswith("."):
        return True
    if is_leading:
        return word.text not in "aiws"
    if word.case is Case.UPPER:
        return word.text != "i" or not word.next.is_joined
    # "john a sixty year old" has no initial, but "john a a sixty year old" has.
    return word.text != "a" or not digit_count(word.next)


def is_surname_first(surname: Word, given: Word) -> bool:
    """Whether two words are a name with the surname first, as in "Cushing, Ann"."""
    if given.gap != ", " or Case.LOWER in (surname.case, given.case) or surname.is_function:
        return False
    if len(given.text) == 1:
        return is_initial(given) and not given.next.is_joined and surname.case is Case.TITLE
    listed = surname.listed
    is_surname = listed.surname or not listed.ordinary
    if listed.english and not listed.proper:
        is_surname = is_surname and surname.case is Case.TITLE and not listed.medical
    is_given = given.listed.given and (given.listed.proper or not given.listed.english)
    return is_surname and is_given and not given.is_function and not given.is_possessive
