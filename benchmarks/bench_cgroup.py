"""the built-in task from no records, inside a real memory limit.

The weights are dropped from the page cache first, so that reading them is charged to the group.
"""

import json
import os
import re
import subprocess
import tempfile
from pathlib import Path

import memory_groups
import thermogate
from memory_groups import MemoryGroup
from support import command, row
from thermogate.media.samples import draw_sample
from thermogate_onnx import thermogate_providers

LIMITS_MIB = (750, 550, 400)


def run_under(limit_mib: int) -> None:
    for offer in thermogate_providers(None, thermogate.Options()):
        for file in offer.source.folder.iterdir():
            thermogate.forget_cached_pages(file)
    with tempfile.TemporaryDirectory() as home, MemoryGroup(limit_mib) as group:
        draw_sample().save(image := Path(home, "house.png"))
        done = subprocess.run(
            command("run", "--json", "--allow-unmonitored-heat", image),
            env=os.environ | {"THERMOGATE_HOME": home},
            preexec_fn=group.join,
            capture_output=True,
            text=True,
        )
        kills = group.count_kills()
    line = json.loads(done.stdout)
    said = line["detail"] or re.findall(r"(?:Leaving out|Giving up).*", done.stderr)
    row(limit_mib, line["reason"], line["mode"], done.returncode, kills, said)


def main() -> None:
    if not memory_groups.own_group():
        print(memory_groups.SKIPPED)
        return
    row("Limit MiB", "Reason", "Mode", "Exit", "Kernel kills", "Said")
    for limit_mib in LIMITS_MIB:
        run_under(limit_mib)
