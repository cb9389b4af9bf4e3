"""A mode: a plugin's offer as the task asked for it, with what was measured of it on this host."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Generic

from msgspec.structs import replace

from thermogate.admission.governor import Pace
from thermogate.backends.backend import Backend
from thermogate.backends.worker.messages import ModeAddress
from thermogate.backends.worker.process import Worker
from thermogate.contracts.digests import digest_of
from thermogate.contracts.errors import PluginError
from thermogate.contracts.modes import LocalMode, ProfileSupport, ProviderCapabilityEnvelope
from thermogate.contracts.plugins import ProviderOffer
from thermogate.contracts.readings import MemoryPressure, ThermalState
from thermogate.contracts.runtime import LocalProviderMetadata, vlm_adapter_digest
from thermogate.contracts.settings import Options
from thermogate.contracts.sizes import PreprocessingPlan
from thermogate.device.device import Device
from thermogate.device.hardware import describe_hardware
from thermogate.jobs.job import Answer, Job
from thermogate.modes.records import Binding, NoRecordError, Record, RecordFile
from thermogate.planning.cost import Cost
from thermogate.registry.discovery import Plugin
from thermogate.registry.hooks import API_VERSION
from thermogate.storage import keyed_digest
from thermogate.task import ModeEntry, Task


class Mode(Generic[Answer]):
    def __init__(
        self,
        job: Job[Answer],
        task: Task,
        plugin: Plugin,
        offer: ProviderOffer,
        entry: ModeEntry,
        options: Options,
    ) -> None:
        self.job = job
        self.task = task
        self.plugin = plugin
        self.offer = offer
        self.entry = entry
        self.options = options
        self.name = entry.name or offer.name
        self.max_thermal = ThermalState[entry.max_thermal.upper()] if entry.max_thermal else None

    @property
    def record(self) -> Record:
        """Set once the mode has qualified, or its stored record has been read."""
        return self._record

    @record.setter
    def record(self, record: Record) -> None:
        self._record = record
        # A server tells whether it takes images only once it runs. Until then, its record does.
        ordinary = record.ordinary_size
        if ordinary and not ordinary.pixel_bytes and self.offer.takes_images:
            self.offer.takes_images = False

    @cached_property
    def capabilities(self) -> ProviderCapabilityEnvelope:
        declared = tuple(self.offer.capabilities)
        return ProviderCapabilityEnvelope(self.plugin.name, API_VERSION, declared)

    @cached_property
    def metadata(self) -> LocalProviderMetadata:
        metadata = self.plugin.ask(self.offer.metadata)
        if not isinstance(metadata, LocalProviderMetadata):
            raise self.plugin.broken("metadata() must return a LocalProviderMetadata")
        if metadata.requires_network:
            raise PluginError("it declares that it uses the network")
        return metadata

    @property
    def adapter_digest(self) -> str:
        return vlm_adapter_digest(self.metadata)

    @cached_property
    def task_digest(self) -> str:
        """What of the task the mode's figures depend on. The prompt's wording is not part of it."""
        task, options = self.task, self.options.values
        digest = keyed_digest if options and self.job.has_private_options else digest_of
        settings = task.limits_as_digested(), task.budget.latency_cap_ms, options
        return digest(settings, self.job.describe_checks(task))

    @cached_property
    def record_file(self) -> RecordFile:
        binding = Binding(
            describe_hardware(),
            f"{self.metadata.backend} {self.offer.runtime_version}".strip(),
            self.metadata.model_digest,
            self.metadata.preprocessing_digest,
            self.task_digest,
        )
        return RecordFile(self.plugin.name, self.offer.name, binding)

    @property
    def tuned_options(self) -> dict[str, Any]:
        """The options that it has beyond the task's."""
        values = self.options.values
        return {key: value for key, value in values.items() if key not in self.entry.options}

    @property
    def label(self) -> str:
        """Its name, and what sets it apart from its offer's other variants."""
        tuned = ", ".join(f"{key} {value}" for key, value in self.tuned_options.items())
        return f"{self.name} ({tuned})" if tuned else self.name

    def read_record(self) -> None:
        """Take the stored record. Raises `NoRecordError` unless it holds, and the mode passed."""
        record = self.record_file.read()
        if record.failure:
            raise NoRecordError(record.failure)
        self.record = record

    @property
    def cost(self) -> Cost:
        return self.record.cost

    def save_record(self, retired: str | None = None) -> None:
        """With `retired`, the record is stale, so that a restart qualifies the mode again."""
        self.record_file.write(replace(self.record, retired=retired))

    @property
    def pace(self) -> Pace:
        """Only a task can choose throttling, and not while it sets a ceiling of its own."""
        max_thermal = ThermalState.FAIR if self.max_thermal is None else self.max_thermal
        return Pace(min(max_thermal, ThermalState.FAIR) if self.task.max_temp_c else max_thermal)

    def for_gate(self) -> LocalMode:
        """The qualified mode, as the gate judges it."""
        recorded = ThermalState[(self.record.worst_thermal or "fair").upper()]
        max_thermal = max(ThermalState.FAIR, recorded)
        if self.max_thermal is not None or self.task.max_temp_c:
            max_thermal = self.pace.max_thermal
        return LocalMode(
            self.adapter_digest,
            self.record.digest,
            self.capabilities,
            self.record.call_need_bytes,
            max_thermal,
            MemoryPressure[self.entry.max_memory_pressure.upper()],
        )

    def start_backend(self, device: Device, *, background: bool = False) -> Backend[Answer]:
        address = ModeAddress(
            self.job.plugin_kind,
            self.plugin.name,
            self.entry.model,
            self.options,
            self.offer.name,
            self.adapter_digest,
        )
        answer_type = self.job.answer_type
        return Worker(
            device, self.offer, address, answer_type, self.task.patience, background=background
        )

    def variants(self) -> list["Mode[Answer]"]:
        """This, and each of its offer's variants that changes no option that the task sets."""
        tables = self.plugin.ask(lambda: list(self.offer.variants()))
        free = [table for table in tables if self.entry.options.keys().isdisjoint(table)]
        return [self, *map(self._with_options, free)]

    def geometry(self, size: tuple[int, int]) -> PreprocessingPlan:
        return self.plugin.ask(lambda: self.offer.geometry(*size))

    def is_fetched(self) -> bool:
        return self.plugin.ask(self.offer.is_fetched)

    def can_do_job(self) -> bool:
        return self.capabilities.support_for(self.job.profile) is ProfileSupport.EXACT

    def _with_options(self, table: Mapping[str, Any]) -> "Mode[Answer]":
        options = replace(self.options, values={**self.options.values, **table})
        for offer in self.plugin.offers(model=self.entry.model, options=options):
            if offer.name == self.offer.name:
                return Mode(self.job, self.task, self.plugin, offer, self.entry, options)
        raise self.plugin.broken("a variant must keep its offer's name")
