"""a function as a mode: the time added to a call, planned memory, and a real memory limit.

The last two use the example's timm classifiers. A peak is that of thermogate's whole process tree,
sampled every 5 ms. The limit is a cgroup halfway between the two models' planned peaks.
Libraries and weights already in the page cache are not charged to it.
"""

import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

import memory_groups
import thermogate
import timm_ladder
from memory_groups import MemoryGroup
from support import MIB, command, measure_tree_peak, row
from thermogate.media.samples import draw_sample

CALLS = 3000
SIZES = [(640, 480), (4032, 3024)]
UNMONITORED = "--allow-unmonitored-heat"


def load():
    return lambda image: image.width


def time_calls(call) -> list[float]:
    """The median and the 99th percentile, in milliseconds."""
    times_ms = []
    for _ in range(CALLS):
        started = time.perf_counter()
        call()
        times_ms.append((time.perf_counter() - started) * 1000)
    return [statistics.median(times_ms), statistics.quantiles(times_ms, n=100)[-1]]


def show_overhead() -> None:
    array = np.random.default_rng(0).integers(0, 256, (480, 640, 3), np.uint8)
    function = load()
    task = thermogate.Task.from_dict({"modes": [{"provider": "python", "model": load}]})
    with thermogate.Engine(task, allow_unmonitored_heat=True) as engine:
        assert engine.run(array).value == 640
        direct = time_calls(lambda: function(Image.fromarray(array)))
        gated = time_calls(lambda: engine.run(array))
        assert engine.run(array).value == 640
    row("A call on a 640x480 array", "Median ms", "p99 ms")
    row("Called directly", *(f"{ms:.2f}" for ms in direct))
    row("Engine.run", *(f"{ms:.2f}" for ms in gated))
    row("Added", f"{gated[0] - direct[0]:.2f}", "")


def run_json(*arguments: object, **options) -> tuple[list[dict], str]:
    done = subprocess.run(command(*arguments, "--json"), capture_output=True, text=True, **options)
    return [json.loads(line) for line in done.stdout.splitlines()], done.stderr


def show_plans(task: Path, images: list[Path]) -> list[int]:
    """Returns each mode's planned peak for the first image."""
    run_json("qualify", "--task", task, UNMONITORED)
    plans, _ = run_json("plan", *images, "--task", task)
    entries = task.read_text().split("[[modes]]")
    row("Mode", "Image", "Planned MiB", "Measured MiB", "Over")
    for plan in plans:
        [entry] = [each for each in entries if f'name = "{plan["mode"]}"' in each]
        alone = task.with_name("alone.toml")
        alone.write_text(f"{entries[0]}[[modes]]{entry}")
        planned = plan["estimate"]["total_bytes"]
        measured = measure_tree_peak(command("run", plan["input"], "--task", alone, UNMONITORED))
        over = f"{planned / measured - 1:+.1%}"
        row(plan["mode"], Path(plan["input"]).name, planned // MIB, measured // MIB, over)
    return [plan["estimate"]["total_bytes"] for plan in plans[:2]]


def show_limit(task: Path, image: Path, limit_mib: int) -> None:
    row("Limit MiB", "Records", "Reason", "Mode", "Kernel kills", "Said")
    homes = {"stored": os.environ["THERMOGATE_HOME"], "none": str(task.with_name("new-home"))}
    for records, home in homes.items():
        with MemoryGroup(limit_mib) as group:
            options = {"env": os.environ | {"THERMOGATE_HOME": home}, "preexec_fn": group.join}
            [line], said = run_json("run", image, "--task", task, UNMONITORED, **options)
            kills = group.count_kills()
        why = [each for each in said.splitlines() if each.startswith(("Giving up", "Leaving out"))]
        row(limit_mib, records, line["reason"], line["mode"], kills, " ".join(why))


def main() -> None:
    show_overhead()
    if not timm_ladder.is_installed():
        print(f"The rest is skipped. First run: {timm_ladder.INSTALL}")
        return
    with tempfile.TemporaryDirectory() as folder:
        task = timm_ladder.copy_example(folder)
        subprocess.run(command("fetch", "--task", task), check=True, capture_output=True)
        images = [Path(folder, f"{width}x{height}.jpg") for width, height in SIZES]
        for image, size in zip(images, SIZES, strict=True):
            draw_sample().resize(size).save(image)
        print()
        planned = show_plans(task, images)
        print()
        if memory_groups.own_group():
            show_limit(task, images[0], round(statistics.mean(planned) / MIB))
        else:
            print(memory_groups.SKIPPED)
