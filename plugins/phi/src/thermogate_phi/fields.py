"""Finds identifiers in labelled fields, such as "Name: Ann Lee", and in a table's columns."""

import re
from collections.abc import Iterable, Iterator
from itertools import dropwhile, takewhile
from typing import NamedTuple

from thermogate_phi.ages import is_age_over_89
from thermogate_phi.cues import NEVER_A_NAME, TITLES
from thermogate_phi.labels import Field, field_of
from thermogate_phi.tables import Tables
from thermogate_phi.words import Case, Finding, Text, Word, make_finding, vocabulary

# What may separate a label from its value: "Name: ", "**Name:** ", "name=", '"name": "', "<name>"
# and "Name ....". The loose forms, "Name | " and "Name - ", count only at the start of a phrase.
_AFTER_A_LABEL = re.compile(
    r"""[.*"']* ?[:=][ *"'\[|]*\n?|>| ?[._]{3,} ?|(?P<loose>\**\||\** - )"""
)
_INSIDE_A_VALUE = (" ", "-", ", ", ",", ". ", ".", "_", "^", "; ", " & ", ' "', '" ', "/", "', ")
_NO_VALUE = vocabulary("none unknown n na nil null self tbc tbd same home not redacted")
_KINDS = {Field.PLACE: "place", Field.NUMBER: "number", Field.DATE: "date", Field.AGE: "age"}
_MAX_VALUE_WORDS = 40
_MAX_NAME_WORDS = 8


class Value(NamedTuple):
    """The words of one field or cell, and the kind of value that its label announces."""

    field: Field
    words: list[Word]


def read_values(text: Text, tables: Tables) -> list[Value]:
    """All the values in the text that have a known label or column heading."""
    values = []
    for cell in tables.cells:
        # "Patient:" may start a remark, but a column headed "Patient" holds only names.
        heading = Field.NAME if cell.field is Field.ROLE else cell.field
        words = list(text.words_in(cell.start, cell.end))
        if heading is Field.NAME:  # Skip a bed number before the name.
            words = list(dropwhile(lambda word: not word.is_alphabetic, words))
        if heading and words:
            values.append(Value(heading, words))
    in_tables = text.covered_by([*tables.headings, *tables.cells])
    for word in text.words:
        if word in in_tables and "|" in word.gap:
            continue
        if field := _field_before(text, word):
            values.append(Value(field, _value_from(word)))
    return values


def find_fields(values: Iterable[Value]) -> Iterator[Finding]:
    """The part of each value that is an identifier."""
    for field, words in values:
        if not words or field is Field.CLINICAL or words[0].text in _NO_VALUE:
            continue
        if field is Field.AGE:
            words = words[:1] if is_age_over_89(words[0].text) else []
        elif field is Field.PLACE:
            words = _place_in(words)
        elif field in (Field.NUMBER, Field.DATE):
            words = words if _is_number_or_date(field, words) else []
        else:
            words = _name_in(field, words)
        if words:
            yield make_finding(words[0], words[-1], _KINDS.get(field, "name"), is_explicit=True)


def _field_before(text: Text, value: Word) -> Field | None:
    """The kind of field whose label comes just before this word, if there is one."""
    mark = _AFTER_A_LABEL.fullmatch(value.gap) if value.gap != " " else None
    if not mark:
        return None
    label = value.previous
    for _ in range(2):
        if label.gap not in (" ", "_", "-", "."):
            break
        label = label.previous
    is_closing_tag = label.gap.endswith("</")
    if is_closing_tag or (mark["loose"] and not label.starts_phrase):
        return None
    return field_of(text.plain[label.start : value.previous.end])


def _value_from(first: Word) -> list[Word]:
    """The words of the value that starts with `first`."""
    words = [first]
    while len(words) < _MAX_VALUE_WORDS:
        word = words[-1].next
        if word.gap not in _INSIDE_A_VALUE or (word.gap == ". " and not word.follows_abbreviation):
            break
        words.append(word)
    if words[-1].next.gap.startswith((":", "#")):  # The last word is the next field's label.
        words.pop()
    return words


def _place_in(words: list[Word]) -> list[Word]:
    """The words at the start of a value that are a place, if any are."""
    if words[0].text.isdigit():
        return words[:12]
    if words[0].case is Case.UNCASED:
        return words if len(words) <= 4 or not any(word.is_function for word in words) else []
    name = list(takewhile(lambda word: word.case is not Case.LOWER, words[:12]))
    is_remark = len(name) == 1 and len(words) > 1 and name[0].listed.english
    return [] if is_remark else name


def _is_number_or_date(field: Field, words: list[Word]) -> bool:
    """Whether the whole value is a number or a date. Other rules find those inside longer text."""
    written = " ".join(word.text for word in words)
    digits = sum(map(str.isdigit, written))
    if len(words) > 3 or any(word.is_alphabetic and word.next.gap != "-" for word in words):
        return False
    if field is Field.NUMBER:
        return digits >= 3
    return digits >= 2 and not re.fullmatch(r"(19|20)\d\d", written)


def _name_in(field: Field, words: list[Word]) -> list[Word]:
    """The words at the start of a value that are a name, if any are."""
    first = words[0]
    if not first.is_alphabetic or (first.text in NEVER_A_NAME - TITLES and field is not Field.NAME):
        return []
    name = [first]
    for word in words[1:_MAX_NAME_WORDS]:
        if not _continues(field, name, word):
            break
        name.append(word)
    if all(word.listed.drug and not word.listed.name for word in name):
        return []  # A list of drugs may be headed "Name" too.
    if field is Field.KIN:
        is_name = first.listed.given or not first.listed.ordinary
        return name if is_name and not (first.listed.eponym and first.is_possessive) else []
    return name if field is Field.NAME or not _is_remark(name) else []


def _is_remark(words: list[Word]) -> bool:
    """Whether a value is a remark and not a name, as in "Patient: Alert and oriented"."""
    first = words[0]
    following = words[-1].next
    ends_line = following.gap[0] in "\n|" or following.gap.startswith((" (", '"', "<"))
    if first.is_function:
        has_surname = len(words) > 1 and words[1].listed.name and words[1].gap == " "
        return not (first.listed.name and (has_surname or ends_line))
    continues_sentence = (
        following.gap == " " and following.is_alphabetic and following.text not in NEVER_A_NAME
    )
    if any(word.listed.common_name or not word.listed.ordinary for word in words):
        return continues_sentence and len(words) == 1 and first.listed.english
    if first.case is Case.LOWER:
        return True
    if first.listed.jargon:
        return continues_sentence and len(words) == 1
    is_named = all(word.listed.name and not word.listed.medical for word in words)
    return not (is_named and not continues_sentence) and not (ends_line and len(words) <= 2)


def _continues(field: Field, name: list[Word], word: Word) -> bool:
    """Whether the word is the next part of the name in a field."""
    listed = word.listed
    if not word.is_alphabetic or word.text in NEVER_A_NAME - TITLES:
        return False
    if word.case is Case.LOWER and name[0].is_capitalised:
        return False
    if len(word.text) == 1:
        return word.next.gap != "/"
    if word.case is Case.TITLE:
        return field is Field.NAME or listed.name or not listed.english or word.gap == " "
    is_second = len([each for each in name if each.text not in TITLES]) == 1
    if word.is_function:
        return listed.common_name and is_second
    is_last = field is Field.NAME and word.next.gap != " "
    return not listed.ordinary or listed.proper or (is_second and (listed.name or is_last))
