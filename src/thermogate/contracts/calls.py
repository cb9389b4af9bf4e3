"""What every kind of request, result and provider has in common."""

from typing import Any, Protocol

from msgspec import Struct

from thermogate.contracts.checks import check_digest, check_type
from thermogate.contracts.runtime import LocalProviderMetadata, RuntimeMetadata, is_local_adapter


class Private(Struct, frozen=True):
    """The base of records that hold user content. Its `repr` shows no fields."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"

    __rich_repr__ = None  # type: ignore[assignment]


class Request(Protocol):
    @property
    def digest(self) -> str: ...

    def accepts(self, result: object) -> bool:
        """Whether this is the right kind of result, and within this request's bounds."""


class Provider(Protocol):
    """A loaded model. It is trusted code, not sandboxed."""

    @property
    def metadata(self) -> LocalProviderMetadata: ...

    def infer(self, request: Any) -> Any: ...


def answers(result: Any, request: Request, adapter_digest: str) -> bool:
    """Whether this is the given adapter's answer to this request."""
    return (
        request.accepts(result)
        and result.request_digest == request.digest
        and is_local_adapter(result.runtime.provider, adapter_digest)
    )


def infer_as(provider: Provider, request: Request, adapter_digest: str) -> Any:
    """Call a provider. Returns `None` unless it has this digest both before and after the call."""
    if not is_local_adapter(before := provider.metadata, adapter_digest):
        return None
    result = provider.infer(request)
    after = provider.metadata
    return result if after is before or is_local_adapter(after, adapter_digest) else None


def check_answer(request_digest: object, runtime: object) -> None:
    check_digest("request_digest", request_digest)
    check_type("runtime", runtime, RuntimeMetadata)
