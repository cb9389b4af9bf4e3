"""What a ladder should do next. One pure function, with no process, clock or I/O behind it.

A ladder is a list of modes, best first, with a floor: the best mode that it may still use. At most
one mode is loaded, and it is always the floor. The ladder asks `decide`, does what it says, and
asks again, until the answer is RUN or STOP. The first row that applies decides:

    its modes are being qualified                 WAIT, for as long as that takes
    a lost mode is due another attempt            REQUALIFY it
    no mode is left, and none can come back       STOP
    no mode is left, but an attempt is planned    WAIT, for as long as that takes
    no mode is left, or there is no reading       WAIT, then STOP
    heat or memory is critical                    UNLOAD, if a mode is loaded
    no mode fits in RAM and its GPU               WAIT, then STOP
    it is too hot for the best mode that fits     WAIT, then take the best whose limit allows
                                                  this heat, or STOP if there is none
    that mode is below the floor                  STEP_DOWN to it
    that mode is not loaded                       LOAD it
    otherwise                                     RUN

"WAIT, then" lasts for `max_wait_s`, counted from the last sign that the device is cooling. A ladder
waits out heat, which passes by itself, but steps down at once for memory, which may not.

The engine, a server's readiness, qualification and the simulator all ask this one function.
"""

import math
from collections.abc import Sequence
from enum import Enum, auto

from msgspec import Struct

from thermogate.contracts.modes import LocalMode
from thermogate.contracts.readings import MemoryPressure, PlatformObservation, ThermalState
from thermogate.contracts.reasons import HoldCode

POLL_S = 0.25
_COOLING_STEP_C = 0.5


class Action(Enum):
    RUN = auto()
    WAIT = auto()
    LOAD = auto()
    UNLOAD = auto()
    STEP_DOWN = auto()
    REQUALIFY = auto()
    STOP = auto()


class Waiting(Struct, frozen=True):
    """The progress of a wait: the most headroom seen so far, and when it was first seen."""

    since: float
    headroom_c: float


class Attempt(Struct, frozen=True):
    """The next time that a lost mode will be qualified again, if readings stay healthy."""

    due_at: float
    mode_index: int


class LadderState(Struct, frozen=True):
    modes: Sequence[LocalMode]
    needs: Sequence[int]
    """The available RAM that each mode needs, given what is loaded now."""
    floor: int = 0
    loaded: bool = False
    qualifying: bool = False
    can_recover: bool = False
    attempt: Attempt | None = None
    rest_s: float = 0
    """How long the pacer wants the device to rest before the floor's next call."""
    max_wait_s: float = math.inf
    waiting: Waiting | None = None
    """From the previous decision."""


class Decision(Struct, frozen=True):
    action: Action
    mode_index: int = 0
    """The mode to run, load, step down to or requalify."""
    code: HoldCode = HoldCode.LOADING
    """Why a call can't start now, unless the action is RUN."""
    wait_s: float = 0
    waiting: Waiting | None = None


def decide(state: LadderState, reading: PlatformObservation | None, now: float) -> Decision:
    """The next action. `reading` is `None` unless it is complete and recent."""
    if state.qualifying:
        return Decision(Action.WAIT, code=HoldCode.QUALIFYING, wait_s=POLL_S)
    if state.attempt and now >= state.attempt.due_at:
        return Decision(Action.REQUALIFY, state.attempt.mode_index, HoldCode.QUALIFYING)

    allowed = range(state.floor, len(state.modes))
    if not allowed:
        code = HoldCode.LADDER_SPENT
        if not state.can_recover:
            return Decision(Action.STOP, code=code)
        if state.attempt:
            return Decision(Action.WAIT, code=code, wait_s=POLL_S)
        return _wait_or_stop(state, reading, now, code)
    if reading is None:
        return _wait_or_stop(state, reading, now, HoldCode.NO_READING)
    if state.loaded and (critical := find_critical(reading)):
        return Decision(Action.UNLOAD, code=critical, waiting=state.waiting)

    with_memory = [i for i in allowed if state.modes[i].has_memory(reading, state.needs[i])]
    if not with_memory:
        return _wait_or_stop(state, reading, now, HoldCode.MEMORY)
    usable = [i for i in with_memory if state.modes[i].bears_heat(reading)]
    expired_wait = None
    if state.rest_s or with_memory[0] not in usable:
        decision = _wait_or_stop(state, reading, now, HoldCode.HEAT)
        if decision.action is Action.WAIT or not usable:
            return decision
        expired_wait = decision.waiting  # Kept, so that a load doesn't start the wait over.

    if usable[0] > state.floor:
        code = HoldCode.HEAT if state.floor in with_memory else HoldCode.MEMORY
        return Decision(Action.STEP_DOWN, usable[0], code, waiting=expired_wait)
    if not state.loaded:
        return Decision(Action.LOAD, state.floor, HoldCode.LOADING, waiting=expired_wait)
    return Decision(Action.RUN, state.floor)


def find_critical(reading: PlatformObservation) -> HoldCode | None:
    """Whether heat or memory is critical, so that every model must be unloaded."""
    if reading.thermal is ThermalState.CRITICAL:
        return HoldCode.HEAT
    if reading.memory_pressure is MemoryPressure.CRITICAL:
        return HoldCode.MEMORY
    return None


def _wait_or_stop(
    state: LadderState, reading: PlatformObservation | None, now: float, code: HoldCode
) -> Decision:
    headroom_c = -math.inf if reading is None or reading.headroom_c is None else reading.headroom_c
    waiting = state.waiting
    if waiting is None or headroom_c > waiting.headroom_c + _COOLING_STEP_C:
        waiting = Waiting(now, headroom_c)
    if now - waiting.since >= state.max_wait_s:
        return Decision(Action.STOP, code=code, waiting=waiting)
    return Decision(Action.WAIT, code=code, wait_s=state.rest_s or POLL_S, waiting=waiting)
