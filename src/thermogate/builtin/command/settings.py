"""The options of a `command` mode."""

import sys
from typing import Annotated

from msgspec import Meta, Struct

SOCKET = "{socket}"
PORT = "{port}"


class Settings(Struct, frozen=True, forbid_unknown_fields=True):
    command: Annotated[tuple[str, ...], Meta(min_length=1)]
    env: dict[str, str] = {}
    images: bool | None = None
    """Whether the model takes images. `None` asks the server."""
    listen_timeout_s: Annotated[float, Meta(gt=0, le=86_400)] = 60

    def __post_init__(self) -> None:
        if not self.command[0].strip():
            raise ValueError("command must start with the program to run")
        if any("\0" in each for each in (*self.command, *self.env, *self.env.values())):
            raise ValueError("command and env must not hold a NUL character")
        if self.uses(SOCKET) == self.uses(PORT):
            raise ValueError(
                f"command must hold either {SOCKET} or {PORT}, to tell the server where to listen"
            )
        if self.uses(SOCKET) and sys.platform == "win32":
            raise ValueError(f"command must hold {PORT} on Windows, which has no Unix sockets")

    def uses(self, placeholder: str) -> bool:
        return any(placeholder in each for each in (*self.command, *self.env.values()))
