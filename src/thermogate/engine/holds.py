"""The messages that explain why a ladder is holding work."""

import math
from collections.abc import Sequence

from thermogate.admission.decide import LadderState
from thermogate.contracts.readings import PlatformObservation
from thermogate.contracts.reasons import GateReason, HoldCode
from thermogate.device.wording import describe_headroom, describe_heat, describe_shortage

PLAIN_CAUSES: dict[GateReason | HoldCode, str] = {
    GateReason.QUEUE_EXPIRED: "it waited too long to be answered in time",
    GateReason.OUTPUT_EXPIRED: "its answer came later than budget.max_output_age_ms",
    GateReason.LATENCY: "the call took longer than budget.max_latency_ms",
    GateReason.CLOCK: "the clock can't be trusted",
    GateReason.CLOSED: "the engine was closed",
    HoldCode.LOADING: "no mode is loaded yet",
    HoldCode.QUALIFYING: "the modes are being qualified",
    HoldCode.QUEUE_FULL: "the queue is full",
}
"""The messages that are fixed text, with no measurement in them."""


def describe_unfit(
    code: HoldCode,
    reading: PlatformObservation,
    state: LadderState,
    names: Sequence[str],
    note: str,
) -> str:
    """Explain a hold for heat or memory. `note` is the sensors' own explanation of the heat."""
    if code is HoldCode.HEAT:
        if state.floor < len(state.modes) and state.modes[state.floor].bears_heat(reading):
            return (
                f"the device must cool ({describe_headroom(reading.thermal, reading.headroom_c)})"
            )
        return describe_heat(reading, note)
    needs = zip(names[state.floor :], state.needs[state.floor :], strict=False)
    return describe_shortage(reading, dict(needs))


def describe_spent(recovers: bool, next_attempt_s: float | None) -> str:
    """Explain that no mode is left, and what happens next."""
    disabled = "all modes are disabled, for being too slow or failing"
    if not recovers:
        return (
            f"{disabled}. A restart qualifies them again. If the device is only busy at times, "
            "pass --recover or raise budget.max_latency_ms"
        )
    if next_attempt_s is None:
        return f"{disabled}. They will be tried again once readings are healthy"
    return f"{disabled}. The next attempt is in {math.ceil(next_attempt_s):,} s"
