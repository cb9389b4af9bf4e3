"""One model of a running Ollama, through Ollama's own API.

Its OpenAI API won't do: that cuts a long prompt without saying so, and can't unload a model.
"""

import re
from typing import Annotated, Any

from msgspec import Meta, Struct

import thermogate as tg
from thermogate.builtin.relay.client import Client, UnreachableError

_Count = Annotated[int, Meta(ge=0)]
_CLOUD_NAME = re.compile(r"[:-]cloud$", re.IGNORECASE)


class Listing(Struct):
    """A model that Ollama has, or has loaded."""

    name: str
    digest: str = ""
    size: _Count = 0
    size_vram: _Count = 0
    remote_host: str = ""
    remote_model: str = ""


class Details(Struct):
    capabilities: list[str] | None = None
    modelfile: str = ""
    remote_host: str = ""
    remote_model: str = ""

    @property
    def takes_images(self) -> bool:
        return "vision" in (self.capabilities or ())

    @property
    def stop_strings(self) -> list[str]:
        return re.findall(r'(?m)^PARAMETER stop "?(.+?)"?$', self.modelfile)


class _Listings(Struct):
    models: list[Listing] | None


class _Version(Struct):
    version: str


class OllamaModel:
    """Its errors are `PluginError`s."""

    def __init__(self, name: str, address: tuple[str, int], timeout_s: float | None) -> None:
        self.name = name
        self.client = Client(address, f"Ollama at {address[0]}:{address[1]}", timeout_s)

    def find(self) -> Listing:
        """Raises unless Ollama has the model, and would run it on this host."""
        if _CLOUD_NAME.search(self.name):  # Even to describe it, Ollama would ask its cloud.
            raise self._cloud_error()
        try:
            listing = self._find_in("/api/tags")
        except UnreachableError as error:
            raise tg.PluginError(f"{error}; start it with: ollama serve") from None
        if listing is None:
            name = tg.printable(self.name)
            raise tg.PluginError(f"Ollama doesn't have {name}; get it with: ollama pull {name}")
        if listing.remote_host or listing.remote_model:
            raise self._cloud_error()
        return listing

    def describe(self) -> Details:
        self.find()  # So that Ollama is never asked about a model in a cloud.
        details = self.client.post("/api/show", {"model": self.name}, Details)
        if details.remote_host or details.remote_model:
            raise self._cloud_error()
        return details

    def find_loaded(self) -> Listing | None:
        return self._find_in("/api/ps")

    def keep_loaded(self, seconds: float, parameters: dict[str, Any]) -> None:
        """Load it if need be, for this long from now. 0 unloads it, once no request is using it."""
        body = {"model": self.name, "keep_alive": seconds, "options": parameters, "stream": False}
        self.client.post("/api/generate", body, dict)

    def ollama_version(self) -> str:
        return self.client.get("/api/version", _Version).version

    def _find_in(self, path: str) -> Listing | None:
        names = self.name.lower(), f"{self.name.lower()}:latest"
        listings = self.client.get(path, _Listings).models or []
        return next((each for each in listings if each.name.lower() in names), None)

    def _cloud_error(self) -> tg.PluginError:
        name = tg.printable(self.name)
        return tg.PluginError(f"Ollama would send requests for {name} to a cloud")
