import json
import re
import sys
from collections.abc import Iterator
from typing import IO, Any

import click

from thermogate.cli.common import ExitStatus, json_option, print_event, print_json, task_option
from thermogate.contracts.errors import ConfigurationError, ContractError
from thermogate.contracts.printing import printable
from thermogate.engine.redactor import MAX_TEXT_CHARS, Redactor
from thermogate.engine.result import INVALID_INPUT
from thermogate.privacy.spans import redact

_MAX_LINE_CHARS = 8 * MAX_TEXT_CHARS


@click.command("redact")
@click.argument("file", default="-", type=click.File(encoding="utf-8-sig"))
@click.option("--jsonl", is_flag=True, help="Read objects with text, or chunks, a line each.")
@click.option(
    "--chunk-words",
    type=click.IntRange(1),
    metavar="N",
    help="Feed the text through the withholding buffer N words at a time.",
)
@task_option
@json_option
def command(
    file: IO[str], jsonl: bool, chunk_words: int | None, task_file: str | None, as_json: bool
) -> None:
    """Screen a text file, or standard input. It needs no sensor.

    Screening misses some identifiers. It is not de-identification.
    """
    redactor = Redactor(task_file, observer=print_event)
    try:
        if jsonl:
            if sum(not _redact_record(redactor, *each, chunk_words) for each in _lines(file)):
                sys.exit(ExitStatus.HELD)
            return
        text = file.read(MAX_TEXT_CHARS + 1)
    except UnicodeDecodeError:
        raise ConfigurationError(f"{file.name} is not UTF-8 text; save it as UTF-8") from None
    if "\0" in text:  # UTF-16 with no mark reads like this, and no rule would match it.
        raise ConfigurationError(f"{file.name} is not UTF-8 text; save it as UTF-8")
    fields = _screen(redactor, [text], chunk_words, streamed=False)
    if as_json:
        print_json(fields)
    elif sys.stdout.isatty():
        click.echo("\n".join(map(printable, fields["text"].expandtabs().splitlines())))
    else:
        sys.stdout.write(fields["text"])


def _lines(file: IO[str]) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(iter(lambda: file.readline(_MAX_LINE_CHARS), ""), start=1):
        if len(line) == _MAX_LINE_CHARS:
            raise ConfigurationError(f"line {number} is over {_MAX_LINE_CHARS:,} characters")
        if line.strip():
            yield number, line


def _redact_record(redactor: Redactor, number: int, line: str, chunk_words: int | None) -> bool:
    """No other field is copied out, since none is screened."""
    try:
        record = json.loads(line)
        chunks = [record["text"]] if "text" in record else record["chunks"]
        if not isinstance(chunks, list) or not all(isinstance(each, str) for each in chunks):
            raise TypeError
        print_json(_screen(redactor, chunks, chunk_words, streamed="text" not in record))
        return True
    except ContractError as error:
        why = str(error)
    except (ValueError, TypeError, KeyError, RecursionError):
        why = "it must be a JSON object with text, or with a list of chunks"
    print_json({"text": None, "spans": None, "reason": INVALID_INPUT, "detail": why})
    click.echo(f"line {number}: {why}", err=True)
    return False


def _screen(
    redactor: Redactor, chunks: list[str], chunk_words: int | None, streamed: bool
) -> dict[str, Any]:
    text = "".join(chunks)
    if chunk_words and not streamed:
        words = re.findall(r"\S+\s*|\s+", text)
        chunks = ["".join(words[at : at + chunk_words]) for at in range(0, len(words), chunk_words)]
    spans = redactor.find_in_stream(chunks) if streamed or chunk_words else redactor.find(text)
    return {"text": redact(text, spans), "spans": spans}
