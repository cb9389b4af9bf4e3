"""What the benchmarks share."""

import re
from pathlib import Path

import psutil

import thermogate

LARGE = "HuggingFaceTB/SmolVLM-500M-Instruct"
SMALL = "HuggingFaceTB/SmolVLM-256M-Instruct"
MIB = 2**20


def real_task(*models: str, **settings: object) -> thermogate.Task:
    modes = [{"provider": "transformers", "model": model} for model in models]
    return thermogate.Task.from_dict({"allow_unmonitored_heat": True, "modes": modes, **settings})


def find_worker(parent: psutil.Process | None = None) -> psutil.Process:
    children = (parent or psutil.Process()).children()
    return next(child for child in children if "thermogate.engine.worker" in child.cmdline())


def resident_and_peak(pid: int) -> tuple[int, int]:
    """Straight from the kernel, in bytes; zeros once the process has gone."""
    try:
        sizes = dict(re.findall(r"(Vm\w+):\s+(\d+)", Path(f"/proc/{pid}/status").read_text()))
    except OSError:
        return 0, 0
    return int(sizes.get("VmRSS", 0)) * 1024, int(sizes.get("VmHWM", 0)) * 1024


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
