"""Options and output helpers that several commands share."""

import importlib.util
import json
from collections.abc import Sequence
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from thermogate.contracts.errors import ConfigurationError
from thermogate.contracts.printing import printable

if TYPE_CHECKING:
    from thermogate.contracts.events import Event


class ExitStatus(IntEnum):
    FAILURE = 1
    USAGE = 2
    HELD = 3


task_option = click.option(
    "--task",
    "task_file",
    metavar="FILE",
    type=click.Path(),
    help="A TOML task file. The default is the built-in task.",
)
json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON object per line."
)
recover_option = click.option(
    "--recover/--no-recover",
    default=None,
    help="Requalify a disabled mode once readings are healthy. On by default for continuous work.",
)
evidence_option = click.option(
    "--evidence",
    type=click.Path(),
    help="Write a log with no user content, for thermogate report to chart.",
)
max_temp_option = click.option(
    "--max-temp",
    "max_temp_c",
    metavar="C",
    type=click.FloatRange(20, 150),
    help="Keep the device under this temperature, if that is below its own limit.",
)
control_clock_option = click.option(
    "--control-clock",
    is_flag=True,
    help="When hot, lower the CPU clock instead of pausing. This slows the whole host.",
)
unmonitored_option = click.option(
    "--allow-unmonitored-heat",
    is_flag=True,
    help="On a host with no temperature sensor, enforce only the memory and time limits.",
)


def print_json(fields: dict[str, Any]) -> None:
    """Print one JSON line. It is ASCII, so it can't carry control codes to a terminal."""
    click.echo(json.dumps(fields))


def print_line(fields: dict[str, Any], text: str, as_json: bool) -> None:
    click.echo(json.dumps(fields) if as_json else printable(text))


def print_event(event: "Event") -> None:
    """Print an event to stderr, unless it is only a progress update."""
    if not event.passing:
        click.echo(printable(event.message), err=True)


def require_new_output(output: Path | None) -> None:
    """Check `--output` before any work is done. An existing file is never overwritten."""
    if output and (output.exists() or not output.parent.is_dir()):
        raise ConfigurationError(f"--output must be a new file in a folder that exists ({output})")


def require_extra(feature: str, extra: str, *modules: str, plugins: Sequence[str] = ()) -> None:
    """Check that a feature's optional modules are installed, and say how to install them if not."""
    if not all(map(importlib.util.find_spec, modules)):
        raise ConfigurationError(
            f"{feature} needs {' and '.join(modules)}. From a thermogate checkout, run: "
            f'pip install ".[{extra}]"' + "".join(f" ./plugins/{name}" for name in plugins)
        )
