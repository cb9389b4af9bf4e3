"""Runs the real ladder, gate and governor on a simulated device that always has input waiting."""

import math
import random
from collections import Counter
from collections.abc import Callable
from enum import StrEnum
from itertools import pairwise

from msgspec import Struct

from thermogate.boards import Board, SimulatedDevice
from thermogate.contracts.reasons import GateReason
from thermogate.engine.evidence import Line
from thermogate.reports.simulated_engine import SimulatedEngine
from thermogate.task import Task


class Policy(StrEnum):
    """How heat is managed in a simulation."""

    PACED = "paced"
    """By the engine, as the task configures it."""
    UNGOVERNED = "ungoverned"
    """Not at all: calls run in a plain loop, and the firmware throttles."""
    PAUSING_LIMIT = "pausing_limit"
    """By ideal pausing, which holds the device exactly at its limit. An upper bound."""
    CLOCK_LIMIT = "clock_limit"
    """The same, but it can also set any clock speed down to the board's lowest."""


class Scenario(Struct, frozen=True):
    """The board and the workload to simulate."""

    board: Board
    work_s: float
    """The typical duration of a call at full speed."""
    task: Task = Task()
    """Gives the budget, `max_temp_c`, `control_clock`, and the first mode's `max_thermal`."""
    jitter: float = 0.03
    """The standard deviation of the logarithm of a call's duration."""
    seconds: float = 3600
    seed: int = 0


class Score(Struct, frozen=True):
    """The results of one simulation."""

    on_time: int
    """The number of released results."""
    work: float
    """`on_time`, plus the completed fraction of the call that was running at the end."""
    throttled_share: float
    peak_c: float
    longest_wait_s: float
    """The longest time between two results, or between the last one and the end."""
    lost: dict[str, int]
    """Calls that ran and were withheld, by reason."""


def simulate(
    scenario: Scenario, policy: Policy, sink: Callable[[Line], None] | None = None
) -> Score:
    device = SimulatedDevice(scenario.board, scenario.seed)
    generator = random.Random(f"calls {scenario.seed}")
    if policy is Policy.PACED:
        call = SimulatedEngine(device, scenario.task, scenario.work_s, scenario.seconds, sink).call
    else:
        call = _PlainLoop(device, scenario, policy).call

    released_at = [0.0]
    lost = Counter[str]()
    unfinished = 0.0
    while device.now_s < scenario.seconds:
        work_s = scenario.work_s * generator.lognormvariate(0, scenario.jitter)
        done_before_s = device.done_s
        reason = call(work_s)
        if device.now_s >= scenario.seconds:
            unfinished = (device.done_s - done_before_s) / work_s
        elif reason is GateReason.READY:
            released_at.append(device.now_s)
        elif reason:
            lost[str(reason)] += 1
    on_time = len(released_at) - 1
    waits = (later - earlier for earlier, later in pairwise([*released_at, scenario.seconds]))
    return Score(
        on_time,
        round(on_time + unfinished, 2),
        device.throttled_s / device.now_s,
        round(device.peak_c, 1),
        max(waits),
        dict(lost),
    )


class _PlainLoop:
    """Runs calls back to back with no gate or budget, for every policy except `PACED`."""

    def __init__(self, device: SimulatedDevice, scenario: Scenario, policy: Policy) -> None:
        self._device = device
        self._policy = policy
        self._until_s = scenario.seconds
        self._limit_c = min(scenario.board.limit_c, scenario.task.max_temp_c or math.inf)

    def call(self, work_s: float) -> GateReason | None:
        device = self._device
        if self._policy is Policy.UNGOVERNED:
            device.work(work_s, max(self._until_s - device.now_s, 0.001))
        else:
            with_clock = self._policy is Policy.CLOCK_LIMIT
            device.work_held_at(self._limit_c, work_s, self._until_s, with_clock=with_clock)
        return GateReason.READY
