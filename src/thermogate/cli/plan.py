import re
import sys
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import click
import msgspec

from thermogate.cli.asking import Asking, asking_options
from thermogate.cli.common import ExitStatus, json_option, print_json, require_extra, task_option
from thermogate.cli.progress import Display
from thermogate.cli.tables import print_table
from thermogate.contracts.errors import ConfigurationError, InvalidInputError
from thermogate.contracts.events import Event
from thermogate.contracts.printing import format_bytes, printable
from thermogate.contracts.sizes import MAX_DEVICE_TIERS, DeviceTier
from thermogate.device.hardware import read_facts
from thermogate.device.tiers import Tiers
from thermogate.engine.result import INVALID_INPUT
from thermogate.media.folders import find_inputs
from thermogate.modes.plans import (
    DeclaredMode,
    MeasuredMode,
    Origin,
    PlannedImage,
    Subject,
    exported_modes,
    own_modes,
    read_factors,
)
from thermogate.registry.discovery import Registry
from thermogate.task import Task, as_task

_Mode = MeasuredMode | DeclaredMode
_Line = dict[str, Any]
_Image = tuple[str, str | tuple[int, int]]
"""Its name, and its path or size."""
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command("plan")
@click.argument("paths", nargs=-1, type=click.Path(exists=True, readable=False))
@click.option("--size", "sizes", multiple=True, metavar="WxH", help="An image size. Repeatable.")
@click.option("--tier", "patterns", multiple=True, metavar="NAME", help="Only these, as in 'pi5*'.")
@click.option("--factors", type=_FILE, help="Plan the modes that this TOML file declares.")
@click.option("--records", type=_FILE, multiple=True, help="Plan from another device's export.")
@asking_options
@task_option
@json_option
def command(
    paths: tuple[str, ...],
    sizes: tuple[str, ...],
    patterns: tuple[str, ...],
    factors: Path | None,
    records: tuple[Path, ...],
    asking: Asking,
    task_file: str | None,
    as_json: bool,
) -> None:
    """Show which modes fit which tiers, with how much to spare, and whose figures say so.

    It plans for the files, folders and sizes given, or else for the largest image that the task
    passes to a vision model, asked as `run` would be with these options. No model is loaded, and
    --factors and --records need none installed.
    """
    if records:
        require_extra("--records", "fleet", "cryptography")
    task, request = asking.apply(as_task(task_file))
    has_named_images = bool(sizes or paths)
    if not has_named_images:
        sizes = (f"{task.limits.max_edge}x{task.limits.max_edge}",)
    images: list[_Image] = [(size, _parse_size(size)) for size in sizes]
    images += [(path, path) for path in find_inputs(paths)]
    groups = [images] if asking.together else [[image] for image in images]
    if asking.together and len(images) > task.limits.max_images:
        raise ConfigurationError(
            f"--together takes at most {task.limits.max_images:,} images (limits.max_images)"
        )
    registry = Registry(task.plugins)
    with Display() as display:
        catalogs = Tiers(registry)
        for error in catalogs.broken:
            display(Event(f"Going on without a plugin: {error}"))
        tiers, own = _select(catalogs.all, patterns), catalogs.of_host(read_facts())
        own_tier = own.name if own else None
        modes: list[_Mode] = list(read_factors(factors)) if factors else []
        modes += [mode for file in records for mode in exported_modes(task, file)]
        if not factors and not records:
            modes += own_modes(task, display, own_tier)

    subject = Subject([], request, has_named_images)
    lines = [_lines(group, subject, task, modes, tiers) for group in groups if group]
    if as_json:
        for line in (line for group in lines for line in group):
            print_json(line)
    else:
        _print_tables(lines, modes, own_tier)
    if any(line["outcome"] != "safe" for group in lines for line in group):
        sys.exit(ExitStatus.HELD)


def _select(tiers: list[DeviceTier], patterns: Sequence[str]) -> list[DeviceTier]:
    for pattern in patterns:
        if not any(fnmatchcase(tier.name, pattern) for tier in tiers):
            raise ConfigurationError(
                f"--tier must match one of: {', '.join(t.name for t in tiers)}"
            )
    tiers = [t for t in tiers if any(fnmatchcase(t.name, each) for each in patterns or "*")]
    if not tiers:
        raise ConfigurationError("no tier catalog is in use; add standard to the task's plugins")
    if len(tiers) > MAX_DEVICE_TIERS:
        raise ConfigurationError(
            f"a plan takes at most {MAX_DEVICE_TIERS} tiers; choose with --tier"
        )
    return tiers


def _parse_size(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*([1-9]\d{0,8})\s*[xX*\u00d7]\s*([1-9]\d{0,8})\s*", text)
    if not match:
        raise click.BadParameter("give width and height, as in 1920x1080", param_hint="--size")
    return int(match[1]), int(match[2])


def _lines(
    images: Sequence[_Image],
    without_images: Subject,
    task: Task,
    modes: list[_Mode],
    tiers: list[DeviceTier],
) -> list[_Line]:
    planned = []
    for name, source in images:
        try:
            planned.append(PlannedImage(source, task))
        except InvalidInputError as error:
            return [{"input": name, "outcome": INVALID_INPUT, "detail": str(error)}]
    name = ", ".join(name for name, _ in images)
    subject = msgspec.structs.replace(without_images, images=planned)
    return [{"input": name, "mode": mode.name} | _describe(mode, subject, tiers) for mode in modes]


def _describe(mode: _Mode, subject: Subject, tiers: list[DeviceTier]) -> _Line:
    try:
        planned = mode.plan(subject, tiers)
    except InvalidInputError as error:
        return {"outcome": INVALID_INPUT, "detail": str(error)}
    plan, size = planned.plan, planned.size
    total = plan.estimate.total_bytes or 0
    is_text = size is not None and not size.pixel_bytes
    fields = plan.to_dict()
    if planned.gpu and planned.gpu.spare_bytes < 0:
        fields |= {"outcome": "abstain", "tier_name": None, "tier_available_bytes": None}
        fields["estimate"] |= {"reason_code": "memory_budget_exceeded", "field_name": "gpu"}
    return fields | {
        **({"input": "text"} if is_text else {}),
        "tiles": size.tiles if size else plan.preprocessing.tile_count * plan.preprocessing.frames,
        "spare_bytes": {tier.name: tier.available_bytes - total for tier in plan.candidates},
        "factors": "measured" if plan.measured else "declared",
        "measured_on": msgspec.to_builtins(mode.origin),
        "beyond_measured": plan.beyond_measured,
        "engine_bytes": planned.engine_bytes,
        "synthetic": bool(mode.origin and mode.origin.synthetic),
        "input_tokens": size and size.input_tokens,
        "max_output_tokens": size and size.max_output_tokens,
        "predicted_ms": planned.predicted_ms,
        "gpu": msgspec.to_builtins(planned.gpu),
    }


def _print_tables(lines: list[list[_Line]], modes: list[_Mode], own_tier: str | None) -> None:
    headings = ("Input", "Mode", ">Tiles", ">Peak", ">Longest", "Smallest tier")
    print_table(headings, (_input_row(line) for group in lines for line in group))
    by_mode = zip(
        *(group for group in lines if all("estimate" in line for line in group)), strict=True
    )
    worst = [max(plans, key=lambda line: line["estimate"]["total_bytes"] or 0) for plans in by_mode]
    if candidates := next(filter(None, (line["candidates"] for line in worst)), None):
        click.echo(f"\nTo spare{', for the costliest input' if len(lines) > 1 else ''}:\n")
        columns = (f">{mode.name} [{number}]" for number, mode in enumerate(modes, start=1))
        rows = (_tier_row(tier, worst, own_tier) for tier in candidates)
        print_table(("Tier", ">Available", *columns), rows)
    if on_gpus := [line for group in lines for line in group if line.get("gpu")]:
        click.echo()
        print_table(("Input", "Mode", "GPU", ">GPU peak", ">To spare"), map(_gpu_row, on_gpus))
    click.echo()
    for number, mode in enumerate(modes, start=1):
        click.echo(printable(f"[{number}] {_provenance(mode.origin)}"))


def _input_row(line: _Line) -> tuple[str, ...]:
    if line["outcome"] == INVALID_INPUT:
        return line["input"], line.get("mode", ""), "", "", "", f"{INVALID_INPUT}: {line['detail']}"
    estimate = line["estimate"]
    why_none = ": ".join(filter(None, [estimate["reason_code"], estimate["field_name"]]))
    beyond = ", beyond what was measured" if line["beyond_measured"] else ""
    return (
        line["input"],
        line["mode"],
        str(line["tiles"] or ""),
        format_bytes(estimate["total_bytes"]) if estimate["total_bytes"] else "",
        f"{line['predicted_ms'] / 1000:,.1f} s" if line["predicted_ms"] is not None else "",
        (line["tier_name"] or f"none ({why_none})") + beyond,
    )


def _gpu_row(line: _Line) -> tuple[str, ...]:
    gpu = line["gpu"]
    peak = format_bytes(gpu["peak_bytes"])
    return line["input"], line["mode"], gpu["model"], peak, _format_spare(gpu["spare_bytes"])


def _format_spare(spare: int | None) -> str:
    if spare is None:
        return "unknown"
    return format_bytes(spare) if spare >= 0 else f"no: {format_bytes(-spare)} short"


def _tier_row(tier: _Line, plans: list[_Line], own_tier: str | None) -> tuple[str, ...]:
    name = tier["name"] + (" (this host)" if tier["name"] == own_tier else "")
    cells = (_format_spare(plan["spare_bytes"].get(tier["name"])) for plan in plans)
    return name, format_bytes(tier["available_bytes"]), *cells


def _provenance(origin: Origin | None) -> str:
    if origin is None:
        return "Declared, and never measured."
    where = "this host" if origin.on_this_host else "a reference device"
    tier = f", a {origin.tier}" if origin.tier else ""
    synthetic = " Synthetic." if origin.synthetic else ""
    return f"Measured {origin.qualified_at[:10]} on {where}{tier}: {origin.hardware}.{synthetic}"
