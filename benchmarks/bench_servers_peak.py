"""llama-server's planned peak against its measured one, over thermogate and all its processes."""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import gguf

import ggufs
import llama_servers
import thermogate
from helpers import Bench
from llama_servers import REAL_SENSORS, asking
from support import MIB, command, measure_tree_peak, row
from thermogate.media.samples import draw_sample

SENTENCE = "The quick brown fox jumps over the lazy dog. "


def report_peak(name: str, case: str, planning: list[str], running: list[str]) -> None:
    plan = json.loads(subprocess.run(planning, check=True, capture_output=True).stdout)
    planned = plan["estimate"]["total_bytes"]
    measured = measure_tree_peak(running)
    row(name, case, planned // MIB, measured // MIB, f"{planned / measured - 1:+.1%}")


def text_peaks(bench: Bench) -> None:
    mode = llama_servers.mode("smollm", "-m", ggufs.smollm_gguf(), "-c", 4096)
    for sentences in (1, 60, 300):
        prompt = SENTENCE * sentences
        limits = {"max_output_tokens": 16}
        task = bench.task(mode, prompt=prompt, limits=limits, **REAL_SENSORS)
        thermogate.Engine(task).close()
        planning = command("plan", "--json", "--task", task)
        case = f"{sentences * 10} tokens"
        report_peak("SmolLM2-135M", case, planning, asking(task, prompt))


def without_tiling(projector: Path, folder: Path) -> Path:
    """A copy that reads an image at 512 pixels. At 2,048, this benchmark would take minutes."""
    copy = Path(shutil.copy(projector, folder))
    field = gguf.GGUFReader(copy, "r+").fields["clip.vision.preproc_image_size"]
    field.parts[field.data[0]][0] = 512
    return copy


def image_peaks(bench: Bench) -> None:
    model, projector = ggufs.smolvlm_ggufs()
    projector = without_tiling(projector, bench.folder)
    mode = llama_servers.mode("smolvlm", "-m", model, "--mmproj", projector, "-c", 2048)
    task = bench.task(mode, limits={"max_output_tokens": 16, "max_edge": 512}, **REAL_SENSORS)
    thermogate.Engine(task).close()
    for size in ((333, 257), (4032, 3024)):
        draw_sample(size=size).save(image := bench.folder / "photo.jpg")
        planning = command("plan", "--json", "--task", task, image)
        running = command("run", "--task", task, image)
        report_peak("SmolVLM-256M", f"{size[0]}x{size[1]}", planning, running)


def main() -> None:
    if not llama_servers.PROGRAM:
        print(llama_servers.SKIPPED)
        return
    row("Model", "Request", "Planned MiB", "Measured MiB", "Over")
    with tempfile.TemporaryDirectory() as scratch:
        text_peaks(Bench(Path(scratch)))
        image_peaks(Bench(Path(scratch)))
