"""Documents whose fields are known: real receipts, and drawn forms, cards and invoices."""

import json
import os
import random
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageFilter, ImageFont

_FIRST = ["Maria", "Tomas", "Aisha", "Kenji", "Olga", "Samuel", "Priya", "Lucas", "Ingrid", "Omar"]
_LAST = ["Okafor", "Lindqvist", "Moreau", "Tanaka", "Kowalski", "Haddad", "Fischer", "Alvarez"]
_CITIES = ["Leeds", "Porto", "Tacoma", "Ghent", "Durban", "Halifax", "Tampere", "Cairns"]
_GOODS = ["Saline bags", "Gauze rolls", "Printer paper", "Desk lamp", "Cable ties", "Delivery"]
# What a receipt doesn't have, though another kind of document might.
_NOT_ON_RECEIPTS = [
    "date of birth",
    "passport number",
    "patient name",
    "policy number",
    "IBAN",
    "blood type",
    "license plate",
    "flight number",
    "nationality",
    "tracking number",
]


class Document(NamedTuple):
    file: Path
    fields: dict[str, str | None]
    """`None` for one that isn't there."""


def receipts(*, tuning: bool) -> list[Document]:
    """The 25 that settings were chosen on, or the rest. None without `THERMOGATE_RECEIPTS`."""
    if not (folder := os.environ.get("THERMOGATE_RECEIPTS")):
        return []
    documents = []
    for index, line in enumerate(Path(folder, "fields.jsonl").read_text().splitlines()):
        fields = json.loads(line)
        file = Path(folder, fields.pop("file"))
        number = int(file.stem)
        if tuning == (number % 20 == 0 and number <= 580):
            absent = random.Random(index).sample(_NOT_ON_RECEIPTS, 2)
            documents.append(Document(file, fields | dict.fromkeys(absent)))
    return documents


def is_right(answer: str | None, truth: str) -> bool:
    """Whether an answer holds the value, apart from case, spaces and punctuation."""
    return answer is not None and _letters_and_digits(truth) in _letters_and_digits(answer)


def draw_documents(folder: Path, count: int, seed: int) -> Iterator[Document]:
    """Each is asked for four fields that it has, and two that it lacks."""
    pick = random.Random(seed)
    for number in range(count):
        title, size, present, absent = (_form, _card, _invoice)[number % 3](pick)
        page = _draw(pick, title, size, present)
        page.save(file := folder / f"drawn-{seed}-{number}.jpg", quality=80)
        asked = pick.sample([name for name in present if name not in _GOODS], 4)
        fields: dict[str, str | None] = {name.lower(): present[name] for name in asked}
        yield Document(file, fields | dict.fromkeys(pick.sample(absent, 2)))


_Content = tuple[str, tuple[int, int], dict[str, str], list[str]]


def _form(pick: random.Random) -> _Content:
    present = {
        "Patient name": _name(pick),
        "Date of birth": _date(pick, 1940),
        "Phone": f"555-{pick.randint(1000, 9999)}",
        "City": pick.choice(_CITIES),
        "Policy number": f"PX-{pick.randint(100_000, 999_999)}",
        "Allergies": pick.choice(["Penicillin", "Latex", "Peanuts"]),
        "Doctor": _name(pick),
    }
    absent = ["total", "email", "blood type", "passport number", "employer", "weight"]
    return "Patient registration", (1275, 1650), present, absent


def _card(pick: random.Random) -> _Content:
    present = {
        "Name": _name(pick),
        "Member number": str(pick.randint(10**7, 10**8)),
        "Expiry date": _date(pick, 2027),
        "Branch": pick.choice(_CITIES),
        "Plan": pick.choice(["Family", "Student", "Standard"]),
    }
    absent = ["date of birth", "phone number", "email", "total", "nationality", "height"]
    return "Membership card", (1010, 640), present, absent


def _invoice(pick: random.Random) -> _Content:
    prices = {name: pick.randint(500, 40_000) / 100 for name in pick.sample(_GOODS, 3)}
    present = {
        "Invoice number": f"INV-{pick.randint(1000, 99_999)}",
        "Customer": _name(pick),
        "Invoice date": _date(pick, 2024),
        "Due date": _date(pick, 2026),
        **{name: f"${price:.2f}" for name, price in prices.items()},
        "Total": f"${sum(prices.values()):.2f}",
    }
    absent = ["purchase order number", "IBAN", "date of birth", "email", "discount", "fax number"]
    return "Invoice", (1240, 1754), present, absent


def _draw(
    pick: random.Random, title: str, size: tuple[int, int], fields: dict[str, str]
) -> Image.Image:
    """As if scanned: off-white, a little tilted and a little blurred."""
    paper = (pick.randint(232, 255),) * 3
    page = Image.new("RGB", size, paper)
    draw = ImageDraw.Draw(page)
    height = pick.randint(18, 30)
    font = ImageFont.load_default(height)
    draw.text((90, 60), title, "black", ImageFont.load_default(2 * height))
    has_columns = pick.random() < 0.5
    for line, (label, value) in enumerate(fields.items()):
        top = 170 + round(line * height * 2.6)
        draw.text((90, top), label if has_columns else f"{label}: {value}", "black", font)
        if has_columns:
            draw.text((90 + 12 * height, top), value, "navy", font)
            draw.line((90, top + 1.6 * height, size[0] - 90, top + 1.6 * height), "grey")
    page = page.rotate(pick.uniform(-2, 2), Image.Resampling.BICUBIC, fillcolor=paper)
    return page.filter(ImageFilter.GaussianBlur(pick.uniform(0, 0.9)))


def _name(pick: random.Random) -> str:
    return f"{pick.choice(_FIRST)} {pick.choice(_LAST)}"


def _date(pick: random.Random, first_year: int) -> str:
    year = pick.randint(first_year, max(first_year + 1, 2005))
    return f"{pick.randint(1, 28):02}/{pick.randint(1, 12):02}/{year}"


def _letters_and_digits(text: str) -> str:
    return re.sub(r"[\W_]", "", text.casefold())
