"""Progress and status messages from the engine. No event contains user content."""

import logging
from collections.abc import Callable
from typing import Literal

from msgspec import Struct

EventKind = Literal["note", "waiting", "qualifying", "left_out", "ladder", "step_down", "recovered"]


class Event(Struct, frozen=True):
    """A message for the user: a notice, or a progress update."""

    message: str
    passing: bool = False
    """True for progress, which the next event replaces."""
    kind: EventKind = "note"
    """What happened, as a code. Programs should test this, as a message's wording may change."""


Observer = Callable[[Event], None]


def log_event(event: Event) -> None:
    """The default observer: the `thermogate` logger."""
    level = logging.DEBUG if event.passing else logging.INFO
    logging.getLogger("thermogate").log(level, "%s", event.message)
