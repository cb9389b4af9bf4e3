"""What the benchmarks share."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import psutil

import thermogate
from thermogate import resident_and_peak

LARGE = "HuggingFaceTB/SmolVLM-500M-Instruct"
SMALL = "HuggingFaceTB/SmolVLM-256M-Instruct"
MIB = 2**20


def real_task(*models: str, provider: str = "onnx", **settings: object) -> thermogate.Task:
    modes = [{"provider": provider, "model": model} for model in models]
    return thermogate.Task.from_dict({"allow_unmonitored_heat": True, "modes": modes, **settings})


def find_worker(parent: psutil.Process | None = None) -> psutil.Process:
    children = (parent or psutil.Process()).children()
    return next(child for child in children if "thermogate.backends.worker" in child.cmdline())


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def medians(sides: dict[str, Callable[[], object]], turns: int, pause_s: float = 0) -> list[float]:
    """Each side's median seconds. They take turns in alternating order, after one to warm up."""
    seconds: dict[str, list[float]] = {name: [] for name in sides}
    for turn in range(turns + 1):
        for name in list(sides)[:: -1 if turn % 2 else 1]:
            time.sleep(pause_s)
            started = time.perf_counter()
            sides[name]()
            seconds[name].append(time.perf_counter() - started)
    return [statistics.median(times[1:]) for times in seconds.values()]


def command(*arguments: object) -> list[str]:
    return [sys.executable, "-m", "thermogate", *map(str, arguments)]


def measure_peak(arguments: list[str]) -> tuple[int, int]:
    """The most that a command and its worker hold together, and the worker alone.

    Each is sampled every 5 ms, and taken from its high-water mark whenever that has risen.
    """
    engine = psutil.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    together = worker_peak = last_mark = 0
    workers: list[psutil.Process] = []
    while engine.poll() is None:
        workers = workers or engine.children()
        resident, mark = resident_and_peak(workers[0].pid) if workers else (0, 0)
        worker = mark if mark > last_mark else resident
        own, own_peak = resident_and_peak(engine.pid)
        together = max(together, own + worker, own_peak)
        worker_peak, last_mark = max(worker_peak, mark), mark
        time.sleep(0.005)
    assert engine.returncode == 0
    return together, worker_peak


def measure_tree_peak(arguments: list[str]) -> int:
    """A process counts at its high-water mark whenever that has risen since the last sample."""
    root = psutil.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    marks: dict[int, int] = {}
    peak = 0
    while root.poll() is None:
        together = 0
        for process in [root, *root.children(recursive=True)]:
            resident, mark = resident_and_peak(process.pid)
            if process.pid in marks:  # Until its exec, a new process shows its parent's memory.
                together += mark if mark > marks[process.pid] else resident
            marks[process.pid] = mark
        peak = max(peak, together)
        time.sleep(0.005)
    assert root.returncode == 0
    return peak
