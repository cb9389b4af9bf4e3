"""Heat and memory sensors for Linux, which read `/sys` and `/proc` directly."""

from msgspec import Struct

from thermogate import Host, Options, Sensor, hookimpl
from thermogate.builtin.linux.heat import LinuxHeat
from thermogate.builtin.linux.memory import LinuxMemory
from thermogate.builtin.linux.probes import NamedSensor


class Settings(Struct, frozen=True, forbid_unknown_fields=True):
    use: tuple[NamedSensor, ...] = ()
    ignore: tuple[str, ...] = ()
    root: str | None = None


@hookimpl
def thermogate_sensors(host: Host, options: Options) -> list[Sensor]:
    settings = options.read(Settings)
    if settings.root and not host.why_not_live():
        host = Host(host.clock, options.path(settings.root))
    heat = LinuxHeat(host, settings.use, settings.ignore)
    heat.require_named(options)
    return [heat, LinuxMemory(host)]
