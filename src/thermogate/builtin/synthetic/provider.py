"""A provider with no model: it takes the time and memory that it is told to, and can misbehave."""

import itertools
import math
import os
import re
import time
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from thermogate import (
    ChatFeature,
    ChatImage,
    ChatRequest,
    LocalProviderMetadata,
    Modality,
    ModalityCapability,
    Options,
    Phrase,
    ProviderOffer,
    RequestRefusedError,
    RequestSize,
    RuntimeBackend,
    RuntimeMetadata,
    SpeechRequest,
    SpeechResult,
    VLMResult,
    Word,
    digest_of,
    hookimpl,
)
from thermogate.builtin.synthetic.instances import least_instance

_TILE_TOKENS = 64
_TOKEN = re.compile(r"\d|[^\s\d]+")
_Ms = Annotated[float, Meta(ge=0, le=3_600_000)]
_MiB = Annotated[int, Meta(ge=0, le=2**20)]


class _FirstSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """These are always in a mode's digest. The rest are only where they are set."""

    latency_ms: _Ms = 0
    load_ms: _Ms = 0
    resident_mib: _MiB = 0
    call_mib: _MiB = 0
    text: str | None = None
    speech: bool = False
    """Take audio in place of images, and hear `text` in every window that isn't silent."""
    language: str = "en"
    script: tuple[Literal["ok", "hang", "crash", "raise", "refuse"], ...] = ()
    """What a worker's first calls do; later ones are `ok`. Rehearsals are not counted."""


class Settings(_FirstSettings, frozen=True):
    tile_ms: _Ms = 0
    input_token_ms: _Ms = 0
    output_token_ms: _Ms = 0
    token_kib: _MiB = 0
    """Memory for each token of the input and of the cap."""
    context_tokens: Annotated[int, Meta(ge=1)] | None = None
    cache: bool = False
    """Keep what was read, so that a request that starts alike costs less."""
    plain: bool = False
    """Declare no `ChatFeature`."""
    echo: bool = False
    """Answer with the request, as JSON; or, for speech, hear the prompt first."""
    replies: dict[str, str] = {}
    """Answer with the first value whose key is in the request's text."""
    doubt: Annotated[float, Meta(ge=0, lt=1)] = 0
    """One minus the probability that it reports for each token."""
    adapts_detail: bool = False
    """Tile an `auto` image by its print, and not by its size."""


class SyntheticProvider:
    """A token is a word or a digit, and a tile is 64 tokens."""

    def __init__(self, metadata: LocalProviderMetadata, settings: Settings) -> None:
        self.metadata = metadata
        self.settings = settings
        self._script = iter(settings.script)
        self._weights = _touched(settings.resident_mib * 2**20)
        self._read: list[object] = []
        self._cache = b""
        self._is_rehearsing = False
        time.sleep(settings.load_ms / 1000)

    def infer(self, request: Any) -> object:
        match next(self._script, "ok"):
            case "hang":
                while True:
                    time.sleep(60)
            case "crash":
                os.abort()
            case "raise":  # Careless on purpose, as real runtimes are.
                raise RuntimeError(f"could not answer: {msgspec.to_builtins(request)}")
            case "refuse":
                raise RequestRefusedError("its script says to refuse this")
        self._is_rehearsing = False
        return self._work(request)

    def rehearse(self, request: Any) -> object:
        self._is_rehearsing = True
        self._read = []
        return self._work(request)

    def _work(self, request: Any) -> object:
        activations = _touched(self.settings.call_mib * 2**20)
        if self.settings.latency_ms:
            time.sleep(self.settings.latency_ms / 1000)
        answer = self.answer(request)
        del activations
        return answer

    def measure(self, request: ChatRequest) -> RequestSize:
        tokens = _tokenize(request)
        pairs = zip(tokens[:-1], self._read, strict=False)
        shared = [token for token, _ in itertools.takewhile(lambda two: two[0] == two[1], pairs)]
        cached = [token for token in shared if isinstance(token, ChatImage)]
        tiles = sum(map(self._tiles, request.images))
        cached_tiles = sum(map(self._tiles, cached))
        return RequestSize(
            tiles=tiles,
            input_tokens=len(tokens) - len(request.images) + _TILE_TOKENS * tiles,
            cached_images=len(cached),
            cached_tiles=cached_tiles,
            cached_tokens=len(shared) - len(cached) + _TILE_TOKENS * cached_tiles,
            context_tokens=self.settings.context_tokens,
        )

    def answer(self, request: Any) -> object:
        chat = ChatRequest.of(request)
        if self._is_rehearsing:
            return self._say(request, chat, ["word"] * chat.max_output_tokens)
        text = self._compose(chat)
        for stop in chat.stop:
            text = text.partition(stop)[0]
        return self._say(request, chat, text.split())

    def _compose(self, request: ChatRequest) -> str:
        if self.settings.echo:
            return msgspec.json.encode(_describe(request)).decode()
        asked = " ".join(request.texts)
        for key, reply in self.settings.replies.items():
            if key in asked:
                return reply
        if request.logprobs and "yes or no" in asked:  # So that every field is there.
            return "Yes"
        if self.settings.text:
            return self.settings.text
        if request.schema is not None:
            return msgspec.json.encode(least_instance(request.schema, request.schema)).decode()
        sizes = " and ".join(f"a {image.width}x{image.height}" for image in request.images)
        return f"A synthetic description of {sizes} image." if sizes else "A synthetic answer."

    def _say(self, request: Any, chat: ChatRequest, words: list[str]) -> VLMResult:
        settings, size, cap = self.settings, self.measure(chat), chat.max_output_tokens
        for image in chat.images[size.cached_images :]:
            _ = image.pixels
        said = words[:cap]
        self._cache = b""
        self._cache = _touched(settings.token_kib * 2**10 * (size.input_tokens + cap))
        size_ms = (
            settings.tile_ms * (size.tiles - size.cached_tiles)
            + settings.input_token_ms * (size.input_tokens - size.cached_tokens)
            + settings.output_token_ms * len(said)
        )
        if size_ms:
            time.sleep(size_ms / 1000)
        if settings.cache and not self._is_rehearsing:
            self._read = _tokenize(chat)
        else:
            self._cache = b""
        duration_ms = settings.latency_ms + size_ms
        text = " ".join(said)
        return VLMResult(
            request.digest,
            RuntimeMetadata(self.metadata, duration_ms, len(said), size.input_tokens),
            text if request is chat else request.prompt.fit(text),
            finish_reason="length" if len(words) >= cap else "stop",
            tiles=size.tiles,
            cached_tokens=size.cached_tokens,
            logprobs=(math.log(1 - settings.doubt),) * len(said) if chat.logprobs else (),
        )

    def _tiles(self, image: ChatImage) -> int:
        if image.detail == "low":
            return 1
        if image.detail == "auto" and self.settings.adapts_detail:
            return max(1, image.legible_edge // 512) ** 2
        return -(-image.width // 512) * -(-image.height // 512)


class CachingProvider(SyntheticProvider):
    def drop_cache(self) -> None:
        self._read = []
        self._cache = b""


def _tokenize(request: ChatRequest) -> list[object]:
    """An image is one item."""
    tokens: list[object] = []
    for message in request.without_pixels().messages:
        for part in message.parts:
            tokens += _TOKEN.findall(part) if isinstance(part, str) else [part]
    return tokens


def _describe(request: ChatRequest) -> dict[str, object]:
    def describe(part: str | ChatImage) -> object:
        if isinstance(part, str):
            return part
        return {"width": part.width, "height": part.height, "detail": part.detail}

    messages = [
        {"role": message.role, "content": list(map(describe, message.parts))}
        for message in request.messages
    ]
    return msgspec.structs.asdict(request) | {"messages": messages}


class SyntheticListener(SyntheticProvider):
    def answer(self, request: SpeechRequest) -> SpeechResult:
        text = self.settings.text or "Some synthetic speech."
        pieces = re.findall(r"\s*\S+", f"{request.prompt} {text}" if self.settings.echo else text)
        times = [request.duration_ms * n // max(len(pieces), 1) for n in range(len(pieces) + 1)]
        words = tuple(map(Word, times, times[1:], pieces))
        said = Phrase(
            0, request.duration_ms, "".join(pieces), words=words, avg_logprob=0, no_speech_prob=0
        )
        phrases = (said,) if request.pcm.strip(b"\0") else ()
        runtime = RuntimeMetadata(self.metadata, self.settings.latency_ms, len(phrases))
        return SpeechResult(request.digest, runtime, phrases, self.settings.language)


def _touched(size: int) -> bytes:
    """Not zeros, which the kernel would hand out without using any memory."""
    return b"\x01" * size


class SyntheticOffer(ProviderOffer):
    synthetic = True
    takes_text = True

    def __init__(self, name: str, rank: int, settings: Settings) -> None:
        self.name = name
        self.rank = rank
        if settings.speech:
            self.capabilities = (ModalityCapability(Modality.AUDIO),)
        self.takes_hint = not settings.plain
        self.adapts_detail = settings.adapts_detail
        self.settings = settings

    def metadata(self) -> LocalProviderMetadata:
        settings = {
            name: value
            for name, value in msgspec.structs.asdict(self.settings).items()
            if value or name in _FirstSettings.__struct_fields__
        }
        model = digest_of(self.name, settings)
        return LocalProviderMetadata(RuntimeBackend.SYNTHETIC, model, digest_of("none"))

    def load(self) -> SyntheticProvider:
        chat = CachingProvider if self.settings.cache else SyntheticProvider
        kind = SyntheticListener if self.settings.speech else chat
        return kind(self.metadata(), self.settings)

    def weight_bytes(self) -> int:
        return self.settings.resident_mib * 2**20


class SyntheticChatOffer(SyntheticOffer):
    takes = frozenset(ChatFeature)


@hookimpl
def thermogate_providers(model: str | None, options: Options) -> list[ProviderOffer]:
    names = [model] if model else ["synthetic-large", "synthetic-small"]
    settings = options.read(Settings)
    kind = SyntheticOffer if settings.plain or settings.speech else SyntheticChatOffer
    return [kind(name, rank, settings) for rank, name in enumerate(names)]
