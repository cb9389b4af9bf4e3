"""Pictures that the project draws itself, for qualification and for trying it out."""

from collections.abc import Callable

from PIL import Image, ImageDraw, ImageFont

_Draw = ImageDraw.ImageDraw
_FORM = {
    "Invoice number": "INV-20417",
    "Invoice date": "14 March 2026",
    "Customer": "Riverside Clinic",
    "Saline, 20 bags": "$430.00",
    "Gauze, 8 rolls": "$180.00",
}


def _house(draw: _Draw) -> None:
    draw.rectangle((0, 0, 640, 340), fill="skyblue")
    draw.rectangle((0, 340, 640, 480), fill="forestgreen")
    draw.ellipse((510, 30, 600, 120), fill="gold")
    draw.rectangle((150, 210, 390, 390), fill="wheat", outline="black", width=3)
    draw.polygon([(120, 210), (270, 90), (420, 210)], fill="firebrick", outline="black", width=3)
    draw.rectangle((245, 290, 300, 390), fill="saddlebrown")
    for left in (175, 320):
        draw.rectangle((left, 240, left + 48, 288), fill="lightblue", outline="black", width=3)


def _shapes(draw: _Draw) -> None:
    draw.ellipse((60, 130, 280, 350), fill="red")
    draw.rectangle((360, 130, 580, 350), fill="blue")


def _sign(draw: _Draw) -> None:
    draw.rounded_rectangle((70, 130, 570, 350), radius=24, fill="green")
    draw.text((320, 240), "EXIT", fill="white", anchor="mm", font=ImageFont.load_default(150))


SAMPLES: dict[str, Callable[[_Draw], None]] = {"house": _house, "shapes": _shapes, "sign": _sign}


def draw_form() -> Image.Image:
    """An invented invoice, whose print is too small to read as one tile."""
    page = Image.new("RGB", (1240, 1754), "white")
    draw = ImageDraw.Draw(page)
    font = ImageFont.load_default(26)
    draw.text((100, 100), "INVOICE", fill="black", font=ImageFont.load_default(56))
    for line, (label, value) in enumerate(_FORM.items()):
        top = 260 + 70 * line
        draw.text((100, top), label, fill="black", font=font)
        draw.text((480, top), value, fill="navy", font=font)
        draw.line((100, top + 45, 1140, top + 45), fill="lightgrey", width=2)
    total_font = ImageFont.load_default(30)
    draw.text((100, 290 + 70 * len(_FORM)), "Total: $610.00", fill="black", font=total_font)
    return page


def draw_sample(name: str = "house", size: tuple[int, int] = (640, 480)) -> Image.Image:
    image = Image.new("RGB", (640, 480), "white")
    SAMPLES[name](ImageDraw.Draw(image))
    return image.resize(size)
