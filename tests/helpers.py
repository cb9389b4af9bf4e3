"""Stand-ins and shortcuts that several test files share."""

import json
import os
import re
import subprocess
import sys
import sysconfig
import time
import venv
from pathlib import Path

import psutil
from click.testing import CliRunner
from PIL import Image

import thermogate as tg
from thermogate.cli import main

SECRET = "Zebulon-Quux"
GIB = 2**30
PROFILE = tg.ModalityProfile("describe", "image")
ENVELOPE = tg.ProviderCapabilityEnvelope("test", "1", [tg.ModalityCapability("image")])
REQUEST = tg.VLMRequest(tg.ImageInput(SECRET.encode(), "image/png", 8, 8), tg.Prompt(SECRET))


class World:
    """A clock and a sensor that a test sets by hand."""

    def __init__(self, now=10.0):
        self.now = now
        self.thermal = tg.ThermalState.NOMINAL
        self.pressure = tg.MemoryPressure.NORMAL
        self.available = 8 * GIB
        self.age = 0.0
        self.read_takes = 0.0
        self.broken = False

    def clock(self):
        return self.now

    def observe(self):
        if self.broken:
            raise OSError(SECRET)
        stamp = self.now - self.age
        self.now += self.read_takes
        return tg.PlatformObservation(stamp, self.thermal, self.pressure, self.available)


class Provider:
    def __init__(self, world, name):
        self.world = world
        self.metadata = tg.LocalProviderMetadata("synthetic", tg.digest_of(name), tg.digest_of(0))
        self.takes = 0.01
        self.during = lambda: None
        self.alter = lambda result: result
        self.calls = 0

    def infer(self, request):
        self.calls += 1
        self.world.now += self.takes
        runtime = tg.RuntimeMetadata(self.metadata, 0, 3)
        self.during()
        return self.alter(tg.VLMResult(request.digest, runtime, f"it shows {SECRET}"))


class Screener:
    """Finds the word after "Mr", and five digits or more, however they are spaced."""

    pattern = r"(?<=Mr )\w+|\d(?:[ .-]*\d){4,}"

    def __init__(self):
        self.metadata = tg.LocalProviderMetadata("synthetic", tg.digest_of("s"), tg.digest_of(0))
        self.alter = lambda result: result
        self.seen = []

    def infer(self, request):
        self.seen.append(request.text)
        spans = [tg.Span(*match.span()) for match in re.finditer(self.pattern, request.text)]
        runtime = tg.RuntimeMetadata(self.metadata, 0, 0)
        return self.alter(tg.ScreenResult(request.digest, runtime, spans))


def mode_for(provider, need=GIB, **limits):
    adapter = tg.vlm_adapter_digest(provider.metadata)
    return tg.LocalMode(adapter, tg.digest_of("record"), ENVELOPE, need, **limits)


class Rig:
    """A gate over a large mode for a cool device, and a small one that bears more."""

    def __init__(self, now=10.0, heat_monitored=True, **budget):
        self.world = world = World(now)
        self.providers = self.large, self.small = Provider(world, "large"), Provider(world, "small")
        modes = [
            mode_for(self.large, 2 * GIB),
            mode_for(
                self.small,
                max_thermal=tg.ThermalState.FAIR,
                max_memory_pressure=tg.MemoryPressure.WARNING,
            ),
        ]
        times = {"max_latency_ms": 100, "max_queue_ms": 200, "max_output_age_ms": 250}
        self.gate = tg.ThermalGate(
            PROFILE,
            modes,
            tg.EdgeBudget(**times | budget),
            world.observe,
            clock=lambda: world.clock(),
            heat_monitored=heat_monitored,
        )

    def run(self, queued_ago=0.0):
        return self.gate.run_vlm(self.providers, REQUEST, queued_at=self.world.now - queued_ago)

    @property
    def report(self):
        return json.loads(self.gate.to_json())


def synthetic(name, **options):
    return {"provider": "synthetic", "model": name, "options": options}


PROVIDER = """
class Offer(tg.ProviderOffer):
    name, rank = {name!r}, {rank}

    def metadata(self):
        return tg.LocalProviderMetadata("mine", tg.digest_of(self.name), tg.digest_of(0), {network})

    def is_fetched(self):
        return {fetched}

    def load(self):
        return Model(self.metadata())

class Model:
    def __init__(self, metadata):
        self.metadata = metadata

    def rehearse(self, request):
        return tg.VLMResult(request.digest, tg.RuntimeMetadata(self.metadata, 0, 1), "fine")

    def infer(self, request):
        {misdeed}
        return self.rehearse(request)

@tg.hookimpl
def thermogate_providers():
    return [Offer()]
"""


def provider_source(name="mine", rank=1, network=False, fetched=True, misdeed="pass"):
    return PROVIDER.format(**locals())


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{toml(key)} = {toml(each)}" for key, each in value.items()) + "}"
    return f"[{', '.join(map(toml, value))}]" if isinstance(value, list) else json.dumps(value)


def write_tree(root, files):
    for name, text in files.items():
        Path(root, name).parent.mkdir(parents=True, exist_ok=True)
        Path(root, name).write_text(text)
    return Path(root)


def cli(*arguments):
    """Run a command in this process. An exception that gets out would be a user's traceback."""
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def spawn(*arguments, prefix=(), **options):
    command = [*prefix, sys.executable, "-m", "thermogate", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return psutil.Popen(command, **pipes | options)


def lines(text):
    return [json.loads(line) for line in text.splitlines()]


def workers(parent=None):
    children = (parent or psutil.Process()).children()
    return [each for each in children if not is_gone(each) and "-P" in each.cmdline()]


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)
    return value


class Bench:
    """A task on synthetic plugins, whose readings a test can change while it runs."""

    def __init__(self, folder):
        self.folder = folder
        self.events = []
        self.image = folder / "image.png"
        Image.new("RGB", (64, 48), "red").save(self.image)
        self.set()

    def set(self, **reading):
        draft = self.folder / "reading.new"
        draft.write_text(json.dumps(reading))
        draft.replace(self.folder / "reading.json")

    def task(self, *modes, **settings):
        defaults = {
            "modes": list(modes or [synthetic("only")]),
            "sensors": [{"name": "synthetic", "options": {"file": "reading.json"}}],
            "limits": {"max_edge": 128},
            "patience": {"max_wait_s": 0},
        }
        kept = {key: value for key, value in (defaults | settings).items() if value is not None}
        file = self.folder / "task.toml"
        file.write_text("".join(f"{key} = {toml(value)}\n" for key, value in kept.items()))
        return file

    def engine(self, *modes, **settings):
        return tg.Engine(self.task(*modes, **settings), observer=self.events.append)

    def photos(self, count):
        folder = self.folder / "photos"
        folder.mkdir()
        for number in range(count):
            Image.new("RGB", (10 + number, 10)).save(folder / f"{number:02}.png")
        return folder

    @property
    def said(self):
        return "\n".join(event.message for event in self.events)


class Sandbox:
    """A shell in a new virtual environment, which sees what this one has installed."""

    def __init__(self, folder):
        self.folder, home = Path(folder), Path(folder, ".venv")
        venv.create(home, symlinks=True)
        [site] = home.glob("lib/*/site-packages")
        outer = sysconfig.get_path("purelib")
        (site / "outer.pth").write_text(f"import site; site.addsitedir({outer!r})\n")
        for name in ("pip", "pytest", "thermogate"):
            (home / "bin" / name).write_text(f'#!/bin/sh\nexec {home}/bin/python -m {name} "$@"\n')
            (home / "bin" / name).chmod(0o755)
        path = f"{home}/bin{os.pathsep}{os.environ['PATH']}"
        # pip reads this setting upside down: 0 builds with the packages that are here.
        self.env = os.environ | {"PATH": path, "PIP_NO_BUILD_ISOLATION": "0", "PIP_NO_INDEX": "1"}

    def run(self, script):
        shell = ["bash", "-euo", "pipefail", "-c", script]
        done = subprocess.run(shell, cwd=self.folder, env=self.env, capture_output=True, text=True)
        assert done.returncode == 0, f"{script}\n{done.stdout}{done.stderr}"
        return done.stdout
