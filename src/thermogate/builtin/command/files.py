"""The files that a command's speed and memory depend on: its program, scripts and weights."""

import contextlib
import glob
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

import thermogate as tg
from thermogate.builtin.command.settings import Settings

WEIGHTS = {".gguf", ".safetensors", ".bin", ".onnx", ".pt", ".pth", ".ckpt", ".llamafile"}
# Not every file that a command names: its log would make the record stale at each start.
_INPUTS = WEIGHTS | {".jinja", ".py", ".sh", ".js"}
_MODEL_FLAGS = {"-m", "--model", "--mmproj", "--weights"}
_SHARD = re.compile(r"-\d{5}(?=-of-\d{5})")


def find_program(settings: Settings, options: tg.Options) -> Path:
    """A bare name is looked for on PATH, and a relative path from the task file's folder."""
    typed = settings.command[0]
    is_path = os.path.basename(typed) != typed
    found = shutil.which(options.path(typed) if is_path else typed, path=settings.env.get("PATH"))
    if found:
        return Path(found).absolute()
    if " " in typed and len(settings.command) == 1:
        raise options.error("options.command must have each argument as an item of its own")
    where = "is not a file that can be run" if is_path else "is not on PATH"
    raise options.error(f"options.command starts with {tg.printable(typed)}, which {where}")


def find_libraries(program: Path) -> list[Path]:
    """A build of llama.cpp keeps nearly all of its code in libraries beside the program."""
    folder = program.resolve().parent
    found = (file for pattern in ("lib*.so", "lib*.dylib") for file in folder.glob(pattern))
    return sorted(filter(Path.is_file, found))


def find_inputs(settings: Settings, options: tg.Options) -> list[Path]:
    """The weights and scripts that the command names, and those that the task lists."""
    found: list[Path] = []
    for flag, word in _words(settings.command[1:]):
        with contextlib.suppress(OSError, RuntimeError):  # Not every word can be a path.
            found += _files_at(options.path(word), is_model=flag in _MODEL_FLAGS)
    for index, typed in enumerate(options.weights):
        files = _files_at(options.path(typed), is_model=True)
        if not files:
            raise options.error(
                f"weights[{index}] must be a file, or a folder of weights: {tg.printable(typed)}"
            )
        found += files
    return list(dict.fromkeys(found))


def _words(arguments: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each word of the arguments, after the word before it, which may be its flag.

    An argument may hold several words, as in `--model=file` or a script for `sh -c`.
    """
    previous = ""
    for argument in arguments:
        yield previous, argument
        flag, _, value = argument.partition("=")
        for word in [flag, value] if flag.startswith("-") and value else argument.split():
            yield previous, word.strip("\"'")
            previous = word


def _files_at(path: Path, *, is_model: bool) -> list[Path]:
    """A folder's weights, or a file with the other shards of the same model."""
    if path.is_dir():
        return sorted(each for each in path.iterdir() if each.suffix in WEIGHTS and each.is_file())
    if path.is_file() and (is_model or path.suffix in _INPUTS):
        return sorted(path.parent.glob(_SHARD.sub("-*", glob.escape(path.name))))
    return []
