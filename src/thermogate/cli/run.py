"""`thermogate run`: images, documents and video through the gate."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Container, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from thermogate.cli.asking import Asking, asking_options
from thermogate.cli.common import (
    ExitStatus,
    control_clock_option,
    evidence_option,
    json_option,
    max_temp_option,
    recover_option,
    task_option,
    unmonitored_option,
)
from thermogate.cli.progress import Display
from thermogate.cli.run_report import Report
from thermogate.contracts.chat import ChatRequest
from thermogate.contracts.errors import ConfigurationError, HeldError
from thermogate.contracts.events import Event
from thermogate.contracts.fields import Fields
from thermogate.engine.batches import MAX_EVERY_S, MIN_EVERY_S, Batch, hold_parts, run_together
from thermogate.engine.engine import Engine
from thermogate.engine.result import Result
from thermogate.jobs import SCREEN
from thermogate.media.folders import STANDARD_INPUT, find_inputs
from thermogate.media.parts import Input, PartReader, Place, input_name
from thermogate.media.streams import StreamInput
from thermogate.task import Task, as_task

if TYPE_CHECKING:
    from thermogate.reports.output import OutputFile


@click.command("run")
@click.argument("paths", nargs=-1, type=click.Path(exists=True, readable=False, allow_dash=True))
@click.option(
    "--field",
    "field_names",
    metavar="NAME",
    multiple=True,
    help="Read this value from each image or page, or leave it null. Repeatable.",
)
@asking_options
@click.option(
    "--every",
    "every_s",
    metavar="SECONDS",
    type=float,
    default=1.0,
    help="The time between the frames that are taken from a video. The default is 1.",
)
@click.option(
    "--live/--no-live",
    default=None,
    help="Whether stale frames of piped video are dropped. By default, if it comes in real time.",
)
@task_option
@click.option(
    "--output",
    "-o",
    type=click.Path(path_type=Path),
    help="Also write the results to this file: CSV if it is named .csv, or else JSON Lines.",
)
@click.option("--resume", is_flag=True, help="Run only what --output has no released result for.")
@click.option("--mix-models", is_flag=True, help="Resume even though the models have changed.")
@click.option(
    "--watch",
    metavar="DIR",
    type=click.Path(exists=True, file_okay=False),
    help="Run files as they arrive in DIR, in order, until Ctrl-C.",
)
@recover_option
@evidence_option
@max_temp_option
@control_clock_option
@unmonitored_option
@json_option
def command(
    paths: tuple[str, ...],
    field_names: tuple[str, ...],
    asking: Asking,
    every_s: float,
    live: bool | None,
    task_file: str | None,
    output: Path | None,
    resume: bool,
    mix_models: bool,
    watch: str | None,
    recover: bool | None,
    evidence: str | None,
    max_temp_c: float | None,
    control_clock: bool,
    allow_unmonitored_heat: bool,
    as_json: bool,
) -> None:
    """Put images, PDFs and videos, and all files in folders, through the gate.

    Each page of a document gets a result, and so does a frame of a video --every so often. Give -
    to read standard input, or --prompt and no file to ask about no image.

    Modes with no valid record are qualified first. Nothing is ever downloaded. Each answer is a
    draft for a person to review.
    """
    fields = asking.fields(field_names) if field_names else None
    _check_inputs(paths, watch, asking, output, every_s, live)
    _check_output(paths, output, resume)
    own_files = [os.path.realpath(own) for own in (output, evidence, task_file) if own]
    if len(set(own_files)) < len(own_files):
        raise click.UsageError("--output, --evidence and --task must be different files")
    task = as_task(task_file, max_temp_c=max_temp_c, control_clock=control_clock)
    task, request = asking.apply(task)
    question = fields or request
    own_files += [os.path.realpath(file) for file in (asking.schema, asking.history) if file]
    reads_stdin = STANDARD_INPUT in paths
    files = [] if reads_stdin else find_inputs(paths, ignore=own_files)
    if paths and not reads_stdin and not files:
        raise ConfigurationError("there are no files in the folders given")

    with contextlib.ExitStack() as stack:
        display = stack.enter_context(Display())
        file = None
        if output:
            from thermogate.reports.output import OutputFile

            file = stack.enter_context(OutputFile(output, task, question, files, resume=resume))
            files = _find_pending(file, output, files, display)
        inputs: Sequence[Input] = files
        if reads_stdin:
            # Before the engine, since a camera doesn't wait for it. Unbuffered, so that a read in
            # progress holds no lock at exit.
            stream = getattr(sys.stdin.buffer, "raw", sys.stdin.buffer)
            inputs = [StreamInput(stream, STANDARD_INPUT, live)]

        def open_engine() -> Engine:
            engine = Engine(
                task,
                allow_unmonitored_heat=allow_unmonitored_heat,
                observer=display,
                recover=recover,
                endless=bool(watch),
                evidence=evidence,
            )
            stack.enter_context(engine)
            screener = _screener_digest(engine)
            if file and (
                note := file.use_models(engine.mode_digests, screener, may_mix=mix_models)
            ):
                display(Event(note))
            return engine

        how_to_resume = "run the folder as a batch, with --resume," if watch else "add --resume"
        report = Report(file, display, as_json, None if reads_stdin else how_to_resume)
        stack.callback(report.summarize)
        if watch:
            from thermogate.cli.run_watch import Watcher

            Watcher(watch, own_files, task, question, every_s, report).run(open_engine)
        elif not paths:
            report.add(open_engine().chat(request))
        elif asking.together:
            report.add(run_together(open_engine(), inputs, request, every_s))
        else:
            run_input = _start_batch(open_engine, task, question, every_s, stack)
            for number, source in enumerate(inputs, start=1):
                done = file.earlier.done(input_name(source) or "") if file else set()
                for result in run_input(source, done):
                    report.add(result)
                report.count(number, len(inputs))
    if not report.all_released:
        sys.exit(ExitStatus.HELD)


def _check_inputs(
    paths: Sequence[str],
    watch: str | None,
    asking: Asking,
    output: Path | None,
    every_s: float,
    live: bool | None,
) -> None:
    is_text_only = not paths and not watch and asking.prompt is not None
    if bool(paths) == bool(watch) and not is_text_only:
        raise click.UsageError("give either files and folders, or --watch DIR")
    if is_text_only and output:
        raise click.UsageError("--output needs files or folders to run")
    if asking.together and (watch or output):
        raise click.UsageError("--together gives one result, so it takes no --watch or --output")
    if not MIN_EVERY_S <= every_s <= MAX_EVERY_S:
        raise click.UsageError(f"--every must be from {MIN_EVERY_S} to {MAX_EVERY_S:,} seconds")
    if STANDARD_INPUT not in paths:
        if live is not None:
            raise click.UsageError("--live and --no-live are for video on standard input, -")
    elif len(paths) > 1:
        raise click.UsageError("give either - for standard input, or files and folders")
    elif sys.stdin is None or sys.stdin.isatty():
        raise click.UsageError("- reads standard input, and nothing is piped or redirected to it")


def _check_output(paths: Sequence[str], output: Path | None, resume: bool) -> None:
    if resume and not output:
        raise click.UsageError("--resume needs --output FILE, the batch to continue")
    if resume and STANDARD_INPUT in paths:
        raise click.UsageError(
            "--resume can't tell whether standard input is the same as before; give the file's name"
        )


def _find_pending(
    file: "OutputFile", output: Path, names: Sequence[str], display: Display
) -> list[str]:
    """The inputs that may have something left to run. Says how much is done already."""
    earlier = file.earlier
    pending = [name for name in names if not earlier.is_finished(name)]
    if finished := len(names) - len(pending):
        display(Event(f"{finished:,} of {len(names):,} are already in {output}."))
    if parts := sum(len(earlier.done(name)) for name in pending):
        display(Event(f"Pages and frames already in {output}: {parts:,}."))
    if earlier.changed_count:
        kept = "Edited ones get their lines replaced, and other files get new lines."
        display(Event(f"{earlier.changed_count:,} changed since, or are other files. {kept}"))
    return pending


def _screener_digest(engine: Engine) -> str | None:
    ladder = engine.ladders.get(SCREEN)
    return ladder.modes[0].adapter_digest if ladder else None


def _start_batch(
    open_engine: Callable[[], Engine],
    task: Task,
    question: ChatRequest | Fields,
    every_s: float,
    stack: contextlib.ExitStack,
) -> Callable[[Input, Container[Place]], Iterator[Result]]:
    """Returns a function that gives an input's results, except for the parts that are done.

    The engine is opened even if no input is left, so that a changed model is noticed.
    """
    try:
        return stack.enter_context(Batch(open_engine(), question, every_s)).run
    except HeldError as error:  # Each input still gets its rows.
        hold = Result(reason=error.reason, detail=str(error), stopped=True)
        reader = stack.enter_context(contextlib.closing(PartReader(task.limits, every_s)))
        return functools.partial(hold_parts, reader, hold=hold)
