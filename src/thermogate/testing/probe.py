"""Measures the imports and memory that a plugin's offers cost, in a fresh process."""

import contextlib
import subprocess
import sys
from typing import Any

import msgspec
from msgspec import Struct

from thermogate.backends.worker.confinement import uses_network
from thermogate.backends.worker.memory import resident_and_peak
from thermogate.contracts.plugins import Host, Offer, ProviderOffer
from thermogate.contracts.runtime import vlm_adapter_digest
from thermogate.contracts.settings import Options
from thermogate.device.clock import boot_clock
from thermogate.registry.discovery import Plugin, Registry
from thermogate.registry.hooks import Kind
from thermogate.testing.audit import refusing

# Dependencies that the core imports lazily, which must not be blamed on a plugin.
_CORE = {"thermogate", "click", "platformdirs", "psutil", "rich", "zipp"}


class Subject(Struct, frozen=True):
    """A plugin, and what a task would ask it for."""

    kind: Kind
    name: str
    model: str | None
    options: Options

    def find(self) -> Plugin:
        return Registry().named(self.kind, self.name, "plugin", "is the package installed?")

    def offers(self, host: Host | None = None) -> list[Any]:
        host = host or Host(boot_clock)
        return self.find().offers(host=host, model=self.model, options=self.options)


class Findings(Struct):
    packages: list[str] = []
    grown_bytes: int = 0
    connections: list[str] = []
    adapter_digests: list[str] = []
    error: str | None = None


def examine(subject: Subject) -> Findings:
    # The same path as this process has, and its own hash seed.
    script = f"import sys; sys.path[:] = {sys.path!r}; import {__name__} as probe; probe.main()"
    asked = msgspec.json.encode(subject)
    done = subprocess.run([sys.executable, "-c", script], input=asked, capture_output=True)
    if done.returncode:
        return Findings(error=done.stderr.decode(errors="replace"))
    return msgspec.json.decode(done.stdout.splitlines()[-1], type=Findings)


def main() -> None:
    subject, findings = msgspec.json.decode(sys.stdin.read(), type=Subject), Findings()
    known = _packages() | _CORE | {subject.find().module.partition(".")[0]}
    resident = resident_and_peak()[0]
    with refusing(uses_network) as findings.connections, contextlib.redirect_stdout(sys.stderr):
        try:
            offers = [o for o in subject.offers() if isinstance(o, Offer) and not o.unavailable()]
            findings.packages = sorted(_packages() - known)
            findings.grown_bytes = resident_and_peak()[0] - resident
            fetched = [o for o in offers if isinstance(o, ProviderOffer) and o.is_fetched()]
            findings.adapter_digests = [vlm_adapter_digest(each.metadata()) for each in fetched]
        except Exception as error:
            findings.error = str(error)
    print("\n" + msgspec.json.encode(findings).decode())


def _packages() -> set[str]:
    """The top-level modules that are loaded, except the standard library and private ones."""
    names = {name.partition(".")[0] for name in sys.modules}
    return {name for name in names - sys.stdlib_module_names if not name.startswith("_")}
