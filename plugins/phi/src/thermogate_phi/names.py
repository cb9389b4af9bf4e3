"""People and places: the model's entities grown to their full extent, and those with a cue."""

from collections.abc import Iterable, Iterator

from thermogate import Span
from thermogate_phi.numbers import digits_in
from thermogate_phi.words import FUNCTION_WORDS, Words, is_jargon, vocabulary

Entity = tuple[int, int, bool]
"""Its first and last word, and whether it is a person."""

_TITLES = vocabulary("dr mr mrs ms miss mister prof professor sir madam rev nurse doctor")
_ABBREVIATIONS = vocabulary("dr mr mrs ms prof rev st mt ft med univ gen")
_FACILITIES = vocabulary(
    """hospital hospitals hosp clinic clinics center centre ctr institute infirmary hospice
    healthcare health memorial general university college school academy pharmacy laboratories labs
    va campus"""
)
_FACILITY_WORDS = _FACILITIES | vocabulary(
    """medical med gen regional community county city children's childrens women's womens heart
    cancer care system group associates family nursing home methodist presbyterian baptist veterans
    oncology cardiology rehabilitation rehab senior practice surgery network partners state
    district er ed"""
)
_STREETS = vocabulary(
    """street st avenue ave road rd boulevard blvd lane ln drive court ct way place terrace
    crescent close square highway parkway circle gardens trail row"""
)
_DWELLINGS = vocabulary("apt apartment flat suite unit box")
_STATES = vocabulary(
    """al ak az ar ca co ct de fl ga hi id il in ia ks ky la me md ma mi mn ms mo mt ne nv nh nj nm
    ny nc nd oh ok or pa ri sc sd tn tx ut vt va wa wv wi wy dc nyc"""
)
# After one of these, a name is a disease's or a method's, and no person's.
_EPONYM_HEADS = vocabulary(
    """disease syndrome sign signs reflex score scores scale criteria classification test index
    palsy lymphoma sarcoma tumor tumour esophagus oesophagus thyroiditis disorder phenomenon
    maneuver procedure guidelines guideline study trial risk stage staging grade triad ulcer
    fracture anemia chorea dementia encephalopathy diet recommendations protocol virus inventory
    questionnaire rule"""
)
_EPONYMS = vocabulary(
    "alzheimer parkinson crohn hodgkin huntington raynaud hashimoto cushing covid"
)
_NOT_A_NAME = FUNCTION_WORDS | vocabulary(
    """patient patients pt seen treated admitted evaluated diagnosed referred visited attended
    visit visiting attending discharged presenting presented local outpatient nearby nearest
    private walk mental sexual public primary overall good poor your better last recent same
    another new male female woman man old year said says told think know need want see saw call
    called i'm it's that's don't can't i'll i've you're mrn ssn dob"""
)
# The commonest given names that are not also words. In lower case, the model misses even these.
_GIVEN_NAMES = vocabulary(
    """james john robert michael william david richard joseph thomas charles christopher daniel
    matthew anthony donald steven stephen paul andrew joshua kenneth kevin brian george timothy
    ronald edward jason jeffrey ryan jacob gary nicholas eric jonathan larry justin scott brandon
    benjamin samuel gregory alexander patrick dennis jerry tyler aaron jose adam nathan henry
    douglas peter kyle walter carl harold oliver harry tom tim jim mike dave steve mohammed
    muhammad ahmed carlos juan luis mary patricia jennifer linda elizabeth barbara susan jessica
    sarah sara karen lisa nancy betty margaret sandra ashley kimberly emily donna michelle carol
    amanda dorothy melissa deborah stephanie rebecca sharon laura cynthia kathleen amy angela
    shirley anna anne brenda pamela emma nicole helen samantha katherine catherine christine rachel
    janet maria heather diane ruth julie olivia victoria lauren hannah megan alice jane lynn sophie
    sophia charlotte lucy fatima"""
)
_PLACE_CUES = vocabulary("at from to in near our visited attended")
_NAME_CUES = vocabulary("name surname forename named nickname")


def find_names(words: Words, entities: Iterable[Entity]) -> Iterator[Span]:
    found = [entity for entity in entities if not _is_eponym(words, entity)]
    found += [*_cued_people(words), *_facilities(words), *_addresses(words)]
    places = {first for first, _, is_person in found if not is_person}
    for first, last, is_person in found:
        if is_person:
            first, last = _grow_person(words, first, last)
        grown_first, grown_last = _grow_place(words, first, last, is_person)
        # "Mayo Clinic in Rochester" is one place.
        if words[grown_last + 1] in ("in", "of", "and") and grown_last + 2 in places:
            grown_last += not is_person or grown_last > last
        yield words.span(grown_first, grown_last, "name" if is_person else "place")


def _is_eponym(words: Words, entity: Entity) -> bool:
    first, last, _ = entity
    if words[first - 1] in _TITLES or (first < last and len(words[last]) == 1):
        return False
    if first == last and words[first].removesuffix("'s").removesuffix("s") in _EPONYMS:
        return True
    is_head = words[last + 1] in _EPONYM_HEADS and words.gap(last + 1) in (" ", "-")
    # "Mary Smith's score" is still Mary Smith's.
    return is_head and (first == last or words.gap(last) == "-" or not entity[2])


def _joined(words: Words, index: int) -> bool:
    """Whether this word and the one before can be parts of one name."""
    gap, before = words.gap(index), words[index - 1]
    is_short = len(before) == 1 or before in _ABBREVIATIONS
    return gap in (" ", "-", " & ", "' ") or (gap in (". ", ".") and is_short)


def _could_name(words: Words, index: int) -> bool:
    word = words[index]
    if (
        not word
        or word[0].isdigit()
        or word in _NOT_A_NAME
        or is_jargon(word)
        or digits_in(words, index)
    ):
        return False
    return words.is_capitalised(index) or not words.is_cased_near(index)


def _is_initial(words: Words, index: int) -> bool:
    if len(words[index]) != 1 or not words[index].isalpha():
        return False
    if words.is_cased_near(index):
        return words.is_capitalised(index) and (words[index] != "i" or "." in words.gap(index + 1))
    # "john a sixty year old" has no initial, but "john a a sixty year old" has.
    return words[index] != "a" or not digits_in(words, index + 1)


def _grow_person(words: Words, first: int, last: int) -> tuple[int, int]:
    for _ in range(3):
        ahead = last + 1
        is_cased = words.is_capitalised(ahead) and words.gap(ahead) != ". "
        is_surname = _could_name(words, ahead) and (is_cased or words.gap(ahead) == "-")
        is_initial = _is_initial(words, ahead) and (
            len(words[last]) > 1 or words.is_capitalised(ahead)
        )
        if not (_joined(words, ahead) and (is_initial or is_surname)):
            break
        last = ahead
    if _joined(words, first) and words.is_capitalised(first - 1) and _is_initial(words, first - 1):
        first -= 1
    return first - (words[first - 1] in _TITLES and _joined(words, first)), last


def _grow_place(words: Words, first: int, last: int, is_person: bool) -> tuple[int, int]:
    start = last
    while last < start + 5 and _joined(words, last + 1):
        ahead = last + 1
        is_cased_name = not is_person and words.is_capitalised(ahead) and _could_name(words, ahead)
        if words[ahead] in _FACILITY_WORDS or is_cased_name:
            last = ahead
        elif (not is_person and _could_name(words, ahead) and words[ahead + 1] in _FACILITIES) or (
            words[ahead] == "and" and words[ahead + 1] in _FACILITY_WORDS - {"family", "care"}
        ):
            last = ahead + 1
        else:
            break
    if is_person and last == start:
        return first, last
    if words[last + 1] in _STATES and words.gap(last + 1) in (" ", ", "):
        is_upper = words.is_upper(last + 1)
        last += is_upper or words[last + 1] not in FUNCTION_WORDS | {"id", "ms"}
    if words[first - 1] in ("st", "saint", "mt", "mount", "fort", "new") and _joined(words, first):
        first -= 1
    return first - (words[first - 1] == "the" and words[first] in ("bronx", "hague")), last


def _cued_people(words: Words) -> Iterator[Entity]:
    for index, word in enumerate(words):
        ahead = index + 1
        if word in _TITLES and _joined(words, ahead):
            # In lower case, "ms" is often a disease and "doctor" no title.
            is_sure = word in ("dr", "mr", "mrs", "mister", "prof") or words.is_capitalised(ahead)
            if is_sure and (_could_name(words, ahead) or _is_initial(words, ahead)):
                yield index, ahead, True
        elif word.removesuffix("'s") in _GIVEN_NAMES:
            yield index, index, True
        elif word.removesuffix("'s") in _NAME_CUES:
            is_stated = words[ahead] in ("is", "was")
            ahead += is_stated
            is_sure = is_stated or word != "name" or words.is_capitalised(ahead)
            if is_sure and len(words.gap(ahead)) <= 2 and _could_name(words, ahead):
                yield ahead, ahead, True
        elif words.is_capitalised(index) and _could_name(words, index) and len(word) > 2:
            # "Anna K." is a person, though "Vitamin D." is not.
            is_shaped = _is_initial(words, ahead) and words.gap(ahead) == " "
            if is_shaped and words.gap(ahead + 1)[0] in ".|" and word not in _LETTERED:
                yield index, ahead, True


_LETTERED = vocabulary(
    "vitamin hepatitis type stage grade class group plan part factor protein appendix"
)


def _facilities(words: Words) -> Iterator[Entity]:
    """Names that end in a word such as Clinic, or that are capitalised after "at"."""
    for last, word in enumerate(words):
        if word in _FACILITIES:
            first = last
            while first > last - 4 and _joined(words, first) and _could_name(words, first - 1):
                first -= 1
            before = first - 1 - (words[first - 1] == "the")
            is_cued = words[before] in _PLACE_CUES or words[before] == "new"
            if first < last and (is_cued or words.is_capitalised(last)):
                yield first, last, False
        elif (
            words[last - 1] == "at"
            and words.is_capitalised(last)
            and _could_name(words, last)
            and words.is_cased_near(last)
            and words.gap(last) == " "
        ):
            yield last, last, False


def _addresses(words: Words) -> Iterator[Entity]:
    for last, word in enumerate(words):
        if word in _DWELLINGS and digits_in(words, last + 1) and word != "unit":
            yield last, last + 1, False
        if word not in _STREETS:
            continue
        first = last
        while (
            first > last - 3
            and _joined(words, first)
            and (
                _could_name(words, first - 1)
                or (
                    words[first - 1][-2:] in ("th", "st", "nd", "rd")
                    and words[first - 1][0].isdigit()
                )
            )
        ):
            first -= 1
        numbered = first - (len(words[first - 1]) == 1 and bool(digits_in(words, first - 2)))
        while (
            numbered > first - 6
            and (
                digits_in(words, numbered - 1)
                or (words[numbered - 2], words[numbered - 1]) == ("hundred", "and")
            )
            and words.gap(numbered) in (" ", "-", ", ")
        ):
            numbered -= 1
        is_plain = word in ("street", "avenue", "road", "boulevard") and words[first - 1] in (
            "on",
            "at",
            "in",
        )
        if (
            first < last
            and (numbered < first or is_plain or words.is_capitalised(last))
            and (word != "st" or numbered < first)
        ):
            yield numbered, last, False
