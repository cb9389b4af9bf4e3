"""Platforms that say themselves when they are throttling."""

from collections.abc import Sequence
from typing import Protocol

from thermogate.builtin.linux.tree import Tree, read_number


class Flag(Protocol):
    name: str
    paths: Sequence[str]
    note: str

    def is_raised(self) -> bool:
        """Whether it is throttling now. Raises `OSError` or `ValueError`."""


class PiFirmware:
    """`get_throttled` is hex without `0x`. Bits 16 to 19 are history, and mean nothing now."""

    name = "Raspberry Pi firmware"
    _UNDER_VOLTAGE, _THROTTLING_NOW = 0x1, 0xE

    def __init__(self, tree: Tree, paths: Sequence[str]) -> None:
        self.paths = paths
        self.note = ""
        self._path = tree.absolute(paths[0])

    def is_raised(self) -> bool:
        bits = read_number(self._path, 16)
        raised = bool(bits & self._THROTTLING_NOW)
        self.note = "throttling now" if raised else "not throttling"
        if bits & self._UNDER_VOLTAGE:
            self.note += "; under-voltage: check the power supply, as cooling won't help"
        return raised


class IntelCounters:
    """These count since boot, so only a rise since the last reading means anything."""

    name = "Intel throttle counters"

    def __init__(self, tree: Tree, paths: Sequence[str]) -> None:
        self.paths = paths
        self.note = ""
        self._counts: dict[str, int | None] = {tree.absolute(path): None for path in paths}

    def is_raised(self) -> bool:
        raised = False
        for path, before in self._counts.items():
            try:
                self._counts[path] = count = read_number(path)
            except (OSError, ValueError):  # A core that is offline has no counter.
                continue
            raised |= before is not None and count > before
        self.note = "risen since the last reading" if raised else "no rise"
        return raised


def find_flags(tree: Tree) -> list[Flag]:
    flags: list[Flag] = []
    if paths := tree.find("sys/devices/platform/*/*firmware/get_throttled"):
        flags.append(PiFirmware(tree, paths))
    # Every thread shows its core's and its package's counter: one copy of each is enough.
    counters: dict[tuple[object, ...], str] = {}
    for path in tree.find("sys/devices/system/cpu/cpu*/thermal_throttle/*_throttle_count"):
        cpu, _, counter = path.partition("/thermal_throttle/")
        package = tree.text(f"{cpu}/topology/physical_package_id") or cpu
        core = counter.startswith("core") and (tree.text(f"{cpu}/topology/core_id") or cpu)
        counters.setdefault((package, core), path)
    if counters:
        flags.append(IntelCounters(tree, list(counters.values())))
    return flags
