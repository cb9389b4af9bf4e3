"""What the rest of the engine needs to know about a kind of work."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from thermogate.contracts.calls import Request
from thermogate.contracts.chat import RequestSize
from thermogate.contracts.modes import ModalityProfile
from thermogate.contracts.outcome import MAX_MODES
from thermogate.contracts.plugins import ProviderOffer
from thermogate.contracts.sizes import CallSize
from thermogate.registry.hooks import Kind
from thermogate.task import Budget, Task

if TYPE_CHECKING:  # With a default, so that a bare `Job` or `Mode` is one of any kind.
    import typing_extensions

    Answer = typing_extensions.TypeVar("Answer", default=Any)
else:
    Answer = TypeVar("Answer")
Sample = Callable[[], Request]
"""Makes a request when it is needed, so that only one is in memory at a time."""
Measure = Callable[[Request], RequestSize | None]
"""Asks the loaded mode for a request's size. `None` if its provider can't tell."""


class Job(ABC, Generic[Answer]):
    name: str
    noun: str
    """How messages refer to one of its modes, as in "a speech model"."""
    profile: ModalityProfile
    answer_type: type[Answer]
    plugin_kind = Kind.PROVIDERS
    max_modes = MAX_MODES
    has_private_options = False
    """Whether a mode's options may hold names, which could be guessed from a plain digest."""
    is_priced = False
    """Whether a request's cost is predicted from its size. If not, it is that of the samples."""

    @abstractmethod
    def warm_up(self) -> Request:
        """The smallest request that exercises every part of a model."""

    def warm_up_for(self, task: Task, offer: ProviderOffer) -> Sample:
        """The first request that this offer's provider gets once it is loaded."""
        return self.warm_up

    @abstractmethod
    def samples(self, task: Task, offer: ProviderOffer) -> list[Sample]:
        """The requests that qualification measures, and that a mode must have room for."""

    def sizing_samples(self, task: Task, offer: ProviderOffer) -> list[Sample]:
        """Short requests that show how cost grows with size, smallest first."""
        return []

    def longest_sample(self, task: Task, offer: ProviderOffer) -> Sample | None:
        """A request with the highest token limit, to test a provider that can't refuse one."""
        return None

    def narrow(self, task: Task) -> Task:
        """The task, without the settings that belong to other jobs."""
        return task

    def budget(self, task: Task, jobs: Sequence["Job"]) -> Budget:
        """This job's budget, in an engine that does all of `jobs`."""
        return self.narrow(task).budget

    def task_key(self, index: int) -> str:
        """Where a task file names this job's mode, for error messages."""
        return f"modes[{index}]"

    def checks(
        self, task: Task, offer: ProviderOffer
    ) -> Iterator[tuple[Request, Callable[[Answer], bool]]]:
        """The task's own samples, each with the test that its answer must pass."""
        return iter(())

    def describe_checks(self, task: Task) -> list[object]:
        """The values of each check that a qualification record depends on."""
        return []

    def image_size(self, request: Request) -> tuple[int, int] | None:
        """The width and height of a sample's image, if it has one."""
        return None

    def size_of(self, request: Request, offer: ProviderOffer, measure: Measure) -> CallSize:
        """For a job that `is_priced`. Raises `RequestRefusedError` if the model can't take it."""
        raise NotImplementedError

    def as_sent(self, request: Request, offer: ProviderOffer, task: Task) -> Request:
        """The request in the form that this offer's provider takes."""
        return request
