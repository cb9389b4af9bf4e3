"""Reads and writes the kernel's cpufreq files. A policy is a group of cores that share a clock."""

import contextlib
import errno
import re
import time
from pathlib import Path

CPU_FOLDER = "sys/devices/system/cpu"
_STEP_KHZ = 100_000
"""The step to use for a driver that lists no frequencies, such as intel_pstate."""
_SETTLE_S = 0.05
_POLL_S = 0.001
_CLOCK_COOLER = re.compile(r"cpufreq|^Processor$")


class Policy:
    """One cpufreq policy. Frequencies are in kHz. A file that can't be read raises `OSError`."""

    def __init__(self, folder: Path) -> None:
        self.name = folder.name if folder.name != "cpufreq" else folder.parent.name
        self.cap_file = folder / "scaling_max_freq"
        self._folder = folder

    def read_cap(self) -> int:
        """The cap in force: the lowest of what was last written and the kernel's own limits."""
        return _read_number(self.cap_file)

    def write_cap(self, cap: int) -> int:
        """Set the cap, and return the one that took effect, which the driver may have rounded."""
        before = self.read_cap()
        self.cap_file.write_text(f"{cap}\n")
        # The kernel applies a new cap a moment after the write has returned.
        deadline = time.monotonic() + _SETTLE_S
        while cap != before and self.read_cap() == before and time.monotonic() < deadline:
            time.sleep(_POLL_S)
        return self.read_cap()

    def steps(self, top: int) -> list[int]:
        """The available frequencies in ascending order, from the configured minimum to `top`."""
        try:
            listed = (self._folder / "scaling_available_frequencies").read_text().split()
        except OSError:
            listed = []
        offered = [int(word) for word in listed if word.isdecimal()]
        lowest = 1
        for name in ("cpuinfo_min_freq", "scaling_min_freq"):
            with contextlib.suppress(OSError):
                lowest = max(lowest, _read_number(self._folder / name))
        steps = offered or range(_STEP_KHZ, top, _STEP_KHZ)
        return sorted({step for step in steps if lowest <= step < top} | {top})

    def step_for(self, speed: float, top: int) -> int:
        """The highest frequency that is at most `speed` times `top`, or else the lowest one."""
        steps = self.steps(top)
        return max((step for step in steps if step <= round(speed * top)), default=steps[0])


def find_policies(root: Path) -> list[Policy]:
    """The policies that can be read. One whose cores are all offline can't."""
    cpus = root / CPU_FOLDER
    folders = sorted(cpus.glob("cpufreq/policy[0-9]*")) or sorted(cpus.glob("cpu[0-9]*/cpufreq"))
    policies = []
    for policy in map(Policy, dict.fromkeys(folder.resolve() for folder in folders)):
        with contextlib.suppress(OSError):
            policy.read_cap()
            policies.append(policy)
    return policies


def is_kernel_throttling(root: Path) -> bool:
    """Whether the kernel is throttling. If so, `scaling_max_freq` shows its limit, not ours."""
    for cooler in root.glob("sys/class/thermal/cooling_device*"):
        with contextlib.suppress(OSError):
            kind = (cooler / "type").read_text().strip()
            if _CLOCK_COOLER.search(kind) and _read_number(cooler / "cur_state") > 0:
                return True
    return False


def _read_number(file: Path) -> int:
    text = file.read_text(errors="replace").strip()
    if not re.fullmatch(r"[0-9]{1,9}", text):
        raise OSError(errno.EINVAL, f"{file} holds no number")
    return int(text)
