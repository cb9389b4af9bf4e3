"""A process's memory: this one's, unless another is named."""

import contextlib
import ctypes
import re
import sys
from pathlib import Path

if sys.platform == "linux":
    _trim = getattr(ctypes.CDLL(None), "malloc_trim", None)  # glibc has it; musl needs none.

    def resident_and_peak(pid: int | None = None) -> tuple[int, int]:
        """In bytes. Both are 0 for a process that has ended."""
        try:  # Not getrusage, whose peak starts from the parent's.
            status = Path(f"/proc/{pid or 'self'}/status").read_bytes()
        except OSError:
            return 0, 0
        sizes = dict(re.findall(rb"(Vm\w+):\s+(\d+) kB", status))
        resident = int(sizes.get(b"VmRSS", 0))
        return resident * 1024, int(sizes.get(b"VmHWM", resident)) * 1024

    def reset_peak(pid: int | None = None) -> None:
        """Where this isn't allowed, peaks accumulate, which errs on the safe side."""
        with contextlib.suppress(OSError):
            Path(f"/proc/{pid or 'self'}/clear_refs").write_text("5")

    def release_freed_memory() -> None:
        """Return freed heap to the system, so that the next reading counts it as available."""
        if _trim:
            _trim(0)

else:
    import psutil

    def resident_and_peak(pid: int | None = None) -> tuple[int, int]:
        try:
            usage = psutil.Process(pid).memory_info()
        except psutil.Error:
            return 0, 0
        if sys.platform == "win32":
            return usage.rss, usage.peak_wset
        if pid:  # These systems tell a process only its own peak.
            return usage.rss, usage.rss
        import resource

        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return usage.rss, peak if sys.platform == "darwin" else peak * 1024

    def reset_peak(pid: int | None = None) -> None:
        """These systems keep one peak for a process's life, which errs on the safe side."""

    def release_freed_memory() -> None:
        """These systems' allocators do so by themselves."""
