"""OpenAI's chat API, as far as a request needs it."""

from typing import Annotated, Any

from msgspec import Meta, Struct

import thermogate as tg
from thermogate.builtin.relay.images import to_base64
from thermogate.builtin.relay.provider import Completion

CHAT = "/v1/chat/completions"
_Count = Annotated[int, Meta(ge=0)]


def encode_request(model: str, request: tg.ChatRequest, *, rehearsal: bool) -> dict[str, Any]:
    """All sampling is stated, since each server has defaults of its own."""
    sampling = request.sampling
    body: dict[str, Any] = {
        "model": model,
        "messages": [_encode_message(each, rehearsal) for each in request.messages],
        "max_tokens": request.max_output_tokens,
        "stream": False,
        "temperature": sampling.temperature,
        "top_p": sampling.top_p,
        "frequency_penalty": sampling.frequency_penalty,
        "presence_penalty": sampling.presence_penalty,
    }
    if sampling.seed is not None:
        body["seed"] = sampling.seed % (2**32 - 1)  # To llama-server, -1 and 2**32 - 1 are random.
    if request.stop:
        body["stop"] = request.stop
    if request.schema is not None:
        named = {"name": "answer", "schema": request.schema}
        body["response_format"] = {"type": "json_schema", "json_schema": named}
    if request.logprobs:
        body["logprobs"] = True
        body["top_logprobs"] = 1
    return body


def _encode_message(message: tg.Message, rehearsal: bool) -> dict[str, Any]:
    texts = [part for part in message.parts if isinstance(part, str)]
    if len(texts) == len(message.parts):  # Not every server takes a list for text.
        return {"role": message.role, "content": "\n".join(texts)}
    return {"role": message.role, "content": [_encode_part(p, rehearsal) for p in message.parts]}


def _encode_part(part: str | tg.ChatImage, rehearsal: bool) -> dict[str, Any]:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    image = {"url": "data:image/jpeg;base64," + to_base64(part.pixels, grain=rehearsal)}
    if part.detail != "auto":
        image["detail"] = part.detail
    return {"type": "image_url", "image_url": image}


class _Message(Struct):
    content: str | None
    """Null where a reasoning model reached the cap before it began its answer."""


class _Token(Struct):
    logprob: float


class _Logprobs(Struct):
    content: list[_Token] | None = None


class _Choice(Struct):
    message: _Message
    finish_reason: str | None = None
    logprobs: _Logprobs | None = None


class _PromptDetails(Struct):
    cached_tokens: _Count | None = None


class _Usage(Struct):
    prompt_tokens: _Count | None = None
    completion_tokens: _Count | None = None
    prompt_tokens_details: _PromptDetails | None = None


class _Timings(Struct):
    """llama-server's own addition."""

    predicted_ms: float | None = None


class Response(Struct):
    choices: Annotated[list[_Choice], Meta(min_length=1)]
    usage: _Usage | None = None
    timings: _Timings | None = None

    def as_completion(self) -> Completion:
        choice = self.choices[0]
        usage = self.usage or _Usage()
        details = usage.prompt_tokens_details or _PromptDetails()
        tokens = (choice.logprobs or _Logprobs()).content or []
        return Completion(
            text=choice.message.content or "",
            reached_cap=choice.finish_reason == "length",
            output_tokens=usage.completion_tokens,
            input_tokens=usage.prompt_tokens,
            cached_tokens=details.cached_tokens or 0,
            writing_ms=(self.timings or _Timings()).predicted_ms,
            logprobs=tuple(token.logprob for token in tokens),
        )
