"""A mode: a plugin's offer, the task's settings for it, and its qualification record."""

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
from thermogate.device.gpus import Gpu, Gpus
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
        self.gpu: Gpu | None = None
        """The GPU that it runs on, once `place` has been called."""
        self._environment: dict[str, str] = {}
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

    @property
    def gate_digest(self) -> str:
        """What tells a ladder's modes apart. One model on two devices is two modes."""
        device = self.entry.device
        return digest_of(self.adapter_digest, device) if device else self.adapter_digest

    @cached_property
    def task_digest(self) -> str:
        """A digest of the settings that affect the mode's measurements. The prompt is left out."""
        task, options = self.task, self.options.values
        digest = keyed_digest if options and self.job.has_private_options else digest_of
        settings = task.limits_as_digested(), task.budget.latency_cap_ms, options
        device = [self.entry.device] if self.entry.device else []
        return digest(settings, self.job.describe_checks(task), *device)

    @property
    def record_name(self) -> str:
        """One function, or one model on several devices, is a single offer with several modes."""
        return self.name if self.offer.is_function or self.entry.device else self.offer.name

    @cached_property
    def record_file(self) -> RecordFile:
        binding = Binding(
            describe_hardware(),
            f"{self.metadata.backend} {self.offer.runtime_version}".strip(),
            self.metadata.model_digest,
            self.metadata.preprocessing_digest,
            self.task_digest,
        )
        return RecordFile(self.plugin.name, self.record_name, binding)

    @property
    def tuned_options(self) -> dict[str, Any]:
        """The options that tuning added to the task's."""
        values = self.options.values
        return {key: value for key, value in values.items() if key not in self.entry.options}

    @property
    def label(self) -> str:
        """Its name, followed by any options that tuning added."""
        tuned = ", ".join(f"{key} {value}" for key, value in self.tuned_options.items())
        return f"{self.name} ({tuned})" if tuned else self.name

    def place(self, gpus: Gpus) -> None:
        """Find where it runs on this host. Raises `MissingGpuError`."""
        self.gpu = gpus.find(self.entry.device, self.offer.on_accelerator)
        self._environment = gpus.environment_for(self.entry.device)

    def read_record(self) -> None:
        """Read the stored record. Raises `NoRecordError` if it is invalid, or shows a failure."""
        record = self.record_file.read()
        if record.failure:
            raise NoRecordError(record.failure)
        self.record = record

    @property
    def cost(self) -> Cost:
        return self.record.cost

    def save_record(self, retired: str | None = None) -> None:
        """Store the record. `retired` marks it stale, so that the next start qualifies again."""
        self.record_file.write(replace(self.record, retired=retired))

    @property
    def pace(self) -> Pace:
        """The thermal limit for its work. Only a task with no `max_temp_c` can allow throttling."""
        max_thermal = ThermalState.FAIR if self.max_thermal is None else self.max_thermal
        return Pace(min(max_thermal, ThermalState.FAIR) if self.task.max_temp_c else max_thermal)

    def for_gate(self) -> LocalMode:
        """The qualified mode, as the gate judges it."""
        recorded = ThermalState[(self.record.worst_thermal or "fair").upper()]
        max_thermal = max(ThermalState.FAIR, recorded)
        if self.max_thermal is not None or self.task.max_temp_c:
            max_thermal = self.pace.max_thermal
        gpu_cost = self.record.gpu_cost
        return LocalMode(
            self.gate_digest,
            self.record.digest,
            self.capabilities,
            self.record.call_need_bytes,
            max_thermal,
            MemoryPressure[self.entry.max_memory_pressure.upper()],
            gpu=self.gpu.index if self.gpu else None,
            required_gpu_bytes=gpu_cost.call_need_bytes if gpu_cost else 0,
        )

    def start_backend(self, device: Device, *, background: bool = False) -> Backend[Answer]:
        address = ModeAddress(
            self.job.plugin_kind,
            self.plugin.name,
            self.entry.model,
            self.options,
            self.offer.name,
            self.adapter_digest,
            self._environment,
        )
        answer_type = self.job.answer_type
        return Worker(
            device, self.offer, address, answer_type, self.task.patience, background=background
        )

    def variants(self) -> list["Mode[Answer]"]:
        """This mode and its offer's variants, except any that changes an option the task sets."""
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
