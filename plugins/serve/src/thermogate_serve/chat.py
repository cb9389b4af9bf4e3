"""`/v1/chat/completions`: reading a request, and writing its answer."""

import time
import uuid
from typing import Any

from msgspec import Struct
from starlette.responses import Response

import thermogate as tg
from thermogate_serve import generation
from thermogate_serve.messages import AnswerFormat, WireMessage, read_messages, read_schema
from thermogate_serve.parameters import Neutral, parse_body
from thermogate_serve.wire import as_events, as_json

_IGNORED = generation.IGNORED | {"prediction"}
_NEUTRAL: Neutral = {
    **generation.NEUTRAL,
    "n": (1,),
    "logprobs": (False,),
    "logit_bias": ({},),
    "functions": ([],),
    "function_call": ("none", "auto"),
    "modalities": (["text"],),
    "reasoning_effort": ("none", "minimal"),
    "verbosity": ("medium",),
}


class _StreamOptions(Struct, frozen=True):
    """Any other stream option is ignored, as it can't change the answer."""

    include_usage: bool | None = False


class _Body(generation.Body, frozen=True, kw_only=True):
    messages: list[WireMessage]
    max_tokens: generation.TokenCap | None = None
    max_completion_tokens: generation.TokenCap | None = None
    stop: str | list[str] | None = None
    response_format: AnswerFormat | None = None
    stream_options: _StreamOptions | None = None


class ChatCompletion:
    """A parsed request. The constructor raises `ApiError` or `ContractError` for a bad one."""

    def __init__(self, data: bytes | bytearray, task: tg.Task) -> None:
        body = parse_body(data, _Body, _IGNORED, _NEUTRAL)
        stops = [body.stop] if isinstance(body.stop, str) else body.stop or []
        self.model = body.model
        self.request = tg.ChatRequest(
            read_messages(body.messages, "messages"),
            generation.lowest_cap(task, body.max_tokens, body.max_completion_tokens),
            body.sampling,
            [stop for stop in stops if stop],
            read_schema(body.response_format, "response_format"),
        )
        self._stream = body.stream
        self._include_usage = body.stream_options and body.stream_options.include_usage

    def respond(self, result: tg.Result) -> Response:
        modes = [result.mode or ""]
        message = {"role": "assistant", "content": result.text}
        head = {
            "id": f"chatcmpl-{uuid.uuid4().hex}",
            "object": "chat.completion.chunk" if self._stream else "chat.completion",
            "created": int(time.time()),
            "model": result.mode,
            "thermogate": generation.describe(result),
        }
        if not self._stream:
            choice = {"index": 0, "message": message, "finish_reason": result.finish_reason}
            return as_json(head | {"choices": [choice], "usage": _usage(result)}, modes)
        chunks: list[dict[str, Any]] = [
            {"choices": [{"index": 0, "delta": message, "finish_reason": None}]},
            {"choices": [{"index": 0, "delta": {}, "finish_reason": result.finish_reason}]},
        ]
        if self._include_usage:
            chunks.append({"choices": [], "usage": _usage(result)})
        return as_events((head | chunk for chunk in chunks), modes)


def _usage(result: tg.Result) -> dict[str, Any] | None:
    if result.input_tokens is None or result.output_tokens is None:
        return None
    return {
        "prompt_tokens": result.input_tokens,
        "prompt_tokens_details": {"cached_tokens": result.cached_tokens or 0},
        "completion_tokens": result.output_tokens,
        "total_tokens": result.input_tokens + result.output_tokens,
    }
