"""`/v1/responses`, with nothing stored: reading a request, and writing its answer."""

import time
import uuid
from collections.abc import Iterator
from typing import Any

from starlette.responses import Response

import thermogate as tg
from thermogate_serve import generation
from thermogate_serve.errors import unsupported
from thermogate_serve.messages import AnswerFormat, WireMessage, read_messages, read_schema
from thermogate_serve.parameters import Neutral, Strict, parse_body
from thermogate_serve.wire import as_json, as_named_events

_IGNORED = generation.IGNORED | {"max_tool_calls", "stream_options", "truncation"}
_NEUTRAL: Neutral = {
    **generation.NEUTRAL,
    "background": (False,),
    "include": ([], ["reasoning.encrypted_content"]),
}
_Json = dict[str, Any]


class _Text(Strict, frozen=True):
    format: AnswerFormat | None = None
    verbosity: str | None = None


class _Reasoning(Strict, frozen=True):
    effort: str | None = None
    summary: str | None = None


class _Body(generation.Body, frozen=True, kw_only=True):
    input: str | list[WireMessage]
    instructions: str | None = None
    max_output_tokens: generation.TokenCap | None = None
    text: _Text | None = None
    reasoning: _Reasoning | None = None


class ModelResponse:
    """A parsed request. The constructor raises `ApiError` or `ContractError` for a bad one."""

    def __init__(self, data: bytes | bytearray, task: tg.Task) -> None:
        body = parse_body(data, _Body, _IGNORED, _NEUTRAL)
        text = body.text or _Text()
        if text.verbosity not in (None, "medium"):
            raise unsupported("text.verbosity", 'only "medium" is allowed')
        if body.reasoning and body.reasoning.effort not in (None, "none", "minimal"):
            raise unsupported("reasoning.effort", 'only "none" is allowed')
        given = [WireMessage("user", body.input)] if isinstance(body.input, str) else body.input
        messages = read_messages(given, "input")
        if body.instructions:
            messages.insert(0, tg.Message("system", body.instructions))
        self.model = body.model
        self.request = tg.ChatRequest(
            messages,
            generation.lowest_cap(task, body.max_output_tokens),
            body.sampling,
            schema=read_schema(text.format, "text.format"),
        )
        self._format = text.format or AnswerFormat(type="text")
        self._stream = body.stream

    def respond(self, result: tg.Result) -> Response:
        modes = [result.mode or ""]
        response = self._describe(result)
        if not self._stream:
            return as_json(response, modes)
        events = enumerate(_events(response))
        return as_named_events(({**each, "sequence_number": n} for n, each in events), modes)

    def _describe(self, result: tg.Result) -> _Json:
        is_cut = result.finish_reason == "length"
        status = "incomplete" if is_cut else "completed"
        part: _Json = {
            "type": "output_text",
            "text": result.text,
            "annotations": [],
            "logprobs": [],
        }
        message = {
            "id": f"msg_{uuid.uuid4().hex}",
            "type": "message",
            "role": "assistant",
            "status": status,
            "content": [part],
        }
        return {
            "id": f"resp_{uuid.uuid4().hex}",
            "object": "response",
            "created_at": int(time.time()),
            "model": result.mode,
            "status": status,
            "error": None,
            "incomplete_details": {"reason": "max_output_tokens"} if is_cut else None,
            "output": [] if result.text is None else [message],
            "usage": _usage(result),
            "max_output_tokens": self.request.max_output_tokens,
            "temperature": self.request.sampling.temperature,
            "top_p": self.request.sampling.top_p,
            "text": {"format": self._format},
            "tools": [],
            "tool_choice": "none",
            "parallel_tool_calls": False,
            "store": False,
            "thermogate": generation.describe(result),
        }


def _events(response: _Json) -> Iterator[_Json]:
    """The stream events from which a client reassembles the response."""
    unfinished: _Json = {
        "status": "in_progress",
        "output": [],
        "usage": None,
        "incomplete_details": None,
    }
    yield {"type": "response.created", "response": response | unfinished}
    yield {"type": "response.in_progress", "response": response | unfinished}
    for message in response["output"]:
        [part] = message["content"]
        empty = message | {"status": "in_progress", "content": []}
        at = {"item_id": message["id"], "output_index": 0, "content_index": 0}
        yield {"type": "response.output_item.added", "output_index": 0, "item": empty}
        yield {"type": "response.content_part.added", **at, "part": part | {"text": ""}}
        yield {"type": "response.output_text.delta", **at, "delta": part["text"], "logprobs": []}
        yield {"type": "response.output_text.done", **at, "text": part["text"], "logprobs": []}
        yield {"type": "response.content_part.done", **at, "part": part}
        yield {"type": "response.output_item.done", "output_index": 0, "item": message}
    yield {"type": f"response.{response['status']}", "response": response}


def _usage(result: tg.Result) -> _Json | None:
    if result.input_tokens is None or result.output_tokens is None:
        return None
    cached = {"cached_tokens": result.cached_tokens or 0, "cache_write_tokens": 0}
    return {
        "input_tokens": result.input_tokens,
        "input_tokens_details": cached,
        "output_tokens": result.output_tokens,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": result.input_tokens + result.output_tokens,
    }
