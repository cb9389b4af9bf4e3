"""What the engine and its worker say to each other.

The engine sends pickles, so any job's request travels as it is, and its pixels are never copied.
The worker replies in msgpack, which the engine decodes as the job's own type and never executes.
"""

import pickle
import struct
from enum import Enum, auto

from msgspec import Struct

from thermogate.contracts.calls import Request
from thermogate.contracts.settings import Options
from thermogate.registry.hooks import Kind

REPLY_SIZE = struct.Struct("!I")
"""Goes before each reply."""
ALLOW_LOOPBACK = "--allow-loopback"
"""An argument of the worker, which confines itself before it reads any message."""


class ModeAddress(Struct, frozen=True):
    """How a fresh process finds the same offer again. It is the first message."""

    kind: Kind
    plugin: str
    model: str | None
    options: Options
    offer: str
    adapter_digest: str
    environment: dict[str, str] = {}
    """Variables that choose its GPU."""


class Verb(Enum):
    INFER = auto()
    REHEARSE = auto()
    MEASURE = auto()
    DROP_CACHE = auto()


Call = tuple[Verb, Request | None, str]
"""Every later message: what to do, to which request, and that request's digest."""


class _Parts(list[memoryview]):
    def write(self, data: bytes) -> None:
        self.append(memoryview(data))


def serialize(message: ModeAddress | Call) -> list[memoryview]:
    """The pieces to send. Pickle hands over large bytes as they are."""
    parts = _Parts()
    pickle.dump(message, parts, pickle.HIGHEST_PROTOCOL)
    return parts
