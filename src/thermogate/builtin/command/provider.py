"""A running `command` server, as a provider."""

import time
from http import HTTPStatus

from msgspec import Struct

import thermogate as tg
from thermogate.builtin.command.openai import CHAT, Response, encode_request
from thermogate.builtin.command.server import POLL_S, Server
from thermogate.builtin.relay.client import StatusError
from thermogate.builtin.relay.provider import GREETING, IMAGE_GREETING, Completion, RelayProvider

_NO_IMAGES = "image|vision|multimodal|mmproj"
_LONGEST_TEXT_TO_ESTIMATE = 100  # For so few characters, an exact count is not worth a request.


class _Tokens(Struct):
    tokens: list[int]


class CommandProvider(RelayProvider):
    def __init__(self, offer: tg.ProviderOffer, server: Server, images: bool | None) -> None:
        """`images` is the task's `options.images`."""
        super().__init__(offer)
        self.takes_images = images is not False
        self._must_take_images = images is True
        self._server = server
        self._takes_ignore_eos = True
        self._has_tokenizer = True

    def warm_up(self) -> None:
        """Wait until the server answers, and find out what it can do."""
        self._server.wait_until_listening()
        try:
            self._wait_until_loaded()
            self._takes_ignore_eos = self._try_ignore_eos()
            if self.takes_images:
                self.takes_images = self._try_image()
        except StatusError as error:  # No content has reached the server yet.
            raise tg.PluginError(error.with_text()) from None
        self._has_tokenizer = self._try_tokenizer()
        self._server.note_started()

    def complete(self, request: tg.ChatRequest, *, rehearsal: bool = False) -> Completion:
        body = encode_request(self._offer.name, request, rehearsal=rehearsal)
        if rehearsal and self._takes_ignore_eos:
            body["ignore_eos"] = True
        return self._server.post(CHAT, body, Response).as_completion()

    def count_tokens(self, text: str) -> int:
        if self._has_tokenizer and len(text) > _LONGEST_TEXT_TO_ESTIMATE:
            return self._tokenize(text)
        return super().count_tokens(text)

    def _tokenize(self, text: str) -> int:
        return len(self._server.post("/tokenize", {"content": text}, _Tokens).tokens)

    def _wait_until_loaded(self) -> None:
        while True:
            try:
                self.complete(GREETING)
                return
            except StatusError as error:
                if error.status != HTTPStatus.SERVICE_UNAVAILABLE:
                    raise
            time.sleep(POLL_S)

    def _try_ignore_eos(self) -> bool:
        """Whether a request may have `ignore_eos`, which makes llama-server write up to the cap."""
        try:
            self.complete(GREETING, rehearsal=True)
        except StatusError:
            return False
        return True

    def _try_image(self) -> bool:
        try:
            self.complete(IMAGE_GREETING)
        except StatusError as error:
            is_refusal = error.status < HTTPStatus.INTERNAL_SERVER_ERROR
            if self._must_take_images or not (is_refusal or error.mentions(_NO_IMAGES)):
                raise
            return False
        return True

    def _try_tokenizer(self) -> bool:
        """`/tokenize` is llama-server's own addition to the API."""
        try:
            self._tokenize("Hello.")
        except tg.PluginError:
            return False
        return True
