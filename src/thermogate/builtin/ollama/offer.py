"""An `ollama` mode, as the engine sees it."""

import contextlib
import os
import time
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from msgspec import Struct

import thermogate as tg
from thermogate.builtin.ollama.address import parse_address
from thermogate.builtin.ollama.api import Details, Listing, OllamaModel
from thermogate.builtin.relay.offer import PREPROCESSING, RelayOffer

_ANSWER_TIMEOUT_S = 5
_UNLOAD_TIMEOUT_S = 10
_UNLOAD_POLL_S = 0.02


class Settings(Struct, frozen=True, forbid_unknown_fields=True):
    host: str | None = None
    """As `OLLAMA_HOST` is written, which is the default."""
    parameters: dict[str, Any] = {}
    """Ollama's own options, such as `num_ctx`."""


class OllamaOffer(RelayOffer):
    uses_loopback = True
    can_pause = False
    load_timeout_advice = "Ollama never finished loading the model, and its log may say why"

    def __init__(self, model: str, options: tg.Options) -> None:
        self.name = model
        self._options = options
        self._settings = options.read(Settings)
        host = self._settings.host
        address = parse_address(os.environ.get("OLLAMA_HOST", "") if host is None else host)
        if address is None:
            key = "options.host (taken from OLLAMA_HOST)" if host is None else "options.host"
            raise options.error(
                f"{key} must be on loopback, such as 127.0.0.1:11434: thermogate governs only "
                "this host, and sends nothing to another"
            )
        self._address = address
        self._model = OllamaModel(model, address, _ANSWER_TIMEOUT_S)

    @cached_property
    def runtime_version(self) -> str:  # type: ignore[override]
        with self._asking():
            return tg.printable(self._model.ollama_version())

    @cached_property
    def takes_images(self) -> bool:  # type: ignore[override]
        return self._details.takes_images

    def metadata(self) -> tg.LocalProviderMetadata:
        capabilities = self._details.capabilities
        if capabilities and "completion" not in capabilities:
            raise self._options.error(f"model must be a chat model, and {self.name} is not")
        preprocessing = tg.digest_of(PREPROCESSING, self._settings.parameters)
        model = tg.digest_of(self._listing.digest)
        return tg.LocalProviderMetadata("ollama", model, preprocessing)

    def weight_bytes(self) -> int:
        return self._listing.size

    def least_bytes(self) -> int:
        """If another client has it loaded, its memory is taken already."""
        with contextlib.suppress(tg.PluginError):
            if self._model.find_loaded():
                return 0
        return super().least_bytes()

    def load(self) -> tg.Provider:
        from thermogate.builtin.ollama.provider import OllamaProvider

        model = OllamaModel(self.name, self._address, timeout_s=None)
        return OllamaProvider(self, model, self._listing, self._details, self._settings.parameters)

    def unload(self) -> None:
        deadline = time.monotonic() + _UNLOAD_TIMEOUT_S
        with contextlib.suppress(tg.PluginError):  # A stopped Ollama holds nothing.
            self._model.find()
            self._model.keep_loaded(0, {})
            while self._model.find_loaded() and time.monotonic() < deadline:
                time.sleep(_UNLOAD_POLL_S)

    @cached_property
    def _listing(self) -> Listing:
        with self._asking():
            return self._model.find()

    @cached_property
    def _details(self) -> Details:
        with self._asking():
            return self._model.describe()

    @contextlib.contextmanager
    def _asking(self) -> Iterator[None]:
        """Report what goes wrong in asking Ollama as a fault in the task's entry."""
        try:
            yield
        except tg.PluginError as error:
            raise self._options.error(f"model can't be used, as {error}") from None
