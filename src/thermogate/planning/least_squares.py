"""Non-negative least squares, for a few terms and a few measurements."""

import itertools
import math
from collections.abc import Sequence

Row = tuple[Sequence[float], float]
"""The value of each term, and the measured total."""

# A term must explain more than this relative error, or noise would be extrapolated as a trend.
_NOISE = 0.02


def fit_terms(rows: Sequence[Row], resolution: float) -> list[float]:
    """The weights that minimise the relative error. Totals below `resolution` count as noise.

    There are so few terms that every subset of them is tried.
    """
    count = len(rows[0][0])
    scales = [1 / (total + resolution) for _, total in rows]
    columns = [[row[0][i] * s for row, s in zip(rows, scales, strict=True)] for i in range(count)]
    target = [total * scale for (_, total), scale in zip(rows, scales, strict=True)]
    best_error, best = math.inf, {}
    for size in range(count + 1):
        for chosen in itertools.combinations(range(count), size):
            weights, error = _solve([columns[i] for i in chosen], target)
            # Penalise each term, and break ties in favour of earlier ones.
            error += size * _NOISE**2 + 1e-6 * sum(chosen)
            if error < best_error and all(weight > 0 for weight in weights):
                best_error, best = error, dict(zip(chosen, weights, strict=True))
    return [best.get(i, 0.0) for i in range(count)]


def _solve(columns: list[list[float]], target: list[float]) -> tuple[list[float], float]:
    """Ordinary least squares by Gram-Schmidt: the weights, and the squared error."""
    if not columns:
        return [], _dot(target, target)
    first, *others = columns
    norm = _dot(first, first)
    if norm < 1e-18:  # This column is a linear combination of the earlier ones.
        return [], math.inf

    def without_first(column: list[float]) -> list[float]:
        share = _dot(first, column) / norm
        return [value - share * each for value, each in zip(column, first, strict=True)]

    weights, error = _solve(list(map(without_first, others)), without_first(target))
    explained = sum(w * _dot(first, column) for w, column in zip(weights, others, strict=False))
    return [(_dot(first, target) - explained) / norm, *weights], error


def _dot(left: Sequence[float], right: Sequence[float]) -> float:
    return sum(a * b for a, b in zip(left, right, strict=True))
