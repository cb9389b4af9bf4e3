"""An answer as it is written: which tokens come next, and when it ends."""

import time
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Literal

from thermogate import (
    ChatRequest,
    LocalProviderMetadata,
    RequestRefusedError,
    RequestSize,
    RuntimeMetadata,
    TextRequest,
    VLMRequest,
    VLMResult,
)

from .sampling import Sampler, Scores, log_probability

if TYPE_CHECKING:
    from .schemas import JsonGuide

AnyRequest = ChatRequest | VLMRequest | TextRequest


class Answer:
    """A runtime gives it scores, and reads the tokens that it returns, until it is finished."""

    def __init__(
        self,
        request: ChatRequest,
        size: RequestSize,
        detokenize: Callable[[Sequence[int]], str],
        endings: Collection[int],
        guide: "JsonGuide | None",
    ) -> None:
        self._started = time.perf_counter()
        self._reading_ms = 0.0
        self._size = size
        self._detokenize = detokenize
        self._endings = endings
        self._guide = guide
        self._stops = request.stop
        self._sampler = Sampler(request.sampling)
        self._tokens: list[int] = []
        self._wants_logprobs = request.logprobs
        self._logprobs: list[float] = []
        self._finish_reason: Literal["stop", "length"] = "length"
        self.cap = _cap_within_context(request, size)
        self.is_finished = False

    def extend(self, scores: Scores) -> list[int]:
        """Choose the next token, and any that a schema forces after it. Returns those added."""
        penalised = self._sampler.penalise(scores, self._tokens)
        if self._guide:
            tokens = self._guide.advance(penalised, self._sampler.choose)
        else:
            tokens = [self._sampler.choose(penalised)]
        return self.add(tokens, scores)

    def add(self, tokens: list[int], scores: Scores) -> list[int]:
        """Add tokens, the first of which was chosen from `scores`. Returns those within the cap."""
        if not self._tokens:
            self._reading_ms = self._elapsed_ms()
        if self._wants_logprobs and tokens:
            # Tokens that a schema forces after the first are certain.
            self._logprobs += [log_probability(scores, tokens[0])] + [0.0] * (len(tokens) - 1)
        room = self.cap - len(self._tokens)
        self._tokens += tokens[:room]

        is_stopped = bool(self._stops) and self._find_stop(self._text()) is not None
        if self._guide:  # JSON is whole only if nothing has cut it.
            is_whole = self._guide.is_complete and len(tokens) <= room and not is_stopped
        else:
            is_whole = is_stopped or tokens[-1] in self._endings
        if is_whole:
            self._finish_reason = "stop"
        self.is_finished = is_whole or is_stopped or len(tokens) >= room
        return tokens[:room]

    def result(self, request: AnyRequest, metadata: LocalProviderMetadata) -> VLMResult:
        """`request` is the one that the provider was given, in whichever form."""
        text = self._text()
        text = text[: self._find_stop(text)].rstrip()
        kept = text if isinstance(request, ChatRequest) else request.prompt.fit(text)
        duration_ms = self._elapsed_ms()
        return VLMResult(
            request.digest,
            RuntimeMetadata(metadata, duration_ms, len(self._tokens), self._size.input_tokens),
            kept,
            finish_reason=self._finish_reason if kept == text else "length",
            tiles=self._size.tiles,
            cached_tokens=self._size.cached_tokens,
            reading_ms=self._reading_ms,
            logprobs=tuple(self._logprobs[: len(self._tokens)]),
        )

    def _elapsed_ms(self) -> float:
        return (time.perf_counter() - self._started) * 1000

    def _text(self) -> str:
        return self._detokenize(self._tokens).lstrip()

    def _find_stop(self, text: str) -> int | None:
        return min((text.index(stop) for stop in self._stops if stop in text), default=None)


def _cap_within_context(request: ChatRequest, size: RequestSize) -> int:
    if size.context_tokens is None:
        return request.max_output_tokens
    if size.input_tokens >= size.context_tokens:
        raise RequestRefusedError(
            f"the input is {size.input_tokens:,} tokens, which leaves no room for an answer in "
            f"the model's context of {size.context_tokens:,}"
        )
    return min(request.max_output_tokens, size.context_tokens - size.input_tokens)
