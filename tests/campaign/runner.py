"""Running lanes together, and searching what they kept for leaked content."""

import random
from concurrent.futures import ThreadPoolExecutor

from campaign.batches import Batches
from campaign.lane import Tally
from campaign.marathon import Marathon
from campaign.own_lanes import CommandMarathon, FunctionMarathon, OllamaMarathon
from campaign.world import MARKER
from helpers import cli

LANES = {
    "batches": Batches,
    "marathon": Marathon,
    "function": FunctionMarathon,
    "command": CommandMarathon,
    "ollama": OllamaMarathon,
}
USUAL_LANES = ("batches", "marathon")


def run(folder, *, seed, operations, faults, lanes=USUAL_LANES, only=(), source=None):
    """`only` narrows the faults, and `source` is a changed copy of the package to run instead."""
    started = [LANES[name](folder, random.Random(f"{seed} {name}"), only, source) for name in lanes]
    shares = -(-operations // len(lanes)), -(-faults // len(lanes))
    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda lane: lane.run(*shares), started))
    total = Tally()
    for lane in started:
        cli("report", lane.evidence, "-o", lane.reports / "report.html")
        total.add(lane.tally)
    kept = [folder / "home", *(lane.reports for lane in started)]
    for file in (file for place in kept for file in place.rglob("*") if file.is_file()):
        if MARKER in str(file) or MARKER.encode() in file.read_bytes():
            total.violations[f"content leaked into {file.name}"] += 1
    return total
