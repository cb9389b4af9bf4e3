"""Finds the words that could be names but are used as clinical terms: eponyms and drugs."""

import re

from thermogate_phi.eponyms import Candidate, is_head
from thermogate_phi.quantities import is_dose, is_number
from thermogate_phi.words import Case, Text, Word, vocabulary

_BEFORE_A_DRUG = vocabulary(
    """on start started starting restart restarted take takes taking took continue continued stop
    stopped hold held add added increase decrease reduce wean taper prescribed prescribe prescribing
    commence commenced use uses using tried try allergy allergies meds medications medication rx
    refill discontinue discontinued vs versus resume apply"""
)
# These take "to", "of" or "with" before the drug.
_LEADS_TO_A_DRUG = vocabulary(
    """allergic allergy sensitive resistant switch switched changed reaction dose doses refill
    course trial treated dressed"""
)
_ON_A_PERSON = vocabulary("check checked checking update updates note notes report dictating in up")
_AFTER_A_DRUG = vocabulary(
    """cream ointment gel drops spray patch injection injections infusion drip gtt tablets syrup
    dose doses dressing implant iud iv po sc im xl xr er sr cr prn daily nightly bd bid tds tid qds
    qid od wort"""
)
# As in "NovoMix", but not "McArdle" or "DeShawn".
_BRAND_SPELLING = re.compile(r"(?!Mac|Van|Del|Fitz)[A-Z][a-z]{2,}[A-Z][a-z]{1,3}")
_LIST_MARKS = (", ", "', ", "/", " / ", " + ")


def could_be_name(word: Word) -> bool:
    """Whether the word could be a name by itself, with no label or title before it."""
    listed = word.listed
    if word.is_function or len(word.text) < 2 or not word.is_alphabetic:
        return False
    if not listed.ordinary:
        return listed.name or listed.unknown
    if word.case is Case.TITLE:
        is_element = len(word.text) == 2 and is_number(word.next)
        # The list of clinical words is broad, and includes a few names that the name lists lack.
        is_obscure = listed.term and not (listed.drug or listed.eponym)
        is_obscure = is_obscure and (word.is_possessive or not listed.medical)
        return (listed.name or is_obscure) and not is_element
    return listed.name and (listed.proper or (listed.given and word.case is Case.UNCASED))


def find_terms(text: Text, in_clinical_fields: set[Word]) -> set[Word]:
    """Find the terms. `in_clinical_fields` holds the words under a label such as "Allergies"."""
    terms: set[Word] = set()
    for word in text.words:
        is_start = could_be_name(word) or (word.listed.jargon and word.next.gap == "-")
        if is_start and word not in terms and not _ends_a_name(word):
            names = _name_sequence(word)
            if Candidate(text, names).is_eponym() or _is_drug(word, names[-1]):
                terms.update(names)
    # A list's items are all of one kind. Go through both ways, so that a term spreads to them all.
    items = [word for word in text.words if could_be_name(word) and _is_an_item(word)]
    for word in (*items, *reversed(items)):
        listed = word.listed
        is_rare = not listed.given or listed.drug or word.has_possessive_form
        if word in in_clinical_fields and word.gap != " ":
            is_term = listed.ordinary or listed.eponym or not listed.name or is_number(word.next)
        elif is_rare and (listed.jargon or listed.unknown):
            is_term = _is_listed_with(word, terms) or (not listed.name and _is_among_drugs(word))
        else:
            is_term = False
        if is_term:
            terms.add(word)
    return terms


def _ends_a_name(word: Word) -> bool:
    """Whether the word follows a first name. In "Mary Smith's score", Smith isn't judged alone."""
    before = word.previous
    is_first_name = before.listed.given and (before.listed.proper or not before.listed.ordinary)
    return (
        word.gap == " "
        and is_first_name
        and could_be_name(before)
        and not before.has_possessive_form
    )


def _name_sequence(first: Word) -> list[Word]:
    """The names, from `first` on, that may form one term, as in "Stevens Johnson"."""
    names = [first]
    while len(names) < 4 and not names[-1].has_possessive_form:
        word = names[-1].next
        if word.text == "and" and _is_second_author(word.next):
            return [*names, word, word.next]
        is_name = could_be_name(word) and (word.is_capitalised or not word.listed.english)
        is_name = is_name and not word.text.endswith("day")
        is_hyphenated = word.gap == "-" and word.text[0].isalpha()
        if is_head(word) or not (is_hyphenated or (word.gap == " " and is_name)):
            break
        names.append(word)
    return names


def _is_second_author(word: Word) -> bool:
    """Whether the word is the second name in a scale such as "Hoehn and Yahr stage"."""
    is_measure = word.next.text in ("scale", "score", "stage", "grade", "classification")
    return could_be_name(word) and not word.has_possessive_form and is_measure


def _is_drug(first: Word, last: Word) -> bool:
    """Whether these words are used as a drug's name: with a dose, say, or after "started"."""
    listed = first.listed
    before = first.previous
    after = last.next
    if first.is_possessive:
        return after.text == "wort"
    if last is not first and last.gap == " " and last.listed.only_name:
        return False
    if is_dose(after) and after.gap in (" ", ": ", "|", " - "):
        is_given_to = before.text in ("gave", "give", "given") and first.gap == " "
        if listed.drug or not listed.name:
            return listed.ordinary or not is_given_to
        return listed.ordinary and not listed.common_name and first is last
    if after.text in _AFTER_A_DRUG and after.gap in (" ", " - ") and not listed.only_name:
        return not listed.common_name or listed.drug
    if listed.unknown and _BRAND_SPELLING.fullmatch(first.written):
        return before.text not in ("at", "in", "from", "to")
    if listed.name and not (listed.drug or (listed.ordinary and not listed.proper)):
        return False
    if not listed.drug and (after.text == "on" or before.previous.text in _ON_A_PERSON):
        return False
    if before.text in ("to", "of", "with"):
        return before.previous.text in _LEADS_TO_A_DRUG
    return before.text in _BEFORE_A_DRUG and first.gap in (" ", ": ")


def _is_an_item(word: Word) -> bool:
    """Whether the word could be a list item: not a sentence's subject, or part of a longer name."""
    after = word.next
    if after.gap != " ":
        return not (after.gap == ", " and after.listed.given and after.listed.only_name)
    is_verb = after.listed.english and after.text.endswith(("ed", "s"))
    is_owned = word.is_possessive and after.is_alphabetic and not after.is_function
    is_subject = after.text in ("will", "had", "has", "on", "to") and word.starts_phrase
    return not (is_verb or is_owned or is_subject or could_be_name(after))


def _is_listed_with(word: Word, terms: set[Word]) -> bool:
    """Whether a neighbouring item in the same list is a clinical term."""
    neighbours = []
    if word.gap in _LIST_MARKS:
        neighbours.append(word.previous)
    elif word.previous.text in ("and", "or") and not word.previous.starts_phrase:
        neighbours.append(word.previous.previous)
    if word.next.gap in _LIST_MARKS:
        neighbours.append(word.next)
    elif word.next.text in ("and", "or") and word.next.gap == " ":
        neighbours.append(word.next.next)
    return any(
        each in terms or (each.listed.term and (each.listed.drug or each.case is Case.TITLE))
        for each in neighbours
    )


def _is_among_drugs(word: Word) -> bool:
    """Whether the word starts an item in a list of drugs, which may run over several lines."""
    if not _starts_an_item(word):
        return False
    if "|" in word.gap + word.next.gap or re.match(
        r"[ ,(-]*\d+ ?(m|f|yo|y)\b", _next_two_words(word)
    ):
        return False
    if word.next.gap.startswith(",\n"):  # A greeting
        return False
    before = after = word
    for _ in range(7):
        before = before.previous
        after = after.next
        if any(
            each.listed.drug and each.listed.term and _starts_an_item(each)
            for each in (before, after)
        ):
            return True
    return False


def _starts_an_item(word: Word) -> bool:
    return word.gap != " " or word.previous.text in ("and", "or", "plus", "then")


def _next_two_words(word: Word) -> str:
    """The text of the next two words, each with the gap before it."""
    return "".join(each.gap + each.text for each in (word.next, word.next.next))
