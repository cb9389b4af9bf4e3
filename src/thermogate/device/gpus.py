"""The GPUs that the sensors read, and which of them a mode runs on."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from thermogate.contracts.errors import ThermogateError
from thermogate.contracts.plugins import Sensor


class MissingGpuError(ThermogateError):
    """No sensor reads the GPU that a mode asks for."""


class Gpu(Struct, frozen=True):
    index: int | None
    """`None` for an integrated GPU, which the host's own sensors cover."""
    model: str
    has_own_memory: bool = False
    has_heat_sensor: bool = False
    environment: Mapping[str, str] = {}
    """The variables that make a worker use only this GPU."""


INTEGRATED = Gpu(None, "integrated GPU")


class Gpus:
    def __init__(self, sensors: Sequence[Sensor]) -> None:
        self.sensors_by_index: dict[int, list[Sensor]] = {}
        for sensor in sensors:
            if sensor.on_accelerator and (sensor.measures_heat or sensor.measures_memory):
                self.sensors_by_index.setdefault(sensor.gpu_index, []).append(sensor)
        self.by_index = {
            index: _describe(index, self.sensors_by_index[index])
            for index in sorted(self.sensors_by_index)
        }
        if not self.by_index and any(sensor.has_integrated_gpu for sensor in sensors):
            self._default: Gpu | None = INTEGRATED
        else:
            self._default = next(iter(self.by_index.values()), None)

    def find(self, device: str | None, on_accelerator: bool) -> Gpu | None:
        """The GPU for a mode's `device`, or `None` for the CPU. Raises `MissingGpuError`.

        If the task names no device, the plugin's `on_accelerator` decides.
        """
        match device:
            case None:
                return (self._default or INTEGRATED) if on_accelerator else None
            case "cpu":
                return None
            case "igpu":
                return INTEGRATED
            case "gpu":
                gpu = self._default
            case _:
                gpu = self.by_index.get(int(device.removeprefix("gpu:")))
        if gpu:
            return gpu
        if self.by_index:
            known = ", ".join(f"gpu:{index}" for index in self.by_index)
            raise MissingGpuError(f"its device is {device}, and the sensors read only {known}")
        raise MissingGpuError(
            f"its device is {device}, and no sensor reads a GPU here. An NVIDIA GPU needs the "
            'nvidia plugin; for a GPU that shares the RAM, set device = "igpu"'
        )

    def environment_for(self, device: str | None) -> dict[str, str]:
        """The variables that keep a worker to the device that its task names, if it names one."""
        if device == "cpu":
            return {name: "-1" for gpu in self.by_index.values() for name in gpu.environment}
        gpu = self.find(device, on_accelerator=False)
        return dict(gpu.environment) if gpu else {}


def _describe(index: int, sensors: Sequence[Sensor]) -> Gpu:
    return Gpu(
        index,
        model=next((sensor.gpu_model for sensor in sensors if sensor.gpu_model), "GPU"),
        has_own_memory=any(sensor.measures_memory for sensor in sensors),
        has_heat_sensor=any(sensor.measures_heat for sensor in sensors),
        environment={k: v for sensor in sensors for k, v in sensor.gpu_environment.items()},
    )
