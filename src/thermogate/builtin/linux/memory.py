"""The Linux memory sensor, which reads host memory, cgroup limits and pressure stalls (PSI)."""

import re

from thermogate import (
    Host,
    MemoryPressure,
    PlatformObservation,
    Sensor,
    SensorDetail,
    judge_memory,
)
from thermogate.builtin.linux.cgroups import MemoryGroups, UnreadableError, read_fields
from thermogate.builtin.linux.tree import RecordingTree, Tree

_ARC_STATS = "proc/spl/kstat/zfs/arcstats"
_STALL_PERCENT = 10
_STALLS = re.compile(r"^(some|full) avg10=(\d+\.?\d*)", re.MULTILINE)


class LinuxMemory(Sensor):
    name = "linux-memory"
    measures_heat = False
    measures_memory = True

    def __init__(self, host: Host, tree: Tree | None = None) -> None:
        self._host = host
        self._tree = tree or Tree(host.root)
        self._membership: str | None = None
        self._cgroups: MemoryGroups | None = None
        self._details: list[SensorDetail] = []

    def unavailable(self) -> str | None:
        return None if self._tree.is_linux else "this is not Linux"

    def observe(self) -> PlatformObservation:
        now = self._host.clock()
        cgroups = self._find_cgroups()
        self._details = []
        stall_files = {"host": "proc/pressure/memory"}
        name = "host"
        try:
            arc_bytes = 0 if cgroups.fakes_meminfo else self._spare_arc()
            pools = {name: self._host_headroom(arc_bytes)}
            for folder in cgroups.folders:
                name = f"cgroup /{folder.removeprefix(cgroups.folders[-1]).lstrip('/')}"
                if pool := cgroups.headroom(folder):
                    pools[name] = pool
                if pool or folder == cgroups.folders[0]:
                    stall_files[name] = f"{folder}/memory.pressure"
        except UnreadableError as error:
            self._details = [SensorDetail(name, True, str(error))]
            return PlatformObservation(now)

        pressures = []
        available = []
        for name, (headroom, limit) in pools.items():
            pressure, spare = judge_memory(headroom, limit)
            pressures.append(pressure)
            available.append(spare)
            note = f"of {limit >> 20:,} MiB, after a reserve of {(headroom - spare) >> 20} MiB"
            self._details.append(SensorDetail(name, True, note, available_bytes=spare))
        pressures += (self._stall_pressure(name, path) for name, path in stall_files.items())
        return PlatformObservation(now, None, max(pressures), min(available))

    def details(self) -> list[SensorDetail]:
        return self._details

    def capture(self) -> dict[str, str]:
        """Copy the files that were read. Cgroup names identify users, so they become numbers."""
        tree = RecordingTree(self._host.root)
        reader = LinuxMemory(self._host, tree)
        reader.observe()
        cgroups = reader._find_cgroups()
        layout = cgroups.layout
        group = ""
        files = {
            path: text
            for path, text in tree.files.items()
            if path in ("proc/meminfo", "proc/pressure/memory", _ARC_STATS)
        }
        for depth, folder in enumerate(reversed(cgroups.folders)):
            group += f"/level{depth}" if depth else ""
            for path, text in tree.files.items():
                parent, _, name = path.rpartition("/")
                if parent == folder:
                    files[f"{layout.mount}{group}/{name}"] = text
        files["proc/self/cgroup"] = f"{layout.membership}{group or '/'}\n"
        files["proc/self/mountinfo"] = f"1 0 0:1 / /{layout.mount} rw - {layout.mount_options}\n"
        return files

    def _find_cgroups(self) -> MemoryGroups:
        """The process's cgroups, found again if it has moved. A failed read keeps the old ones."""
        membership = self._tree.text("proc/self/cgroup") or self._membership or ""
        if self._cgroups is None or membership != self._membership:
            self._membership = membership
            self._cgroups = MemoryGroups(self._tree, membership)
        return self._cgroups

    def _host_headroom(self, arc_bytes: int) -> tuple[int, int]:
        """The host's available and total memory, in bytes."""
        meminfo = self._tree.text("proc/meminfo") or ""
        total, available, mapped, active, inactive = read_fields(
            meminfo, "MemTotal", "MemAvailable", "Mapped", "Active(file)", "Inactive(file)"
        )
        if not total or available is None or max(total, available) >= 2**50:
            raise UnreadableError("meminfo gives no MemTotal and MemAvailable")
        # MemAvailable includes mapped model weights, so subtract Mapped. But Mapped also includes
        # shared memory, which MemAvailable doesn't, so subtract at most the size of the file cache.
        in_use = mapped or 0
        if active is not None and inactive is not None:
            in_use = min(in_use, active + inactive)
        return min(max(0, available - in_use) * 1024 + arc_bytes, total * 1024), total * 1024

    def _spare_arc(self) -> int:
        """The bytes that ZFS's cache (the ARC) would free on demand. MemAvailable omits them."""
        text = self._tree.text(_ARC_STATS) or ""
        sizes = dict(re.findall(r"(?m)^(size|c_min) +\d+ +(\d{1,20})$", text))
        if len(sizes) < 2:
            return 0
        spare = max(0, int(sizes["size"]) - int(sizes["c_min"]))
        note = f"{spare >> 20:,} MiB above its minimum, counted as the host's"
        self._details.append(SensorDetail("ZFS ARC", True, note))
        return spare

    def _stall_pressure(self, name: str, path: str) -> MemoryPressure:
        """Memory pressure from a PSI file. Many kernels have none, which counts as normal."""
        stalls = {
            kind: float(share) for kind, share in _STALLS.findall(self._tree.text(path) or "")
        }
        if stalls:
            note = ", ".join(f"{kind} {share:g}%" for kind, share in stalls.items())
            self._details.append(SensorDetail(f"{name} stalls", True, f"{note} over 10 s"))
        if stalls.get("full", 0) >= _STALL_PERCENT:
            return MemoryPressure.CRITICAL
        if stalls.get("some", 0) >= _STALL_PERCENT:
            return MemoryPressure.WARNING
        return MemoryPressure.NORMAL
