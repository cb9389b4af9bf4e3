"""The task: what to ask, within which limits, on which modes and sensors."""

import re
import shlex
import sys
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from thermogate.admission.budget import MAX_BUDGET_MS, EdgeBudget
from thermogate.contracts.chat import Detail
from thermogate.contracts.checks import utf8_size
from thermogate.contracts.errors import ConfigurationError, ContractError
from thermogate.contracts.outcome import MAX_MODES
from thermogate.contracts.settings import Options, read_settings, read_toml
from thermogate.contracts.vision import (
    MAX_OUTPUT_TOKENS,
    MAX_TEXT_BYTES,
    Prompt,
)

MAX_CHECKS = 1000

LATENCY_FACTOR = 5
# With a lower budget, one scheduling delay would disable a mode that is merely very fast.
_LEAST_DERIVED_LATENCY_MS = 1000

_Text = Annotated[str, Meta(min_length=1)]
_Ms = Annotated[float, Meta(gt=0, le=MAX_BUDGET_MS)]
_Celsius = Annotated[float, Meta(ge=20, le=150)]
_Seconds = Annotated[float, Meta(ge=0, le=86_400)]


class _Table(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Limits(_Table, frozen=True):
    """The size limits of a request. Larger input is refused, and a higher token cap is lowered."""

    max_file_bytes: Annotated[int, Meta(ge=1, le=2**30)] = 128 * 2**20
    max_pixels: Annotated[int, Meta(ge=1, le=1_000_000_000)] = 256_000_000
    # An hour of uncompressed stereo at 48 kHz is 660 MiB.
    max_audio_bytes: Annotated[int, Meta(ge=1, le=2**32)] = 768 * 2**20
    # 3328 x 3328 raw pixels is the most that an `ImageInput` holds.
    max_edge: Annotated[int, Meta(ge=64, le=3328)] = 2048
    max_pages: Annotated[int, Meta(ge=1, le=1_000_000)] = 10_000
    max_images: Annotated[int, Meta(ge=1, le=1024)] = 16
    max_prompt_bytes: Annotated[int, Meta(ge=1, le=MAX_TEXT_BYTES)] = 32 * 2**10
    max_output_tokens: Annotated[int, Meta(ge=1, le=MAX_OUTPUT_TOKENS)] = 1024
    max_output_bytes: Annotated[int, Meta(ge=1, le=MAX_TEXT_BYTES)] = 16 * 2**10


# The limits that stored digests include, and the value that is hashed for one that a task omits.
# Never change these: every record, tuning choice, export and results file would become stale.
_DIGESTED_LIMITS = {
    "max_file_bytes": 32 * 2**20,
    "max_pixels": 100_000_000,
    "max_edge": 2048,
    "max_prompt_bytes": 1000,
    "max_output_tokens": 64,
    "max_output_bytes": 4096,
}


class Budget(_Table, frozen=True):
    """The task's time limits. Those that it omits are derived from qualification."""

    max_latency_ms: _Ms | None = None
    max_queue_ms: _Ms | None = None
    max_output_age_ms: _Ms | None = None
    max_observation_age_ms: _Ms = 500
    window: Annotated[int, Meta(ge=1, le=1024)] = 20
    max_operations: Annotated[int, Meta(ge=1, le=1_000_000)] = 100_000
    max_waiting_frames: Annotated[int, Meta(ge=1, le=10_000)] = 16

    def __post_init__(self) -> None:
        self.settle(expected_ms=0)

    @property
    def latency_cap_ms(self) -> float | None:
        """The longest that the task lets a call take, or `None` if it sets no limit."""
        return self.max_latency_ms or self.max_output_age_ms

    def settle(self, expected_ms: float) -> EdgeBudget:
        """A complete budget, with omitted times derived from a call's expected duration."""
        derived = max(round(LATENCY_FACTOR * expected_ms), _LEAST_DERIVED_LATENCY_MS)
        latency = self.max_latency_ms or min(derived, self.max_output_age_ms or MAX_BUDGET_MS)
        queue = self.max_queue_ms or max(latency, _LEAST_DERIVED_LATENCY_MS)
        age = self.max_output_age_ms or min(
            queue + latency + self.max_observation_age_ms, MAX_BUDGET_MS
        )
        return EdgeBudget(
            latency, queue, age, self.max_observation_age_ms, self.window, self.max_operations
        )


class Patience(_Table, frozen=True):
    """The engine's timeouts, other than a request's own."""

    max_wait_s: _Seconds = 60
    """How long to wait for an unfit device, counted from the last sign that it is cooling."""
    max_load_s: _Seconds = 300
    """How long loading may take, and also a qualification call if the task sets no budget."""
    max_warm_s: _Seconds = 120
    """How long qualification may spend bringing the device to its working temperature."""
    recover_after_s: _Seconds = 60
    """How long readings must be healthy before a disabled mode is qualified again."""

    def describe_giving_up(self, why: str) -> str:
        return (
            f"{why}. That did not improve in {self.max_wait_s:g} s (patience.max_wait_s); "
            "thermogate status shows the readings"
        )


class ModeEntry(_Table, frozen=True):
    """One provider plugin on the ladder. Without a `model`, it brings all of its own modes."""

    provider: _Text | Annotated[tuple[_Text, ...], Meta(min_length=1, max_length=16)]
    """Or several that run the same model: the first, until tuning has chosen."""
    model: _Text | None = None
    name: _Text | None = None
    max_thermal: Literal["nominal", "fair", "serious"] | None = None
    max_memory_pressure: Literal["normal", "warning"] = "warning"
    options: dict[str, Any] = {}
    weights: Annotated[tuple[_Text, ...], Meta(max_length=1000)] = ()
    """For a function: the files and folders whose change makes its record stale."""
    device: str | None = None
    """Where it runs. By default, that is the CPU unless its plugin says otherwise."""

    def __post_init__(self) -> None:
        if self.device is not None and not re.fullmatch("cpu|igpu|gpu(:[0-9]{1,3})?", self.device):
            raise ValueError('device must be "cpu", "gpu", a numbered GPU like "gpu:1", or "igpu"')


class PluginEntry(_Table, frozen=True):
    name: _Text
    options: dict[str, Any] = {}


class Check(_Table, frozen=True):
    """A sample that a mode must answer correctly to qualify."""

    image: _Text | None = None
    """Left out for a text model."""
    expect: Annotated[tuple[_Text, ...], Meta(max_length=100)] = ()
    """Words or phrases that must all be in the answer. Case is ignored."""
    prompt: _Text | None = None


class TaskSettings(_Table, frozen=True):
    """The keys of a task file."""

    version: Literal[1] = 1
    prompt: _Text = "Describe this image in one sentence."
    detail: Detail = "auto"
    allow_unmonitored_heat: bool = False
    recover: bool | None = None
    """`None` means on for a server, a watched folder or live input, and off for a batch."""
    max_temp_c: _Celsius | None = None
    control_clock: bool = False
    clock: PluginEntry | None = None
    screen: bool = False
    screen_transcripts: bool = True
    language: _Text | None = None
    screener: ModeEntry | None = None
    plugins: tuple[_Text, ...] | None = None
    limits: Limits = Limits()
    budget: Budget = Budget()
    speech_budget: Budget | None = None
    patience: Patience = Patience()
    modes: Annotated[tuple[ModeEntry, ...], Meta(max_length=MAX_MODES)] = ()
    sensors: Annotated[tuple[PluginEntry, ...], Meta(max_length=64)] = ()
    checks: Annotated[tuple[Check, ...], Meta(max_length=MAX_CHECKS)] = ()

    def __post_init__(self) -> None:
        self.prompt_for(self.prompt)
        for index, check in enumerate(self.checks):
            self.prompt_for(check.prompt, f"checks[{index}].prompt")

    @property
    def speech_language(self) -> str | None:
        """The expected language of speech, or `None` to detect it."""
        return self.language or ("en" if self.screen_transcripts else None)

    def prompt_for(self, text: str | None, key: str = "prompt") -> Prompt:
        """A prompt with this text, or else the task's, and with the task's output limits."""
        text = self.prompt if text is None else text
        limits = self.limits
        if utf8_size(key, text) > limits.max_prompt_bytes:
            raise ContractError(
                f"{key} must be at most {limits.max_prompt_bytes:,} bytes; shorten it, or raise "
                "limits.max_prompt_bytes in the task"
            )
        if not text.strip():
            raise ContractError(f"{key} must not be blank")
        return Prompt(text, limits.max_output_tokens, limits.max_output_bytes)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self.modes)} mode entries, {self.limits})"

    __rich_repr__ = None  # type: ignore[assignment]


class Task(TaskSettings, frozen=True):
    """A task's settings, and where they came from. `Task()` is the built-in task."""

    file: str | None = None
    base_dir: str = "."
    stated_limits: frozenset[str] = frozenset()

    @classmethod
    def from_dict(cls, settings: dict[str, Any], file: str | None = None) -> "Task":
        """A task from the keys that a task file would hold.

        A mode's `model` may also be a function, in place of its name.
        """
        checked = read_settings(_name_functions(settings), TaskSettings, file or "the task")
        base_dir = Path(file).parent if file else Path()
        return cls(
            **msgspec.structs.asdict(checked),
            file=file,
            base_dir=str(base_dir.absolute()),
            stated_limits=frozenset(settings.get("limits", ())),
        )

    @classmethod
    def load(cls, file: str | PathLike[str]) -> "Task":
        """Read a TOML task file."""
        return cls.from_dict(read_toml(file, "the task file"), str(file))

    @property
    def source(self) -> str:
        """How error messages refer to this task."""
        return self.file or "the task"

    def sets_limit(self, name: str) -> bool:
        return name in self.stated_limits or getattr(self.limits, name) != getattr(Limits(), name)

    def limits_as_digested(self) -> dict[str, int]:
        """The limits to hash. Omitted ones get fixed values, so a new default changes no digest."""
        return {
            name: getattr(self.limits, name) if self.sets_limit(name) else fixed
            for name, fixed in _DIGESTED_LIMITS.items()
        }

    def options(self, values: dict[str, Any] | None = None, entry: str = "") -> Options:
        """An entry's options, as its plugin gets them."""
        return Options(values or {}, self.base_dir, f"{entry}.options".lstrip("."), self.source)

    def mode_options(self, entry: ModeEntry, key: str) -> Options:
        return msgspec.structs.replace(self.options(entry.options, key), weights=entry.weights)

    def command(self, name: str) -> str:
        """The command line that runs the subcommand `name` with this task."""
        return shlex.join(["thermogate", name, *(["--task", self.file] if self.file else [])])


def _name_functions(settings: dict[str, Any]) -> dict[str, Any]:
    modes = settings.get("modes") if isinstance(settings, dict) else None
    if not isinstance(modes, list | tuple):
        return settings
    named = list(modes)
    for index, mode in enumerate(modes):
        if isinstance(mode, dict) and callable(mode.get("model")):
            named[index] = mode | {"model": _name_function(mode["model"], f"modes[{index}].model")}
    return settings | {"modes": named}


def _name_function(function: Any, key: str) -> str:
    """The name by which a worker can import it, as a task file would give it."""
    name = getattr(function, "__name__", "")
    module = sys.modules.get(getattr(function, "__module__", ""))
    file = getattr(module, "__file__", None)
    if module is None or not file or getattr(module, name, None) is not function:
        raise ConfigurationError(
            f"{key} must be a function at the top level of a .py file, since a worker imports it: "
            "not a lambda, a nested function, a method or a notebook's"
        )
    if module.__package__ and module.__spec__:
        return f"{module.__spec__.name}:{name}"
    return f"{Path(file).absolute()}:{name}"


TaskSource = Task | str | PathLike[str] | None


def as_task(
    source: TaskSource,
    allow_unmonitored_heat: bool = False,
    max_temp_c: float | None = None,
    control_clock: bool = False,
) -> Task:
    """Convert a task, a task file or `None` to a `Task`, and apply the caller's overrides."""
    task = Task() if source is None else source if isinstance(source, Task) else Task.load(source)
    if max_temp_c is not None:
        max_temp_c = read_settings(
            {"max_temp_c": max_temp_c}, TaskSettings, "the options"
        ).max_temp_c
    return msgspec.structs.replace(
        task,
        allow_unmonitored_heat=allow_unmonitored_heat or task.allow_unmonitored_heat,
        max_temp_c=max_temp_c or task.max_temp_c,
        control_clock=control_clock or task.control_clock,
    )
