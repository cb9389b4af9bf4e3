"""Which temperature files to read, and each one's limit. Chosen by name, without opening any."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta, Struct

from thermogate import ASSUMED_LIMIT_C, SensorDetail, heat_limit
from thermogate.builtin.linux import boards
from thermogate.builtin.linux.boards import Chip, plain
from thermogate.builtin.linux.tree import Tree
from thermogate.builtin.linux.trips import Trips, channel_trips, zone_trips

_Celsius = Annotated[float, Meta(ge=20, le=150)]


class Named(Struct, frozen=True, forbid_unknown_fields=True):
    """A zone or chip that a task asks for. Limits given here replace those found."""

    name: str
    limit_c: _Celsius | None = None
    critical_c: _Celsius | None = None


class Probe(Struct):
    """One processor temperature."""

    name: str
    chip: Chip
    paths: list[str]
    """Its file, then any other that shows the same sensor."""
    limit_c: float
    limit_source: str
    critical_c: float | None


class Survey:
    """One look over a tree's thermal zones and hwmon chips."""

    def __init__(self, tree: Tree, named: Sequence[Named], ignore: Sequence[str]) -> None:
        self.probes: list[Probe] = []
        self.ignored: list[SensorDetail] = []
        self.names: list[str] = []
        self.nameless = False
        """Whether there is a sensor whose name can't be read. It could be the processor's."""
        self.whole = True
        self._tree = tree
        self._named = {plain(each.name): each for each in named}
        self._ignore = {plain(name) for name in ignore}
        self._repeats: Counter[str] = Counter()

        zones = [
            self._identify(f"{zone}/type") for zone in tree.find("sys/class/thermal/thermal_zone*")
        ]
        chips = [
            self._identify(self._name_file(each)) for each in tree.find("sys/class/hwmon/hwmon*")
        ]
        self.board = self._board()
        twins = {}
        for zone, name, chip in filter(None, zones):
            self._add(name, name, chip, f"{zone}/temp", zone_trips(tree, zone))
            twins[plain(name)] = self.probes[-1]
        for folder, name, chip in filter(None, chips):
            if twin := twins.get(plain(name)):  # The kernel shows most zones in hwmon too.
                twin.paths.append(f"{folder}/temp1_input")
            else:
                self._add_channels(folder, name, chip)
        self._lend_limits()

    def _name_file(self, chip: str) -> str:
        """Older drivers keep their files, or just their temperatures, under `device/`."""
        older = not self._tree.exists(f"{chip}/name") and self._tree.exists(f"{chip}/device/name")
        return f"{chip}/device/name" if older else f"{chip}/name"

    def _identify(self, name_file: str) -> tuple[str, str, Chip] | None:
        folder = name_file.rpartition("/")[0]
        name = self._tree.text(name_file)
        if name is None:
            self.nameless, self.whole = True, False
            self.ignored.append(SensorDetail(folder.split("/")[3], False, "its name can't be read"))
            return None
        self.names.append(name)
        chip = boards.chip_named(name)
        why = None if plain(name) in self._named else chip.ignored
        if plain(name) in self._ignore:
            why = "the task ignores it"
        if why is None:
            return folder, name, chip
        if (detail := SensorDetail(name, False, why)) not in self.ignored:
            self.ignored.append(detail)
        return None

    def _board(self) -> str:
        for path in ("proc/device-tree/model", "sys/firmware/devicetree/base/model"):
            if model := self._tree.text(path):
                return model
        for name in self.names:
            if board := boards.BOARD_CHIPS.get(plain(name)):
                return board
        # Only Arm boards have this line, and on x86 the file is slow to produce.
        if not any(plain(name) == "cpu-thermal" for name in self.names):
            return ""
        line = re.search(r"^Model\s*: (.+)$", self._tree.text("proc/cpuinfo") or "", re.MULTILINE)
        return line[1] if line else ""

    def _add_channels(self, folder: str, name: str, chip: Chip) -> None:
        tree = self._tree
        files = tree.find(f"{folder}/temp*_input") or tree.find(f"{folder}/device/temp*_input")
        channels = [file.removesuffix("_input") for file in files or [f"{folder}/temp1_input"]]
        labels = [tree.text(f"{channel}_label") or "" for channel in channels]
        for channel, label in zip(channels, labels, strict=True):
            title = f"{name} {label}".strip()
            if label == "Tctl" and "Tdie" in labels:
                self.ignored.append(SensorDetail(title, False, "Tdie plus an offset, for fans"))
            else:
                self._add(title, name, chip, f"{channel}_input", channel_trips(tree, channel, chip))

    def _add(self, title: str, name: str, chip: Chip, path: str, trips: Trips) -> None:
        self.whole &= trips.whole
        named = self._named.get(plain(name), Named(name))
        critical_c = named.critical_c or trips.critical_c
        firmware = [
            (limit_c, f"{board} firmware")
            for board, limit_c in boards.FIRMWARE_LIMITS_C.items()
            if re.search(board, self.board)
        ]
        found = heat_limit([*firmware, (trips.throttle_c, trips.throttle_source)], critical_c)
        limit_c, source = found or (ASSUMED_LIMIT_C, "")
        if named.limit_c:
            limit_c, source = named.limit_c, "the task"
        if chip.crit_only_throttles:
            critical_c = named.critical_c
        self._repeats[title] += 1
        if self._repeats[title] > 1:
            title += f" #{self._repeats[title]}"
        self.probes.append(Probe(title, chip, [path], limit_c, source, critical_c))

    def _lend_limits(self) -> None:
        """A die with no trips shares its silicon, and so its limit, with one that has them."""
        lenders = [probe for probe in self.probes if probe.limit_source]
        lender = min(lenders, key=lambda probe: probe.limit_c, default=None)
        for probe in self.probes:
            if probe.limit_source:
                continue
            probe.limit_source = "assumed, as it shows none"
            if lender and not probe.chip.max_is_meaningless:
                probe.limit_c, probe.critical_c = lender.limit_c, lender.critical_c
                probe.limit_source = f"{lender.name}, as it has no trips"
