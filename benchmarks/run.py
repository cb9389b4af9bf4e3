"""Run the benchmarks named on the command line, or all of them. Keep the machine idle."""

import importlib
import os
import sys
import tempfile
from pathlib import Path

from thermogate.device.hardware import describe_hardware

NAMES = (
    "overhead",
    "startup",
    "serve",
    "vision",
    "llama_server",
    "precision",
    "documents",
    "plan",
    "deadline",
    "flat_memory",
    "pages",
    "heat_reading",
    "cgroup",
    "servers",
    "servers_peak",
    "servers_limit",
    "servers_overload",
    "pacing",
    "traces",
    "hot",
    "live",
    "screening",
    "speech",
    "dialogues",
    "requests",
    "follow_up",
    "schemas",
    "function",
    "soak",
)

if __name__ == "__main__":
    sys.path.append(str(Path(__file__).parents[1] / "tests"))  # For its servers and stand-ins.
    print(describe_hardware())
    with tempfile.TemporaryDirectory() as home:
        os.environ["THERMOGATE_HOME"] = home
        for name in sys.argv[1:] or NAMES:
            benchmark = importlib.import_module(f"bench_{name}")
            print(f"\n## {name}: {benchmark.__doc__.splitlines()[0]}", flush=True)
            benchmark.main()
