"""The real nvidia-ml-py, over a stand-in for the driver's C library."""

import time

import pynvml
import pytest

import thermogate as tg
from helpers import GIB, cli, lines, provider_source, write_tree
from thermogate.testing import SensorConformance
from thermogate_nvidia import thermogate_sensors

NOT_SUPPORTED = pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
LOST = pynvml.NVMLError(pynvml.NVML_ERROR_GPU_IS_LOST)


def answer(pointer, value):
    if isinstance(value, pynvml.NVMLError):
        return value.value
    pointer._obj.value = value
    return pynvml.NVML_SUCCESS


class OldDriver:
    def __init__(self):
        self.start, self.count = pynvml.NVML_SUCCESS, 1
        self.degrees, self.shutdown, self.slowdown, self.reasons = 50, 98, 86, 0
        self.free, self.highest = 6 * GIB, NOT_SUPPORTED
        self.total = 8 * GIB

    def nvmlInitWithFlags(self, flags):
        return self.start

    def nvmlDeviceGetCount_v2(self, out):
        return answer(out, self.count)

    def nvmlDeviceGetHandleByIndex_v2(self, index, out):
        return pynvml.NVML_SUCCESS

    def nvmlDeviceGetName(self, handle, out, size):
        out.value = b"NVIDIA Stand-in"
        return pynvml.NVML_SUCCESS

    def nvmlDeviceGetUUID(self, handle, out, size):
        out.value = b"GPU-0a1b2c3d"
        return pynvml.NVML_SUCCESS

    def nvmlDeviceGetTemperature(self, handle, sensor, out):
        assert sensor.value == 0
        return answer(out, self.degrees)

    def nvmlDeviceGetTemperatureThreshold(self, handle, kind, out):
        return answer(out, {0: self.shutdown, 1: self.slowdown, 3: self.highest}[kind.value])

    def nvmlDeviceGetCurrentClocksThrottleReasons(self, handle, out):
        return answer(out, self.reasons)

    def nvmlDeviceGetMemoryInfo(self, handle, out):
        if isinstance(self.free, pynvml.NVMLError):
            return self.free.value
        out._obj.total, out._obj.free = self.total, self.free
        return pynvml.NVML_SUCCESS


class Driver(OldDriver):
    nvmlDeviceGetCurrentClocksEventReasons = OldDriver.nvmlDeviceGetCurrentClocksThrottleReasons

    def nvmlDeviceGetTemperatureV(self, handle, out):
        if isinstance(self.degrees, pynvml.NVMLError):
            return self.degrees.value
        out._obj.temperature = self.degrees
        return pynvml.NVML_SUCCESS


@pytest.fixture(params=[Driver, OldDriver])
def driver(request, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr("thermogate_nvidia.why_no_driver", lambda: None)
    monkeypatch.setattr(pynvml, "nvmlLib", driver := request.param())
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
    return driver


def gpu():
    [sensor] = thermogate_sensors(tg.Host(time.monotonic))
    return sensor


@pytest.mark.parametrize(
    ("change", "thermal", "headroom_c"),
    [
        ({}, "nominal", 36),
        ({"degrees": 76}, "fair", 10),
        ({"degrees": 86}, "serious", 0),
        ({"degrees": 93}, "critical", -7),
        ({"slowdown": 95}, "nominal", 38),
        ({"slowdown": 95, "highest": 87}, "nominal", 37),
        ({"slowdown": 89, "highest": 87, "shutdown": 95}, "nominal", 35),  # An H100.
        ({"reasons": pynvml.nvmlClocksEventReasonSwThermalSlowdown}, "serious", 36),
        ({"reasons": pynvml.nvmlClocksEventReasonHwThermalSlowdown}, "serious", 36),
        ({"reasons": pynvml.nvmlClocksEventReasonGpuIdle}, "nominal", 36),
        ({"reasons": pynvml.nvmlClocksEventReasonSwPowerCap}, "nominal", 36),
        (dict.fromkeys(["slowdown", "shutdown", "reasons"], NOT_SUPPORTED), "nominal", 35),
        ({"degrees": LOST}, "None", None),
        ({"degrees": 0}, "None", None),
    ],
)
def test_heat(driver, change, thermal, headroom_c):
    vars(driver).update(change)
    sensor = gpu()
    reading = sensor.observe()
    assert (str(reading.thermal), reading.headroom_c) == (thermal, headroom_c)
    assert sensor.measures_heat
    assert reading.available_bytes == 6 * GIB - 128 * 2**20


@pytest.mark.parametrize("change", [{"free": NOT_SUPPORTED}, {"total": 0, "free": 0}])
def test_unified_memory_leaves_the_figure_to_the_host(driver, change):
    vars(driver).update(change)
    [status] = lines(cli("status", "--json").stdout)
    assert status["gpus"][0]["shares_ram"]
    assert status["gpus"][0]["available_bytes"] == status["available_bytes"] > 0


@pytest.mark.parametrize(
    ("visible", "is_used"),
    [("0", True), ("1, 0", True), ("GPU-0a1b", True), ("1", False), ("", False), ("-1", False)],
)
def test_it_uses_only_the_gpus_that_cuda_may(driver, monkeypatch, visible, is_used):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert gpu().unavailable() == (None if is_used else "CUDA_VISIBLE_DEVICES hides it")


def test_a_ladder_steps_down_from_a_full_gpu_to_the_cpu(driver, bench, only_the_gpu):
    source = "import os\ndef load(): return lambda image: os.environ['CUDA_VISIBLE_DEVICES']"
    write_tree(bench.folder, {"mine.py": source})
    function = {"provider": "python", "model": "mine.py:load"}
    modes = [function | {"name": device, "device": device} for device in ("gpu", "cpu")]
    with bench.engine(*modes, sensors=only_the_gpu, allow_unmonitored_heat=True) as engine:
        first = engine.run(bench.image)
        driver.free = 2**20
        second = engine.run(bench.image)
    assert (first.mode, first.value, first.thermal) == ("gpu", "GPU-0a1b2c3d", "nominal")
    assert (second.mode, second.value, second.thermal) == ("cpu", "-1", "unmonitored")
    assert "gpu used no GPU memory" in bench.said


def test_a_full_gpu_shows_in_status_but_holds_no_mode_that_runs_on_the_processor(driver):
    driver.free = 2**20
    [status] = lines(cli("status", "--json").stdout)
    assert status["available_bytes"] > 0
    assert status["gpus"] == [
        {"device": "gpu:0", "model": "NVIDIA Stand-in", "shares_ram": False, "available_bytes": 0}
    ]
    with tg.Engine(
        tg.Task.from_dict({"modes": [{"provider": "synthetic", "model": "a"}]}),
        allow_unmonitored_heat=True,
    ) as engine:
        assert engine.prepare() is None


@pytest.fixture
def only_the_gpu(driver, bench):
    """The task's sensors: a host with no heat sensor of its own, and the GPU."""
    return [{"name": "synthetic", "options": {"measures_heat": False}}, {"name": "nvidia"}]


def test_an_idle_gpu_monitors_no_model_on_the_cpu(driver, bench, only_the_gpu):
    with pytest.raises(tg.ConfigurationError, match=r"but a GPU's.*--allow-unmonitored-heat"):
        bench.engine(sensors=only_the_gpu)
    with bench.engine(sensors=only_the_gpu, allow_unmonitored_heat=True) as engine:
        assert engine.run(bench.image).thermal == "unmonitored"
        driver.degrees = 95
        assert not engine.run(bench.image).ready


@pytest.mark.parametrize(
    ("providers", "thermal"), [(["gpu"], "nominal"), (["gpu", "cpu"], None), (["cpu"], None)]
)
def test_a_gpu_monitors_a_ladder_that_is_all_on_it(
    driver, bench, install, only_the_gpu, providers, thermal
):
    install("gpu", "providers", provider_source("gpu") + "Offer.on_accelerator = True\n")
    install("cpu", "providers", provider_source("cpu"))
    task = bench.task(*({"provider": name} for name in providers), sensors=only_the_gpu)
    [status] = lines(cli("status", "--json", "--task", task).stdout)
    assert (status["thermal"], status["admitted"]) == (thermal, thermal is not None)


def test_a_gate_of_your_own_says_whether_its_model_is_on_the_gpu(only_the_gpu):
    task = tg.Task.from_dict({"sensors": only_the_gpu})
    with tg.open_sensors(task) as sensors:
        assert (sensors.heat_monitored, sensors.observe().thermal) == (False, None)
    with tg.open_sensors(task, on_accelerator=True) as sensors:
        assert sensors.heat_monitored
        assert sensors.observe().thermal is tg.ThermalState.NOMINAL


def test_without_a_gpu_it_says_why_and_stays_out_of_the_way(driver):
    driver.count = 0
    assert gpu().unavailable() == "the driver sees no GPU"
    driver.start = pynvml.NVML_ERROR_DRIVER_NOT_LOADED
    assert "Driver Not Loaded" in gpu().unavailable()
    [status] = lines(cli("status", "--json").stdout)
    assert [each["used"] for each in status["sensors"] if each["name"] == "nvidia"] == [False]


class TestConformance(SensorConformance):
    plugin = "nvidia"
    may_import = ("pynvml",)

    @pytest.fixture(autouse=True)
    def stand_in(self, driver):
        self.driver = driver

    def sever(self):
        self.driver.degrees = self.driver.free = LOST
