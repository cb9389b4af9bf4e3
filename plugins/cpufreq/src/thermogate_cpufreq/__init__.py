"""Limits the CPU clock speed on Linux, by writing cpufreq's `scaling_max_freq`."""

import errno
import os
import shlex
import weakref
from pathlib import Path
from typing import IO

from msgspec import Struct

from thermogate import ClockControl, Host, Options, hookimpl
from thermogate_cpufreq.guardian import Guardian
from thermogate_cpufreq.ledger import Ledger
from thermogate_cpufreq.policies import CPU_FOLDER, find_policies, is_kernel_throttling


class Settings(Struct, frozen=True, forbid_unknown_fields=True):
    root: str | None = None


class CpufreqControl(ClockControl):
    name = "cpufreq"

    def __init__(self, root: Path) -> None:
        self._root = root
        self._ledger = Ledger(root)
        self._hold: IO[str] | None = None
        self._guardian: Guardian | None = None

    def unavailable(self) -> str | None:
        policies = find_policies(self._root)
        if not policies:
            return f"this host has no cpufreq driver (no policy under {self._root / CPU_FOLDER})"
        files = [policy.cap_file for policy in policies]
        if not all(map(_is_writable, [*files, self._ledger.folder])):
            folder = shlex.quote(str(self._ledger.folder))
            return (
                "this user can't set the CPU's clock. To allow it until the next boot, run: "
                f'sudo mkdir -p {folder} && sudo chown "$USER" {folder} '
                f"{shlex.join(map(str, files))}. plugins/cpufreq/README.md makes that permanent"
            )
        if len(self._steps()) == 1 and not is_kernel_throttling(self._root):
            return "the CPU has no lower frequency; lower scaling_min_freq if it has been raised"
        return None

    def speeds(self) -> list[float]:
        self._ledger.apply()  # Restores caps left by a process that was killed with its guardian.
        steps = self._steps()
        return [step / steps[-1] for step in steps]

    def set_speed(self, speed: float) -> None:
        if not 0 < speed <= 1:
            raise ValueError("speed must be above 0, and at most 1")
        if speed == 1:
            self.close()
            return
        if not (self._guardian and self._guardian.is_alive):
            self._guardian = Guardian(self._root)
            _active.add(self)
        earlier = self._hold
        self._hold = self._ledger.hold(speed)
        if earlier:
            earlier.close()
        if not self._ledger.apply():
            raise OSError(errno.EBUSY, "the kernel or another program is setting the cap")

    def close(self) -> None:
        if self._hold:
            self._hold.close()
            self._hold = None
        if self._guardian:
            self._ledger.apply()
            self._guardian.stop()
            self._guardian = None

    def _steps(self) -> list[int]:
        """The frequencies of the fastest policy, whose cores do most work and make most heat."""
        policies = find_policies(self._root)
        if not policies:
            raise OSError(errno.ENODEV, "no cpufreq policy can be read")
        fastest = max(policies, key=self._ledger.owner_cap)
        return fastest.steps(self._ledger.owner_cap(fastest))

    def _drop_after_fork(self) -> None:
        """Close the files in a forked child, or it would keep the cap after its parent died."""
        if self._hold:
            self._hold.close()
        if self._guardian:
            self._guardian.pipe.close()
        self._hold = None
        self._guardian = None


def _is_writable(path: Path) -> bool:
    """Whether the path can be written or, if it doesn't exist, created."""
    return os.access(next(each for each in (path, *path.parents) if each.exists()), os.W_OK)


def _drop_all_after_fork() -> None:
    for control in _active:
        control._drop_after_fork()


_active: weakref.WeakSet[CpufreqControl] = weakref.WeakSet()
os.register_at_fork(after_in_child=_drop_all_after_fork)


@hookimpl
def thermogate_clocks(host: Host, options: Options) -> list[ClockControl]:
    root = options.read(Settings).root
    return [CpufreqControl(options.path(root) if root else host.root)]
