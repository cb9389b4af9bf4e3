import contextlib
import sys
from collections import Counter
from collections.abc import Generator, Sequence
from pathlib import Path

import click
import msgspec

from thermogate.cli.common import (
    ExitStatus,
    json_option,
    print_json,
    printable,
    task_option,
    unmonitored_option,
)
from thermogate.cli.progress import Display
from thermogate.contracts.errors import ConfigurationError, HeldError
from thermogate.contracts.reasons import GateReason
from thermogate.engine.events import Event
from thermogate.engine.inputs import find_inputs
from thermogate.engine.output import OutputFile
from thermogate.engine.result import Result
from thermogate.engine.runner import Engine
from thermogate.engine.task import Task, as_task


@click.command("run")
@click.argument("paths", nargs=-1, required=True, type=click.Path(exists=True, readable=False))
@click.option("--prompt", help="What to ask about each image. Without it, the task's prompt.")
@task_option
@click.option(
    "--output", type=click.Path(path_type=Path), help="Also write JSON Lines to this file."
)
@click.option("--resume", is_flag=True, help="Run only what --output has no released result for.")
@unmonitored_option
@json_option
def command(
    paths: tuple[str, ...],
    prompt: str | None,
    task_file: str | None,
    output: Path | None,
    resume: bool,
    allow_unmonitored_heat: bool,
    as_json: bool,
) -> None:
    """Put image files, and all files in folders, through the gate.

    Modes with no valid record are qualified first. Nothing is ever downloaded. Each answer is a
    draft for a person to review.
    """
    if resume and not output:
        raise click.UsageError("--resume needs --output FILE, the batch to continue")
    task = as_task(task_file)
    asked = task.prompt_for(prompt, "--prompt")
    inputs = find_inputs(paths, ignore=[str(own) for own in (output, task_file) if own])
    if not inputs:
        raise ConfigurationError("there are no files in the folders given")

    reasons: Counter[str] = Counter()
    stop: Result | None = None
    with contextlib.ExitStack() as stack:
        display = stack.enter_context(Display())
        file = stack.enter_context(OutputFile(output, asked, resume=resume)) if output else None
        if file:
            total, inputs = len(inputs), file.pending(inputs)
            if len(inputs) < total:
                display(Event(f"{total - len(inputs):,} of {total:,} are already in {output}."))
            if not inputs:
                return
        results = _results(task, inputs, prompt, allow_unmonitored_heat, display)
        for result in stack.enter_context(contextlib.closing(results)):
            reasons[result.reason] += 1
            if file:
                file.write(result)
            with display.paused():
                if as_json:
                    print_json(msgspec.structs.asdict(result))
                elif not stop:
                    _print_result(result)
            stop = result if result.stopped else None
            display.count(reasons.total(), len(inputs))

    click.echo(_summary(reasons), err=True)
    if stop:
        then = " Then add --resume to take up the rest." if output else ""
        click.echo(f"Stopped, as {printable(stop.detail or '')}.{then}", err=True)
    if reasons[GateReason.READY] < len(inputs):
        sys.exit(ExitStatus.HELD)


def _results(
    task: Task, inputs: Sequence[str], prompt: str | None, unmonitored: bool, display: Display
) -> Generator[Result, None, None]:
    try:
        engine = Engine(task, allow_unmonitored_heat=unmonitored, observer=display)
    except HeldError as hold:  # Each input still gets its line.
        for name in inputs:
            yield Result(input=name, reason=hold.reason, detail=str(hold), stopped=True)
        return
    with engine:
        display.count(0, len(inputs))
        yield from engine.run_batch(inputs, prompt)


def _print_result(result: Result) -> None:
    facts = [result.mode] if result.mode else []
    if result.latency_ms is not None:
        facts.append(f"{result.latency_ms / 1000:.1f} s")
    if result.synthetic:
        facts.append("synthetic")
    if result.truncated:
        facts.append("cut short by limits.max_output_tokens")
    if result.ready and result.detail:
        facts.append(result.detail)
    heading = click.style(printable(result.input or ""), bold=True)
    if facts:
        heading += click.style(f"  ({printable(', '.join(facts))})", dim=True)
    if result.text is not None:
        body = "\n  ".join(map(printable, result.text.split("\n")))
    else:
        cause = "" if result.stopped else f": {printable(result.detail or '')}"
        body = click.style(f"{result.reason}{cause}", fg="yellow")
    click.echo(f"{heading}\n  {body}")


def _summary(reasons: Counter[str]) -> str:
    others = [f"{count:,} {reason}" for reason, count in reasons.items() if reason != "ready"]
    released = f"{reasons[GateReason.READY]:,} of {reasons.total():,} released"
    return f"{released}; {', '.join(others)}." if others else f"{released}."
