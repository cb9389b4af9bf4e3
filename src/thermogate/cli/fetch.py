import contextlib
import sys

import click

from thermogate.cli.common import ExitStatus, json_option, print_line, task_option
from thermogate.cli.progress import Display
from thermogate.contracts.errors import ConfigurationError, PluginError
from thermogate.contracts.events import Event
from thermogate.modes.family import Family
from thermogate.modes.mode import Mode
from thermogate.modes.selection import Selector
from thermogate.storage import forget_digests
from thermogate.task import as_task


@click.command("fetch")
@click.option("--tune", is_flag=True, help="Also prepare every variant that qualify --tune tries.")
@task_option
@json_option
def command(tune: bool, task_file: str | None, as_json: bool) -> None:
    """Download and prepare the task's models. Check those already here, and repair them."""
    task = as_task(task_file)
    failed = False
    forget_digests()
    with Display() as display:
        selector = Selector(task, display)
        modes = [
            mode
            for job in selector.jobs()
            for family in selector.families(job)
            for mode in (family.variants() if tune else _usable(family))
        ]
        if not modes:
            raise ConfigurationError(
                "no installed plugin has a model to fetch; see thermogate plugins"
            )
        for mode in modes:
            state, why = _fetch(mode, display)
            failed |= why is not None
            with display.paused():
                text = f"{mode.label}: {state}" + (f" ({why})" if why else "")
                print_line({"mode": mode.label, "state": state, "why": why}, text, as_json)
    if failed:
        sys.exit(ExitStatus.FAILURE)


def _usable(family: Family) -> list[Mode]:
    """A mode for each runtime, plus the variant that tuning chose, which may have its own files."""
    tuned = family.tuned()
    return [*family.runtimes, tuned] if tuned and tuned.tuned_options else family.runtimes


def _fetch(mode: Mode, display: Display) -> tuple[str, str | None]:
    """Returns the model's state and, if that is `failed`, the cause."""
    # Only a function's loader knows what it needs, so that is always run.
    was_here = mode.is_fetched() and not mode.offer.is_function
    if was_here:
        display(Event(f"Checking {mode.label}", passing=True))
        with contextlib.suppress(PluginError):
            mode.plugin.ask(mode.offer.metadata)  # It refuses damaged files.
            return "present", None
    display(Event(f"{'Repairing' if was_here else 'Fetching'} {mode.label}."))
    try:
        with display.paused():  # A downloader draws its own progress.
            mode.offer.fetch()
        if not mode.is_fetched():
            return "failed", "some of the model's files are still missing"
        mode.offer.metadata()
    except ConfigurationError:
        raise
    except PluginError as error:
        return "failed", str(error)
    except Exception as error:
        return "failed", f"{type(error).__name__}: {' '.join(str(error).split())}"
    return "repaired" if was_here else "fetched", None
