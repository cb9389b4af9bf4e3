import contextlib
import io
import json
import os
import re
import sys
from collections.abc import Iterator
from typing import IO, Any

import click

from thermogate.cli.common import ExitStatus, json_option, print_event, print_json, task_option
from thermogate.contracts.errors import ConfigurationError, ContractError
from thermogate.contracts.printing import printable
from thermogate.engine.redactor import MAX_TEXT_CHARS, Progress, Redactor
from thermogate.engine.result import INVALID_INPUT
from thermogate.privacy.spans import redact

_MAX_LINE_CHARS = 8 * MAX_TEXT_CHARS
_MIN_CHARS_FOR_PROGRESS_BAR = 10_000


@click.command("redact")
@click.argument("file", default="-", type=click.File("rb"))
@click.option(
    "--jsonl", is_flag=True, help='Read one JSON object per line, with "text" or "chunks".'
)
@click.option(
    "--chunk-words",
    type=click.IntRange(1),
    metavar="N",
    help="Feed the text through the withholding buffer N words at a time.",
)
@task_option
@json_option
def command(
    file: IO[bytes], jsonl: bool, chunk_words: int | None, task_file: str | None, as_json: bool
) -> None:
    """Redact identifiers in a text file, or in standard input. This needs no sensor.

    Screening misses some identifiers. It is not de-identification.
    """
    redactor = Redactor(task_file, observer=print_event)
    # Don't translate line endings, so that span offsets match the file.
    reader = io.TextIOWrapper(file, encoding="utf-8-sig", newline="")
    not_utf8 = f"{file.name} is not UTF-8 text; save it as UTF-8"
    try:
        if jsonl:
            _redact_records(redactor, reader, chunk_words)
            return
        text = reader.read(MAX_TEXT_CHARS + 1)
    except UnicodeDecodeError:
        raise ConfigurationError(not_utf8) from None
    if "\0" in text:  # Probably UTF-16 with no byte order mark. No rule would match it.
        raise ConfigurationError(not_utf8)
    with _progress_bar(len(text)) as on_progress:
        fields = _screen(redactor, text, chunk_words, on_progress)
    if as_json:
        print_json(fields)
    elif sys.stdout.isatty():
        click.echo("\n".join(map(printable, fields["text"].expandtabs().splitlines())))
    else:
        click.echo(fields["text"].encode(), nl=False)


@contextlib.contextmanager
def _progress_bar(total: int) -> Iterator[Progress]:
    is_hidden = total < _MIN_CHARS_FOR_PROGRESS_BAR or not sys.stderr.isatty()
    with click.progressbar(length=total, file=sys.stderr, hidden=is_hidden) as bar:
        yield lambda done: bar.update(done - bar.pos)
        bar.update(total - bar.pos)


def _redact_records(redactor: Redactor, file: IO[str], chunk_words: int | None) -> None:
    # A pipe has no size, and on a terminal the records themselves show the progress.
    is_shown = sys.stderr.isatty() and not sys.stdout.isatty()
    done = 0
    refused = 0
    with _progress_bar(os.fstat(file.fileno()).st_size if is_shown else 0) as on_progress:
        for number, line in _lines(file):
            if not _redact_record(redactor, number, line, chunk_words):
                refused += 1
            done += len(line)
            on_progress(done)
    if refused:
        sys.exit(ExitStatus.HELD)


def _lines(file: IO[str]) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(iter(lambda: file.readline(_MAX_LINE_CHARS), ""), start=1):
        if len(line) == _MAX_LINE_CHARS:
            raise ConfigurationError(f"line {number} is over {_MAX_LINE_CHARS:,} characters")
        if line.strip():
            yield number, line


def _redact_record(redactor: Redactor, number: int, line: str, chunk_words: int | None) -> bool:
    """Print one redacted record, or why it is invalid. Returns whether it was valid.

    The record's other fields are not screened, so they are not copied to the output.
    """
    try:
        record = json.loads(line)
        chunks = [record["text"]] if "text" in record else record["chunks"]
        if not isinstance(chunks, list) or not all(isinstance(each, str) for each in chunks):
            raise TypeError
        print_json(_screen(redactor, record.get("text", chunks), chunk_words, lambda done: None))
        return True
    except ContractError as error:
        why = str(error)
    except (ValueError, TypeError, KeyError, RecursionError):
        why = "it must be a JSON object with text, or with a list of chunks"
    print_json({"text": None, "spans": None, "reason": INVALID_INPUT, "detail": why})
    click.echo(f"line {number}: {why}", err=True)
    return False


def _screen(
    redactor: Redactor, source: str | list[str], chunk_words: int | None, on_progress: Progress
) -> dict[str, Any]:
    """Redact a whole text or the chunks of a stream, and return the output record."""
    if chunk_words and isinstance(source, str):
        words = re.findall(r"\S+\s*|\s+", source)
        source = ["".join(words[at : at + chunk_words]) for at in range(0, len(words), chunk_words)]
    if isinstance(source, str):
        text = source
        spans = redactor.find(text, on_progress=on_progress)
    else:
        text = "".join(source)
        spans = redactor.find_in_stream(source, on_progress=on_progress)
    return {"text": redact(text, spans), "spans": spans}
