import runpy
from pathlib import Path

import pytest

from helpers import write_tree

why_unmonitored = runpy.run_path(Path(__file__).parent.parent / "scripts/demo.py")[
    "why_unmonitored"
]
ZONE = "sys/class/thermal/thermal_zone0/temp"


@pytest.mark.parametrize(
    ("flags", "files", "why"),
    [
        ("fpu hypervisor", {ZONE: "27800"}, "This is a virtual machine"),
        ("fpu", {}, "This host has no temperature file"),
        ("fpu", {ZONE: ""}, None),
        ("fpu", {"sys/class/hwmon/hwmon0/temp1_input": "30000"}, None),
    ],
)
def test_make_run_waives_heat_only_where_no_sensor_could_be(tmp_path, flags, files, why):
    write_tree(tmp_path, files | {"proc/cpuinfo": f"flags\t\t: {flags}\n"})
    assert why_unmonitored(tmp_path) == why
