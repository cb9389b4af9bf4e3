"""Simulated boards, which heat up while working, cool down while idle, and throttle when hot."""

import math
import random
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from thermogate.contracts.errors import ConfigurationError
from thermogate.contracts.settings import Options, read_toml

_Celsius = Annotated[float, Meta(ge=-50, le=200)]
_Rise = Annotated[float, Meta(ge=0, le=500)]
_Tau = Annotated[float, Meta(ge=0.01, le=100_000)]
_STEP_S = 0.05
_BUILT_IN = Path(__file__).with_name("boards.toml")


class Board(Struct, frozen=True, forbid_unknown_fields=True):
    """The thermal constants of a simulated board. docs/sustained.md describes the model."""

    idle_c: _Celsius
    slow_rise_c: _Rise
    slow_tau_s: _Tau
    fast_rise_c: _Rise
    fast_tau_s: _Tau
    limit_c: _Celsius
    full_throttle_c: _Celsius
    throttled_speed: Annotated[float, Meta(ge=0.01, le=1)]
    noise_c: Annotated[float, Meta(ge=0, le=10)]
    room_c_per_hour: Annotated[float, Meta(ge=-100, le=100)] = 0
    """How fast the room warms up."""
    power_exponent: Annotated[float, Meta(ge=1, le=5)] = 1
    """Power above idle is proportional to speed ** this."""
    min_speed: Annotated[float, Meta(ge=0.05, le=1)] = 0.25
    """The lowest clock speed that can be set, as a fraction of the highest."""

    def __post_init__(self) -> None:
        if self.full_throttle_c <= self.limit_c:
            raise ValueError("full_throttle_c must be above limit_c")


def load_boards(file: Path | None = None) -> dict[str, Board]:
    """Load boards from a TOML file with one table per board. The default is the built-in file."""
    file = file or _BUILT_IN
    return {
        name: Options(table, key=name, source=str(file)).read(Board)
        for name, table in read_toml(file, "the devices file").items()
    }


def find_board(name: str, file: Path | None = None) -> Board:
    boards = load_boards(file)
    if not boards:
        raise ConfigurationError(f"the devices file must have a [table] for each board ({file})")
    if name not in boards:
        raise ConfigurationError(f"device must be one of: {', '.join(boards)}")
    return boards[name]


class SimulatedDevice:
    """A running simulated board. Its clock advances only when `rest` or `work` is called."""

    def __init__(self, board: Board, seed: int = 0) -> None:
        self.board = board
        self.now_s = 0.0
        self.throttled_s = 0.0
        self.done_s = 0.0
        """The work done so far, as the time that it would take at full speed."""
        self.peak_c = board.idle_c
        self.clock_cap = 1.0
        self._slow_c = 0.0
        self._fast_c = 0.0
        self._noise = random.Random(seed)

    @property
    def temperature_c(self) -> float:
        room_c = self.board.room_c_per_hour * self.now_s / 3600
        return self.board.idle_c + room_c + self._slow_c + self._fast_c

    @property
    def speed(self) -> float:
        """The speed that firmware allows: 1 up to the limit, then linearly to `throttled_speed`."""
        board = self.board
        over = (self.temperature_c - board.limit_c) / (board.full_throttle_c - board.limit_c)
        return 1 - (1 - board.throttled_speed) * max(0, min(1, over))

    def read_c(self) -> float:
        """A noisy sensor reading of the temperature."""
        return self._noise.gauss(self.temperature_c, self.board.noise_c)

    def rest(self, seconds: float) -> None:
        self._advance(seconds, power=0)

    def work(self, work_s: float, for_s: float = math.inf) -> None:
        """Do work that takes `work_s` at full speed, stopping early after `for_s` seconds."""
        while work_s > 1e-9 and for_s > 1e-9:
            allowed = self.speed
            speed = min(allowed, self.clock_cap)
            step_s = min(_STEP_S, work_s / speed, for_s)
            self._advance(step_s, speed**self.board.power_exponent, speed)
            if allowed < self.clock_cap:
                self.throttled_s += step_s
            work_s -= step_s * speed
            for_s -= step_s

    def work_held_at(
        self, limit_c: float, work_s: float, until_s: float, *, with_clock: bool
    ) -> None:
        """Do work under an ideal controller, which holds the true temperature at `limit_c`."""
        board = self.board
        slow_share = -math.expm1(-_STEP_S / board.slow_tau_s)
        fast_share = -math.expm1(-_STEP_S / board.fast_tau_s)
        full_rise_c = board.slow_rise_c * slow_share + board.fast_rise_c * fast_share
        min_speed = board.min_speed if with_clock else 1
        while work_s > 1e-9 and self.now_s < until_s:
            rested_c = self.temperature_c - self._slow_c * slow_share - self._fast_c * fast_share
            power = max(0, min(1, (limit_c - rested_c) / (full_rise_c or 1e-9)))
            # If even the lowest clock speed draws too much power, pause for part of the time.
            clock = max(min_speed, power ** (1 / board.power_exponent))
            speed = clock * power / clock**board.power_exponent
            step_s = min(_STEP_S, work_s / speed) if speed else _STEP_S
            self._advance(step_s, power, speed)
            work_s -= step_s * speed

    def _advance(self, seconds: float, power: float, speed: float = 0) -> None:
        board = self.board
        slow_target_c = board.slow_rise_c * power
        fast_target_c = board.fast_rise_c * power
        self._slow_c += (slow_target_c - self._slow_c) * -math.expm1(-seconds / board.slow_tau_s)
        self._fast_c += (fast_target_c - self._fast_c) * -math.expm1(-seconds / board.fast_tau_s)
        self.now_s += seconds
        self.done_s += seconds * speed
        self.peak_c = max(self.peak_c, self.temperature_c)
