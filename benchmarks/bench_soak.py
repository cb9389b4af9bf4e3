"""live frames on the real ladder, with a competing load that comes and goes.

For 90 s of each 5-minute cycle, busy processes compete for the cores: two, then six, then one.
There are six cycles, or as many as the environment variable SOAK_CYCLES says.
"""

import os
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from itertools import cycle
from pathlib import Path

import psutil

import thermogate
from drawn import QUESTION, draw_labels
from support import LARGE, MIB, SMALL, find_worker, real_task, row

PERIOD_S = 300
BUSY_S = 90
RECOVERY_S = 150  # The idle end of each cycle, so that a single cycle shows a recovery too.
FRAME_S = 1
SECONDS = int(os.environ.get("SOAK_CYCLES", "6")) * PERIOD_S
SETTINGS = {
    "prompt": QUESTION,
    "detail": "low",  # Every frame is then one tile, whatever the size of its print.
    "limits": {"max_output_tokens": 16, "max_prompt_bytes": 100},
}


def tight_budget() -> dict[str, int]:
    """Twice the slowest idle call, where the default is five times, so that the load tells."""
    with thermogate.Engine(real_task(LARGE, **SETTINGS)) as engine:
        latency_ms = round(engine.budget.max_latency_ms * 2 / 5)
    return {"max_latency_ms": latency_ms, "max_output_age_ms": latency_ms + 1000}


def compete(stop: threading.Event) -> None:
    for count in cycle((2, 6, 1)):
        if stop.wait(PERIOD_S - BUSY_S - RECOVERY_S):
            return
        rivals = [
            subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(count)
        ]
        stop.wait(BUSY_S)
        for rival in rivals:
            rival.kill()
            rival.wait()
        stop.wait(RECOVERY_S)


def film(frames: thermogate.Frames, files: list[Path], taken: list[float]) -> None:
    with frames:
        for number in range(SECONDS // FRAME_S):
            taken.append(time.monotonic())
            frames.put(files[number % len(files)], str(number))
            time.sleep(max(0, taken[0] + (number + 1) * FRAME_S - time.monotonic()))


def main() -> None:
    budget = tight_budget()
    task = real_task(LARGE, SMALL, budget=budget, recover=True, **SETTINGS)
    print(f"{SECONDS // 60} minutes, with a latency budget of {budget['max_latency_ms']:,} ms")
    stop = threading.Event()
    me = psutil.Process()
    outcomes = Counter()
    answered = Counter()
    taken = []
    ages = []
    sizes = []

    def note(event: thermogate.Event) -> None:
        if not event.passing:
            print(f"{time.monotonic() - taken[0] if taken else 0:5.0f} s  {event.message}")

    with tempfile.TemporaryDirectory() as scratch:
        files = [Path(scratch, f"{number}.jpg") for number in range(20)]
        for file, (image, _) in zip(files, draw_labels(len(files), 0), strict=True):
            image.save(file)
        with thermogate.Engine(task, observer=note) as engine:
            engine.prepare()
            frames = thermogate.Frames()
            threading.Thread(target=film, args=(frames, files, taken)).start()
            threading.Thread(target=compete, args=[stop]).start()
            try:
                for result in engine.run_live(frames):
                    answered[result.input] += 1
                    outcomes[str(result.reason), result.mode] += 1
                    if result.ready:
                        ages.append(time.monotonic() - taken[int(result.input)])
                    if result.ready and result.mode == engine.modes[0]:
                        held = (each.memory_info().rss // MIB for each in (me, find_worker()))
                        sizes.append((*held, me.num_fds()))
            finally:
                stop.set()
    for outcome, count in outcomes.most_common():
        row(*outcome, count)
    row("Frames, and those answered once", len(taken), list(answered.values()).count(1))
    stale = sum(age * 1000 > budget["max_output_age_ms"] for age in ages)
    row("Stale results released, and the oldest", stale, f"{max(ages):.2f} s")
    row("Engine MiB, worker MiB and descriptors: early, last", sizes[20], sizes[-1])
