"""Tracks which processes want a lower clock, and which caps to restore when none does.

The state is one folder under `/run`, which all processes on the host share and a reboot empties:

    hold-*      The speed that one process wants. It counts while that process keeps it locked.
    caps.json   For each lowered policy, the cap that the host's owner had set, and ours.

`apply` makes the clocks match that folder. Setting a speed, closing, and cleaning up after a killed
process all just call it.
"""

import contextlib
import fcntl
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import msgspec
from msgspec import Struct

from thermogate_cpufreq.policies import Policy, find_policies, is_kernel_throttling

FOLDER = "run/thermogate-cpufreq"


class _Lowered(Struct):
    """A policy whose cap has been lowered."""

    owner_cap: int
    our_caps: list[int]
    """The values that the file may show after our last write. Empty if someone else changed it."""

    def is_ours(self, shown: int, kernel_is_throttling: bool) -> bool:
        """Whether the cap shown is still ours. While throttling, the kernel shows its lower one."""
        is_hidden = kernel_is_throttling and any(shown < cap for cap in self.our_caps)
        return shown in self.our_caps or is_hidden


class Ledger:
    def __init__(self, root: Path) -> None:
        self.folder = root / FOLDER
        self._root = root
        self._caps_file = self.folder / "caps.json"

    def hold(self, speed: float) -> IO[str]:
        """Request at most this speed, until the returned file is closed or the process ends."""
        with self._locked():
            hold = self._new_file("hold-")
            fcntl.flock(hold, fcntl.LOCK_EX)
            hold.write(repr(speed))
            hold.flush()
        return hold

    def owner_cap(self, policy: Policy) -> int:
        """The cap that the policy would have without any thermogate process."""
        lowered = self._read_caps().get(policy.name)
        return lowered.owner_cap if lowered and lowered.our_caps else policy.read_cap()

    def apply(self) -> bool:
        """Cap each policy at the lowest requested speed. Returns whether any cap is ours."""
        if not self.folder.is_dir():
            return False
        with self._locked():
            speed = min(self._held_speeds(), default=1.0)
            throttling = is_kernel_throttling(self._root)
            caps = self._read_caps()
            failure = None
            for policy in find_policies(self._root):
                try:
                    self._apply_to(policy, speed, caps, throttling)
                except OSError as error:  # Go on, so that the other policies are still restored.
                    failure = error
            if failure:
                raise failure
            return any(lowered.our_caps for lowered in caps.values())

    def _apply_to(
        self, policy: Policy, speed: float, caps: dict[str, _Lowered], throttling: bool
    ) -> None:
        shown = policy.read_cap()
        if policy.name not in caps:
            # While the kernel throttles, the file shows its temporary limit. Saving that as the
            # owner's cap would make it permanent.
            if speed == 1 or throttling:
                return
            caps[policy.name] = _Lowered(shown, [shown])
        lowered = caps[policy.name]
        if lowered.is_ours(shown, throttling):
            cap = policy.step_for(speed, lowered.owner_cap)
            lowered.our_caps.append(cap)
            self._write_caps(caps)  # Record it first, in case this process is killed.
            lowered.our_caps = [cap, policy.write_cap(cap)]
        else:
            lowered.our_caps = []
        if speed == 1:
            del caps[policy.name]
        self._write_caps(caps)

    def _held_speeds(self) -> Iterator[float]:
        """The speeds that live processes have requested. Dead processes' requests are deleted."""
        for path in self.folder.glob("hold-*"):
            with path.open() as hold:
                try:
                    fcntl.flock(hold, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    yield float(hold.read())
                else:
                    path.unlink()

    def _read_caps(self) -> dict[str, _Lowered]:
        try:
            return msgspec.json.decode(self._caps_file.read_bytes(), type=dict[str, _Lowered])
        except (FileNotFoundError, msgspec.DecodeError):
            return {}

    def _write_caps(self, caps: dict[str, _Lowered]) -> None:
        if not caps:
            self._caps_file.unlink(missing_ok=True)
            return
        with self._new_file("draft-") as draft:
            draft.write(msgspec.json.encode(caps).decode())
        os.replace(draft.name, self._caps_file)

    def _new_file(self, prefix: str) -> IO[str]:
        file = tempfile.NamedTemporaryFile("w", prefix=prefix, dir=self.folder, delete=False)  # noqa: SIM115
        os.fchmod(file.fileno(), 0o644)  # Other users' processes must be able to read it.
        return file

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        self.folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(self.folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # A fork may have copied the descriptor.
            os.close(descriptor)
