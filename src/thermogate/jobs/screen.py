"""The screening job, which finds the identifiers in a text."""

from msgspec.structs import replace

from thermogate.contracts.calls import Request
from thermogate.contracts.modes import Modality, ModalityProfile
from thermogate.contracts.plugins import ProviderOffer
from thermogate.contracts.screening import ScreenRequest, ScreenResult
from thermogate.jobs.job import Job, Sample
from thermogate.registry.hooks import Kind
from thermogate.task import Budget, Task

MAX_HOLD_MS = 600_000
"""How long text may wait for its context and its screening."""
MAX_SCREENED_CHARS = 16_384
"""The most that one screening call is qualified for."""

_SENTENCE = "Describe this picture in detail, with its shapes, colours and any text. "


class Screen(Job[ScreenResult]):
    name = "screen"
    noun = "a screener"
    profile = ModalityProfile("screening", Modality.AUDIO)
    answer_type = ScreenResult
    plugin_kind = Kind.SCREENERS
    max_modes = 1
    has_private_options = True

    def warm_up(self) -> Request:
        return ScreenRequest(_SENTENCE)

    def samples(self, task: Task, offer: ProviderOffer) -> list[Sample]:
        repeats = MAX_SCREENED_CHARS // len(_SENTENCE) + 1
        return [lambda: ScreenRequest((_SENTENCE * repeats)[:MAX_SCREENED_CHARS])] * 2

    def narrow(self, task: Task) -> Task:
        """Screening has its own budget, with a long queue time, as text waits for its context."""
        budget = Budget(
            max_queue_ms=MAX_HOLD_MS, max_observation_age_ms=task.budget.max_observation_age_ms
        )
        modes = (task.screener,) if task.screener else ()
        return replace(task, modes=modes, checks=(), budget=budget)

    def task_key(self, index: int) -> str:
        return "screener"
