"""A model that Ollama has loaded, as a provider."""

import contextlib
import os
import threading
import time
from typing import Annotated, Any

from msgspec import Meta, Struct

import thermogate as tg
from thermogate.builtin.ollama.api import Details, Listing, OllamaModel
from thermogate.builtin.ollama.runners import find_runners
from thermogate.builtin.relay.client import StatusError
from thermogate.builtin.relay.images import to_base64
from thermogate.builtin.relay.provider import GREETING, IMAGE_GREETING, Completion, RelayProvider

# Ollama keeps the model on a lease, so that it frees it even if thermogate is killed outright.
_LEASE_S = 120
_RENEW_EVERY_S = 45
_LEAST_EDGE = 32  # Ollama's Qwen models crash on an image that is narrower than one patch.
_Count = Annotated[int, Meta(ge=0)]


class _Message(Struct):
    content: str


class _Token(Struct):
    logprob: float


class _Response(Struct):
    message: _Message
    done_reason: str = ""
    done: bool = True
    prompt_eval_count: _Count | None = None
    eval_count: _Count | None = None
    eval_duration: _Count | None = None
    """In nanoseconds."""
    logprobs: list[_Token] | None = None


class OllamaProvider(RelayProvider):
    def __init__(
        self,
        offer: tg.ProviderOffer,
        model: OllamaModel,
        listing: Listing,
        details: Details,
        parameters: dict[str, Any],
    ) -> None:
        super().__init__(offer)
        self.warning: str | None = None
        self._model = model
        self._digest = listing.digest
        self._details = details
        self._parameters = parameters
        self._in_call = threading.Lock()

    def warm_up(self) -> None:
        try:
            self.complete(IMAGE_GREETING if self._details.takes_images else GREETING)
        except StatusError as error:  # No content has reached Ollama yet.
            raise tg.PluginError(error.with_text()) from None
        if not find_runners(self._details):
            self.warning = (
                f"Ollama's process for {self._model.name} can't be seen from here, so its memory "
                "is taken from Ollama's own estimate, which can be under half of the truth."
            )
        threading.Thread(target=self._renew_lease, daemon=True).start()

    def memory_elsewhere(self) -> tuple[int, int]:
        """The resident and peak bytes that the model takes in Ollama's processes."""
        sizes = [tg.resident_and_peak(pid) for pid in find_runners(self._details)]
        resident_bytes = sum(resident for resident, _ in sizes)
        if resident_bytes:
            return resident_bytes, sum(peak for _, peak in sizes)
        loaded = self._model.find_loaded()
        estimate = max(0, loaded.size - loaded.size_vram) if loaded else 0
        return estimate, estimate

    def complete(self, request: tg.ChatRequest, *, rehearsal: bool = False) -> Completion:
        body = self._encode(request, rehearsal)
        with self._in_call:
            self._check_unchanged()
            response = self._model.client.post("/api/chat", body, _Response)
        writing_ns = response.eval_duration
        return Completion(
            text=response.message.content,
            reached_cap=response.done_reason == "length" or not response.done,
            output_tokens=response.eval_count,
            input_tokens=response.prompt_eval_count,
            writing_ms=None if writing_ns is None else writing_ns / 1e6,
            logprobs=tuple(token.logprob for token in response.logprobs or ()),
        )

    def _check_unchanged(self) -> None:
        """At any time, another client may point the name at other weights, or at a cloud."""
        if self._model.find().digest != self._digest:
            raise tg.PluginError("Ollama now has other weights under the model's name")

    def _encode(self, request: tg.ChatRequest, rehearsal: bool) -> dict[str, Any]:
        sampling = request.sampling
        parameters = {
            **self._parameters,
            "num_predict": request.max_output_tokens,
            "temperature": sampling.temperature,
            "top_p": sampling.top_p,
            "frequency_penalty": sampling.frequency_penalty,
            "presence_penalty": sampling.presence_penalty,
        }
        if sampling.seed is not None:
            parameters["seed"] = sampling.seed % 2**31  # To Ollama, -1 is random.
        if request.stop:  # These replace the model's own, which end its turn, so add those.
            parameters["stop"] = [*request.stop, *self._details.stop_strings]
        body = {
            "model": self._model.name,
            "messages": [_encode_message(each, rehearsal) for each in request.messages],
            "options": parameters,
            "logprobs": request.logprobs,
            "keep_alive": _LEASE_S,
            "stream": False,
            "think": False,
            "truncate": False,
            "shift": False,
        }
        if request.schema is not None:
            body["format"] = request.schema
        elif rehearsal:  # Ollama can't be told not to stop, but it can be given too much to write.
            body["format"] = {
                "type": "array",
                "items": {"type": "integer"},
                "minItems": request.max_output_tokens,
            }
        return body

    def _renew_lease(self) -> None:
        """If the model has gone, exit: the engine then loads it again, when there is room."""
        with contextlib.suppress(tg.PluginError):
            while True:
                time.sleep(_RENEW_EVERY_S)
                with self._in_call:
                    self._check_unchanged()
                    if not self._model.find_loaded():
                        break
                    self._model.keep_loaded(_LEASE_S, self._parameters)
        with self._in_call:
            os._exit(1)


def _encode_message(message: tg.Message, rehearsal: bool) -> dict[str, Any]:
    """Ollama puts a message's images before its text."""
    texts = [part for part in message.parts if isinstance(part, str)]
    encoded: dict[str, Any] = {"role": message.role, "content": "\n".join(texts)}
    if images := [part.pixels for part in message.parts if not isinstance(part, str)]:
        encoded["images"] = [to_base64(i, least_edge=_LEAST_EDGE, grain=rehearsal) for i in images]
    return encoded
