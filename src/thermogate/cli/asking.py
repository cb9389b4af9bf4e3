"""The options that say what to ask about each image, which `run` and `plan` share."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click
import msgspec
from msgspec import Struct
from msgspec.structs import replace

from thermogate.contracts.chat import ChatRequest, Detail, Message, Role, Sampling
from thermogate.contracts.errors import ConfigurationError, ContractError, InvalidInputError
from thermogate.contracts.fields import Fields
from thermogate.contracts.vision import MAX_OUTPUT_TOKENS, MAX_TEXT_BYTES
from thermogate.engine.chat import check_request
from thermogate.media.images import read_file
from thermogate.task import Task

_T = TypeVar("_T")
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_OPTIONS = (
    click.option("--prompt", help="What to ask about each image. Without it, the task's prompt."),
    click.option("--system", help="Instructions that come before the question."),
    click.option("--history", type=_FILE, help='Earlier turns: a JSON list of "role", "content".'),
    click.option(
        "--detail",
        type=click.Choice(["low", "high", "auto"]),
        help="auto, the default, gives each image enough tiles to read its print. low is one tile, "
        "and high is the model's full tiling.",
    ),
    click.option("--together", is_flag=True, help="Ask once, about all of the images."),
    click.option("--schema", type=_FILE, help="Answer in JSON that follows this JSON Schema."),
    click.option("--max-tokens", type=click.IntRange(1), help="The longest that an answer may be."),
    click.option("--temperature", type=float, default=0.0, help="Above 0, sample. At most 2."),
    click.option("--top-p", type=float, default=1.0, help="Sample from this much probability."),
    click.option("--seed", type=int, help="Make sampling repeatable."),
    click.option("--stop", multiple=True, help="End the answer before this text. Repeatable."),
)


class _Turn(Struct):
    role: Role
    content: str


class Asking(Struct, frozen=True):
    """The options' values, as the user gave them."""

    prompt: str | None
    system: str | None
    history: Path | None
    detail: Detail | None
    together: bool
    schema: Path | None
    max_tokens: int | None
    temperature: float
    top_p: float
    seed: int | None
    stop: tuple[str, ...]

    def apply(self, task: Task) -> tuple[Task, ChatRequest]:
        """The task with this detail, and a request that lacks only its images."""
        turns = _read_json(self.history, "--history", list[_Turn]) or []
        messages = [Message("system", self.system)] if self.system else []
        messages += [Message(turn.role, turn.content) for turn in turns]
        messages.append(Message("user", task.prompt_for(self.prompt, "--prompt").text))
        request = ChatRequest(
            messages,
            self.max_tokens or MAX_OUTPUT_TOKENS,
            Sampling(temperature=self.temperature, top_p=self.top_p, seed=self.seed),
            self.stop,
            _read_json(self.schema, "--schema", dict[str, Any]),
        )
        try:
            check_request(task, request)
        except InvalidInputError as error:
            raise ConfigurationError(f"the request is refused, as {error}") from None
        return replace(task, detail=self.detail or task.detail), request

    def fields(self, names: Sequence[str]) -> Fields:
        """The question that `--field` asks, which can't be combined with a prompt's options."""
        shaping = {
            "--prompt": self.prompt is not None,
            "--system": self.system is not None,
            "--history": self.history is not None,
            "--schema": self.schema is not None,
            "--together": self.together,
            "--max-tokens": self.max_tokens is not None,
            "--temperature": self.temperature != 0,
            "--top-p": self.top_p != 1,
            "--seed": self.seed is not None,
            "--stop": bool(self.stop),
        }
        if given := [option for option, is_given in shaping.items() if is_given]:
            raise click.UsageError(
                f"--field asks its own questions, one page at a time, so it can't be combined with "
                f"{' or '.join(given)}"
            )
        try:
            return Fields(names)
        except ContractError as error:
            raise click.UsageError(f"--field can't be used: {error}") from None


def asking_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add these options to a command, which gets them as one argument, `asking`."""

    @functools.wraps(command)
    def gather(**options: Any) -> None:
        asking = Asking(*map(options.pop, Asking.__struct_fields__))
        command(asking=asking, **options)

    gathering: Callable[..., None] = gather
    for option in reversed(_OPTIONS):
        gathering = option(gathering)
    return gathering


def _read_json(file: Path | None, option: str, kind: type[_T]) -> _T | None:
    if file is None:
        return None
    try:
        if file.stat().st_size > MAX_TEXT_BYTES:
            raise InvalidInputError("it is over 1 MiB")
        text = read_file(file, MAX_TEXT_BYTES).decode("utf-8-sig")
        return msgspec.json.decode(text, type=kind)
    except (InvalidInputError, msgspec.DecodeError) as error:
        problem = str(error)
    except UnicodeDecodeError:
        problem = "it is not UTF-8 text"
    except RecursionError:
        problem = "it is too deep"
    raise ConfigurationError(f"{option} can't be used: {problem} ({file})")
