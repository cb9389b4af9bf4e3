"""A gate's state as a report. It holds only reason codes, counts, mode indices and latencies."""

import json

from msgspec import Struct

from thermogate.contracts.readings import PlatformObservation
from thermogate.contracts.reasons import GateReason

_REPORT_VERSION = 1


def heat_label(reading: PlatformObservation | None, heat_monitored: bool) -> str | None:
    """The thermal state as reports show it. Unmonitored heat must never read as `nominal`."""
    if not heat_monitored:
        return "unmonitored"
    return None if reading is None or reading.thermal is None else str(reading.thermal)


class GateReport(Struct, frozen=True):
    """A snapshot of a gate. It is cheap to take, and converted to JSON only on request."""

    reason: GateReason | None
    mode_index: int | None
    mode_floor: int
    closed: bool
    heat_monitored: bool
    reading: PlatformObservation | None
    counts: tuple[int, ...]
    """How often each reason occurred, in the order of `GateReason`."""
    calls: tuple[int, ...]
    """The number of calls that each mode has made."""
    p95_ms: tuple[float | None, ...]

    def to_json(self) -> str:
        pressure = self.reading.memory_pressure if self.reading else None
        return json.dumps(
            {
                "version": _REPORT_VERSION,
                "reason": self.reason,
                "mode_index": self.mode_index,
                "mode_floor": self.mode_floor,
                "ladder_spent": self.mode_floor == len(self.calls),
                "closed": self.closed,
                "thermal": heat_label(self.reading, self.heat_monitored),
                "memory_pressure": None if pressure is None else str(pressure),
                "counts": dict(zip(GateReason, self.counts, strict=True)),
                "modes": [
                    {"index": index, "calls": calls, "p95_ms": p95 and round(p95, 3)}
                    for index, (calls, p95) in enumerate(zip(self.calls, self.p95_ms, strict=True))
                ],
            }
        )
