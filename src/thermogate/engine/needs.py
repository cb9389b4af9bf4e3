"""How much available RAM and GPU memory each of a ladder's modes needs."""

from collections.abc import Sequence

from msgspec.structs import replace

from thermogate.contracts.modes import LocalMode
from thermogate.contracts.sizes import CallSize
from thermogate.modes.mode import Mode

_LOAD_FAILURES_ALLOWED = 1
_RAISED_FOR_S = 120


class MemoryNeeds:
    """The loaded mode needs enough for one call.

    Another needs enough to load, minus what unloading the current one frees. The figures come from
    the modes' records, and are raised for a while if a load keeps running out of RAM.
    """

    def __init__(self, modes: Sequence[Mode]) -> None:
        self._to_load = [mode.record.load_need_bytes for mode in modes]
        self._to_call = [mode.record.call_need_bytes for mode in modes]
        self._resident = [mode.record.resident_bytes for mode in modes]
        self._failures = [0] * len(modes)
        self._raised = [0] * len(modes)
        self._raised_until = 0.0
        costs = enumerate(mode.record.gpu_cost for mode in modes)
        self._gpu_costs = {index: cost for index, cost in costs if cost}
        self._gpu_kept_bytes = 0
        """The GPU memory that the loaded mode holds between calls."""

    def ram_bytes(self, now: float, loaded: int | None) -> list[int]:
        needs = self._to_load
        if now < self._raised_until:
            needs = list(map(max, needs, self._raised))
        if loaded is not None:
            needs = [max(0, need - self._resident[loaded]) for need in needs]
            needs[loaded] = self._to_call[loaded]
        return needs

    def with_gpu_needs(self, modes: Sequence[LocalMode], loaded: int | None) -> list[LocalMode]:
        """The gate's modes, in which each that isn't loaded requires the GPU memory to load."""
        modes = list(modes)
        for index, cost in self._gpu_costs.items():
            if index == loaded:
                continue
            need = cost.load_need_bytes
            if loaded is not None and modes[loaded].gpu == modes[index].gpu:
                need = max(0, need - self._gpu_kept_bytes)
            modes[index] = replace(modes[index], required_gpu_bytes=need)
        return modes

    def gpu_bytes_for_call(self, loaded: int, size: CallSize) -> int:
        cost = self._gpu_costs.get(loaded)
        return cost.need_bytes(size, self._gpu_kept_bytes) if cost else 0

    def note_loaded(self, index: int) -> None:
        self._failures[index] = 0
        self._raised[index] = 0
        cost = self._gpu_costs.get(index)
        self._gpu_kept_bytes = cost.resident_bytes if cost else 0

    def note_answered(self, index: int, size: CallSize) -> None:
        if cost := self._gpu_costs.get(index):
            self._gpu_kept_bytes = max(self._gpu_kept_bytes, cost.kept_bytes(size))

    def note_out_of_memory(self, index: int, available_bytes: int, now: float) -> None:
        """Once may be another program's spike. If it happens again, the record is too low."""
        self._failures[index] += 1
        if self._failures[index] > _LOAD_FAILURES_ALLOWED:
            self._raised[index] = available_bytes + 1
            self._raised_until = now + _RAISED_FOR_S
