"""A task's checks: its own sample files, and the words that an answer must hold."""

import contextlib
import functools
import hashlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from thermogate.contracts.errors import ConfigurationError, InvalidInputError
from thermogate.contracts.vision import VLMResult
from thermogate.media.images import read_file, read_image
from thermogate.task import MAX_CHECKS, Limits, Task


@contextlib.contextmanager
def check_file(task: Task, index: int) -> Iterator[Path]:
    """The path of a check's image. A fault in reading it is reported as the task's."""
    image = task.checks[index].image
    if image is None:
        raise ConfigurationError(
            f"checks[{index}].image is missing, and a mode needs an image ({task.source})"
        )
    try:
        yield task.options().path(image)
    except InvalidInputError as error:
        raise ConfigurationError(
            f"checks[{index}].image must be a usable image, but {error} ({task.source})"
        ) from None


def describe_checks(task: Task) -> list[object]:
    """What a qualification record is bound to, of each check."""
    described: list[object] = []
    detail = () if task.detail == "auto" else (task.detail,)
    for index, check in enumerate(task.checks):
        pixels = None
        if check.image:
            with check_file(task, index) as file:
                content = hashlib.sha256(read_file(file, task.limits.max_file_bytes)).digest()
                pixels = _digest_pixels(file, content, task.limits)
        described.append((pixels, check.expect, check.prompt, *detail))
    return described


def contains_all(phrases: Sequence[str], answer: VLMResult) -> bool:
    """Whole words only, so that "red" is not found in "coloured"."""
    text = answer.text.casefold()
    return all(re.search(rf"(?<!\w){re.escape(each.casefold())}(?!\w)", text) for each in phrases)


@functools.lru_cache(MAX_CHECKS)
def _digest_pixels(file: Path, _content: bytes, limits: Limits) -> bytes:
    """Every mode's record needs this, so a file is decoded again only if its content changes."""
    return hashlib.sha256(read_image(file, limits).data).digest()
