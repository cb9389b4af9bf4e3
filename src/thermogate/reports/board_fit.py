"""Fits a simulated board's constants to temperatures recorded on a real one.

With its two time constants fixed, the board's temperature is linear in its other constants:

    temperature = idle + slow rise x slow load + fast rise x fast load + heat stored at the start

So this does a least-squares fit for each pair of time constants on a grid, and keeps the best.
"""

import functools
import math
import statistics
from collections.abc import Sequence
from itertools import combinations, pairwise
from operator import mul

from msgspec import Struct
from msgspec.structs import replace

from thermogate.boards import Board, SimulatedDevice

_TIME_CONSTANTS_S = [0.25 * 1.2**step for step in range(50)]
_MIN_TAU_RATIO = 4
"""The slow time constant over the fast one. If they were closer, the fit couldn't separate them."""
_RIDGE = 1e-6
_MAX_RISE_C = 500

_Column = tuple[str, float]
"""A term of the model: its kind, and its time constant."""


class Sample(Struct, frozen=True):
    t_s: float
    temperature_c: float
    load: float
    """The fraction of the time since the previous sample that was spent working."""


class Fit(Struct, frozen=True):
    board: Board
    error_c: float
    """The root-mean-square error over the fitted samples."""


def fit_board(samples: Sequence[Sample], template: Board) -> Fit:
    """Fit a board to these samples. Its limit and throttling are copied from `template`."""
    columns = _make_columns(samples, template)
    measured = ("measured", 0.0)

    @functools.cache
    def dot(first: _Column, second: _Column) -> float:
        return float(sum(map(mul, columns[first], columns[second])))

    def fit_pair(fast_s: float, slow_s: float) -> tuple[float, dict[_Column, float]]:
        terms = [("idle", 0.0), ("load", slow_s), ("load", fast_s), ("stored", slow_s)]
        idle, slow, fast, stored = _solve([[dot(a, b) for b in (*terms, measured)] for a in terms])
        rises = [min(max(rise, 0), _MAX_RISE_C) for rise in (slow, fast)]
        weights = dict(zip([*terms, measured], [idle, *rises, stored, -1], strict=True))
        squared_error = sum(weights[a] * weights[b] * dot(a, b) for a in weights for b in weights)
        return squared_error, weights

    constants = [constant for kind, constant in columns if kind == "load"]
    pairs = [pair for pair in combinations(constants, 2) if pair[1] >= _MIN_TAU_RATIO * pair[0]]
    fast_s, slow_s = min(pairs, key=lambda pair: fit_pair(*pair)[0])
    _, weights = fit_pair(fast_s, slow_s)
    rows = zip(*(columns[term] for term in weights), strict=True)
    errors = [sum(map(mul, weights.values(), row)) for row in rows]
    # The model's error changes slowly, so the change between adjacent errors is sensor noise.
    noise_c = statistics.pstdev(b - a for a, b in pairwise(errors)) / math.sqrt(2)
    board = replace(
        template,
        idle_c=round(min(max(weights["idle", 0], -50), 200), 1),
        slow_rise_c=round(weights["load", slow_s], 1),
        slow_tau_s=round(slow_s, 1),
        fast_rise_c=round(weights["load", fast_s], 1),
        fast_tau_s=round(fast_s, 2),
        noise_c=round(min(noise_c, 10), 2),
    )
    return Fit(board, math.sqrt(statistics.fmean(error**2 for error in errors)))


def _make_columns(samples: Sequence[Sample], template: Board) -> dict[_Column, list[float]]:
    """Each term's value at each sample, by its kind and its time constant."""
    times_s = [sample.t_s - samples[0].t_s for sample in samples]
    steps_s = [later - earlier for earlier, later in pairwise([0, *times_s])]
    powers = [_power(sample, template) for sample in samples]
    columns = {
        ("measured", 0.0): [sample.temperature_c for sample in samples],
        ("idle", 0.0): [1.0] * len(samples),
    }
    # The samples can't determine a time constant that is longer than the recording.
    longest_s = max(times_s[-1], 2 * _MIN_TAU_RATIO * _TIME_CONSTANTS_S[0])
    for constant in (each for each in _TIME_CONSTANTS_S if each <= longest_s):
        load = 0.0
        loads = []
        for step_s, power in zip(steps_s, powers, strict=True):
            load = power + (load - power) * math.exp(-step_s / constant)
            loads.append(load)
        columns["load", constant] = loads
        columns["stored", constant] = [math.exp(-t_s / constant) for t_s in times_s]
    return columns


def _power(sample: Sample, template: Board) -> float:
    """The power drawn during a sample, from 0 to 1. A board that is throttling draws less."""
    speed = SimulatedDevice(replace(template, idle_c=sample.temperature_c)).speed
    return sample.load * math.pow(speed, template.power_exponent)


def _solve(rows: list[list[float]]) -> list[float]:
    """Solve normal equations by Gauss-Jordan elimination. Each row ends in its right-hand side."""
    for index, pivot in enumerate(rows):
        pivot[index] += _RIDGE  # Avoids dividing by zero for a term that is always zero.
        pivot[:] = [entry / pivot[index] for entry in pivot]
        for row in rows:
            if row is not pivot:
                row[:] = [entry - row[index] * unit for entry, unit in zip(row, pivot, strict=True)]
    return [row[-1] for row in rows]
