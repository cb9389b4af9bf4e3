import click
import msgspec

from thermogate.cli.common import json_option, print_json, task_option
from thermogate.cli.tables import print_table
from thermogate.device.inventory import take_inventory
from thermogate.task import as_task


@click.command("plugins")
@task_option
@json_option
def command(task_file: str | None, as_json: bool) -> None:
    """List what each installed plugin offers, its package, and whether it works on this host."""
    items = take_inventory(as_task(task_file))
    if as_json:
        for item in items:
            print_json(msgspec.structs.asdict(item))
        return
    print_table(
        ("Kind", "Plugin", "Offer", "Package", "State"),
        (
            (
                item.kind.removesuffix("s"),
                item.plugin,
                item.offer or "",
                item.owner,
                f"{item.state}: {item.why}" if item.why else item.state,
            )
            for item in items
        ),
    )
