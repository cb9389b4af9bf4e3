"""Selects a task's jobs, and each job's modes in ladder order."""

import importlib.util
from collections.abc import Iterable, Sequence

from thermogate.contracts.errors import ConfigurationError, PluginError
from thermogate.contracts.events import Event, Observer
from thermogate.contracts.outcome import MAX_MODES
from thermogate.device.gpus import MissingGpuError
from thermogate.device.sensors import SensorSet
from thermogate.jobs import CHAT, SCREEN, SPEECH, Job
from thermogate.modes.family import Family
from thermogate.modes.mode import Mode
from thermogate.modes.records import NoRecordError
from thermogate.registry.discovery import Plugin, Registry
from thermogate.task import ModeEntry, Task


class Selector:
    """Finds a task's modes among the installed plugins. It never downloads."""

    def __init__(self, task: Task, observer: Observer) -> None:
        self.registry = Registry(task.plugins)
        self._task = task
        self._observer = observer

    def jobs(self) -> list[Job]:
        """The jobs that the task has modes for, for the commands that prepare them all."""
        jobs: list[Job] = [job for job in (CHAT, SPEECH) if self._find_quietly(job)]
        may_screen = (SPEECH in jobs and self._task.screen_transcripts) or not self._task.modes
        if self._task.screen or self._task.screener or (may_screen and self._find_quietly(SCREEN)):
            jobs.append(SCREEN)
        return jobs or [CHAT]

    def jobs_to_serve(self) -> list[Job]:
        """The jobs that a server offers. One that is installed but not fetched is skipped."""

        def is_here(job: Job) -> bool:
            return any(family.is_fetched() for family in self._find_quietly(job))

        jobs = [job for job in self.jobs() if job is not SCREEN]
        if len(jobs) > 1 and not self._task.modes:
            can_screen = not self._task.screen_transcripts or is_here(SCREEN)
            if not (importlib.util.find_spec("av") and is_here(SPEECH) and can_screen):
                why = "Not serving speech: it needs its extra, a model and a screener."
                self._observer(Event(why, kind="left_out"))
                return [CHAT]
            if not is_here(CHAT):
                return [SPEECH]
        return jobs or [CHAT]

    def families(self, job: Job) -> list[Family]:
        """The job's families, in the task's order or, if it names no modes, by rank."""
        return self._find(job, self._observer)

    def fetched_families(self, job: Job) -> list[Family]:
        """The families whose model files are on this host."""
        task, found = job.narrow(self._task), self.families(job)
        if not found:
            source = f"the modes of {task.source}" if task.modes else "the installed plugins"
            raise ConfigurationError(
                f"this needs {job.noun}, and none among {source} can serve this host. thermogate "
                "plugins lists what is installed, and docs/getting-started.md says how to add one"
            )
        missing = [family for family in found if not family.is_fetched()]
        if missing:
            names = " and ".join(family.runtimes[0].name for family in missing)
            verb = "is" if len(missing) == 1 else "are"
            fetch = task.command("fetch")
            message = f"{names} {verb} not on this host yet. To download, run: {fetch}"
            if task.modes or len(missing) == len(found):
                raise ConfigurationError(message)
            self._observer(Event(message, kind="left_out"))
        return [family for family in found if family not in missing]

    def runnable(self, job: Job) -> list[Mode]:
        """One mode from each fetched family, without duplicates or damaged models."""
        by_digest: dict[str, Mode] = {}
        causes = []
        for family in self.fetched_families(job):
            self._observer(Event("Checking the models' files", passing=True))
            mode = family.chosen()
            try:
                first = by_digest.setdefault(mode.gate_digest, mode)
                if first is not mode:
                    self._observer(_left_out(mode, f"it is the same as {first.name}."))
            except PluginError as error:
                if mode.task.modes:
                    raise PluginError(f"{mode.name} can't be used: {error}") from error
                self._observer(_left_out(mode, str(error)))
                causes.append(f"{mode.name}: {error}")
        if not by_digest:
            raise PluginError(f"no installed mode can be used. {' '.join(causes)}")
        return list(by_digest.values())

    def recorded(self, job: Job) -> list[Mode]:
        """The runnable modes that have qualified on this host, with their records read."""
        modes = []
        for mode in self.runnable(job):
            try:
                mode.read_record()
                modes.append(mode)
            except NoRecordError as why:
                self._observer(_left_out(mode, f"{why}."))
        return modes

    def runnable_on(self, sensors: SensorSet, jobs: Sequence[Job]) -> dict[Job, list[Mode]]:
        """Each job's runnable modes on this host. Raises unless the sensors can monitor them."""
        modes = {job: self._place(self.runnable(job), sensors) for job in jobs}
        sensors.set_placements([mode.gpu for group in modes.values() for mode in group])
        sensors.require_fit_for_work()
        if SPEECH in modes and SCREEN in modes and self._task.screen_transcripts:
            self._check_language(modes[SCREEN][0])
        return modes

    def _place(self, modes: list[Mode], sensors: SensorSet) -> list[Mode]:
        """Leave out the modes whose GPU this host lacks, so that one task serves many hosts."""
        missing: dict[Mode, str] = {}
        for mode in modes:
            try:
                mode.place(sensors.gpus)
            except MissingGpuError as error:
                missing[mode] = str(error)
        if len(missing) == len(modes):
            causes = "; ".join(f"{mode.name} can't run, as {why}" for mode, why in missing.items())
            raise ConfigurationError(f"{causes} ({self._task.source})")
        for mode, why in missing.items():
            self._observer(_left_out(mode, f"{why}."))
        return [mode for mode in modes if mode not in missing]

    def _check_language(self, screener: Mode) -> None:
        if self._task.speech_language not in screener.offer.languages:
            raise ConfigurationError(
                f"language must be one that the screener {screener.name} was made for: "
                f"{', '.join(screener.offer.languages)}; for another, turn screening off with "
                f"--no-screen ({self._task.source})"
            )

    def _find_quietly(self, job: Job) -> list[Family]:
        return self._find(job, lambda _: None)

    def _find(self, job: Job, observer: Observer) -> list[Family]:
        task = job.narrow(self._task)
        entries = self._named(job, task) if task.modes else [self._installed(job, task, observer)]
        families = [family for modes in entries for family in _group(modes, observer)]
        firsts = [family.runtimes[0] for family in families]
        for mode in firsts:
            owners = [other.plugin.owner for other in firsts if other.name == mode.name]
            if len(owners) > 1:
                raise ConfigurationError(
                    f"two modes are called '{mode.name}' (from {' and '.join(owners)}); give each "
                    f"an entry in modes, with its own model and name ({task.source})"
                )
        if task.modes and len(families) > MAX_MODES:
            raise ConfigurationError(f"modes must give at most {MAX_MODES} modes ({task.source})")
        return families[: job.max_modes]

    def _named(self, job: Job, task: Task) -> Iterable[list[Mode]]:
        for index, entry in enumerate(task.modes):
            key, modes = job.task_key(index), []
            for name in [entry.provider] if isinstance(entry.provider, str) else entry.provider:
                plugin = self.registry.named(job.plugin_kind, name, f"{key}.provider", task.source)
                modes += _offered(job, task, plugin, entry, key)
            yield modes

    def _installed(self, job: Job, task: Task, observer: Observer) -> list[Mode]:
        modes = []
        for plugin in self.registry.of_kind(job.plugin_kind):
            try:
                modes += _offered(job, task, plugin, ModeEntry(plugin.name))
            except PluginError as error:
                observer(Event(f"Going on without a plugin: {error}", kind="left_out"))
        real = (mode for mode in modes if not mode.offer.synthetic)
        return sorted(real, key=lambda mode: (mode.offer.rank, mode.plugin.name))


def _offered(job: Job, task: Task, plugin: Plugin, entry: ModeEntry, key: str = "") -> list[Mode]:
    """The modes that a plugin offers for an entry, by rank and then in the plugin's order."""
    options = task.mode_options(entry, key)
    offers = sorted(plugin.offers(model=entry.model, options=options), key=lambda each: each.rank)
    if entry.weights and not all(offer.takes_weights for offer in offers):
        raise options.error("weights must be left out, as only python and command modes take it")
    return [Mode(job, task, plugin, offer, entry, options) for offer in offers]


def _group(modes: list[Mode], observer: Observer) -> list[Family]:
    """The modes that can do their job on this host, with the runtimes of one model together."""
    families: dict[object, list[Mode]] = {}
    for mode in filter(Mode.can_do_job, modes):
        if why := mode.plugin.ask(mode.offer.unavailable):
            observer(_left_out(mode, f"{why}."))
        else:
            families.setdefault(mode.offer.family or mode, []).append(mode)
    return [Family(runtimes) for runtimes in families.values()]


def _left_out(mode: Mode, why: str) -> Event:
    return Event(f"Leaving out {mode.name}: {why}", kind="left_out")
