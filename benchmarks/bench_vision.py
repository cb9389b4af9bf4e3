"""each runtime and each interface, beside the plain transformers script.

All use the 256M model, one tile and the same prompt, and stop at 32 tokens. Warm calls start from
the file, and take turns in alternating order. `llama_server` times a page of many tiles.
"""

import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from itertools import cycle
from pathlib import Path

import thermogate
from helpers import Bench
from plain import PROMPT, plain_script
from serving import Server, question
from support import LARGE, MIB, SMALL, command, find_worker, measure_peak, medians, real_task, row
from thermogate.media.samples import draw_sample

TOKENS = 32
BATCH = 5
TURNS = 3
RUNTIMES = ("onnx", "llamacpp", "transformers")
SETTINGS = {
    "allow_unmonitored_heat": True,
    "prompt": PROMPT,
    "sensors": None,
    "patience": {},
    "limits": {"max_output_tokens": TOKENS, "max_prompt_bytes": 200},
}


def task_file(folder: Path, provider: str) -> Path:
    bench = Bench(Path(tempfile.mkdtemp(dir=folder)))
    mode = {"provider": provider, "model": SMALL, "options": {"split": False}}
    return bench.task(mode, **SETTINGS)


def picture(folder: Path, size: tuple[int, int], number: int = 0) -> Path:
    """No two are alike, or a runtime would reuse what it had read of the last."""
    image = draw_sample(size=size)
    image.paste((25 * number, 0, 0), (0, 0, size[0] // 20, size[1] // 20))
    image.save(file := folder / f"{size[0]}-{number}.jpg", quality=90)
    return file


def checked(count_tokens, files) -> None:
    assert count_tokens(next(files)) == TOKENS


def warm_calls(folder: Path) -> None:
    plain = plain_script(TOKENS)
    row("Image", "Plain script", *RUNTIMES, "onnx, through the server")
    tasks = {runtime: task_file(folder, runtime) for runtime in RUNTIMES}
    with ExitStack() as stack:
        sides = {"plain": lambda file: plain(file, split=False)[1]}
        for runtime, task in tasks.items():
            engine = stack.enter_context(thermogate.Engine(task))
            sides[runtime] = lambda file, engine=engine: engine.run(file).output_tokens
        create = stack.enter_context(Server(tasks["onnx"])).client.chat.completions.create
        sides["server"] = lambda file: create(**question(file, PROMPT)).usage.completion_tokens
        for size in ((640, 480), (4032, 3024)):
            files = [picture(folder, size, number) for number in range(2)]
            calls = {name: partial(checked, side, cycle(files)) for name, side in sides.items()}
            base, *rest = medians(calls, TURNS, pause_s=0.2)
            cells = (f"{seconds:.2f} s ({base / seconds:.2f}x)" for seconds in rest)
            row(f"{size[0]}x{size[1]}", f"{base:.2f} s", *cells)


def whole_commands(folder: Path) -> None:
    """The warm calls have qualified the model, and brought its files into the page cache."""
    row(f"{BATCH} images, from start to exit", "Time", "Peak of all processes")
    files = [str(picture(folder, (1280, 960), number)) for number in range(BATCH)]
    commands = {
        "plain": [sys.executable, str(Path(__file__).with_name("plain.py")), str(TOKENS)],
        "onnx": command("run", "--task", task_file(folder, "onnx")),
    }
    for name, arguments in commands.items():
        started = time.monotonic()
        peak, _ = measure_peak([*arguments, *files])
        row(name, f"{time.monotonic() - started:.1f} s", f"{peak // MIB} MiB")


def downgrade(folder: Path) -> None:
    """From the end of a hung 500M model, until the 256M model is ready."""
    with thermogate.Engine(real_task(LARGE, SMALL, limits=SETTINGS["limits"])) as engine:
        engine.prepare()
        find_worker().suspend()
        assert engine.run(picture(folder, (640, 480))).reason == "latency"
        started = time.monotonic()
        assert engine.prepare() is None
        row("The next mode is ready after", f"{time.monotonic() - started:.2f} s")


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for part in (warm_calls, whole_commands, downgrade):
            part(Path(scratch))
            print()
