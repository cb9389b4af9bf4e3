"""Exports a reference device's records, and imports them on identical devices."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from thermogate.contracts.errors import ConfigurationError, RefusedError
from thermogate.contracts.events import Event, Observer
from thermogate.device.hardware import describe_hardware, read_facts
from thermogate.device.tiers import Tiers
from thermogate.modes import signing
from thermogate.modes.family import Family
from thermogate.modes.mode import Mode
from thermogate.modes.qualification import UNSIZED
from thermogate.modes.records import Imported, NoRecordError, Record
from thermogate.modes.selection import Selector
from thermogate.task import Task

_CLOCK_SKEW = timedelta(days=1)
_Moment = Annotated[datetime, Meta(tz=True)]


class Entry(Struct, frozen=True):
    provider: str
    tuned: bool
    record: Record


class Export(Struct, frozen=True):
    """The signed body of an export. It holds no image, prompt, output, path or host name."""

    issued_at: _Moment
    expires_at: _Moment
    tier: str | None
    entries: tuple[Entry, ...]


def collect(task: Task, observer: Observer, valid_for: timedelta) -> Export:
    """The valid records that this host has made for the task."""
    selector, entries = Selector(task, observer), []
    families = [family for job in selector.jobs() for family in selector.families(job)]
    for family in filter(Family.is_fetched, families):
        mode = family.chosen()
        try:
            _read_exportable_record(mode)
            entries.append(Entry(mode.plugin.name, family.tuned() is not None, mode.record))
        except NoRecordError as why:
            observer(Event(f"Leaving out {mode.name}: {why}.", kind="left_out"))
    if not entries:
        raise ConfigurationError(f"there is no record to export. Run: {task.command('qualify')}")
    tier = Tiers(selector.registry).of_host(read_facts())
    now = datetime.now(UTC).replace(microsecond=0)
    return Export(now, now + valid_for, tier.name if tier else None, tuple(entries))


def _read_exportable_record(mode: Mode) -> None:
    if mode.job.has_private_options and mode.options.values:
        raise NoRecordError("its options may hold a list of names, so each device qualifies it")
    mode.read_record()
    if mode.record.imported:
        raise NoRecordError("its record was itself imported")


def read_export(file: Path) -> tuple[Export, str]:
    """Read an export, checking its signature and expiry. Also returns the key's fingerprint."""
    body, fingerprint = signing.verify(file)
    try:
        export = msgspec.convert(body, Export)
    except msgspec.ValidationError:
        raise RefusedError("a later thermogate wrote it; upgrade this one") from None
    now = datetime.now(UTC)
    if now >= export.expires_at:
        raise RefusedError(f"it expired on {export.expires_at:%Y-%m-%d}; export the records again")
    if now < export.issued_at - _CLOCK_SKEW:
        raise RefusedError(
            f"it was issued on {export.issued_at:%Y-%m-%d}, and this device's clock says "
            f"{now:%Y-%m-%d}, so its expiry can't be judged; set the clock"
        )
    return export, fingerprint


def take_in(task: Task, file: Path, observer: Observer) -> Iterator[tuple[str, str | None]]:
    """Import the records that are valid here. Yields each mode's name, and why if refused."""
    export, fingerprint = read_export(file)
    selector = Selector(task, observer)
    imported = Imported(fingerprint, export.expires_at)
    variants = [
        (family, variant)
        for job in selector.jobs()
        for family in selector.families(job)
        for variant in family.variants()
    ]
    for entry in export.entries:
        record = replace(entry.record, imported=imported)
        try:
            family, variant = _find_variant(entry, variants)
            variant.record_file.adopt(record)
            if entry.tuned:
                family.choose(variant)
            if variant.job.is_priced and record.version == 1:
                observer(Event(f"{variant.name} will be qualified here once, as {UNSIZED}."))
            yield record.mode, None
        except RefusedError as refusal:
            yield record.mode, str(refusal)


def _find_variant(entry: Entry, variants: list[tuple[Family, Mode]]) -> tuple[Family, Mode]:
    binding, why = entry.record.binding, "the task has no such mode on this device"
    if binding.hardware != describe_hardware():
        raise RefusedError(
            f"it was measured on other hardware ({binding.hardware}), and this is "
            f"{describe_hardware()}"
        )
    for family, variant in variants:
        if (variant.plugin.name, variant.record_name) == (entry.provider, entry.record.mode):
            why = "it was measured for a task with other limits, options or checks"
            if variant.task_digest == binding.task_digest:
                if not variant.is_fetched():
                    fetch = variant.task.command("fetch")
                    fetch += " --tune" if variant.tuned_options else ""
                    raise RefusedError(f"its model is not on this device. Run: {fetch}")
                return family, variant
    raise RefusedError(why)
