"""The Linux heat sensor, which reads thermal zones, hwmon chips and throttling indicators."""

import errno
import json
import math
from collections.abc import Sequence

from thermogate import (
    Host,
    Options,
    PlatformObservation,
    Sensor,
    SensorDetail,
    ThermalState,
    judge_heat,
)
from thermogate.builtin.linux.boards import BATTERY, QUALCOMM, chip_named, normalize_name
from thermogate.builtin.linux.probes import NamedSensor, Probe, Survey
from thermogate.builtin.linux.throttling import find_flags
from thermogate.builtin.linux.tree import RecordingTree, Tree, read_number

_RESURVEY_S = 1
# A GPU that is powered down can't be read, but makes no heat. Forget its warm reading after this.
_ASLEEP_AFTER_S = 60
# Looking up an enum member is slow, and `observe` runs very often.
_NOMINAL = ThermalState.NOMINAL
_SERIOUS = ThermalState.SERIOUS
_CRITICAL = ThermalState.CRITICAL


class LinuxHeat(Sensor):
    name = "linux-heat"

    def __init__(
        self, host: Host, named: Sequence[NamedSensor] = (), ignore: Sequence[str] = ()
    ) -> None:
        self._host = host
        self._tree = Tree(host.root)
        self._named = named
        self._ignore = ignore
        self._flags = find_flags(self._tree)
        self._latest: dict[str, float] = {}
        """The latest temperature of each sensor that could be read, by name."""
        self._errors: dict[str, str] = {}
        """Why each of the other sensors and indicators could not be read, by name."""
        self._warm_until: dict[str, float] = {}
        """The sensors whose last reading was above nominal, and when to forget that."""
        self._find_sensors(host.clock())
        self.measures_heat = bool(self._survey.probes) or self._survey.has_unnamed_sensor
        self.on_accelerator = not self._survey.has_cpu and not self._survey.has_unnamed_sensor
        self.has_integrated_gpu = any(
            probe.chip.accelerator and not probe.chip.ignored for probe in self._survey.probes
        )

    def unavailable(self) -> str | None:
        return None if self._tree.is_linux else "this is not Linux"

    def require_named(self, options: Options) -> None:
        """Check that every sensor that the task names exists on this host."""
        found = dict.fromkeys(self._survey.names)
        for index, named in enumerate(self._named):
            if normalize_name(named.name) not in map(normalize_name, found):
                raise options.error(
                    f"options.use[{index}].name must be one of this host's sensors: "
                    f"{', '.join(found) or 'it has none'}"
                )

    def observe(self) -> PlatformObservation:
        now = self._host.clock()
        if not self._survey.is_complete and now >= self._surveyed_at + _RESURVEY_S:
            self._find_sensors(now)
        warm_until = self._warm_until
        worst = _NOMINAL
        headroom_c = math.inf
        has_reading = False
        for probe, paths in self._probes:
            degrees = self._read(probe.name, paths)
            if degrees is None:
                continue
            if probe.is_cpu or self.on_accelerator:  # A cool GPU doesn't mean a cool CPU.
                has_reading = True
            if probe.limit_c - degrees < headroom_c:
                headroom_c = probe.limit_c - degrees
            state = judge_heat(degrees, probe.limit_c, probe.critical_c)
            if state is not _NOMINAL:
                worst = max(worst, state)
                can_sleep = probe.chip.accelerator
                warm_until[probe.name] = now + _ASLEEP_AFTER_S if can_sleep else math.inf
            elif warm_until:
                warm_until.pop(probe.name, None)
        if self._flags and self._is_throttling():
            worst = max(worst, _SERIOUS)
        is_unknown = not has_reading or (self._errors and self._has_lost_warm_sensor(now))
        if is_unknown and worst is not _CRITICAL:
            return PlatformObservation(now)
        return PlatformObservation(now, worst, None, None, headroom_c)

    def details(self) -> list[SensorDetail]:
        details = [self._detail(probe) for probe in self._survey.probes]
        for flag in self._flags:
            details.append(SensorDetail(flag.name, True, self._errors.get(flag.name, flag.note)))
        return details + self._survey.ignored

    def explain(self) -> str:
        """If no CPU sensor was found, say which a task could name. If not, say what throttles."""
        candidates = self._survey.candidates
        if candidates and not self._survey.has_cpu:
            use = f"options.use = [{{ name = {json.dumps(candidates[0])} }}]"
            return (
                f"Or name the CPU's sensor, if it is one of these: {', '.join(candidates)}. "
                f'For the first, start the task with: sensors = [{{ name = "linux", {use} }}]'
            )
        raised = (flag for flag in self._flags if flag.name in self._warm_until)
        return "; ".join(f"{flag.name}: {flag.note}" for flag in raised)

    def capture(self) -> dict[str, str]:
        tree = RecordingTree(self._host.root)
        survey = Survey(tree, self._named, self._ignore)
        paths = [path for probe in survey.probes for path in probe.paths]
        for path in paths + [path for flag in find_flags(tree) for path in flag.paths]:
            tree.text(path)
        files = tree.files
        if "proc/cpuinfo" in files:  # On a Raspberry Pi, it holds the serial number.
            files["proc/cpuinfo"] = f"Model\t\t: {survey.board}\n"
        for path, text in files.items():  # A wireless device's battery has its address as a name.
            is_battery = path.endswith(("/name", "/type")) and chip_named(text.strip()) is BATTERY
            if is_battery and not QUALCOMM.search(text):
                files[path] = "a_battery\n"
        return files

    def _find_sensors(self, now: float) -> None:
        self._survey = Survey(self._tree, self._named, self._ignore)
        self._surveyed_at = now
        self._probes = [
            (probe, [self._tree.absolute(path) for path in probe.paths])
            for probe in self._survey.probes
        ]
        present = {probe.name for probe in self._survey.probes}
        present |= {flag.name for flag in self._flags}
        for name in (self._latest.keys() | self._errors.keys()) - present:
            self._errors[name] = "no longer exists"
            self._survey.is_complete = False

    def _read(self, name: str, paths: list[str]) -> float | None:
        """Read a sensor from the first of its files that works, and record the value or error."""
        for path in paths:
            try:
                millidegrees = read_number(path)
            except OSError as error:
                why = f"can't be read ({errno.errorcode.get(error.errno or 0, 'I/O error')})"
                if error.errno in (errno.ENOENT, errno.ENODEV):  # It may reappear, renumbered.
                    self._survey.is_complete = False
            except ValueError:
                why = "gives no number"
            else:
                # Drivers report "no reading" as 0, -40000, -256000, -273150 or -274000.
                if 1000 <= millidegrees <= 200_000 or -40_000 < millidegrees <= -1000:
                    degrees = millidegrees / 1000
                    self._latest[name] = degrees
                    if self._errors:
                        self._errors.pop(name, None)
                    return degrees
                why = "gives no temperature"
        self._errors[name] = why
        return None

    def _is_throttling(self) -> bool:
        throttling = False
        for flag in self._flags:
            try:
                raised = flag.is_raised()
            except (OSError, ValueError):
                self._errors[flag.name] = "can't be read"
                continue
            self._errors.pop(flag.name, None)
            if raised:
                throttling = True
                self._warm_until[flag.name] = math.inf
            else:
                self._warm_until.pop(flag.name, None)
        return throttling

    def _has_lost_warm_sensor(self, now: float) -> bool:
        """Whether a sensor that was warm can't be read now. If so, the heat is unknown."""
        return any(now < until and name in self._errors for name, until in self._warm_until.items())

    def _detail(self, probe: Probe) -> SensorDetail:
        note = f"limit: {probe.limit_source}"
        if probe.name in self._latest and probe.name not in self._errors:
            return SensorDetail(probe.name, True, note, self._latest[probe.name], probe.limit_c)
        why = self._errors.get(probe.name, "not read yet")
        asleep = ", perhaps asleep" if probe.chip.accelerator else ""
        return SensorDetail(probe.name, True, f"{why}{asleep}; {note}", None, probe.limit_c)
