"""The long campaign: `make campaign`, or with `SEED=2`. Lanes may be named after the seed."""

import sys
import tempfile
import time
from pathlib import Path

from campaign import runner

# The lanes that run together, with their numbers of operations and of faults.
ROUNDS = {
    runner.USUAL_LANES: (100_000, 1000),
    ("function",): (5000, 100),
    ("command",): (5000, 100),
    ("ollama",): (5000, 100),
}


def report(seed, lanes, operations, faults):
    """Run one round and print its tally. Returns the number of violations."""
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        tally = runner.run(folder, seed=seed, operations=operations, faults=faults, lanes=lanes)
    print(f"{' and '.join(lanes)}: seed {seed}, {time.monotonic() - started:.0f} s")
    for name in ("outcomes", "faults", "violations"):
        counts = getattr(tally, name)
        print(f"{counts.total():,} {name}: {dict(counts.most_common())}")
    print(*tally.notes, sep="\n", flush=True)
    return tally.violations.total()


seed = int(sys.argv[1]) if sys.argv[1:] else 1
named = set(sys.argv[2:] or runner.LANES)
violations = [report(seed, lanes, *sizes) for lanes, sizes in ROUNDS.items() if named & set(lanes)]
sys.exit(any(violations))
