"""The memory and CPU time of a worker and its model's processes, as the engine sees them."""

from collections.abc import Callable
from typing import Any

from thermogate.backends.reply import Reply
from thermogate.backends.worker import cpu, memory

SAMPLE_EVERY_S = 0.01


class TreeUsage:
    """The usage during one load or rehearsal. It is sampled, since processes may come and go.

    Pages that processes share count once for each of them, which errs on the safe side.
    """

    def __init__(self, list_pids: Callable[[], list[int]]) -> None:
        self._list_pids = list_pids
        self._last_seen = set(list_pids())
        self._peak_bytes = 0
        self._times_before = {pid: cpu.used_and_waited_by(pid) for pid in self._last_seen}
        for pid in self._last_seen:
            memory.reset_peak(pid)

    def sample(self) -> None:
        pids = set(self._list_pids())
        # Between its fork and its exec, a new process shows all of its parent's memory.
        self._note_peak(pids & self._last_seen)
        self._last_seen = pids

    def report(self, reply: Reply[Any]) -> None:
        """Put the figures of all the processes in place of those of the worker alone."""
        pids = set(self._list_pids())
        self._note_peak(pids)
        reply.peak_bytes = max(reply.peak_bytes, self._peak_bytes)
        reply.resident_bytes = sum(memory.resident_and_peak(pid)[0] for pid in pids)
        cpu_s = waited_s = 0.0
        for pid in pids:
            used_before_s, waited_before_s = self._times_before.get(pid, (0, 0))
            used_after_s, waited_after_s = cpu.used_and_waited_by(pid)
            cpu_s += used_after_s - used_before_s
            waited_s += waited_after_s - waited_before_s
        reply.cpu_s = max(reply.cpu_s, cpu_s)
        reply.waited_s = max(reply.waited_s, waited_s)

    def _note_peak(self, pids: set[int]) -> None:
        together = sum(memory.resident_and_peak(pid)[1] for pid in pids)
        self._peak_bytes = max(self._peak_bytes, together)
