"""The keeper: the parent of a worker whose model may start processes of its own.

A process can leave its process group, and a daemon leaves its parent too. But Linux hands every
orphan below the keeper to the keeper, so none can leave its tree. When the worker ends, or the
engine does, the keeper kills all that is left, and then exits as the worker did.
"""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import tempfile
import threading

from thermogate.backends.worker.tree import ProcessTree

_PR_SET_CHILD_SUBREAPER = 36


def main(channel: int, command: list[str]) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    tree = ProcessTree()
    tree.root = os.getpid()
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, lambda *_: tree.send_signal(signal.SIGKILL))
    # A killed worker can't remove its own files, such as a server's socket.
    with tempfile.TemporaryDirectory(prefix="thermogate-") as scratch:
        environment = dict(os.environ, THERMOGATE_SCRATCH=scratch)
        worker = subprocess.Popen(command, pass_fds=[channel], process_group=0, env=environment)
        threading.Thread(target=_kill_when_engine_ends, args=[tree], daemon=True).start()
        status = _reap_until(worker.pid)
        _kill_the_rest(tree, worker.pid)
    _exit_with(status)


def _kill_when_engine_ends(tree: ProcessTree) -> None:
    """Standard input is a pipe that the engine never writes to, and that closes when it dies."""
    os.read(0, 1)
    tree.send_signal(signal.SIGKILL)


def _reap_until(worker: int) -> int:
    """Collect orphans as they end, until the worker does. Returns its exit code."""
    while True:
        pid, status = os.wait()
        if pid == worker:
            return os.waitstatus_to_exitcode(status)


def _kill_the_rest(tree: ProcessTree, group: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)  # On macOS, its orphans are not in the tree.
    with contextlib.suppress(ChildProcessError):  # Raised once there is none left.
        while True:
            tree.send_signal(signal.SIGKILL)
            os.wait()


def _exit_with(status: int) -> None:
    """A negative status is a signal. Neither way of exiting waits for Python to clean up."""
    if status < 0:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
