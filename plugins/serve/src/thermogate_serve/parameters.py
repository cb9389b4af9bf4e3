"""A request's parameters. Each is honoured, ignored as it can't change the answer, or refused."""

import re
from collections.abc import Collection, Mapping
from typing import TypeVar

import msgspec
from msgspec import Struct

from thermogate_serve.errors import ApiError, unsupported

NO_TOOLS = "this server calls no tools"
NOTHING_STORED = "this server stores nothing, so send every turn and image each time"

Neutral = Mapping[str, tuple[object, ...]]
"""For each unsupported parameter, the values that are accepted because they change nothing."""

_MAX_PARAMETERS = 64
_MAX_NEUTRAL_BYTES = 4096
_MAX_SEPARATORS = 200_000
_UNKNOWN_FIELD = re.compile(r"Object contains unknown field `(.*)`", re.DOTALL)
_ONLY_MESSAGES = "this server takes only messages of text and images, and calls no tools"
_REASONS = {
    **dict.fromkeys(("tools", "tool_choice", "tool_calls", "tool_call_id"), NO_TOOLS),
    **dict.fromkeys(("functions", "function_call", "arguments", "call_id"), NO_TOOLS),
    **dict.fromkeys(("previous_response_id", "conversation", "background"), NOTHING_STORED),
    **dict.fromkeys(("file", "file_data", "filename", "input_audio"), _ONLY_MESSAGES),
}
_Body = TypeVar("_Body", bound=Struct)


class Strict(Struct, frozen=True, forbid_unknown_fields=True):
    """An object inside a request. Its `repr` shows no content."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


def parse_body(
    data: bytes | bytearray, honoured: type[_Body], ignored: Collection[str], neutral: Neutral
) -> _Body:
    """Parse a JSON body into `honoured`, the struct whose fields are the supported parameters."""
    _check_value_count(data)
    try:
        given = msgspec.json.decode(data, type=dict[str, msgspec.Raw])
        if len(given) > _MAX_PARAMETERS:
            raise ApiError(f"The body must have at most {_MAX_PARAMETERS} parameters.")
        for name, raw in given.items():
            if name not in honoured.__struct_fields__ and name not in ignored:
                is_small = len(raw) <= _MAX_NEUTRAL_BYTES
                check_neutral(name, msgspec.json.decode(raw) if is_small else raw, neutral)
        return msgspec.json.decode(data, type=honoured)
    except msgspec.ValidationError as error:
        raise _describe(error) from None
    except (ValueError, RecursionError):
        raise ApiError("The body must be valid JSON, in UTF-8.") from None


def check_neutral(name: str, value: object, neutral: Neutral) -> None:
    """Refuse an unsupported parameter, unless its value changes nothing."""
    allowed = neutral.get(name, ())
    if value is None or value in allowed:
        return
    if allowed and name not in _REASONS:
        raise unsupported(name, f"only {msgspec.json.encode(allowed[0]).decode()} is allowed")
    raise _refuse(name)


def _check_value_count(data: bytes | bytearray) -> None:
    """Limit the number of JSON values: once parsed, small ones take tens of times their size."""
    count = 0
    for separator in b",[{":
        at = -1
        while (at := data.find(separator, at + 1)) >= 0:  # Far quicker on base64 than `count`.
            count += 1
            if count > _MAX_SEPARATORS:
                raise ApiError(
                    f"The body must have at most {_MAX_SEPARATORS:,} commas and opening brackets."
                )


def _refuse(path: str) -> ApiError:
    name = path.rpartition(".")[2]
    return unsupported(path, _REASONS.get(name, "this server has no such parameter"))


def _describe(error: msgspec.ValidationError) -> ApiError:
    """Convert msgspec's error, leaving out any invalid value that it quotes."""
    problem, found, path = str(error).rpartition(" - at `$.")
    if not found:
        return ApiError(f"The body is not valid. {error}.")
    path = path.removesuffix("`")
    if unknown := _UNKNOWN_FIELD.fullmatch(problem):
        return _refuse(f"{path}.{unknown[1]}")
    if problem.startswith("Invalid enum value"):
        if path.endswith("].type"):
            return unsupported(path, _ONLY_MESSAGES)
        problem = "It is not one of the values allowed"
    return ApiError(f"{path} is not valid. {problem}.", path)
