import contextlib
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import click
import msgspec
from msgspec.structs import replace

from thermogate.cli.common import (
    ExitStatus,
    control_clock_option,
    evidence_option,
    json_option,
    max_temp_option,
    recover_option,
    require_extra,
    require_new_output,
    task_option,
    unmonitored_option,
)
from thermogate.cli.progress import Display
from thermogate.contracts.events import Event
from thermogate.contracts.printing import printable
from thermogate.contracts.reasons import GateReason
from thermogate.engine.passage import Passage
from thermogate.engine.transcriber import Transcriber
from thermogate.reports.subtitles import format_cue, format_words
from thermogate.task import as_task

_SUFFIXES = {".jsonl": "jsonl", ".srt": "srt", ".vtt": "vtt"}


@click.command("transcribe")
@click.argument(
    "files", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, allow_dash=True)
)
@click.option(
    "--format",
    "kind",
    type=click.Choice(["text", "jsonl", "srt", "vtt"]),
    help="The default is taken from the suffix of --output, or else is text.",
)
@click.option(
    "--output", "-o", type=click.Path(path_type=Path), help="Write to this new file, not stdout."
)
@click.option(
    "--screen/--no-screen",
    default=None,
    help="With --no-screen, nothing is redacted, and speech may be in any language.",
)
@click.option(
    "--language", help="A code, such as es. With --no-screen, the default is to detect it."
)
@click.option("--prompt", default="", help="Words that may be said, to help with their spelling.")
@click.option("--words", "with_words", is_flag=True, help="Include word timestamps (jsonl only).")
@click.option("--rate", default=16_000, show_default=True, help="Sample rate of raw input, in Hz.")
@click.option("--channels", default=1, show_default=True, help="Number of channels in raw input.")
@recover_option
@evidence_option
@max_temp_option
@control_clock_option
@task_option
@unmonitored_option
@json_option
def command(
    files: tuple[str, ...],
    kind: str | None,
    output: Path | None,
    screen: bool | None,
    language: str | None,
    prompt: str,
    with_words: bool,
    rate: int,
    channels: int,
    recover: bool | None,
    evidence: str | None,
    max_temp_c: float | None,
    control_clock: bool,
    task_file: str | None,
    allow_unmonitored_heat: bool,
    as_json: bool,
) -> None:
    """Transcribe audio files. Identifiers are redacted unless you give --no-screen.

    For a live microphone, give - and pipe in signed 16-bit little-endian samples. Screening misses
    some identifiers, so a transcript is still a draft for a person to review.
    """
    if as_json:
        kind = "jsonl"
    elif kind is None:
        suffix = output.suffix.lower() if output else ""
        kind = _SUFFIXES.get(suffix, "text")
    if kind in ("srt", "vtt") and len(files) > 1:
        raise click.UsageError("subtitles are for one file at a time")
    if with_words and kind != "jsonl":
        raise click.UsageError("--words needs --format jsonl")
    require_new_output(output)
    require_extra("transcribe", "speech", "av", "numpy", plugins=("whisper", "phi"))
    task = as_task(task_file)
    task = replace(
        task,
        screen_transcripts=task.screen_transcripts if screen is None else screen,
        language=language or task.language,
    )

    all_released = True
    with (
        Display() as display,
        Transcriber(
            task,
            allow_unmonitored_heat=allow_unmonitored_heat,
            observer=display,
            recover=recover,
            evidence=evidence,
            max_temp_c=max_temp_c,
            control_clock=control_clock,
        ) as transcriber,
        open(output, "x", encoding="utf-8") if output else contextlib.nullcontext() as file,
    ):

        def write(text: str) -> None:
            with display.paused():
                click.echo(text, file)

        if not task.screen_transcripts:
            display(Event("Transcripts are not screened."))
        if kind == "vtt":
            write("WEBVTT\n")
        for name in files:
            if kind == "text" and len(files) > 1:
                write(f"{printable(name)}:")
            passages = _passages(transcriber, name, prompt, rate, channels)
            for number, passage in enumerate(passages, start=1):
                write(_format(kind, name, number, passage, with_words))
                if passage.reason != GateReason.READY:
                    all_released = False
                    display(Event(f"{name}: {format_words(passage)} {passage.detail}."))
                if passage.stopped:
                    sys.exit(ExitStatus.HELD)
    if not all_released:
        sys.exit(ExitStatus.HELD)


def _passages(
    transcriber: Transcriber, name: str, prompt: str, rate: int, channels: int
) -> Iterator[Passage]:
    if name != "-":
        return transcriber.transcribe(name, prompt=prompt)
    # Use a separate file object: Python can't exit while a thread is blocked on `sys.stdin`.
    pcm = open(os.dup(sys.stdin.fileno()), "rb")  # noqa: SIM115
    return transcriber.transcribe_live(pcm, rate=rate, channels=channels, prompt=prompt)


def _format(kind: str, name: str, number: int, passage: Passage, with_words: bool) -> str:
    if kind in ("srt", "vtt"):
        return format_cue(passage, "srt" if kind == "srt" else "vtt", number)
    fields = {"input": name} | msgspec.to_builtins(passage)
    if not with_words:
        del fields["words"]
    return json.dumps(fields) if kind == "jsonl" else format_words(passage)
