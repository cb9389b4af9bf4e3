"""Finds street addresses, and the towns next to an address or a postcode."""

from collections.abc import Iterable, Iterator

from thermogate_phi.cues import NEVER_A_NAME
from thermogate_phi.quantities import UNITS, digit_count, has_unit_after
from thermogate_phi.words import Case, Finding, Text, Word, make_finding, vocabulary

# Words that end a street's name, grouped by how seldom they mean anything else.

_SURE_STREETS = vocabulary("street avenue ave road rd boulevard blvd terrace crescent highway hwy")
_LIKELY_STREETS = vocabulary("lane drive close way court gardens grove square mews parkway")
_STREETS = (_SURE_STREETS | _LIKELY_STREETS) | vocabulary(
    "st ln dr ct place pl pkwy circle trail row rise hill walk park green view parade loop plaza"
)
# Words that start a street's name, as in "12 Rue Victor".
_LEADING_STREETS = vocabulary("rue avenue boulevard chemin calle avenida rua")
_DWELLINGS = vocabulary("apt apartment flat suite ste box")
_STATES = vocabulary(
    """al ak az ar ca co ct de fl ga hi id il in ia ks ky la me md ma mi mn ms mo mt ne nv nh nj nm
    ny nc nd oh ok or pa ri sc sd tn tx ut vt va wa wv wi wy dc nyc on qc bc ab mb sk ns nb nsw vic
    qld"""
)


def find_addresses(text: Text, earlier: Iterable[Finding]) -> Iterator[Finding]:
    """Find addresses. `earlier` holds other rules' findings, of which the postcodes are used."""
    for word in text.words:
        if first := _start_of_address(word):
            yield make_finding(first, _end_of_address(word), "place")
        elif _is_zip_code(word):
            yield make_finding(_town_before(word.previous) or word, word, "place")
    for each in earlier:
        if each.kind == "postcode" and (town := _town_before(text.word_at(each.start))):
            yield Finding(town.start, each.start, "place")


def is_state(word: Word) -> bool:
    """Whether the word is a state's or province's abbreviation, and not "in", "or" or "ID:"."""
    if word.text not in _STATES or word.gap not in (" ", ", ") or word.next.gap.startswith(":"):
        return False
    return word.case is Case.UPPER or not (word.is_function or word.text in ("id", "ms"))


def _is_zip_code(word: Word) -> bool:
    """Whether the word is a postal code after a state: 5 digits, or 4 after one such as "NSW"."""
    state = word.previous
    is_shaped = word.text.isdigit() and len(word.text) == (4 if len(state.text) == 3 else 5)
    return is_shaped and state.text in _STATES and is_state(state) and not has_unit_after(word)


def _is_name_part(word: Word) -> bool:
    """Whether the word could be part of a street's or a town's name."""
    if not word.is_alphabetic or word.case is Case.LOWER or digit_count(word):
        return False
    if word.is_function:
        return word.case is Case.TITLE and word.gap == " " and word.previous.case is Case.TITLE
    return word.text not in UNITS and word.text not in NEVER_A_NAME


def _town_before(word: Word) -> Word | None:
    """The first word of a town's name, of one or two words, just before this word."""
    first = word
    if word.gap in (" ", ", ", "\n", ",\n") and _is_name_part(word.previous):
        first = word.previous
        if first.is_joined and _is_name_part(first.previous):
            first = first.previous
    return None if first is word else first


def _end_of_address(last: Word) -> Word:
    """The last word of an address, including up to three items such as a district and a town."""
    for _ in range(3):
        first = last.next
        end = first.next if first.next.is_joined and _is_name_part(first.next) else first
        is_whole = not end.next.is_joined or not end.next.is_alphabetic
        is_item = first.gap in (", ", ",\n") or (first.gap == "\n" and first.listed.name)
        if not (is_item and is_whole and _is_name_part(first)) or end.next.gap[0] in ":/":
            break
        last = end
    return last


def _start_of_address(last: Word) -> Word | None:
    """The first word of the address that ends with `last`, or `None` if there is no address."""
    before = last.previous
    if before.text in _DWELLINGS and digit_count(last) and last.gap in (" ", ". ", " #"):
        return None if has_unit_after(last) else before
    if before.text in ("route", "highway", "interstate") and last.text.isdigit():
        return before if last.gap == " " and before.previous.text in ("on", "off") else None
    if before.text in _LEADING_STREETS and last.gap == " " and _is_name_part(last):
        return before.previous if digit_count(before.previous) else None
    if last.text not in _STREETS:
        return None
    name = last.joined_before(3, _is_street_name)
    if not name:
        return None
    first = name[-1]
    number = _start_of_house_number(first)
    if number is first:
        return first if _is_unnumbered_street(first, last) else None
    return number if _is_numbered_street(number, name, last) else None


def _is_unnumbered_street(first: Word, last: Word) -> bool:
    """Whether these words name a street with no house number, as in "on Maple Avenue"."""
    is_cued = first.previous.text in ("on", "at", "in")
    if last.text in _SURE_STREETS:
        return is_cued or last.case is Case.TITLE
    if last.text not in _LIKELY_STREETS:
        return False
    return (last.case is Case.TITLE and first.gap != "\n") or (is_cued and first.listed.name)


def _is_numbered_street(number: Word, name: list[Word], last: Word) -> bool:
    """Whether a number, a name and a word such as "lane" are an address, unlike "2 head CT"."""
    if last.text in _SURE_STREETS or (last.case is Case.TITLE and name[0].case is not Case.UPPER):
        return True
    if last.case is not Case.UNCASED:
        return False
    is_cued = number.previous.text in ("at", "is", "address", "from", "to")
    if is_cued and last.text == "st" and len(name) == 1:
        return True
    is_named = any(word.listed.name or not word.listed.ordinary for word in name)
    if last.text in ("dr", "ct"):
        return is_cued and is_named
    is_set_apart = not last.next.is_joined and (number.gap != " " or last.text == "st")
    return (is_cued or is_set_apart) and (is_named or not any(word.listed.medical for word in name))


def _is_street_name(word: Word) -> bool:
    is_ordinal = word.text[:1].isdigit() and word.text.endswith(("th", "st", "nd", "rd"))
    is_word = _is_name_part(word) and len(word.text) > 1
    return is_ordinal or is_word or word.text in ("n", "s", "e", "w")


def _start_of_house_number(street: Word) -> Word:
    """The first word of the house number before a street, or `street` itself if there is none."""
    first = street
    if len(first.previous.text) == 1 and digit_count(first.previous.previous):
        first = first.previous
    for _ in range(6):
        before = first.previous
        is_and = (before.previous.text, before.text) == ("hundred", "and")
        if first.gap not in (" ", "-", ", ", "/") or not (digit_count(before) or is_and):
            break
        first = before
    return first
