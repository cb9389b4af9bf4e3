"""Messages and answer formats, which are almost the same in Chat Completions and Responses."""

import re
from typing import Annotated, Any, Literal

import pybase64
from msgspec import Meta, Raw

import thermogate as tg
from thermogate_serve.errors import ApiError, unsupported
from thermogate_serve.parameters import NO_TOOLS, NOTHING_STORED, Strict

_DATA_URL = re.compile(r"data:[^,]{0,128};base64,", re.IGNORECASE)
_TO_STANDARD_BASE64 = str.maketrans("-_", "+/", " \t\r\n=")
_NULL = Raw(b"null")
_Detail = Literal["low", "high", "auto", "original"]


class _ImageUrl(Strict, frozen=True):
    url: str
    detail: _Detail | None = None


class _Part(Strict, frozen=True):
    type: Literal["text", "input_text", "output_text", "image_url", "input_image"]
    text: str | None = None
    image_url: _ImageUrl | str | None = None
    detail: _Detail | None = None
    file_id: str | None = None
    # The rest can't change the answer.
    annotations: Raw = _NULL
    logprobs: Raw = _NULL
    parsed: Raw = _NULL
    cache_control: Raw = _NULL
    prompt_cache_breakpoint: Raw = _NULL


class WireMessage(Strict, frozen=True):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | Annotated[list[_Part], Meta(max_length=1024)] | None = None
    type: Literal["message"] = "message"
    tool_calls: list[Raw] | None = None
    function_call: dict[str, Raw] | None = None
    # The rest can't change the answer. Clients send most of them when they repeat an earlier reply.
    name: Raw = _NULL
    id: Raw = _NULL
    status: Raw = _NULL
    phase: Raw = _NULL
    refusal: Raw = _NULL
    annotations: Raw = _NULL
    audio: Raw = _NULL
    parsed: Raw = _NULL
    reasoning_content: Raw = _NULL


class NamedSchema(Strict, frozen=True):
    schema: dict[str, Any] | None = None
    name: str | None = None
    description: str | None = None
    strict: bool | None = None
    """Ignored, because a schema is always enforced."""


class AnswerFormat(NamedSchema, frozen=True, kw_only=True, omit_defaults=True):
    """Chat Completions puts a schema under `json_schema`, and Responses beside `type`."""

    type: Literal["text", "json_object", "json_schema"]
    json_schema: NamedSchema | None = None


def read_schema(given: AnswerFormat | None, param: str) -> dict[str, Any] | None:
    if given is None or given.type == "text":
        return None
    schema = (given.json_schema or given).schema
    if schema is None and given.type == "json_schema":
        raise ApiError(f"{param} must have a schema, as its type is json_schema.", param)
    return {"type": "object"} if schema is None else schema


def read_messages(given: list[WireMessage], param: str) -> list[tg.Message]:
    messages = [_read_message(each, f"{param}[{index}]") for index, each in enumerate(given)]
    parts = [part for message in messages for part in message.parts]
    if all(isinstance(part, str) and not part.strip() for part in parts):
        raise ApiError(f"{param} must have some text, or an image.", param)
    return messages


def _read_message(given: WireMessage, path: str) -> tg.Message:
    calls_tools = given.tool_calls or given.function_call
    if calls_tools or given.role == "tool" or given.role == "function":
        raise unsupported(path, NO_TOOLS)
    role = "system" if given.role == "developer" else given.role
    if not isinstance(given.content, list):
        return tg.Message(role, given.content or "")
    parts = enumerate(given.content)
    return tg.Message(role, [_read_part(part, f"{path}.content[{index}]") for index, part in parts])


def _read_part(part: _Part, path: str) -> str | tg.ChatImage:
    if part.file_id is not None:
        raise unsupported(f"{path}.file_id", NOTHING_STORED)
    is_text = part.type.endswith("text")
    if is_text and part.text is not None and part.image_url is None:
        return part.text
    if is_text or part.text is not None or part.image_url is None:
        raise ApiError(f"{path} must have either text or image_url, as its type says.", path)
    image = _ImageUrl(part.image_url) if isinstance(part.image_url, str) else part.image_url
    detail = image.detail or part.detail or "auto"
    data = _read_data_url(image.url, f"{path}.image_url")
    return tg.ChatImage(data, "high" if detail == "original" else detail)


def _read_data_url(url: str, path: str) -> bytes:
    if not (head := _DATA_URL.match(url)):
        message = f"{path} must be a base64 data URL. No URL is fetched, and no path is read."
        raise ApiError(message, path)
    try:
        return _decode_base64(url[head.end() :])
    except ValueError:
        raise ApiError(f"{path} is not valid base64.", path) from None


def _decode_base64(encoded: str) -> bytes:
    """Decode standard base64 directly, and line-wrapped, unpadded or URL-safe after cleaning it."""
    try:
        return pybase64.b64decode(encoded, validate=True)
    except ValueError:
        if not encoded.isascii():
            raise
    standard = encoded.translate(_TO_STANDARD_BASE64)
    return pybase64.b64decode(standard + "=" * (-len(standard) % 4), validate=True)
