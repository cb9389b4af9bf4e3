"""Reads trip points: the temperatures at which a zone or hwmon channel throttles or shuts down."""

import re
from collections import defaultdict

from msgspec import Struct

from thermogate.builtin.linux.boards import CLOCK_COOLER, CPU_COOLER, FAN_OR_ALERT, Chip
from thermogate.builtin.linux.tree import Tree

_PLAUSIBLE_TRIP = range(40_000, 150_001)  # In millidegrees. Other values are firmware junk.


class Trips(Struct):
    """One sensor's throttling and shutdown temperatures."""

    throttle_c: float | None = None
    throttle_source: str = ""
    critical_c: float | None = None
    is_complete: bool = True
    """False if a file exists but could not be read, so it is worth trying again."""

    def read_c(self, tree: Tree, path: str) -> float | None:
        millidegrees = tree.number(path)
        if millidegrees is None:
            self.is_complete = self.is_complete and not tree.exists(path)
            return None
        return millidegrees / 1000 if millidegrees in _PLAUSIBLE_TRIP else None


def slows_a_cpu(tree: Tree, zone: str) -> bool:
    """Whether the kernel throttles the CPU by this zone, at a plausible temperature.

    Phones also throttle by "zones" that really hold a battery's charge, voltage or current.
    """
    for path in tree.find(f"{zone}/cdev*/type"):
        if CPU_COOLER.search(tree.text(path) or ""):
            trip = tree.number(path.removesuffix("/type") + "_trip_point")
            millidegrees = tree.number(f"{zone}/trip_point_{trip}_temp")
            if millidegrees is None or millidegrees in _PLAUSIBLE_TRIP:
                return True
    return False


def zone_trips(tree: Tree, zone: str) -> Trips:
    """The trips of a thermal zone. One that slows a clock is preferred to other passive trips."""
    coolers = defaultdict(list)
    for binding in tree.find(f"{zone}/cdev*_trip_point"):
        cooler = tree.text(binding.removesuffix("_trip_point") + "/type")
        coolers[tree.number(binding)].append(cooler or "")

    trips = Trips()
    slows_clock = []
    passive = []
    critical = []
    for path in tree.find(f"{zone}/trip_point_*_temp"):
        kind = tree.text(path.removesuffix("temp") + "type")
        number = re.search(r"(\d+)_temp$", path)
        if not number:
            continue
        trip_c = trips.read_c(tree, path)
        if trip_c is None:
            continue
        bound = coolers[int(number[1])]
        cooling = [cooler for cooler in bound if not FAN_OR_ALERT.search(cooler)]
        if kind == "critical":
            critical.append(trip_c)
        elif any(map(CLOCK_COOLER.search, cooling)):
            slows_clock.append((trip_c, "the trip that slows its clock"))
        elif kind in ("passive", "hot") and (cooling or not bound):
            passive.append((trip_c, f"its {kind} trip"))
    trips.throttle_c, trips.throttle_source = min(slows_clock or passive, default=(None, ""))
    trips.critical_c = min(critical, default=None)
    return trips


def channel_trips(tree: Tree, channel: str, chip: Chip) -> Trips:
    """The trips of an hwmon channel, given as its files' common prefix, such as `hwmon0/temp1`."""
    trips = Trips(throttle_source="its hwmon max")
    if not chip.max_is_meaningless:
        trips.throttle_c = trips.read_c(tree, f"{channel}_max")
    trips.critical_c = trips.read_c(tree, f"{channel}_crit")
    return trips
