"""`thermogate serve`: the gate behind an OpenAI-compatible endpoint."""

import os
from pathlib import Path

import click
from msgspec.structs import replace

import thermogate as tg

KEY_VARIABLE = "THERMOGATE_API_KEY"
_SHORTEST_KEY = 8
_LONGEST_KEY = 1024


@click.command("serve")
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    help="The address to listen on. Any but a loopback address needs an API key.",
)
@click.option("--port", default=8000, show_default=True, type=click.IntRange(0, 65535))
@click.option(
    "--api-key-file",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help=f"A file with the key that clients must send. Or set {KEY_VARIABLE}.",
)
@click.option(
    "--screen/--no-screen",
    default=None,
    help="With --no-screen, transcripts are not redacted, and speech may be in any language.",
)
@tg.task_option
@tg.recover_option
@tg.max_temp_option
@tg.control_clock_option
@tg.evidence_option
@tg.unmonitored_option
def serve(
    host: str,
    port: int,
    api_key_file: Path | None,
    screen: bool | None,
    task_file: str | None,
    recover: bool | None,
    max_temp_c: float | None,
    control_clock: bool,
    evidence: str | None,
    allow_unmonitored_heat: bool,
) -> None:
    """Serve chat completions, responses and transcriptions to OpenAI clients.

    It listens at once, and each job answers once its modes are qualified. SIGUSR1 qualifies them
    all again and starts a new session. On SIGTERM or Ctrl-C, it finishes its requests and exits.
    """
    from thermogate_serve import server

    key = _read_key(api_key_file)
    task = tg.Task() if task_file is None else tg.Task.load(task_file)
    if screen is not None:
        task = replace(task, screen_transcripts=screen)
    with server.bind(host, port, has_key=key is not None) as listener:
        service = tg.Service(
            task,
            allow_unmonitored_heat=allow_unmonitored_heat,
            observer=server.log,
            recover=recover,
            max_temp_c=max_temp_c,
            control_clock=control_clock,
            evidence=evidence,
        )
        if not task.screen_transcripts:
            server.log(tg.Event("Transcripts are not screened."))
        server.run(service, listener, key)


def _read_key(file: Path | None) -> str | None:
    """Read the API key. It is never a command-line argument, which other users could see."""
    key = os.environ.pop(KEY_VARIABLE, None)  # So that no worker inherits it.
    if file:
        with open(file, encoding="utf-8-sig", errors="replace") as stream:
            key = stream.read(2 * _LONGEST_KEY)
    if key is None:
        return None
    key = key.strip()
    if not _SHORTEST_KEY <= len(key) <= _LONGEST_KEY or not (key.isascii() and key.isprintable()):
        raise tg.ConfigurationError(
            f"the API key must be one line of {_SHORTEST_KEY} to {_LONGEST_KEY} ASCII characters "
            f"({file or KEY_VARIABLE})"
        )
    return key


@tg.hookimpl
def thermogate_commands() -> list[click.Command]:
    return [serve]
