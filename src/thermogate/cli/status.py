import contextlib
import functools
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import click
import msgspec

from thermogate.cli.common import json_option, print_json, task_option, unmonitored_option
from thermogate.cli.tables import format_table
from thermogate.contracts.catalog import HostFacts
from thermogate.contracts.errors import PluginError, ThermogateError
from thermogate.contracts.plugins import Host, SensorDetail
from thermogate.contracts.printing import format_bytes, printable
from thermogate.device.clock import boot_clock
from thermogate.device.gpus import Gpu, MissingGpuError
from thermogate.device.hardware import read_facts
from thermogate.device.sensors import SensorSet
from thermogate.device.status import GpuStatus, Status, capture, read_status
from thermogate.device.tiers import Tiers
from thermogate.device.wording import describe_headroom
from thermogate.registry.discovery import Registry
from thermogate.registry.hooks import Kind
from thermogate.task import Task, as_task

_WATCH_EVERY_S = 1


@click.command("status")
@click.option(
    "--root",
    default="/",
    metavar="DIR",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    help="Read DIR/sys and DIR/proc in place of the host's.",
)
@click.option("--watch", is_flag=True, help="Read again every second, until Ctrl-C.")
@click.option(
    "--capture",
    "capture_dir",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="Save the files that --root needs, with no host name or serial number.",
)
@task_option
@unmonitored_option
@json_option
def command(
    root: Path,
    watch: bool,
    capture_dir: Path | None,
    task_file: str | None,
    allow_unmonitored_heat: bool,
    as_json: bool,
) -> None:
    """Show each sensor, used or ignored and why, and whether work would be admitted now."""
    task = as_task(task_file, allow_unmonitored_heat)
    registry, facts = Registry(task.plugins), read_facts(root)
    tier = _tier(registry, facts)
    with SensorSet(task, registry, Host(boot_clock, root)) as sensors:
        placements = _place_modes(task, registry, sensors)
        sensors.set_placements(placements)
        read = functools.partial(read_status, sensors, facts, tier, placements)
        status = read()
        if capture_dir:
            count = capture(sensors, root, capture_dir)
            click.echo(f"Saved {count} files in {printable(str(capture_dir))}.", err=True)
        if not watch:
            _print(status, as_json)
            return
        with contextlib.suppress(KeyboardInterrupt):
            _watch(read, as_json)


def _place_modes(task: Task, registry: Registry, sensors: SensorSet) -> list[Gpu | None]:
    """The GPU that each of the task's modes runs on, or `None` for the CPU."""
    placements = []
    for index, entry in enumerate(task.modes):
        key = f"modes[{index}]"
        name = entry.provider if isinstance(entry.provider, str) else entry.provider[0]
        try:
            plugin = registry.named(Kind.PROVIDERS, name, f"{key}.provider", task.source)
            offers = plugin.offers(model=entry.model, options=task.mode_options(entry, key))
            on_accelerator = [offer.on_accelerator for offer in offers]
        except ThermogateError:  # A broken mode is no reason to hide the readings.
            on_accelerator = [False]
        try:
            placements += [sensors.gpus.find(entry.device, each) for each in on_accelerator]
        except MissingGpuError as error:
            click.echo(f"thermogate: {key} can't run, as {error}.", err=True)
    return placements


def _tier(registry: Registry, facts: HostFacts) -> str | None:
    """A fault in a catalog is no reason to hide the readings."""
    try:
        tiers = Tiers(registry)
        faults, tier = tiers.broken, tiers.of_host(facts)
    except PluginError as clash:
        faults, tier = [clash], None
    for fault in faults:
        click.echo(f"thermogate: {printable(str(fault))}", err=True)
    return tier.name if tier else None


def _watch(read: Callable[[], Status], as_json: bool) -> NoReturn:
    if as_json or not sys.stdout.isatty():
        while True:
            _print(read(), as_json)
            time.sleep(_WATCH_EVERY_S)
    from rich.live import Live
    from rich.text import Text

    with Live(auto_refresh=False) as live:
        while True:
            live.update(Text.from_ansi(_render(read())), refresh=True)
            time.sleep(_WATCH_EVERY_S)


def _print(status: Status, as_json: bool) -> None:
    if as_json:
        print_json(msgspec.to_builtins(status))
    else:
        click.echo(_render(status))


def _render(status: Status) -> str:
    heat = status.thermal or ("unknown" if status.heat_monitored else "unmonitored")
    heat = describe_headroom(heat, status.headroom_c)
    tier = (
        status.tier or f"none matches {status.host.board or status.host.processor or 'this host'}"
    )
    memory = "unknown"
    if status.memory_pressure and status.available_bytes is not None:
        memory = f"{status.memory_pressure}, {format_bytes(status.available_bytes)} available"
    verdict = "admitted, for a mode that fits in the available memory"
    if not status.admitted:
        verdict = f"held, as {status.why}"
    synthetic = " (synthetic)" if status.synthetic else ""
    facts = {
        "Tier": printable(tier),
        "Heat": heat + synthetic,
        "Memory": memory + synthetic,
        **{gpu.device: _describe_gpu(gpu) for gpu in status.gpus},
        "Work": click.style(printable(verdict), fg="green" if status.admitted else "yellow"),
    }
    lines = [click.style(f"{name:8}", bold=True) + fact for name, fact in facts.items()]
    table = format_table(("Sensor", ">Reading", ">Limit", "Note"), map(_row, status.sensors))
    return "\n".join([*lines, "", table])


def _describe_gpu(gpu: GpuStatus) -> str:
    if gpu.available_bytes is None:
        memory = "unknown"
    elif gpu.shares_ram:
        memory = "shares the host's memory"
    else:
        memory = f"{format_bytes(gpu.available_bytes)} available"
    return f"{printable(gpu.model)}, {memory}"


def _row(detail: SensorDetail) -> tuple[str, ...]:
    reading = "" if detail.used else "ignored"
    if detail.temperature_c is not None:
        reading = f"{detail.temperature_c:.1f} C"
    elif detail.available_bytes is not None:
        reading = format_bytes(detail.available_bytes)
    return detail.name, reading, f"{detail.limit_c:g} C" if detail.limit_c else "", detail.note
