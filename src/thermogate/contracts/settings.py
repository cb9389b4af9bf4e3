"""Reads and validates settings that a person typed, with errors that say what is allowed."""

import re
import tomllib
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from thermogate.contracts.errors import ConfigurationError

_MAX_FILE_SIZE = 2**20
# A key of over 64 parts. The parser's time and memory grow with the square of their number.
_DEEP_KEY = r"""(?m)(?:^|[{,\[])(?:[ \t]*+(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+\.){64}"""
_COMMON_MISTAKES = {
    r"^```": "remove the Markdown fence",
    "^[^\"']*[\u00a0\u2007\u202f\u200b\u3000]": "replace the no-break space with a plain one",
    "^[^\"']*[\u2018\u2019\u201c\u201d]": "replace the curly quotes with straight ones",
    r'=\s*"[^"]*\\': "put a value with backslashes in 'single quotes'",
    r"=\s*(True|False|yes|no)\s*$": "write true or false, in lower case",
    r"=\s*\d[\d.]*(,\d| ?[a-zA-Z%])": "write the number alone, with no unit or comma",
    r"=\s*(?!true\b|false\b)[^\s\d\"'\[{+-]": 'put text in "quotes"',
    r"^\s*[\w.-]+\s*:": "write = in place of the colon",
}
_T = TypeVar("_T")


class Options(msgspec.Struct, frozen=True):
    """A plugin's `options` table, from one entry of a task file."""

    values: Mapping[str, Any] = {}
    base_dir: str = "."
    """The folder that relative paths start from: the task file's."""
    key: str = "options"
    source: str = "the task"
    weights: tuple[str, ...] = ()
    """The entry's `weights`: files and folders that a function's record is bound to."""

    def read(self, kind: type[_T]) -> _T:
        """The table as a `msgspec.Struct`. Declare it with `forbid_unknown_fields=True`."""
        return read_settings(self.values, kind, self.source, self.key)

    def path(self, typed: str) -> Path:
        """A path as typed in the task file, made absolute."""
        return Path(self.base_dir, Path(typed).expanduser()).absolute()

    def error(self, problem: str) -> ConfigurationError:
        """An error about this entry. Start `problem` with the key, such as `options.size`."""
        return ConfigurationError(f"{self.key.removesuffix('options')}{problem} ({self.source})")


def read_toml(file: str | PathLike[str], what: str) -> dict[str, Any]:
    """Read a hand-written TOML file. `what` names it in errors, as in "the task file"."""
    try:
        with open(file, encoding="utf-8-sig") as stream:
            text = stream.read(_MAX_FILE_SIZE + 1)
        if len(text) > _MAX_FILE_SIZE:
            problem = "must be at most 1 MiB"
        elif re.search(_DEEP_KEY, text):
            problem = "nests too deeply"
        else:
            return tomllib.loads(text)
    except OSError as error:
        problem = f"can't be read: {error.strerror}"
    except UnicodeDecodeError:
        problem = "is not UTF-8 text; save it as UTF-8"
    except RecursionError:
        problem = "nests too deeply"
    except ValueError as error:
        problem = f"is not valid TOML: {error}{_suggest_fix(text, str(error))}"
    raise ConfigurationError(f"{what} {problem} ({file})")


def _suggest_fix(text: str, error: str) -> str:
    """Name the key on the faulty line, and a likely fix. Its value may be private, so omit it."""
    number = re.search(r"line (\d+)", error)
    line = text.split("\n")[int(number[1]) - 1] if number else text.rstrip().rpartition("\n")[2]
    key = re.match(r"\s*([\w.-]{1,64})\s*=", line)
    for pattern, advice in _COMMON_MISTAKES.items():
        if re.search(pattern, line):
            return f". {f'For {key[1]}' if key else 'On that line'}, {advice}"
    return f". Check {key[1]}" if key else ""


def read_settings(values: object, kind: type[_T], source: str, key: str = "") -> _T:
    """Check `values` against `kind`. A number in quotes counts as that number."""
    try:
        return msgspec.convert(values, kind, strict=False)
    except msgspec.ValidationError as error:
        raise ConfigurationError(f"{_explain(error, kind, key)} ({source})") from None


def _explain(error: msgspec.ValidationError, kind: type, key: str) -> str:
    problem, _, path = str(error).partition(" - at `$")
    path = path.removesuffix("`")
    expected = inspect.type_info(kind)
    for step in re.findall(r"\w+", path):
        expected = _descend(expected, step)
    where = (key + path).lstrip(".")
    prefix = f"{where}." if where else ""

    if error.__cause__ is not None:  # A record's own check, whose message starts with the field.
        return f"{prefix}{problem}"
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", problem, re.DOTALL):
        import difflib

        allowed = list(_fields(expected))
        nested = [
            f"{name}.{inner}"
            for name, field in _fields(expected).items()
            for inner in _fields(field)
        ]
        moved = [name for name in nested if name.endswith(f".{unknown[1]}")]
        close = moved or difflib.get_close_matches(unknown[1], allowed, n=1)
        hint = f" Did you mean {close[0]}?" if close else ""
        return f"{prefix}{unknown[1]} is not a key.{hint} Allowed: {', '.join(allowed) or 'none'}"
    if missing := re.fullmatch(r"Object missing required field `(\w+)`", problem):
        return f"{prefix}{missing[1]} is missing; give {_describe(_descend(expected, missing[1]))}"
    return f"{where} must be {_describe(expected)}"


def _without_none(kind: inspect.Type) -> inspect.Type:
    if isinstance(kind, inspect.UnionType):
        return next(each for each in kind.types if not isinstance(each, inspect.NoneType))
    return kind


def _fields(kind: inspect.Type) -> dict[str, inspect.Type]:
    kind = _without_none(kind)
    if not isinstance(kind, inspect.StructType):
        return {}
    return {field.encode_name: field.type for field in kind.fields}


def _descend(kind: inspect.Type, step: str) -> inspect.Type:
    kind = _without_none(kind)
    if isinstance(kind, inspect.CollectionType):
        return kind.item_type
    return _fields(kind).get(step, kind)


def _describe(kind: inspect.Type) -> str:
    match kind := _without_none(kind):
        case inspect.BoolType():
            return "true or false"
        case inspect.IntType() | inspect.FloatType():
            noun = "a whole number" if isinstance(kind, inspect.IntType) else "a number"
            bounds = (("above", kind.gt), ("at least", kind.ge), ("at most", kind.le))
            limits = [f"{words} {bound:,}" for words, bound in bounds if bound is not None]
            return ", ".join([noun, *limits])
        case inspect.StrType():
            return "text in quotes" + (", not empty" if kind.min_length else "")
        case inspect.LiteralType():
            return "one of: " + ", ".join(map(str, kind.values))
        case inspect.CollectionType():
            most = f" of at most {kind.max_length}" if kind.max_length else ""
            if _fields(kind.item_type):
                return f"a list{most}, with [[double brackets]] round each entry's heading"
            return f"a list{most} in [brackets], each item {_describe(kind.item_type)}"
        case inspect.StructType():
            return f"a table with the keys: {', '.join(_fields(kind))}"
        case _:
            return "a table" if isinstance(kind, inspect.DictType) else "of another type"
