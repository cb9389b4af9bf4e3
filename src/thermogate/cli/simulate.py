import contextlib
import math
from pathlib import Path

import click
import msgspec
from msgspec.structs import replace

from thermogate.boards import find_board
from thermogate.cli.common import (
    control_clock_option,
    json_option,
    max_temp_option,
    print_json,
    task_option,
)
from thermogate.cli.progress import Display
from thermogate.cli.tables import print_table
from thermogate.contracts.errors import ConfigurationError
from thermogate.contracts.events import Event
from thermogate.contracts.printing import printable
from thermogate.engine.evidence import EvidenceFile
from thermogate.jobs import CHAT
from thermogate.modes.mode import Mode
from thermogate.modes.selection import Selector
from thermogate.reports.simulation import Policy, Scenario, Score, simulate
from thermogate.task import Task, as_task

_MAX_CALLS = 200_000
_POLICY_NAMES = {
    Policy.PACED: "thermogate",
    Policy.UNGOVERNED: "An ungoverned loop",
    Policy.PAUSING_LIMIT: "The limit for pausing",
    Policy.CLOCK_LIMIT: "The limit with a lower clock",
}


@click.command("simulate")
@click.option("--device", default="pi5-bare", show_default=True, help="The board to simulate.")
@click.option(
    "--devices",
    type=click.Path(path_type=Path),
    help="A TOML file of boards to use instead of the built-in ones.",
)
@click.option(
    "--latency-ms",
    type=click.FloatRange(10, 600_000),
    help="A call's duration on that board. The default is the mode's latency on this host.",
)
@click.option("--mode", help="Use this mode's qualified latency. The default is the best mode.")
@click.option("--minutes", type=click.FloatRange(0.1, 1440), default=60, show_default=True)
@click.option("--seed", type=int, default=0, help="Random seed for sensor noise and call jitter.")
@click.option(
    "--evidence",
    type=click.Path(path_type=Path),
    help="Write a log, for thermogate report to chart.",
)
@max_temp_option
@control_clock_option
@task_option
@json_option
def command(
    device: str,
    devices: Path | None,
    latency_ms: float | None,
    mode: str | None,
    minutes: float,
    seed: int,
    evidence: Path | None,
    max_temp_c: float | None,
    control_clock: bool,
    task_file: str | None,
    as_json: bool,
) -> None:
    """Simulate a task on a board that always has input waiting."""
    task = as_task(task_file, max_temp_c=max_temp_c, control_clock=control_clock)
    board = find_board(device, devices)
    if latency_ms and mode:
        raise click.UsageError("give --latency-ms or --mode, not both")
    with Display() as display, contextlib.ExitStack() as stack:
        if latency_ms is None:
            measured = _qualified_mode(task, mode, display)
            latency_ms = max(measured.record.typical_ms, 10)
            task = replace(task, modes=(measured.entry,))
            display(Event(f"Using a typical call of {measured.name}, as qualified on this host."))
        calls = minutes * 60_000 / latency_ms
        if math.isnan(calls) or calls > _MAX_CALLS:
            raise click.UsageError(
                f"a simulation can make at most {_MAX_CALLS:,} calls; lower --minutes"
            )
        budget = task.budget.settle(latency_ms)
        scenario = Scenario(board, latency_ms / 1000, task, seconds=minutes * 60, seed=seed)
        display(Event("Simulating", passing=True))
        sink = stack.enter_context(EvidenceFile(evidence, display, replace=True))
        scores = {Policy.PACED: simulate(scenario, Policy.PACED, sink if evidence else None)}
        scores |= {each: simulate(scenario, each) for each in Policy if each not in scores}

    if as_json:
        facts = {"simulated": True, "device": device, "latency_ms": latency_ms, "minutes": minutes}
        for policy, score in scores.items():
            print_json({"policy": policy} | facts | msgspec.structs.asdict(score))
        return
    click.echo(
        f"Simulated: {minutes:g} minutes on {printable(device)}, with calls of "
        f"{latency_ms / 1000:.3g} s under a budget of {budget.max_latency_ms / 1000:.3g} s.\n"
    )
    headings = "Policy", ">Results", ">Throttled", ">Peak", ">Longest wait", "Withheld"
    print_table(headings, (_row(policy, score) for policy, score in scores.items()))


def _qualified_mode(task: Task, name: str | None, display: Display) -> Mode:
    for mode in Selector(task, display).recorded(CHAT):
        if name in (None, mode.name):
            return mode
    raise ConfigurationError(
        f"no {'such ' if name else ''}mode is qualified on this host. Give --latency-ms, or run: "
        + task.command("qualify")
    )


def _row(policy: Policy, score: Score) -> tuple[str, ...]:
    return (
        _POLICY_NAMES[policy],
        f"{score.on_time:,}",
        f"{score.throttled_share:.1%}",
        f"{score.peak_c:.1f} C",
        f"{score.longest_wait_s:,.0f} s",
        ", ".join(f"{count:,} {reason}" for reason, count in score.lost.items()),
    )
