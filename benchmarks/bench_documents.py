"""questions and fields on real receipts and drawn documents, on the default model and settings.

Set THERMOGATE_RECEIPTS to a folder of receipts with a fields.jsonl, and THERMOGATE_PHOTOS to a
folder of pictures with no small print. No setting was chosen on these receipts, or on this seed.
With THERMOGATE_SMALL_MODEL set, it runs the 256M model instead.
"""

import io
import os
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path

from PIL import Image

import thermogate as tg
from known_documents import Document, draw_documents, is_right, receipts
from support import LARGE, SMALL, real_task, row
from thermogate.media.images import read_image
from thermogate.media.legibility import legible_edge
from thermogate.media.samples import draw_form
from thermogate_onnx import thermogate_providers

DRAWN, SEED = 12, 2027
FIVE = ["total", "invoice number", "invoice date", "customer", "date of birth"]


def ask(engine: tg.Engine, file: Path, detail: str, name: str) -> str | None:
    message = tg.Message("user", [tg.ChatImage(file, detail), f"What is the {name}?"])
    return engine.chat(tg.ChatRequest([message], max_output_tokens=40)).text


def score(engine: tg.Engine, documents: list[Document]) -> Counter[str]:
    count: Counter[str] = Counter()
    for file, truths in documents:
        present = {name: truth for name, truth in truths.items() if truth}
        values = engine.run(file, tg.Fields(list(truths))).fields
        count["present"] += len(present)
        count["absent"] += len(truths) - len(present)
        count["given"] += sum(value is not None for value in values.values())
        count["right"] += sum(is_right(values[name], truth) for name, truth in present.items())
        count["null"] += sum(values[name] is None for name in truths if name not in present)
        for detail in ("auto", "high", "low"):
            answers = {name: ask(engine, file, detail, name) for name in present}
            count[detail] += sum(is_right(answers[name], present[name]) for name in present)
    return count


def show_accuracy(engine: tg.Engine, name: str, documents: list[Document]) -> None:
    count = score(engine, documents)

    def share(part: str, whole: str) -> str:
        return f"{count[part] / count[whole]:.0%} ({count[part]} of {count[whole]})"

    free = [share(detail, "present") for detail in ("auto", "high", "low")]
    row(name, *free, share("right", "present"), share("right", "given"), share("null", "absent"))


def show_time_of_five(engine: tg.Engine) -> None:
    seconds: dict[int, list[float]] = {1: [], 5: []}
    for turn in range(6):
        page = draw_form()
        page.putpixel((turn, 0), (0, 0, 0))  # So that it is never the page that was read last.
        count = (1, 5)[turn % 2]
        started = time.perf_counter()
        engine.run(page, tg.Fields(FIVE[:count]))
        seconds[count].append(time.perf_counter() - started)
    one_s, five_s = map(statistics.median, seconds.values())
    print(f"One field takes {one_s:.2f} s, and five {five_s:.2f} s: {five_s / one_s:.2f} times.")


def show_tiles_of_photos(folder: Path) -> None:
    """Counted as the engine would, without running the model."""
    [offer] = thermogate_providers(LARGE, tg.Options())
    tiling = offer.tiling()
    auto, full = [], []
    for file in sorted(folder.iterdir()):
        image = read_image(file)
        edge = legible_edge(Image.open(io.BytesIO(image.data)))
        auto.append(tiling.grid(image.width, image.height, "auto", edge).tile_count)
        full.append(tiling.grid(image.width, image.height, "high").tile_count)
    print(
        f"{len(auto)} pictures get {statistics.mean(auto):.1f} tiles of "
        f"{statistics.mean(full):.1f}, and {auto.count(1)} of them get one."
    )


def main() -> None:
    if photos := os.environ.get("THERMOGATE_PHOTOS"):
        show_tiles_of_photos(Path(photos))
    model = SMALL if os.environ.get("THERMOGATE_SMALL_MODEL") else LARGE
    with tempfile.TemporaryDirectory() as scratch, tg.Engine(real_task(model)) as engine:
        engine.prepare()
        show_time_of_five(engine)
        row("Documents", "auto", "high", "low", "Fields right", "Of those given", "Absent, null")
        if real := receipts(tuning=False):
            show_accuracy(engine, "Real receipts", real)
        else:
            print("No receipts, as THERMOGATE_RECEIPTS is not set.")
        show_accuracy(engine, "Drawn", list(draw_documents(Path(scratch), DRAWN, SEED)))
