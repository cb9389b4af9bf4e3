"""Opening the device as a task asks for it."""

import contextlib
import threading
from collections.abc import Iterator

from thermogate.contracts.clocks import ClockControl
from thermogate.contracts.errors import ConfigurationError
from thermogate.contracts.plugins import Host
from thermogate.device.device import Device
from thermogate.device.sensors import SensorSet
from thermogate.registry.discovery import Registry
from thermogate.registry.hooks import Kind
from thermogate.task import Task


@contextlib.contextmanager
def open_device(
    task: Task, registry: Registry, host: Host, stop: threading.Event | None = None
) -> Iterator[Device]:
    with contextlib.ExitStack() as stack:
        sensors = stack.enter_context(SensorSet(task, registry, host))
        control = None
        if task.control_clock:
            control = _find_clock_control(task, registry, host)
            stack.callback(control.close)
        yield Device(sensors, stop, control)


def _find_clock_control(task: Task, registry: Registry, host: Host) -> ClockControl:
    """The clock control that the task names, or else the first that works on this host."""
    plugins, options = registry.of_kind(Kind.CLOCKS), task.options()
    if task.clock:
        plugins = [registry.named(Kind.CLOCKS, task.clock.name, "clock.name", task.source)]
        options = task.options(task.clock.options, "clock")
    causes = []
    for plugin in plugins:
        controls: list[ClockControl] = plugin.offers(host=host, options=options)
        for control in controls:
            why = plugin.ask(control.unavailable)
            if why is None:
                return control
            causes.append(f"{control.name}: {why}")
    why = "; ".join(causes) or "no plugin for that is installed. Add ./plugins/cpufreq"
    raise ConfigurationError(f"the clock can't be controlled, as {why}")
