"""Chooses which temperature files to read, and finds the limit of each.

Sensors are chosen by name, since reading one can wake a GPU or heat a drive.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Annotated

from msgspec import Meta, Struct

from thermogate import ASSUMED_LIMIT_C, SensorDetail, heat_limit
from thermogate.builtin.linux import boards
from thermogate.builtin.linux.boards import (
    ACPI,
    BARE_SOC,
    UNKNOWN,
    Chip,
    chip_named,
    normalize_name,
)
from thermogate.builtin.linux.tree import Tree
from thermogate.builtin.linux.trips import Trips, channel_trips, slows_a_cpu, zone_trips

_Celsius = Annotated[float, Meta(ge=20, le=150)]
_TASK_IGNORES = "the task ignores it"


class NamedSensor(Struct, frozen=True, forbid_unknown_fields=True):
    """A zone, chip or labelled channel that a task selects. Its limits override detected ones."""

    name: str
    limit_c: _Celsius | None = None
    critical_c: _Celsius | None = None


class Probe(Struct):
    """One temperature sensor that is in use."""

    name: str
    chip: Chip
    is_cpu: bool
    """Whether it measures the CPU, and not only a GPU or NPU."""
    paths: list[str]
    """Its file, followed by any other files that show the same sensor."""
    limit_c: float
    limit_source: str
    critical_c: float | None


class Survey:
    """One scan of the thermal zones and hwmon chips, which sorts them into used and ignored."""

    def __init__(self, tree: Tree, named: Sequence[NamedSensor], ignore: Sequence[str]) -> None:
        self.probes: list[Probe] = []
        self.ignored: list[SensorDetail] = []
        self.names: list[str] = []
        self.candidates: list[str] = []
        """The ignored sensors that could be the CPU's."""
        self.has_unnamed_sensor = False
        """Whether some sensor's name can't be read. That sensor could be the CPU's."""
        self.is_complete = True
        """False if something couldn't be read, so the scan should be repeated."""
        self._tree = tree
        self._named = {normalize_name(each.name): each for each in named}
        self._ignore = {normalize_name(name) for name in ignore}
        self._title_counts: Counter[str] = Counter()

        zones = self._identify(f"{z}/type" for z in tree.find("sys/class/thermal/thermal_zone*"))
        chips = self._identify(map(self._name_file, tree.find("sys/class/hwmon/hwmon*")))
        self.board = self._board()
        # Doubtful sensors come last, because they are used only if no other measures the CPU.
        for folder, name in sorted(zones, key=lambda zone: chip_named(zone[1]) is BARE_SOC):
            self._add_zone(folder, name)
        probes_by_name = {normalize_name(probe.name): probe for probe in self.probes}
        zone_names = Counter(normalize_name(name) for _, name in zones)
        for folder, name in sorted(chips, key=lambda chip: chip_named(chip[1]).candidate):
            if normalize_name(name) not in probes_by_name:
                self._add_chip(folder, name)
            elif zone_names[normalize_name(name)] == 1:  # The kernel shows most zones in hwmon too.
                probes_by_name[normalize_name(name)].paths.append(f"{folder}/temp1_input")
        self._fill_missing_limits()

    @property
    def has_cpu(self) -> bool:
        return any(probe.is_cpu for probe in self.probes)

    def _name_file(self, chip: str) -> str:
        """Older drivers keep their files, or just their temperatures, under `device/`."""
        older = not self._tree.exists(f"{chip}/name") and self._tree.exists(f"{chip}/device/name")
        return f"{chip}/device/name" if older else f"{chip}/name"

    def _identify(self, name_files: Iterable[str]) -> list[tuple[str, str]]:
        """Read these name files, and return each sensor's folder and name."""
        found = []
        for path in name_files:
            if name := self._tree.text(path):
                self.names.append(name)
                found.append((path.rpartition("/")[0], name))
            else:
                self.has_unnamed_sensor = True
                self.is_complete = False
                self._skip(path.split("/")[3], "its name can't be read")
        return found

    def _board(self) -> str:
        """The board's model name, or "" if it is unknown."""
        for path in ("proc/device-tree/model", "sys/firmware/devicetree/base/model"):
            if model := self._tree.text(path):
                return model
        for name in self.names:
            if board := boards.BOARD_CHIPS.get(normalize_name(name)):
                return board
        # Only Arm boards have this line, and on x86 the file is slow to produce.
        if not any(normalize_name(name) == "cpu-thermal" for name in self.names):
            return ""
        line = re.search(r"^Model\s*: (.+)$", self._tree.text("proc/cpuinfo") or "", re.MULTILINE)
        return line[1] if line else ""

    def _rule_for(self, name: str) -> Chip:
        """The rule for a name on this board. `soc` is the CPU, except on Qualcomm boards."""
        chip = chip_named(name)
        if chip is not BARE_SOC or self.has_cpu:
            return chip
        compatible = self._tree.text("proc/device-tree/compatible") or ""
        is_qualcomm = any(map(boards.QUALCOMM.search, [*self.names, self.board, compatible]))
        return chip if is_qualcomm else Chip(chip.pattern)

    def _add_zone(self, zone: str, name: str) -> None:
        tree = self._tree
        chip = self._rule_for(name)
        throttles_cpu = not chip.constant and slows_a_cpu(tree, zone)
        if throttles_cpu and chip is ACPI:
            throttles_cpu = tree.number(f"{zone}/temp") not in boards.ACPI_PLACEHOLDERS
        why = self._why_ignored(None if throttles_cpu else chip.ignored, name)
        if why:
            self._skip(name, why, chip)
        else:
            self._add(name, name, chip, f"{zone}/temp", zone_trips(tree, zone), throttles_cpu)

    def _add_chip(self, folder: str, name: str) -> None:
        tree = self._tree
        chip = self._rule_for(name)
        files = tree.find(f"{folder}/temp*_input") or tree.find(f"{folder}/device/temp*_input")
        why = self._why_ignored(chip.ignored, name)
        if why and not (files and chip.candidate):
            self._skip(name, why)
            return
        channels = [file.removesuffix("_input") for file in files or [f"{folder}/temp1_input"]]
        labels = [tree.text(f"{channel}_label") or "" for channel in channels]
        # A mainboard's chip may label an unwired pin "CPU", so labels are the last resort.
        use_labels = chip is UNKNOWN and not self.has_cpu
        for channel, label in zip(channels, labels, strict=True):
            title = f"{name} {label}".strip()
            self.names.append(title)
            rule = chip
            if use_labels and label:
                rule = Chip(label) if normalize_name(label) == "soc" else chip_named(label)
            is_offset = label == "Tctl" and "Tdie" in labels
            why = "Tdie plus an offset, for fans" if is_offset else None
            why = why or self._why_ignored(rule.ignored, name, title)
            if why:
                self._skip(title, why, rule)
            else:
                self._add(title, name, rule, f"{channel}_input", channel_trips(tree, channel, rule))

    def _why_ignored(self, by_default: str | None, *names: str) -> str | None:
        """Why a sensor is ignored, or `None` to use it. The task overrides the default."""
        if self._ignore.intersection(map(normalize_name, names)):
            return _TASK_IGNORES
        return None if self._named.keys() & map(normalize_name, names) else by_default

    def _skip(self, title: str, why: str, chip: Chip | None = None) -> None:
        if (detail := SensorDetail(title, False, why)) not in self.ignored:
            self.ignored.append(detail)
        if chip and chip.candidate and why != _TASK_IGNORES and title not in self.candidates:
            self.candidates.append(title)

    def _add(
        self, title: str, name: str, chip: Chip, path: str, trips: Trips, slows_cpu: bool = False
    ) -> None:
        self.is_complete &= trips.is_complete
        named = self._named.get(normalize_name(title)) or self._named.get(
            normalize_name(name), NamedSensor(name)
        )
        critical_c = named.critical_c or trips.critical_c
        firmware = [
            (limit_c, f"{board} firmware")
            for board, limit_c in boards.FIRMWARE_LIMITS_C.items()
            if board in self.board
        ]
        found = heat_limit([*firmware, (trips.throttle_c, trips.throttle_source)], critical_c)
        limit_c, source = found or (ASSUMED_LIMIT_C, "")
        if named.limit_c:
            limit_c = named.limit_c
            source = "the task"
        if chip.crit_only_throttles:
            critical_c = named.critical_c
        self._title_counts[title] += 1
        if self._title_counts[title] > 1:
            title += f" #{self._title_counts[title]}"
        is_cpu = slows_cpu or not chip.accelerator
        self.probes.append(Probe(title, chip, is_cpu, [path], limit_c, source, critical_c))

    def _fill_missing_limits(self) -> None:
        """Give each sensor that has no trip points the lowest limit of another on the same chip."""
        # Don't copy from a zone with an unknown name: it may be a phone's skin, with a low limit.
        sources = [probe for probe in self.probes if probe.limit_source and not probe.chip.ignored]
        lowest = min(sources, key=lambda probe: probe.limit_c, default=None)
        for probe in self.probes:
            if probe.limit_source:
                continue
            probe.limit_source = "assumed, as it shows none"
            if lowest and not probe.chip.max_is_meaningless:
                probe.limit_c = lowest.limit_c
                probe.critical_c = lowest.critical_c
                probe.limit_source = f"{lowest.name}, as it has no trips"
