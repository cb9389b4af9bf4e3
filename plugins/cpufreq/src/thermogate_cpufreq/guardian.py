"""A watchdog process that restores the clock caps if this process is killed."""

import shlex
import subprocess
import sys
from pathlib import Path


class Guardian:
    """A shell that waits for its stdin to close, which happens however this process dies.

    A shell uses almost no memory. It runs in its own session and reads its script from stdin, so
    neither a signal to our process group nor `pkill -f thermogate` reaches it.
    """

    def __init__(self, root: Path) -> None:
        self._shell = subprocess.Popen(
            ["/bin/sh", "-s", "cpufreq-guardian"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            bufsize=0,
        )
        assert self._shell.stdin
        self.pipe = self._shell.stdin
        restore = shlex.join([sys.executable, "-P", "-m", "thermogate_cpufreq", str(root)])
        script = f"trap '' HUP INT TERM; trap {shlex.quote(restore)} EXIT\n"
        self.pipe.write(script.encode(errors="surrogateescape"))

    @property
    def is_alive(self) -> bool:
        return self._shell.poll() is None

    def stop(self) -> None:
        self._shell.kill()
        self._shell.wait()
        self.pipe.close()
