"""Modes on GPUs. A stand-in sensor counts the memory that live processes say they hold."""

import importlib
import shlex
import sys

import pytest
from PIL import Image

import stand_in_server
import thermogate as tg
from helpers import cli, lines, write_tree

MIB = 2**20
SENSORS = """
from pathlib import Path
import psutil

gpus = []

def held_bytes(folder, pattern):
    total = 0
    for file in Path(folder).glob(pattern):
        if psutil.pid_exists(int(file.suffix[1:])):
            total += int(file.read_text() or 0)
    return total

class Gpu(tg.Sensor):
    on_accelerator = measures_memory = True
    gpu_model = "Stand-in 4000"

    def __init__(self, index):
        self.name = f"gpu-{index}"
        self.gpu_index = index
        self.gpu_environment = {"VISIBLE_GPU": str(index)}
        self.free_mib = 4000
        self.thermal = tg.ThermalState.NOMINAL

    def observe(self):
        free = self.free_mib
        if free is not None:
            free = max(0, free * 2**20 - held_bytes(self.folder, f"held-{self.gpu_index}.*"))
        return tg.PlatformObservation(self.clock(), self.thermal, tg.MemoryPressure.NORMAL, free)

class Ram(tg.Sensor):
    name = "ram"
    synthetic = measures_memory = True

    def observe(self):
        free = 8 * 2**30 - (held_bytes(self.folder, "held-*") if self.has_integrated_gpu else 0)
        normal = tg.ThermalState.NOMINAL, tg.MemoryPressure.NORMAL
        return tg.PlatformObservation(self.clock(), *normal, free)

ram = Ram()

@tg.hookimpl
def thermogate_sensors(host, options):
    for sensor in (ram, *gpus):
        sensor.clock = host.clock
        sensor.folder = options.base_dir
    return [ram, *gpus]
"""
# It holds 1,000 MiB once loaded, and a call takes 200 MiB and 100 bytes for each pixel.
MODEL = """
import os, time

def load(frees=False):
    gpu = os.environ.get("VISIBLE_GPU", "0")
    most = 0

    def hold(extra):
        with open(f"new.{os.getpid()}", "w") as file:
            file.write(str(1000 * 2**20 + extra))
        os.replace(file.name, f"held-{gpu}.{os.getpid()}")

    def call(image):
        nonlocal most
        if os.path.exists("out-of-memory") and gpu != "-1":
            raise RuntimeError
        need = 200 * 2**20 + 100 * image.width * image.height
        most = need if frees else max(most, need)
        hold(most)
        if frees:
            time.sleep(0.1)
            hold(0)
        return gpu

    hold(0)
    return call
"""


@pytest.fixture
def host(install, bench):
    install("board", "sensors", SENSORS)
    write_tree(bench.folder, {"model.py": MODEL})
    board = importlib.import_module("board")
    board.gpus += [board.Gpu(0), board.Gpu(1)]
    return board


def on(device, **options):
    mode = {"provider": "python", "model": "model.py:load", "options": options}
    return mode | {"name": device, "device": device}


def server_on(device):
    """A shell holds the memory, and the server is its child."""
    server = shlex.join([sys.executable, "-S", stand_in_server.__file__, "{socket}"])
    script = f"echo {1200 * MIB} > held-$VISIBLE_GPU.$$; {server}; true"
    options = {"command": ["sh", "-c", script]}
    return {
        "provider": "command",
        "model": "m",
        "name": device,
        "device": device,
        "options": options,
    }


def task(bench, *modes, **settings):
    return bench.task(*modes, sensors=[{"name": "board"}], **settings)


def engine(bench, *modes, **settings):
    return tg.Engine(task(bench, *modes, **settings), observer=bench.events.append)


@pytest.mark.parametrize("mode_on", [on, server_on])
def test_gpu_memory_is_measured_planned_and_checked_apart_from_ram(host, bench, mode_on):
    file = task(bench, mode_on("gpu"), mode_on("cpu"))
    on_gpu, on_cpu = lines(cli("qualify", "--task", file, "--json").stdout)
    assert 1200 * MIB <= on_gpu["gpu_peak_bytes"] < 1210 * MIB
    assert on_gpu["peak_bytes"] < 500 * MIB
    assert (on_cpu["gpu"], on_cpu["gpu_peak_bytes"]) == (None, None)

    plan, _ = lines(cli("plan", "--task", file, "--json").stdout)
    assert 1 <= plan["gpu"]["peak_bytes"] / on_gpu["gpu_peak_bytes"] <= 1.15
    assert plan["estimate"]["total_bytes"] < 1000 * MIB

    for free_mib, mode in [(1400, "gpu"), (1100, "cpu")]:
        host.gpus[0].free_mib = free_mib
        with tg.Engine(file, observer=bench.events.append) as running:
            assert running.run(bench.image).mode == mode
    assert "Giving up gpu, as GPU 0 has too little memory" in bench.said
    assert "Qualifying" not in bench.said


def test_a_mode_is_checked_against_its_own_gpu_and_comes_back_when_that_has_room(host, bench):
    modes = on("gpu:1", frees=True), on("gpu:0")
    with engine(bench, *modes, recover=True, patience={"recover_after_s": 0}) as running:
        host.gpus[0].free_mib = 0
        assert running.run(bench.image).value == "1"
        host.gpus[0].free_mib = 4000
        host.gpus[1].free_mib = 1100  # It fits, but a call doesn't.
        assert running.run(bench.image).value == "0"
        host.gpus[1].free_mib = 4000
        assert running.run(bench.image).value == "1"


def test_a_request_too_large_for_the_gpu_is_held_and_costs_no_mode(host, bench):
    large, huge = Image.new("RGB", (2000, 2000)), Image.new("RGB", (4000, 3000))
    with engine(bench, on("gpu"), limits=None) as running:
        host.gpus[0].free_mib = 1700
        held = running.run(huge)
        assert (held.reason, held.code) == ("resources", "memory")
        assert "GPU 0 has too little memory" in held.detail
        # The second time, what it needs is in the runtime's own cache.
        assert [running.run(large).ready for _ in range(2)] == [True, True]
    done = cli("plan", "--size", "8000x6000", "--task", bench.folder / "task.toml")
    assert done.exit_code == 3
    assert "memory_budget_exceeded: gpu" in " ".join(done.stdout.split())


def test_a_failure_on_a_gpu_that_another_program_filled_leaves_the_record_valid(host, bench):
    with engine(bench, on("gpu"), on("cpu")) as running:
        assert running.run(bench.image).mode == "gpu"
        write_tree(bench.folder, {"out-of-memory": ""})
        observe = host.gpus[0].observe

        def fill_once_unloaded():
            if not host.held_bytes(bench.folder, "held-0.*"):
                host.gpus[0].free_mib = 500
            return observe()

        host.gpus[0].observe = fill_once_unloaded
        assert running.run(bench.image).reason == "provider_rejected"
        assert running.run(bench.image).mode == "cpu"
    assert len(lines(cli("plan", "--task", bench.folder / "task.toml", "--json").stdout)) == 2


@pytest.mark.parametrize("unknown", ["free_mib", "thermal"])
def test_no_mode_runs_on_a_gpu_that_cannot_be_read(host, bench, unknown):
    host.ram.measures_heat = False
    with engine(bench, on("gpu"), on("cpu"), allow_unmonitored_heat=True) as running:
        assert running.run(bench.image).thermal == "nominal"
        setattr(host.gpus[0], unknown, None)
        result = running.run(bench.image)
    assert (result.mode, result.thermal) == ("cpu", "unmonitored")
    assert "GPU 0 can't be read" in bench.said


def test_a_gpus_sensor_monitors_only_the_modes_on_that_gpu(host, bench):
    host.ram.measures_heat = False
    host.gpus[1].measures_heat = False
    for other in ("gpu:1", "cpu"):
        with pytest.raises(tg.ConfigurationError, match="--allow-unmonitored-heat"):
            engine(bench, on("gpu:0"), on(other))
    with engine(bench, on("gpu:0")) as running:
        assert running.run(bench.image).thermal == "nominal"
        host.gpus[0].thermal = tg.ThermalState.SERIOUS
        assert running.run(bench.image).code == "heat"


@pytest.mark.parametrize("device", ["gpu", "igpu"])
def test_a_gpu_that_shares_the_ram_is_counted_in_it_once(host, bench, device):
    host.gpus.clear()
    host.ram.has_integrated_gpu = True
    [line] = lines(cli("qualify", "--task", task(bench, on(device)), "--json").stdout)
    assert 1200 * MIB <= line["peak_bytes"] < 1210 * MIB
    assert line["gpu_peak_bytes"] is None


def test_a_record_is_stale_on_another_model_of_gpu(host, bench):
    engine(bench, on("gpu")).close()
    host.gpus[0].gpu_model = "Stand-in 5000"
    engine(bench, on("gpu")).close()
    assert "was not measured on this model of GPU" in bench.said


def test_a_mode_whose_gpu_is_absent_or_full_is_left_out(host, bench):
    host.gpus[0].free_mib = 0
    with engine(bench, on("gpu:2"), on("gpu:0"), on("cpu")) as running:
        assert running.modes == ("cpu",)
    assert "its device is gpu:2, and the sensors read only gpu:0, gpu:1" in bench.said
    assert "Leaving out gpu:0: GPU 0 is full" in bench.said
    assert "held, as GPU 0 is full" in cli("status", "--task", task(bench, on("gpu"))).stdout
    host.gpus.clear()
    with pytest.raises(tg.ConfigurationError, match="no sensor reads a GPU here"):
        engine(bench, on("gpu"))
    with pytest.raises(tg.ConfigurationError, match=r'modes\[0\].device must be "cpu", "gpu"'):
        engine(bench, on("cuda"))
