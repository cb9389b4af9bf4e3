"""planned peak against measured peak, on sizes that qualification doesn't use."""

import json
import subprocess
import tempfile
from pathlib import Path

from support import LARGE, MIB, SMALL, command, measure_peak, row
from thermogate.media.samples import draw_sample

WHOLE = ("333x257.png", "4032x3024.jpg", "7000x5000.png")
SPLIT = ("1500x300.png", "3024x4032.jpg")
CASES = [
    case
    for provider in ("onnx", "llamacpp", "transformers")
    for case in (
        (provider, SMALL, False, 3, WHOLE),
        (provider, LARGE, False, 3, ("333x257.png",)),
        (provider, SMALL, True, 2, SPLIT),
    )
]


def main() -> None:
    row("Mode", "Image", "Tiles", "Calls", "Planned MiB", "Measured MiB", "Over", "Worker alone")
    for provider, model, split, calls, images in CASES:
        with tempfile.TemporaryDirectory() as scratch:
            task = Path(scratch, "task.toml")
            task.write_text(
                f'allow_unmonitored_heat = true\n[[modes]]\nprovider = "{provider}"\n'
                f'model = "{model}"\noptions.split = {json.dumps(split)}\n'
            )
            subprocess.run(command("qualify", "--task", task), check=True, capture_output=True)
            for name in images:
                width, height = map(int, Path(name).stem.split("x"))
                files = [Path(scratch, f"{call}-{name}") for call in range(calls)]
                for call, file in enumerate(files):  # Each differs, or it would be decoded once.
                    draw_sample(size=(width - call, height)).save(file)
                planning = command("plan", "--json", "--task", task, files[0])
                plan = json.loads(subprocess.run(planning, check=True, capture_output=True).stdout)
                planned = plan["estimate"]["total_bytes"]
                together, alone = measure_peak(command("run", "--task", task, *files))
                row(
                    *(plan["mode"], name, plan["preprocessing"]["tile_count"], calls),
                    *(planned // MIB, together // MIB, f"{planned / together - 1:+.1%}"),
                    alone // MIB,
                )
