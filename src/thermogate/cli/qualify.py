import sys
from collections.abc import Iterator
from typing import Any

import click

from thermogate.cli.common import (
    ExitStatus,
    control_clock_option,
    json_option,
    max_temp_option,
    print_json,
    task_option,
    unmonitored_option,
)
from thermogate.cli.progress import Display
from thermogate.cli.tables import print_table
from thermogate.contracts.events import Event
from thermogate.contracts.plugins import Host
from thermogate.contracts.printing import format_bytes
from thermogate.device.clock import boot_clock
from thermogate.device.opening import open_device
from thermogate.modes.family import Family
from thermogate.modes.mode import Mode
from thermogate.modes.qualification import Qualifier
from thermogate.modes.selection import Selector
from thermogate.modes.tuning import Comparison, compare
from thermogate.task import Task, as_task


@click.command("qualify")
@click.option("--tune", "tuning", is_flag=True, help="Try each mode's variants; keep the fastest.")
@task_option
@max_temp_option
@control_clock_option
@unmonitored_option
@json_option
def command(
    tuning: bool,
    task_file: str | None,
    max_temp_c: float | None,
    control_clock: bool,
    allow_unmonitored_heat: bool,
    as_json: bool,
) -> None:
    """Measure each of the task's modes afresh, and keep the records.

    With --tune, each runtime, precision and thread count that suits this host is tried, except
    where the task has set one. Later commands use the fastest that passes the task's checks.
    """
    task = as_task(task_file, allow_unmonitored_heat, max_temp_c, control_clock)
    rows = []
    all_qualified = True
    with Display() as display:
        for kept, failures in _qualify_each(task, tuning, display):
            all_qualified &= kept is not None
            for mode, failure in failures.items():
                fields = _fields(mode, failure, kept=mode is kept)
                rows.append((mode.label, fields))
                if as_json:
                    with display.paused():
                        print_json(fields)
    if not as_json:
        _print_table(rows, tuning)
    if not all_qualified:
        sys.exit(ExitStatus.HELD)


def _qualify_each(task: Task, tuning: bool, display: Display) -> Iterator[Comparison]:
    """For each mode, the outcome of each of its variants that was tried."""
    selector = Selector(task, display)
    jobs = selector.jobs()
    with open_device(task, selector.registry, Host(boot_clock)) as device:
        for job, modes in selector.runnable_on(device.sensors, jobs).items():
            budget = job.budget(task, jobs)
            qualifier = Qualifier(device, budget, display)
            if tuning:
                names = {mode.name for mode in modes}
                fetched = Selector(task, lambda _: None).fetched_families(job)
                families = [family for family in fetched if family.chosen().name in names]
                comparisons = (_tune(qualifier, family, display) for family in families)
            else:
                comparisons = (compare(qualifier, [mode]) for mode in modes)
            expected_ms = []
            for comparison in comparisons:
                yield comparison
                if comparison.fastest:
                    expected_ms.append(comparison.fastest.record.expected_ms)
            if expected_ms:
                seconds = budget.settle(max(expected_ms)).max_latency_ms / 1000
                scope = ", for an ordinary request" if job.is_priced else ""
                display(Event(f"Latency budget for {job.noun}: {seconds:,.4g} s{scope}."))


def _tune(qualifier: Qualifier, family: Family, display: Display) -> Comparison:
    first = family.runtimes[0]
    if first.task.modes and first.offer.family and len(family.runtimes) == 1:
        advice = 'To compare runtimes too, give it a list: provider = ["one", "another"].'
        display(Event(f"The task names one provider for {first.name}. {advice}"))
    comparison = compare(qualifier, family.variants())
    if comparison.fastest:
        family.choose(comparison.fastest)
    return comparison


def _fields(mode: Mode, failure: str | None, *, kept: bool) -> dict[str, Any]:
    fields = {
        "mode": mode.name,
        "provider": mode.plugin.name,
        "variant": mode.tuned_options,
        "kept": kept,
        "qualified": failure is None,
        "why": failure,
    }
    if failure:
        return fields
    record = mode.record
    return fields | {
        "typical_ms": record.typical_ms,
        "slowest_ms": record.slowest_ms,
        "load_ms": record.load_ms,
        "peak_bytes": record.peak_bytes,
        "resident_bytes": record.resident_bytes,
        "required_available_bytes": record.call_need_bytes,
        "gpu": record.gpu and record.gpu.model,
        "gpu_peak_bytes": record.gpu_cost and record.gpu_cost.peak_bytes,
        "thermal": record.worst_thermal or "unmonitored",
        "max_thermal": str(mode.for_gate().max_thermal),
        "synthetic": record.synthetic,
        "qualification_digest": record.digest,
    }


def _print_table(lines: list[tuple[str, dict[str, Any]]], tuning: bool) -> None:
    rows = [{"Mode": label} | _cells(line, tuning) for label, line in lines]
    headings = ["Mode", ">Typical", ">Slowest", ">Load", ">Peak", ">Per call", "Heat", "Result"]
    if any(">GPU peak" in row for row in rows):
        headings.insert(headings.index("Heat"), ">GPU peak")
    print_table(headings, [[row.get(heading, "") for heading in headings] for row in rows])


def _cells(line: dict[str, Any], tuning: bool) -> dict[str, str]:
    if not line["qualified"]:
        return {"Result": f"not qualified: {line['why']}"}
    result = ("kept" if line["kept"] else "slower") if tuning else "qualified"
    cells = {
        ">Typical": f"{line['typical_ms'] / 1000:.2f} s",
        ">Slowest": f"{line['slowest_ms'] / 1000:.2f} s",
        ">Load": f"{line['load_ms'] / 1000:.2f} s",
        ">Peak": format_bytes(line["peak_bytes"]),
        ">Per call": format_bytes(line["required_available_bytes"]),
        "Heat": line["thermal"],
        "Result": f"{result} (synthetic)" if line["synthetic"] else result,
    }
    if line["gpu_peak_bytes"] is not None:
        cells[">GPU peak"] = format_bytes(line["gpu_peak_bytes"])
    return cells
