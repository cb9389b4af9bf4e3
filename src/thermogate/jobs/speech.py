"""The speech job, which transcribes one window of audio."""

import random
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from thermogate.contracts.calls import Request
from thermogate.contracts.modes import Modality, ModalityProfile
from thermogate.contracts.plugins import ProviderOffer
from thermogate.contracts.speech import BYTES_PER_MS, MAX_WINDOW_MS, SpeechRequest, SpeechResult
from thermogate.jobs.chat import Chat
from thermogate.jobs.job import Job, Sample
from thermogate.task import Budget, Task


class Speech(Job[SpeechResult]):
    name = "speech"
    noun = "a speech model"
    profile = ModalityProfile("speech", Modality.AUDIO)
    answer_type = SpeechResult

    def warm_up(self) -> Request:
        return _noise(100)

    def samples(self, task: Task, offer: ProviderOffer) -> list[Sample]:
        return [lambda: _noise(MAX_WINDOW_MS)] * 2

    def narrow(self, task: Task) -> Task:
        return replace(task, checks=(), budget=task.speech_budget or task.budget)

    def budget(self, task: Task, jobs: Sequence[Job[Any]]) -> Budget:
        """If the engine also does chat, the times in the task's `budget` apply only to chat."""
        if task.speech_budget is None and any(isinstance(job, Chat) for job in jobs):
            return replace(
                task.budget, max_latency_ms=None, max_queue_ms=None, max_output_age_ms=None
            )
        return super().budget(task, jobs)


def _noise(duration_ms: int) -> SpeechRequest:
    return SpeechRequest(random.Random(0).randbytes(duration_ms * BYTES_PER_MS))
