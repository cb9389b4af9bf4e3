"""What `run` prints and writes for each result, and its summary."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import click
import msgspec
from msgspec.structs import replace

from thermogate.cli.common import print_json
from thermogate.cli.progress import Display
from thermogate.contracts.events import Event
from thermogate.contracts.printing import printable
from thermogate.contracts.reasons import GateReason
from thermogate.engine.result import Result
from thermogate.media.folders import Stamp

if TYPE_CHECKING:
    from thermogate.reports.output import OutputFile


class Report:
    """Writes each result as it comes, and a summary at the end."""

    def __init__(
        self, file: "OutputFile | None", display: Display, as_json: bool, how_to_resume: str | None
    ) -> None:
        self._file = file
        self._display = display
        self._as_json = as_json
        self._how_to_resume = how_to_resume
        self._reasons: Counter[str] = Counter()
        self.stop: Result | None = None
        """The first result after which nothing more ran."""

    @property
    def all_released(self) -> bool:
        return self._reasons[GateReason.READY] == self._reasons.total()

    def add(self, result: Result, stamp: Stamp | None = None) -> None:
        if self._file:
            self._file.write(result, stamp)
        self._reasons[result.reason] += 1
        with self._display.paused():
            if self._as_json:
                print_json(msgspec.structs.asdict(result))
            elif not self.stop:
                click.echo(_format_result(result))
        if result.stopped:
            self.stop = self.stop or result
        if result.page is not None or result.time_ms is not None:
            self.count()  # One file may take hours.

    def count(self, done: int | None = None, total: int | None = None) -> None:
        """Show how many inputs are done, or else how many results."""
        self._display.count(self._reasons.total() if done is None else done, total)

    def add_undone(self, names: Sequence[str]) -> None:
        """Report files that the watch never ran. They are printed first, in case writing fails."""
        if not names:
            return
        self.say(f"Left undone ({len(names):,}), which a new watch will leave alone:")
        for name in names:
            self.say(f"  {name}")
        closed = Result(reason=GateReason.CLOSED, detail="the watch was ended", stopped=True)
        self.stop = self.stop or closed
        hold = replace(self.stop, page=None, time_ms=None, mode=None, latency_ms=None)
        for name in names:
            self.add(replace(hold, input=name))

    def say(self, message: str) -> None:
        self._display(Event(message))

    def summarize(self) -> None:
        if self._reasons:
            self.say(_summary(self._reasons))
        if self.stop:
            can_resume = self._file and self._how_to_resume
            then = f" Then {self._how_to_resume} to take up the rest." if can_resume else ""
            self.say(f"Stopped, as {self.stop.detail}.{then}")


def _format_result(result: Result) -> str:
    heading = click.style(printable(_title(result)), bold=True)
    if facts := _facts(result):
        heading += click.style(f"  ({printable(', '.join(facts))})", dim=True)
    if result.fields is not None:
        lines = _field_lines(result.fields)
    elif result.text is not None:
        lines = [printable(line) for line in result.text.split("\n")]
    else:
        cause = "" if result.stopped else f": {printable(result.detail or '')}"
        lines = [click.style(f"{result.reason}{cause}", fg="yellow")]
    return "\n  ".join([heading, *lines])


def _title(result: Result) -> str:
    name = "prompt" if result.input is None else result.input
    if result.page is not None:
        return f"{name}, page {result.page}"
    if result.time_ms is not None:
        minutes, ms = divmod(result.time_ms, 60_000)
        fraction = f".{ms % 1000:03}".rstrip("0.")
        return f"{name} at {minutes // 60}:{minutes % 60:02}:{ms // 1000:02}{fraction}"
    return name


def _facts(result: Result) -> list[str]:
    facts = [result.mode] if result.mode else []
    if result.latency_ms is not None:
        facts.append(f"{result.latency_ms / 1000:.1f} s")
    if result.paused_ms and result.paused_ms >= 100:
        facts.append(f"{result.paused_ms / 1000:.1f} s of it to keep cool")
    if result.tiles and result.tiles > 1:
        facts.append(f"{result.tiles:,} tiles")
    if result.screened:
        facts.append("screened")
    if result.synthetic:
        facts.append("synthetic")
    if result.truncated and result.ready:
        facts.append("cut short by the cap on tokens or bytes")
    if result.ready and result.detail:
        facts.append(result.detail)
    return facts


def _field_lines(fields: Mapping[str, str | None]) -> list[str]:
    """A line for each field, with the values aligned."""
    width = max(len(printable(name)) for name in fields) + 1
    lines = []
    for name, value in fields.items():
        shown = click.style("(not found)", dim=True) if value is None else printable(value)
        lines.append(f"{printable(name) + ':':<{width}}  {shown}")
    return lines


def _summary(reasons: Counter[str]) -> str:
    others = [f"{count:,} {reason}" for reason, count in reasons.items() if reason != "ready"]
    released = f"{reasons[GateReason.READY]:,} of {reasons.total():,} released"
    return f"{released}; {', '.join(others)}." if others else f"{released}."
