import math
from importlib.metadata import version
from pathlib import Path

import click
from msgspec.structs import asdict, replace

from thermogate.cli.common import (
    control_clock_option,
    json_option,
    max_temp_option,
    print_json,
    require_new_output,
    task_option,
)
from thermogate.cli.progress import Display
from thermogate.cli.tables import print_table
from thermogate.contracts.errors import ConfigurationError
from thermogate.contracts.events import Event
from thermogate.device.hardware import describe_hardware
from thermogate.device.sensors import open_sensors
from thermogate.engine.engine import Engine
from thermogate.reports.heat_test import Comparison, HeatTest, Run, read_hottest_chip
from thermogate.task import Task, as_task

_BOARD = "my-board"


@click.command("heat-test")
@click.option(
    "--minutes",
    type=click.FloatRange(0.01, 60),
    default=3,
    show_default=True,
    help="How long each of the two runs lasts.",
)
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also save the fitted board to this new file, for simulate --devices.",
)
@max_temp_option
@control_clock_option
@task_option
@json_option
def command(
    minutes: float,
    output: Path | None,
    max_temp_c: float | None,
    control_clock: bool,
    task_file: str | None,
    as_json: bool,
) -> None:
    """Run the task's image model in a plain loop and then governed, and compare the two.

    The plain loop lets the board throttle, but stops before its critical temperature. The report
    holds no user content, host name or path.
    """
    if math.isnan(minutes):
        raise click.UsageError("--minutes must be a number")
    require_new_output(output)
    task = replace(as_task(task_file, False, max_temp_c, control_clock), screen=False)
    _require_degrees(task)
    with Display() as display, Engine(task, observer=display) as engine:
        display(Event(f"With cool-downs, this takes up to about {6 * minutes:g} minutes."))
        comparison = HeatTest(engine, minutes * 60, display).run()

    if as_json:
        _print_json(comparison, task)
    else:
        _print_report(comparison, task)
    if output:
        output.write_text(_board_file(comparison), encoding="utf-8")


def _require_degrees(task: Task) -> None:
    with open_sensors(task) as sensors:
        sensors.observe()
        if read_hottest_chip(sensors) is None:
            raise ConfigurationError(
                "heat-test needs a temperature sensor that gives degrees, and this host has none. "
                f"To see the sensors, run: {task.command('status')}"
            )


def _print_json(comparison: Comparison, task: Task) -> None:
    facts = {
        "version": version("thermogate"),
        "hardware": describe_hardware(),
        "synthetic": comparison.synthetic,
        "max_temp_c": task.max_temp_c,
        "control_clock": task.control_clock,
        "ungoverned": asdict(comparison.ungoverned),
        "governed": asdict(comparison.governed),
        "latency_ms": comparison.latency_ms,
        "board": asdict(comparison.fit.board),
        "fit_error_c": comparison.fit.error_c,
        "throttling_fitted": comparison.throttling_fitted,
    }
    print_json(facts)


def _print_report(comparison: Comparison, task: Task) -> None:
    source = "Synthetic" if comparison.synthetic else "Measured"
    click.echo(f"{source} test of thermogate {version('thermogate')} on {describe_hardware()}.")
    ceiling = f", under a ceiling of {task.max_temp_c:g} C" if task.max_temp_c else ""
    method = "a lower clock" if task.control_clock else "pausing"
    click.echo(f"The limit is {comparison.fit.board.limit_c:g} C. Governed by {method}{ceiling}.\n")
    runs = {"Ungoverned": comparison.ungoverned, "Governed": comparison.governed}
    plain = _describe(comparison.ungoverned)
    governed = _describe(comparison.governed)
    rows = ((name, plain[name], governed[name]) for name in plain)
    print_table(("", *(f">{name}" for name in runs)), rows)
    for name, run in runs.items():
        if run.ended_early:
            click.echo(f"\nThe {name.lower()} run ended early, as {run.ended_early}.")
    click.echo(f"\n{_board_file(comparison)}", nl=False)


def _describe(run: Run) -> dict[str, str]:
    return {
        "Results": f"{run.results:,} in {run.seconds:,.0f} s",
        "Results a minute": f"{60 * run.results / run.seconds:,.1f}",
        "Withheld": ", ".join(f"{count:,} {why}" for why, count in run.withheld.items()) or "0",
        "At the start": f"{run.start_c:.1f} C",
        "Mean": f"{run.mean_c:.1f} C",
        "Peak": f"{run.peak_c:.1f} C",
        "Time throttled": f"{run.throttled_share:.0%}",
        "Time paused": f"{run.paused_share:.0%}",
    }


def _board_file(comparison: Comparison) -> str:
    """The fitted board as TOML, for `simulate --devices`."""
    assumed = ["full_throttle_c", "power_exponent", "min_speed"]
    if not comparison.throttling_fitted:
        assumed.append("throttled_speed")
    lines = [
        f"# Fitted within {comparison.fit.error_c:.1f} C. For an hour on this board, run:",
        f"# thermogate simulate --devices FILE --device {_BOARD} "
        f"--latency-ms {max(comparison.latency_ms, 20):.0f}",
        f"[{_BOARD}]",
    ]
    for key, value in asdict(comparison.fit.board).items():
        if key != "room_c_per_hour":
            lines.append(f"{key} = {value:g}" + ("  # assumed" if key in assumed else ""))
    return "\n".join(lines) + "\n"
