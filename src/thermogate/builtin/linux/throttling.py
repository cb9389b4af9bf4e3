"""Indicators by which a platform reports that it is throttling."""

from collections.abc import Sequence
from typing import Protocol

from thermogate.builtin.linux.boards import CLOCK_COOLER, FAN_OR_ALERT
from thermogate.builtin.linux.tree import Tree, read_number

_LOW_VOLTAGE = "under-voltage: check the power supply, as cooling won't help"


class Flag(Protocol):
    """One throttling indicator. `note` describes its latest reading."""

    name: str
    paths: Sequence[str]
    note: str

    def is_raised(self) -> bool:
        """Whether it is throttling now. Raises `OSError` or `ValueError`."""


class PiFirmware:
    """The Pi's `get_throttled` bits, in hex without `0x`. Bits 16 to 19 (history) are ignored."""

    name = "Raspberry Pi firmware"
    _UNDER_VOLTAGE = 0x1
    _THROTTLING_NOW = 0xE

    def __init__(self, tree: Tree, paths: Sequence[str]) -> None:
        self.paths = paths
        self.note = ""
        self._path = tree.absolute(paths[0])

    def is_raised(self) -> bool:
        bits = read_number(self._path, 16)
        raised = bool(bits & self._THROTTLING_NOW)
        self.note = "throttling now" if raised else "not throttling"
        if bits & self._UNDER_VOLTAGE:
            self.note += f"; {_LOW_VOLTAGE}"
        return raised


class PiVoltage:
    """The Pi's under-voltage alarm. On newer kernels, it is the only sign of that throttling."""

    name = "Raspberry Pi supply"

    def __init__(self, tree: Tree, paths: Sequence[str]) -> None:
        self.paths = paths
        self.note = ""
        self._path = tree.absolute(paths[0])

    def is_raised(self) -> bool:
        raised = read_number(self._path) > 0
        self.note = _LOW_VOLTAGE if raised else "in range"
        return raised


class ClockCoolers:
    """The kernel's cooling devices that slow a clock. Any state above 0 is throttling."""

    name = "clock coolers"

    def __init__(self, tree: Tree, kinds: dict[str, str]) -> None:
        self.paths: Sequence[str] = list(kinds)
        self.note = ""
        self._kinds = {tree.absolute(path): kind for path, kind in kinds.items()}
        self._engaged: list[str] = []

    def is_raised(self) -> bool:
        self._engaged = [path for path in self._kinds if self._is_engaged(path)]
        kinds = dict.fromkeys(self._kinds[path] for path in self._engaged)
        self.note = f"{', '.join(kinds)} engaged" if kinds else "none engaged"
        return bool(kinds)

    def _is_engaged(self, path: str) -> bool:
        try:
            return read_number(path) > 0
        except FileNotFoundError:  # It went offline with its CPU.
            return False
        except (OSError, ValueError):
            if path in self._engaged:  # It was throttling, so the state is now unknown.
                raise
            return False


class IntelCounters:
    """Intel's throttle counters. They count from boot, so only an increase means throttling now."""

    name = "Intel throttle counters"

    def __init__(self, tree: Tree, paths: Sequence[str]) -> None:
        self.paths = paths
        self.note = ""
        self._counts: dict[str, int | None] = {tree.absolute(path): None for path in paths}

    def is_raised(self) -> bool:
        raised = False
        for path, before in self._counts.items():
            try:
                count = read_number(path)
            except (OSError, ValueError):  # A core that is offline has no counter.
                continue
            self._counts[path] = count
            if before is not None and count > before:
                raised = True
        self.note = "risen since the last reading" if raised else "no rise"
        return raised


def _find_clock_coolers(tree: Tree) -> dict[str, str]:
    """Map each clock-slowing cooling device's state file to its type. `cdev`s link to the same."""
    paths = tree.find("sys/class/thermal/cooling_device*/cur_state")
    coolers = {}
    for path in paths or tree.find("sys/class/thermal/thermal_zone*/cdev*/cur_state"):
        kind = tree.text(path.replace("cur_state", "type")) or ""
        if CLOCK_COOLER.search(kind) and not FAN_OR_ALERT.search(kind):
            coolers[path] = kind
    return coolers


def find_flags(tree: Tree) -> list[Flag]:
    """The throttling indicators that this host has."""
    flags: list[Flag] = []
    if paths := tree.find("sys/devices/platform/*/*firmware/get_throttled"):
        flags.append(PiFirmware(tree, paths))
    for path in tree.find("sys/class/hwmon/hwmon*/in0_lcrit_alarm"):
        if tree.text(path.replace("in0_lcrit_alarm", "name")) == "rpi_volt":
            flags.append(PiVoltage(tree, [path]))
    if coolers := _find_clock_coolers(tree):
        flags.append(ClockCoolers(tree, coolers))
    # Every thread shows its core's and its package's counter: one copy of each is enough.
    counters: dict[tuple[object, ...], str] = {}
    for path in tree.find("sys/devices/system/cpu/cpu*/thermal_throttle/*_throttle_count"):
        cpu, _, counter = path.partition("/thermal_throttle/")
        package = tree.text(f"{cpu}/topology/physical_package_id") or cpu
        core = None
        if counter.startswith("core"):
            core = tree.text(f"{cpu}/topology/core_id") or cpu
        counters.setdefault((package, core), path)
    if counters:
        flags.append(IntelCounters(tree, list(counters.values())))
    return flags
