"""From candidates and their records to the ladder of qualified modes."""

import threading
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from thermogate.contracts.errors import HeldError
from thermogate.contracts.modes import LocalMode
from thermogate.contracts.readings import MemoryPressure, ThermalState
from thermogate.contracts.reasons import GateReason
from thermogate.contracts.sizes import format_bytes
from thermogate.engine.candidates import Candidate
from thermogate.engine.events import Event, Observer
from thermogate.engine.qualification import Trial, WaitOverError, record_file
from thermogate.engine.records import Record, RecordFile
from thermogate.engine.sensors import SensorSet
from thermogate.engine.task import Task


class Rung(Struct, frozen=True):
    """A mode with its record. Only one without a `failure` goes on a ladder."""

    candidate: Candidate
    record: Record
    file: RecordFile

    @property
    def name(self) -> str:
        return self.candidate.name

    @property
    def mode(self) -> LocalMode:
        candidate, record = self.candidate, self.record
        max_thermal = candidate.max_thermal
        if max_thermal is None:
            recorded = ThermalState[(record.worst_thermal or "fair").upper()]
            max_thermal = max(ThermalState.FAIR, recorded)
        return LocalMode(
            candidate.address.adapter_digest,
            record.digest,
            candidate.capabilities,
            record.call_need_bytes,
            max_thermal,
            MemoryPressure[candidate.entry.max_memory_pressure.upper()],
        )

    def retire(self, why: str) -> None:
        """Mark the record stale, so that a restart qualifies the mode again."""
        self.file.write(replace(self.record, retired=why))


class Qualifier:
    """Qualifies a task's modes on this host, and keeps the records."""

    def __init__(
        self, task: Task, sensors: SensorSet, observer: Observer, stop: threading.Event
    ) -> None:
        self._task = task
        self._sensors = sensors
        self._observer = observer
        self._stop = stop
        self._host_unfit: HeldError | None = None

    def qualify(self, candidate: Candidate) -> Rung | HeldError:
        """Measure a mode now. Gives its rung, or why it doesn't qualify."""
        if self._host_unfit:
            return HeldError(self._host_unfit.reason, "not tried, for the same reason")
        file = record_file(self._task, candidate)
        trial = Trial(self._task, candidate, self._sensors, self._observer, self._stop)
        try:
            record = trial.run(file.binding)
        except HeldError as hold:
            self._host_unfit = hold if isinstance(hold, WaitOverError) else None
            return hold
        file.write(record)
        if record.failure:
            return HeldError(GateReason.PROVIDER, record.failure)
        return Rung(candidate, record, file)

    def build_ladder(self, candidates: Sequence[Candidate]) -> list[Rung]:
        """The qualified modes, qualifying first those that have no valid record."""
        stored = [stored_rung(self._task, each, self._sensors.synthetic) for each in candidates]
        # A failure stands, to spare each start its cost, unless that would leave nothing to run.
        if all(isinstance(rung, Rung) and rung.record.failure for rung in stored):
            stored = ["it failed last time"] * len(stored)
        ladder, holds = [], {}
        for candidate, rung in zip(candidates, stored, strict=True):
            outcome = self._renew(candidate, rung) if isinstance(rung, str) else rung
            if isinstance(outcome, HeldError):
                holds[candidate.name] = outcome
            elif failure := outcome.record.failure:
                why = f"{failure}; to try it again, run: {self._task.command('qualify')}"
                holds[candidate.name] = HeldError(GateReason.PROVIDER, why)
            else:
                ladder.append(outcome)
        if not ladder:
            causes = "; ".join(f"{name}: {hold}" for name, hold in holds.items())
            last = list(holds.values())[-1]
            raise HeldError(last.reason, f"no mode could be qualified. {causes}")
        for name, hold in holds.items():
            self._observer(Event(f"Leaving out {name}: {hold}."))
        return ladder

    def _renew(self, candidate: Candidate, why: str) -> Rung | HeldError:
        self._observer(Event(f"Qualifying {candidate.name}, as {why}."))
        outcome = self.qualify(candidate)
        if isinstance(outcome, Rung):
            record = outcome.record
            figures = f"{record.slowest_ms / 1000:.1f} s, peak {format_bytes(record.peak_bytes)}"
            self._observer(Event(f"{outcome.name} is qualified: slowest call {figures}."))
        return outcome


def stored_rung(task: Task, candidate: Candidate, synthetic_sensors: bool = True) -> Rung | str:
    """The mode with its valid record, or why it has none."""
    file = record_file(task, candidate)
    record = file.read()
    if isinstance(record, str):
        return record
    if record.synthetic and not (synthetic_sensors or candidate.offer.synthetic):
        return "its record was made with synthetic readings"
    return Rung(candidate, record, file)
