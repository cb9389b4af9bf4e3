"""questions about a page of 13 tiles, through the library and `serve`, beside llama-server.

All run the 256M model in 8 bits, on every core. Each page is new to every side, and they take turns
in alternating order. A call is from the file to the text, and a time is the median of the pages.
The follow-up is another question about the same page, which all sides have cached by then.
"""

import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import openai
import psutil
from PIL import Image

import ggufs
import llama_servers
import thermogate
from helpers import Bench
from known_documents import Document, draw_documents
from serving import Server, client_of, question
from support import MIB, SMALL, resident_and_peak, row

PAGE_SIZE = (1536, 2048)
TILE_TOKENS = 13 * 64
ANSWER_TOKENS = 32
# Both get answers that reach the cap, so that every side writes as much.
FIRST = "Describe this page in detail."
FOLLOW_UP = "Write out all of the text on this page."
QUESTION_PAGES = 3
FIELD_PAGES = 2
PEER = "llama-server"

Ask = Callable[[Path, str], int]
"""Puts a question about a page, and returns how many tokens the answer has."""


class Race:
    """The seconds that each side took for each kind of work."""

    def __init__(self) -> None:
        self._seconds: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))

    def time(self, work: str, side: str, call: Callable[[], object]) -> object:
        time.sleep(0.2)  # The last side's threads may still be spinning.
        started = time.perf_counter()
        result = call()
        self._seconds[work][side].append(time.perf_counter() - started)
        return result

    def report(self) -> None:
        row("Work", PEER, "Library", "`serve`")
        for work, sides in self._seconds.items():
            medians = {side: statistics.median(seconds) for side, seconds in sides.items()}
            peer = medians.pop(PEER)
            cells = {side: f"{own:.2f} s ({peer / own:.2f}x)" for side, own in medians.items()}
            row(work, f"{peer:.2f} s", cells["library"], cells.get("serve", ""))


def draw_pages(folder: Path, count: int) -> list[Document]:
    """Forms and invoices, from a seed that no setting was chosen on."""
    pages = []
    for document in draw_documents(folder, 2 * count, seed=2113):
        image = Image.open(document.file)
        if image.height > image.width:
            image.resize(PAGE_SIZE, Image.Resampling.LANCZOS).save(document.file, quality=90)
            pages.append(document)
    return pages[:count]


def ask_engine(engine: thermogate.Engine, page: Path, text: str) -> int:
    result = engine.run(page, text)
    assert result.tiles == 13, result.reason
    return result.output_tokens


def ask_server(client: openai.OpenAI, page: Path, text: str) -> int:
    request = question(page, text, max_tokens=ANSWER_TOKENS, temperature=0)
    request["messages"][0]["content"].reverse()  # The page first, so that it can be cached.
    usage = client.chat.completions.create(**request).usage
    assert TILE_TOKENS < usage.prompt_tokens < TILE_TOKENS + 100, "it didn't read 13 tiles"
    return usage.completion_tokens


def read_fields(engine: thermogate.Engine, page: Document) -> None:
    result = engine.run(page.file, thermogate.Fields(list(page.fields)[:5]))
    assert result.tiles == 13, result.reason


def ask_for_fields(ask: Ask, page: Document) -> None:
    for name in list(page.fields)[:5]:
        ask(page.file, f"What is the {name}? Give a very brief answer.")


def peak_bytes(process: psutil.Process) -> int:
    """The sum of its own and its children's high-water marks, which may not have come at once."""
    processes = [process, *process.children(recursive=True)]
    return sum(resident_and_peak(each.pid)[1] for each in processes)


def in_turn(sides: dict, turn: int) -> list:
    return list(sides.items())[:: -1 if turn % 2 else 1]


def compare(pages: list[Document], task: Path) -> None:
    model, projector = ggufs.smolvlm_ggufs()
    arguments = "-m", model, "--mmproj", projector, "-c", 2048, *llama_servers.SAME_AS_GOVERNED
    with ExitStack() as stack:
        engine = stack.enter_context(thermogate.Engine(task))
        engine.prepare()  # First, so that the server's peak isn't that of qualifying the model.
        server = stack.enter_context(Server(task))
        peer, port = stack.enter_context(llama_servers.bare_server(*arguments))
        askers = {
            PEER: partial(ask_server, stack.enter_context(client_of(port))),
            "library": partial(ask_engine, engine),
            "serve": partial(ask_server, server.client),
        }
        field_readers = {
            PEER: partial(ask_for_fields, askers[PEER]),
            "library": partial(read_fields, engine),
        }
        processes = {PEER: peer, "serve": psutil.Process(server.process.pid)}
        race = Race()
        peaks = dict.fromkeys(processes, 0)
        tokens = defaultdict(list)

        for turn, page in enumerate(pages[:QUESTION_PAGES]):
            for work, text in (("A first question", FIRST), ("A follow-up", FOLLOW_UP)):
                for side, ask in in_turn(askers, turn):
                    tokens[side].append(race.time(work, side, partial(ask, page.file, text)))
                for side, process in processes.items():
                    peaks[side] = max(peaks[side], peak_bytes(process))
            for side, read in in_turn(field_readers, turn):
                race.time("Five fields of a cached page", side, partial(read, page))
        for turn, page in enumerate(pages[QUESTION_PAGES:]):
            for side, read in in_turn(field_readers, turn):
                race.time("Five fields of a new page", side, partial(read, page))

    race.report()
    row("Peak of all processes", f"{peaks[PEER] // MIB} MiB", "", f"{peaks['serve'] // MIB} MiB")
    row("Tokens of each answer", *(tokens[side] for side in askers))
    print("\nThe library checks each field, with two questions. llama-server is asked one.")


def main() -> None:
    if not llama_servers.PROGRAM:
        print(llama_servers.SKIPPED)
        return
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch))
        mode = {"provider": "onnx", "model": SMALL, "options": {"split": True}}
        limits = {"max_output_tokens": ANSWER_TOKENS, "max_prompt_bytes": 200}
        task = bench.task(mode, limits=limits, patience={}, **llama_servers.REAL_SENSORS)
        compare(draw_pages(bench.folder, QUESTION_PAGES + FIELD_PAGES), task)
