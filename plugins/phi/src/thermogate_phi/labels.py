"""Works out what kind of value a field's label or a column's heading announces."""

import re
from enum import Enum, auto

from thermogate_phi.words import vocabulary


class Field(Enum):
    """A kind of labelled value."""

    NAME = auto()
    ROLE = auto()
    """Usually a name, but "Patient:" may also start a remark."""
    KIN = auto()
    """A relative. The value is a name or, in a family history, a disease."""
    PLACE = auto()
    NUMBER = auto()
    DATE = auto()
    AGE = auto()
    CLINICAL = auto()
    """Not an identifier: drugs, diagnoses and the like."""


KIN = vocabulary(
    """mother father mom mum dad parent parents son sons daughter daughters dtr child children kids
    baby girl boy twin wife husband spouse partner fiance fiancee boyfriend girlfriend brother
    brothers sister sisters sibling siblings aunt auntie uncle cousin niece nephew grandson
    granddaughter grandmother grandfather grandma grandpa stepson stepdaughter stepmother stepfather
    friend neighbor neighbour roommate colleague"""
)
ROLES = vocabulary(
    """patient pt client resident attending consultant surgeon assistant anesthetist anaesthetist
    anesthesiologist physician doctor provider clinician practitioner prescriber referrer registrar
    fellow intern student nurse rn md np gp pcp sho midwife therapist physio pharmacist dietitian
    radiologist pathologist cardiologist oncologist psychiatrist psychologist dentist counselor
    technician technologist sonographer paramedic interpreter chaplain worker manager coordinator
    carer caregiver aide guardian guarantor subscriber insured proxy poa nok kin contact caller
    witness author sender recipient scribe transcriptionist informant chaperone staff owner
    attendees apologies operator crew action"""
)
NUMBER_LABELS = vocabulary(
    """mrn mrno urn ssn sin nino nhs chi ohip ramq npi dea vin iban acct account passport licence
    license medicare medicaid accession csn fin identifier id pid uid phone telephone tel fax mobile
    pager bleep ext zip zipcode postcode postal pin passcode badge serial policy gmc nmc"""
)
NUMBER_WORDS = vocabulary("number no num nr id")
_NAME_WORDS = vocabulary(
    """name names surname forename forenames firstname lastname fullname fname lname nickname alias
    aka nee signature signed username login"""
)
_NAME_PARTS = vocabulary("first last given family middle maiden")
_THINGS = vocabulary(
    """drug med medication medicine brand generic trade product test lab study procedure exam
    organism vaccine device diagnosis problem condition panel analyte item"""
)
_ADDRESSEES = vocabulary("from to cc bcc re attn by")
_PLACES = vocabulary(
    """address addr street city town village suburb county borough birthplace hometown residence
    hospital pharmacy facility practice employer school"""
)
_DATES = vocabulary("dob dod date birthdate birthday birth born admitted discharged lmp edd dos")
_CLINICAL = _THINGS | vocabulary(
    """drugs meds medications rx allergy allergies diagnoses dx problems conditions pmh pmhx psh hx
    history result results impression procedures operation organisms treatment indication scores
    scales"""
)
_BY_LAST_WORD = (
    (_NAME_WORDS, Field.NAME),
    (ROLES | _ADDRESSEES, Field.ROLE),
    (KIN, Field.KIN),
    (NUMBER_LABELS | NUMBER_WORDS, Field.NUMBER),
    (_PLACES, Field.PLACE),
    (_DATES, Field.DATE),
    (vocabulary("age aged"), Field.AGE),
    (_CLINICAL, Field.CLINICAL),
)
_LABEL_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


def field_of(label: str) -> Field | None:
    """The kind of value for a label such as "Next of kin", "first_name" or "birthDate".

    The label's last word decides, except in forms such as "date of birth".
    """
    words = [word.lower() for word in _LABEL_WORD.findall(re.sub(r"\(.*\)|\.", "", label))]
    if len(words) > 2 and words[1] == "of" and words[0] in ("name", "date", "age"):
        words = [words[-1], words[0]]
    if not words:
        return None
    if words[-1] in _NAME_WORDS and not _THINGS.isdisjoint(words):
        return Field.CLINICAL
    if words[-1] in _NAME_PARTS and ROLES.issuperset(words[:-1]):
        return Field.ROLE
    if words[-1].endswith("ist") and len(words[-1]) > 7 and not words[-1].endswith("klist"):
        return Field.ROLE  # "Endoscopist"
    if words[-1].removesuffix("s") in ROLES:
        return Field.ROLE
    return next((field for labels, field in _BY_LAST_WORD if words[-1] in labels), None)
