"""A provider that passes each request to a server. A subclass speaks that server's API."""

import itertools
import time
from abc import ABC, abstractmethod
from http import HTTPStatus
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

import thermogate as tg
from thermogate.builtin.relay.client import StatusError
from thermogate.builtin.relay.images import JPEG, with_new_files

GREETING = tg.ChatRequest([tg.Message("user", "Hello.")], max_output_tokens=1)
"""What any working server answers."""
_BLACK = tg.ImageInput(b"P6\n64 64\n255\n" + bytes(3 * 64 * 64), "image/x-portable-pixmap", 64, 64)
IMAGE_GREETING = tg.ChatRequest([tg.Message("user", [tg.ChatImage(_BLACK), "What is this?"])], 1)
_TOO_LONG = r"exceed_context|context.(size|length|window)|maximum context|prompt is too long"
_UNPARSABLE_ANSWER = "Failed to parse input"  # From llama-server, as when it isn't valid UTF-8.
# A server's template or grammar may refuse these, and servers report that as their own error.
_RISKY = {tg.ChatFeature.SCHEMA, tg.ChatFeature.SYSTEM, tg.ChatFeature.TURNS, tg.ChatFeature.IMAGES}


class Completion(Struct, frozen=True, kw_only=True):
    """A server's answer. What it didn't say is `None`."""

    text: str
    reached_cap: bool
    output_tokens: int | None = None
    input_tokens: int | None = None
    cached_tokens: int = 0
    writing_ms: float | None = None
    """How long it took after the first token."""
    logprobs: tuple[float, ...] = ()


class RelayProvider(ABC):
    def __init__(self, offer: tg.ProviderOffer) -> None:
        self.metadata = offer.metadata()
        self._offer = offer
        self._rehearsals = itertools.count(1)

    @abstractmethod
    def complete(self, request: tg.ChatRequest, *, rehearsal: bool = False) -> Completion:
        """Ask the server. In a rehearsal it writes up to the cap, if it can be made to."""

    def count_tokens(self, text: str) -> int:
        return self._offer.count_tokens(text)

    def measure(self, request: tg.ChatRequest) -> tg.RequestSize:
        tiles = sum(
            self._offer.count_tiles(image.width, image.height, image.detail)
            for image in request.images
        )
        tokens = self.count_tokens("\n".join(request.texts))
        return tg.RequestSize(tiles=tiles, input_tokens=tokens)

    def infer(self, request: Any) -> tg.VLMResult:
        return self._answer(request, tg.ChatRequest.of(request), rehearsal=False)

    def rehearse(self, request: Any) -> tg.VLMResult:
        """Number each sample, or the server would reuse its cache and be measured as too fast."""
        chat = tg.ChatRequest.of(request)
        first, *later = chat.messages
        numbered = tg.Message(first.role, [f"{next(self._rehearsals)}. ", *first.parts])
        return self._answer(request, replace(chat, messages=[numbered, *later]), rehearsal=True)

    def _answer(self, request: Any, chat: tg.ChatRequest, *, rehearsal: bool) -> tg.VLMResult:
        started = time.perf_counter()
        try:
            completion = self._complete_with_readable_images(chat, rehearsal)
        except StatusError as error:
            self._refuse_if_request_is_at_fault(error, chat)
            raise
        duration_ms = (time.perf_counter() - started) * 1000
        text = completion.text
        if chat.logprobs and text and not completion.logprobs:
            raise tg.RequestRefusedError("its server doesn't give the probabilities of tokens")
        tokens = completion.output_tokens
        if tokens is None:
            tokens = len(text.split())
        tokens = min(tokens, chat.max_output_tokens)  # Some finish a character past the cap.
        writing_ms = completion.writing_ms
        return tg.VLMResult(
            request.digest,
            tg.RuntimeMetadata(self.metadata, duration_ms, tokens, completion.input_tokens),
            text if isinstance(request, tg.ChatRequest) else request.prompt.fit(text),
            finish_reason="length" if completion.reached_cap else "stop",
            cached_tokens=completion.cached_tokens,
            reading_ms=None if writing_ms is None else max(0, duration_ms - writing_ms),
            logprobs=completion.logprobs if chat.logprobs else (),
        )

    def _complete_with_readable_images(self, chat: tg.ChatRequest, rehearsal: bool) -> Completion:
        """A server's decoder may reject a JPEG file that thermogate's has read."""
        try:
            return self.complete(chat, rehearsal=rehearsal)
        except StatusError:
            if not any(image.pixels.media_type == JPEG for image in chat.images):
                raise
        return self.complete(with_new_files(chat), rehearsal=rehearsal)

    def _refuse_if_request_is_at_fault(self, error: StatusError, request: tg.ChatRequest) -> None:
        """Raise a refusal, which leaves the mode in service, unless the server itself failed."""
        if error.mentions(_TOO_LONG):
            why = "the input is longer than the server's context; send less, or raise its context"
            raise tg.RequestRefusedError(why, tg.RefusalCode.CONTEXT)
        if error.mentions(_UNPARSABLE_ANSWER):
            raise tg.RequestRefusedError("the server could not parse the model's answer")
        if HTTPStatus.BAD_REQUEST <= error.status < HTTPStatus.INTERNAL_SERVER_ERROR:
            raise tg.RequestRefusedError(f"the request was refused: {error}")
        risky = sorted(request.features & _RISKY)
        if risky and self._still_answers():
            raise tg.RequestRefusedError(f"{error} to a request with {' and '.join(risky)}")

    def _still_answers(self) -> bool:
        try:
            self.complete(GREETING)
        except tg.PluginError:
            return False
        return True
