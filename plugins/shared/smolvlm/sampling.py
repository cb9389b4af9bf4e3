"""Choosing a token from a model's scores."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from thermogate import Sampling

Scores = np.typing.NDArray[np.float32]

# Any colder is greedy in effect, and would overflow.
LEAST_TEMPERATURE = 1e-4


def log_probability(scores: Scores, token: int) -> float:
    shifted = scores - scores.max()
    return float(shifted[token] - np.log(np.exp(shifted).sum()))


class Sampler:
    def __init__(self, settings: Sampling) -> None:
        self._settings = settings
        seed = None if settings.seed is None else settings.seed % 2**64
        self._random = np.random.default_rng(seed)

    def penalise(self, scores: Scores, written: Sequence[int]) -> Scores:
        """Lower the scores of the tokens that the answer has already."""
        frequency, presence = self._settings.frequency_penalty, self._settings.presence_penalty
        if not (frequency or presence):
            return scores
        counts = Counter(written)
        penalised = scores.copy()
        penalised[list(counts)] -= presence + frequency * np.array(list(counts.values()))
        return penalised

    def choose(self, scores: Scores) -> int:
        """A token whose score is minus infinity is never chosen."""
        temperature, top_p = self._settings.temperature, self._settings.top_p
        if temperature < LEAST_TEMPERATURE:
            return int(scores.argmax())
        weights = np.exp((scores - scores.max()) / temperature)
        if top_p < 1:
            # Sorting the values is many times faster than sorting their indices.
            ranked = np.sort(weights)[::-1]
            mass = ranked.cumsum(dtype=np.float64)
            weights[weights < ranked[mass.searchsorted(top_p * mass[-1])]] = 0
        mass = weights.cumsum(dtype=np.float64)
        return int(mass.searchsorted(self._random.random() * mass[-1], side="right"))
