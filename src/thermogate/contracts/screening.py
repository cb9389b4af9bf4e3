"""The request and result of a screening call."""

from functools import cached_property
from typing import Protocol

from msgspec import Struct

from thermogate.contracts.calls import Private, check_answer
from thermogate.contracts.checks import (
    check_label,
    check_type,
    check_whole,
    freeze_items,
    utf8_size,
)
from thermogate.contracts.digests import digest_of
from thermogate.contracts.errors import ContractError
from thermogate.contracts.runtime import LocalProviderMetadata, RuntimeMetadata

MAX_SCREEN_BYTES = 16 * 2**20


class Span(Struct, frozen=True, order=True):
    """`text[start:end]` is an identifier."""

    start: int
    end: int
    kind: str = "identifier"

    def __post_init__(self) -> None:
        check_whole("start", self.start, 0, MAX_SCREEN_BYTES)
        check_whole("end", self.end, self.start + 1, MAX_SCREEN_BYTES)
        check_label("kind", self.kind)


class ScreenRequest(Private, frozen=True, dict=True, tag=True):
    text: str
    memory: tuple[str, ...] = ()
    """The `memory` of the last result in the same stream."""
    held_from: int | None = None
    """The text from here on is not released yet, and will be screened again with what follows."""

    def __post_init__(self) -> None:
        freeze_items(self, "memory", str)
        if utf8_size("text", self.text) > MAX_SCREEN_BYTES:
            raise ContractError("text must be at most 16 MiB")

    @cached_property
    def digest(self) -> str:
        return digest_of("screen", self.text, self.memory, self.held_from)

    def accepts(self, result: object) -> bool:
        return isinstance(result, ScreenResult) and all(
            span.end <= len(self.text) for span in result.spans
        )


class ScreenResult(Private, frozen=True, tag=True):
    request_digest: str
    runtime: RuntimeMetadata
    spans: tuple[Span, ...]
    unresolved: bool = False
    """The screener suspects an identifier but can't locate it, so nothing may be released."""
    memory: tuple[str, ...] = ()
    """State to pass back in the stream's next request, such as the names found so far."""

    def __post_init__(self) -> None:
        check_answer(self.request_digest, self.runtime)
        freeze_items(self, "spans", Span)
        freeze_items(self, "memory", str)
        check_type("unresolved", self.unresolved, bool)


class Screener(Protocol):
    @property
    def metadata(self) -> LocalProviderMetadata: ...

    def infer(self, request: ScreenRequest) -> ScreenResult: ...
