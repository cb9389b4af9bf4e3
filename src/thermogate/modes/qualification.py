"""Qualifies a job's modes, reusing the stored records that are still valid."""

from collections.abc import Sequence

from thermogate.contracts.errors import HeldError
from thermogate.contracts.events import Event, Observer
from thermogate.contracts.printing import format_bytes
from thermogate.contracts.reasons import GateReason
from thermogate.device.device import Device
from thermogate.modes.mode import Mode
from thermogate.modes.records import NoRecordError, Record
from thermogate.modes.trial import Trial, WaitOverError, describe_too_slow
from thermogate.task import Budget

UNSIZED = "its record, from an earlier thermogate, doesn't say how cost grows with a request"
_RETRIES_AFTER_SUSPEND = 2


class Qualifier:
    """One round of qualification. A mode that doesn't qualify raises `HeldError`."""

    def __init__(self, device: Device, budget: Budget, observer: Observer) -> None:
        self._device = device
        self._cap_ms = budget.latency_cap_ms
        self._observer = observer
        self._host_unfit: HeldError | None = None

    def qualify(self, mode: Mode) -> None:
        """Measure a mode now, and store its record, whether it passes or not."""
        record = self.measure(mode)
        mode.record_file.write(record)
        if record.failure:
            raise HeldError(GateReason.PROVIDER, record.failure)
        mode.record = record
        if record.gpu_cost and not record.gpu_cost.peak_bytes:
            self._observer(Event(f"{mode.name} used no GPU memory. Check that it runs on the GPU."))

    def qualify_all(self, modes: Sequence[Mode], *, afresh: bool = False) -> list[Mode]:
        """The modes that qualify, in order. Raises `HeldError` if none does."""
        # Don't retry a mode that failed, which would slow every start. If all failed, retry all.
        why_again = "that was asked for" if afresh else None
        if not afresh and all(map(self._failed_before, modes)):
            why_again = "it failed last time"
        holds: dict[Mode, HeldError] = {}
        for mode in modes:
            try:
                if why_again:
                    self._requalify(mode, why_again)
                else:
                    self._read_or_requalify(mode)
            except HeldError as hold:
                holds[mode] = hold
        if len(holds) == len(modes):
            causes = "; ".join(f"{mode.name}: {hold}" for mode, hold in holds.items())
            last = holds[modes[-1]]
            raise HeldError(last.reason, f"no mode could be qualified. {causes}", last.code)
        for mode, why in holds.items():
            self._observer(Event(f"Leaving out {mode.name}: {why}.", kind="left_out"))
        return [mode for mode in modes if mode not in holds]

    def measure(self, mode: Mode, retries: int = _RETRIES_AFTER_SUSPEND) -> Record:
        """A new record, which is not stored. Raises `HeldError` if the host prevented one."""
        if self._host_unfit:
            raise HeldError(self._host_unfit.reason, "not tried, for the same reason")
        mode.place(self._device.sensors.gpus)
        try:
            return Trial(self._device, mode, self._cap_ms, self._observer).run()
        except WaitOverError as hold:
            self._host_unfit = hold
            raise
        except HeldError as hold:
            if hold.reason is GateReason.OUTPUT_EXPIRED and retries:  # A suspend costs no mode.
                return self.measure(mode, retries - 1)
            raise

    def _read_or_requalify(self, mode: Mode) -> None:
        try:
            record = self._read(mode)
        except NoRecordError as missing:
            self._requalify(mode, str(missing))
            return
        if failure := self._find_failure(record):
            advice = f"to try it again, run: {mode.task.command('qualify')}"
            raise HeldError(GateReason.PROVIDER, f"{failure}; {advice}")
        mode.record = record

    def _requalify(self, mode: Mode, why: str) -> None:
        self._observer(Event(f"Qualifying {mode.name}, as {why}.", kind="qualifying"))
        self.qualify(mode)
        record = mode.record
        figures = f"{record.typical_ms / 1000:.1f} s, peak {format_bytes(record.peak_bytes)}"
        if record.gpu_cost:
            figures += f" of RAM and {format_bytes(record.gpu_cost.peak_bytes)} on the GPU"
        self._observer(Event(f"{mode.name} is qualified: an ordinary call takes {figures}."))

    def _read(self, mode: Mode) -> Record:
        record = mode.record_file.read()
        if record.synthetic and not (self._device.sensors.synthetic or mode.offer.synthetic):
            raise NoRecordError("its record was made with synthetic readings")
        if (record.gpu and record.gpu.model) != (mode.gpu and mode.gpu.model):
            raise NoRecordError("its record was not measured on this model of GPU")
        if mode.job.is_priced and record.version == 1:
            raise NoRecordError(UNSIZED)
        return record

    def _failed_before(self, mode: Mode) -> bool:
        try:
            return self._find_failure(self._read(mode)) is not None
        except NoRecordError:
            return False

    def _find_failure(self, record: Record) -> str | None:
        """Why the mode fails this task. A speech record may have been made under another budget."""
        if self._cap_ms and record.slowest_ms > self._cap_ms:
            return record.failure or describe_too_slow(self._cap_ms)
        return record.failure
