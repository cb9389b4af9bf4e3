"""what a `command` mode adds to a call to llama-server, and how soon a hung model is gone.

The added time is measured with a tiny random model, since a real one's time varies by more than
is being measured. Each image is new to both servers. The engine uses this host's sensors.
A hang is SIGSTOP of SmolLM2's server, or a function that sleeps, each with a daemon of its own.
"""

import base64
import io
import itertools
import shlex
import tempfile
import time
from pathlib import Path

import psutil

import ggufs
import llama_servers
import thermogate
import tiny_ggufs
from helpers import Bench
from llama_servers import REAL_SENSORS, bare_server, chat_body, post
from support import MIB, medians, row
from thermogate.media.samples import draw_sample

TURNS = 100
BUDGET_S = 1
HANGING_FUNCTION = """
import subprocess, time

def load():
    subprocess.run("setsid sleep 600 &", shell=True)
    weights = b"1" * 200 * 2**20
    return lambda image: time.sleep(600) if image.size == (64, 48) else len(weights)
"""


def photos(size: tuple[int, int]) -> list[bytes]:
    picture = draw_sample(size=size)
    files = []
    for number in range(TURNS + 1):
        picture.paste((number, 0, 0), (0, 0, 16, 16))
        picture.save(file := io.BytesIO(), "JPEG", quality=90)
        files.append(file.getvalue())
    return files


def compare(engine: thermogate.Engine, port: int, size: tuple[int, int] | None) -> None:
    images = photos(size) if size else [None]
    for_direct, for_engine = itertools.cycle(images), itertools.cycle(images)

    def direct() -> None:
        content = [{"type": "text", "text": "Hi"}]
        if image := next(for_direct):
            url = "data:image/jpeg;base64," + base64.b64encode(image).decode()
            content.insert(0, {"type": "image_url", "image_url": {"url": url}})
        assert post(port, chat_body(content, 1)) == 200

    def governed() -> None:
        image = next(for_engine)
        parts = [thermogate.ChatImage(image), "Hi"] if image else ["Hi"]
        assert engine.chat(thermogate.ChatRequest([thermogate.Message("user", parts)], 1)).ready

    direct_s, governed_s = medians({"direct": direct, "governed": governed}, TURNS)
    times = (f"{s * 1000:.1f} ms" for s in (direct_s, governed_s, governed_s - direct_s))
    row(f"{size[0]}x{size[1]} JPEG" if size else "Text", *times)


def added_time(bench: Bench) -> None:
    model = tiny_ggufs.write_model(bench.folder / "tiny.gguf")
    projector = tiny_ggufs.write_projector(bench.folder / "projector.gguf")
    letters = "root ::= [a-z]+"  # Random weights would write invalid UTF-8.
    arguments = "-m", model, "--mmproj", projector, "-c", 512, "-t", 1, "--grammar", letters
    row("Request", "Direct", "Through thermogate", "Added")
    with (
        bare_server(*arguments, *llama_servers.SAME_AS_GOVERNED) as (_, port),
        bench.engine(llama_servers.mode("tiny", *arguments), limits={}, **REAL_SENSORS) as engine,
    ):
        for size in (None, (224, 224), (640, 480), (1920, 1080)):
            compare(engine, port, size)


def hang(bench: Bench, mode: dict) -> None:
    settings = {"budget": {"max_latency_ms": BUDGET_S * 1000}, **REAL_SENSORS}
    with bench.engine(mode, limits={"max_output_tokens": 4, "max_edge": 128}, **settings) as engine:
        engine.prepare()
        processes = psutil.Process().children(recursive=True)
        held = sum(each.memory_info().rss for each in processes)
        if mode["provider"] == "command":
            max(processes, key=lambda each: each.memory_info().rss).suspend()
        parts = ["Hello."] if mode["provider"] == "command" else [thermogate.ChatImage(bench.image)]
        started = time.monotonic()
        result = engine.chat(thermogate.ChatRequest([thermogate.Message("user", parts)]))
        late_ms = (time.monotonic() - started - BUDGET_S) * 1000
        left = sum(psutil.pid_exists(each.pid) for each in processes)
    figures = f"{late_ms:.0f} ms", f"{held // MIB} MiB", f"{left} of {len(processes)}"
    row(mode["provider"], result.reason, *figures)


def hangs(bench: Bench) -> None:
    server = llama_servers.mode("smollm", "-m", ggufs.smollm_gguf(), "-c", 256)
    script = f"(setsid sleep 600 &); exec {shlex.join(server['options']['command'])}"
    server["options"]["command"] = ["sh", "-c", script]
    (bench.folder / "hanging.py").write_text(HANGING_FUNCTION)
    function = {"provider": "python", "model": "hanging.py:load"}
    row("Hung mode", "Reason", "Gone after its deadline", "Held", "Processes left")
    for mode in (server, function) * 3:
        hang(bench, mode)


def main() -> None:
    if not llama_servers.PROGRAM:
        print(llama_servers.SKIPPED)
        return
    with tempfile.TemporaryDirectory() as scratch:
        added_time(Bench(Path(scratch)))
        print()
        hangs(Bench(Path(scratch)))
