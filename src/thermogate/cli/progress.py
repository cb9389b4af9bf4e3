"""Messages and progress, on standard error."""

import contextlib
import re
import sys
import time
from collections.abc import Iterator
from typing import Self

import click

from thermogate.contracts.events import Event
from thermogate.contracts.printing import printable

_LOG_AGAIN_AFTER_S = 60


class Display:
    """An observer for the engine. It shows one live line on a terminal, or logs now and then."""

    def __init__(self) -> None:
        self._count = ""
        self._quiet_until: dict[str, float] = {}
        self._live = None
        if sys.stderr.isatty():
            from rich import progress
            from rich.console import Console
            from rich.table import Column

            self._live = progress.Progress(
                progress.SpinnerColumn(),
                progress.TimeElapsedColumn(),
                progress.TextColumn("{task.description}", markup=False, table_column=Column()),
                console=Console(stderr=True),
                transient=True,
                refresh_per_second=4,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._line = self._live.add_task("Starting", total=None)

    def __call__(self, event: Event) -> None:
        message = printable(event.message)
        if not event.passing:
            with self.paused():
                click.echo(message, err=True)
        elif self._live:
            self._live.update(self._line, description=self._count + message)
        else:
            # Waits and calls repeat themselves, with only their figures changing.
            gist = re.sub(r"\(.*\)[^:]*$", "", message)
            now = time.monotonic()
            if now >= self._quiet_until.get(gist, now):
                self._quiet_until[gist] = now + _LOG_AGAIN_AFTER_S
                click.echo(self._count + message, err=True)

    def count(self, done: int, total: int | None) -> None:
        """Show how far a batch has come."""
        self._count = f"{done:,} done. " if total is None else f"{done:,} of {total:,} done. "
        if self._live:
            self._live.update(self._line, description=self._count)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Take the live line away while something else is printed."""
        if self._live:
            self._live.stop()
        yield
        if self._live:
            self._live.start()

    def __enter__(self) -> Self:
        if self._live:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()
