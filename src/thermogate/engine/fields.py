"""Reading named fields from an image, one question at a time."""

import functools

from msgspec.structs import replace

from thermogate.contracts.fields import Fields
from thermogate.engine.chat import ChatRunner, ask_about
from thermogate.engine.result import Result
from thermogate.media.images import ImageSource
from thermogate.task import Task


def read_fields(
    task: Task, runner: ChatRunner, image: ImageSource, fields: Fields, queued_at: float | None
) -> Result:
    values: dict[str, str | None] = {}
    for name in fields.names:
        ask = functools.partial(ask_about, task, [image], f"What is the {name}?")
        result = runner.answer(ask, queued_at)
        if not result.ready:
            return result
        values[name] = result.text
    return replace(result, text=None, fields=values)
