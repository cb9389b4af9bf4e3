import sys
from datetime import timedelta
from pathlib import Path

import click

from thermogate.cli.common import (
    ExitStatus,
    json_option,
    print_line,
    require_extra,
    require_new_output,
    task_option,
)
from thermogate.cli.progress import Display
from thermogate.contracts.errors import RefusedError
from thermogate.task import as_task

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_NEW_FILE = click.Path(dir_okay=False, path_type=Path)


@click.group("records")
def command() -> None:
    """Qualify one reference device, and import its records on identical devices."""
    require_extra("records", "fleet", "cryptography")


@command.command()
@click.argument("name", default="fleet")
@json_option
def keygen(name: str, as_json: bool) -> None:
    """Create a key pair: NAME.key signs records, and devices trust NAME.pub."""
    from thermogate.modes.signing import make_keys

    stem = name.removesuffix(".key")
    key = make_keys(Path(f"{stem}.key"), Path(f"{stem}.pub"))
    text = f"Wrote {stem}.key and {stem}.pub, the key {key}. Give devices only {stem}.pub."
    print_line({"key": key}, text, as_json)


@command.command()
@click.option("--key", required=True, type=_FILE, help="The fleet's private key.")
@click.option("-o", "--output", required=True, type=_NEW_FILE, help="The new file to write.")
@click.option("--valid-days", default=180, show_default=True, type=click.IntRange(1, 3650))
@task_option
@json_option
def export(key: Path, output: Path, valid_days: int, task_file: str | None, as_json: bool) -> None:
    """Write this device's records for the task to a signed file."""
    from thermogate.modes import fleet, signing
    from thermogate.storage import replacing

    require_new_output(output)
    with Display() as display:
        signed = fleet.collect(as_task(task_file), display, timedelta(days=valid_days))
    data = signing.sign(signed, key)
    with replacing(output, shared=True) as file:
        file.write(data)
    for entry in signed.entries:
        fields = {"mode": entry.record.mode, "expires_at": signed.expires_at.isoformat()}
        print_line(
            fields, f"{entry.record.mode}: valid until {signed.expires_at:%Y-%m-%d}", as_json
        )


@command.command()
@click.argument("public_key", type=_FILE)
@click.option("--remove", is_flag=True, help="Stop trusting the key. Its records become stale.")
@json_option
def trust(public_key: Path, remove: bool, as_json: bool) -> None:
    """Let this device accept records signed with a key."""
    from thermogate.modes import signing

    key = signing.distrust(public_key) if remove else signing.trust(public_key)
    text = f"This device {'no longer trusts' if remove else 'trusts'} the key {key}."
    print_line({"key": key, "trusted": not remove}, text, as_json)


@command.command("import")
@click.argument("file", type=_FILE)
@task_option
@json_option
def import_(file: Path, task_file: str | None, as_json: bool) -> None:
    """Import the records that match this device's hardware, runtimes, models and task."""
    from thermogate.modes.fleet import take_in

    outcomes: list[tuple[str | None, str | None]]
    try:
        with Display() as display:
            outcomes = list(take_in(as_task(task_file), file, display))
    except RefusedError as refusal:
        outcomes = [(None, str(refusal))]
    for mode, why in outcomes:
        text = f"{mode or file}: " + (f"refused, as {why}" if why else "accepted")
        print_line({"mode": mode, "accepted": why is None, "why": why}, text, as_json)
    if any(why for _, why in outcomes):
        sys.exit(ExitStatus.HELD)
