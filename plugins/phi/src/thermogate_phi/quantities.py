"""Recognises number words, units, and the words that make a number a measurement."""

import re

from thermogate_phi.words import Word, vocabulary

ONES = vocabulary("zero oh nought one two three four five six seven eight nine")
TEENS = vocabulary(
    "ten eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen"
)
TENS = vocabulary("twenty thirty forty fifty sixty seventy eighty ninety")
# How many digits each adds to a spoken number: "double five" has one more than "five".
_REPEATS = {"double": 1, "triple": 2, "treble": 2, "hundred": 1, "thousand": 2}

_DOSE_UNITS = vocabulary(
    """ppm mg mcg ug \u03bcg g gm ml mls meq mmol iu u units unit milligrams milligram micrograms
    grams millilitres milliliters tablet tablets tab tabs capsule capsules puff puffs drops
    sachet"""
)
_FREQUENCIES = vocabulary("od bd bid tid tds qid qds qd qhs prn po daily nightly nocte mane weekly")
UNITS = _DOSE_UNITS | vocabulary(
    """db kg l dl cc mol umol nmol pmol miu kilos kilograms litres liters mmhg cmh2o bpm percent cm
    mm km miles steps calories kcal cells copies cfu pg ng gy cgy mgy ms msec hz pounds lb lbs oz
    dollars euros people patients times degrees seconds sec min mins minutes h hr hrs hours days
    weeks wks months years year yrs yr yo"""
)
_WITH_UNIT = re.compile(
    rf"\d+(?:x\d+)*({'|'.join(sorted(UNITS | _FREQUENCIES))}|st|nd|rd|th|s|am|pm)"
)
# Lab values that can be in the tens of thousands or more.
_LARGE_COUNTS = vocabulary(
    """platelets platelet plt plts wbc wcc rbc anc count counts ck cpk bnp probnp ferritin hcg bhcg
    load vl dimer titer titre lipase amylase afp cea psa troponin trop ldh ast alt triglycerides rna
    dna igg ige"""
)
_MEASURED = _LARGE_COUNTS | vocabulary(
    """vitals obs observations signs pressure pressures pulse pulses rate rates temperature temp
    weight weights wt height sugar sugars glucose readings values levels results labs trend score
    scores dose doses taper output intake volume flow flows sats saturation saturations settings
    sodium potassium calcium iron oxygen cholesterol hemoglobin gas vent i o k t p"""
)
_LINKS = vocabulary(
    """is was were are of at to from now then today has have been rose fell up down went dropped
    peaked trended trending around about last readings level"""
)
_NOT_MEASURED = vocabulary("pt pts dob tel mob cb ref dr mr id no")


def digit_count(word: Word) -> int:
    """How many digits the word stands for. It is 0 for other words, and for "5mg" and the like."""
    text = word.text
    if text in ONES:
        return 1
    if text in TEENS:
        return 2
    if text in TENS:
        return 1 if word.next.text in ONES - {"oh", "zero"} else 2
    if text.isalpha():
        return _REPEATS.get(text, 0)
    return 0 if _WITH_UNIT.fullmatch(text) else sum(map(str.isdigit, text))


def is_number(word: Word) -> bool:
    return word.text[:1].isdigit() or (word.text.isalpha() and digit_count(word) > 0)


def has_unit_after(number: Word) -> bool:
    """Whether a unit follows this number on the same line."""
    unit = number.next
    if unit.gap.lstrip().startswith("%"):
        return True
    if unit.gap not in (" ", "-", "/", " /") or unit.next.gap.startswith(":"):
        return False
    if len(unit.text) == 1:  # "L" may be a litre or a side.
        return unit.text in UNITS and (len(number.text) < 4 or unit.text != "l")
    return unit.text in UNITS or unit.text in _FREQUENCIES or unit.text in ("ul", "\u03bcl", "mm3")


def is_dose(word: Word) -> bool:
    """Whether a dose starts here: "5 mg", "2.5mg", "one tablet", "100 BD"."""
    for _ in range(5):
        if not is_number(word):
            return False
        unit = word.text.lstrip("0123456789") if word.text[0].isdigit() else ""
        if word.next.gap.startswith("%") and (word.gap == "." or len(word.text) == 1):
            return True
        if not {unit, word.next.text}.isdisjoint(_DOSE_UNITS | _FREQUENCIES):
            return True
        word = word.next
    return False


def measure_before(number: Word) -> Word | None:
    """The word that says what this number measures, as in "potassium was 6.8"."""
    for word in number.preceding(5):
        if word.text in _NOT_MEASURED or (word.next.gap == "-" and len(word.text) == 1):
            break
        is_short = word.listed.medical and len(word.text) <= 3 and not word.is_function
        is_coded = word.text[0].isalpha() and not word.is_alphabetic and len(word.text) <= 6
        if word.text in _MEASURED or word.listed.drug or word.listed.term or is_short or is_coded:
            return word
        if word.text not in _LINKS and not re.fullmatch(r"q\d+h?|\d+", word.text):
            break
    return None


def can_be_large(measure: Word) -> bool:
    """Whether values of this measure can have five digits or more."""
    return measure.text in _LARGE_COUNTS or measure.listed.drug
