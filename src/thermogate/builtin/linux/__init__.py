"""Heat and memory on Linux, read straight from `/sys` and `/proc`."""

from msgspec import Struct

from thermogate import Host, Options, Sensor, hookimpl
from thermogate.builtin.linux.heat import LinuxHeat
from thermogate.builtin.linux.memory import LinuxMemory
from thermogate.builtin.linux.probes import Named


class Settings(Struct, frozen=True, forbid_unknown_fields=True):
    use: tuple[Named, ...] = ()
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
