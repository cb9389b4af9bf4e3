"""one heat reading, against psutil.sensors_temperatures() on the same recorded trees.

psutil has no setting for its root, so its `glob` is given the tree's prefix.
"""

import glob
import json
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import psutil

import thermogate
from support import row
from thermogate.builtin.linux import thermogate_sensors

HOSTS = Path(__file__).parent.parent / "tests" / "data" / "hosts.json"


def microseconds(work: Callable[[], object]) -> float:
    return min(timeit.repeat(work, number=200, repeat=15)) / 200 * 1e6


def psutil_microseconds(root: str) -> float:
    real_glob = glob.glob

    def rooted(pattern: str) -> list[str]:
        return real_glob(root + pattern if pattern.startswith("/sys") else pattern)

    with mock.patch("glob.glob", rooted):
        return microseconds(psutil.sensors_temperatures)


def main() -> None:
    row("Host", "thermogate", "psutil", "Share")
    for case in json.loads(HOSTS.read_text()):
        with tempfile.TemporaryDirectory() as root:
            for name, text in case["files"].items():
                Path(root, name).parent.mkdir(parents=True, exist_ok=True)
                Path(root, name).write_text(text)
            host = thermogate.Host(time.monotonic, Path(root))
            heat = thermogate_sensors(host, thermogate.Options())[0]
            if heat.measures_heat:
                ours, theirs = microseconds(heat.observe), psutil_microseconds(root)
                row(case["name"], f"{ours:.1f} us", f"{theirs:.0f} us", f"{ours / theirs:.1%}")
