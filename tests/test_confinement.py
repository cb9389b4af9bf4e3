"""Where the seccomp filter can't be installed, the worker says so and keeps its audit hook."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it takes seccomp")

SCRIPT = """
import ctypes, errno, os, sys, types
from thermogate.backends.worker.confinement import NetworkGuard, confine

def failing(code):
    def call(*_):
        ctypes.set_errno(code)
        return -1
    return call

libc = ctypes.CDLL(None)
ctypes.CDLL = lambda *_, **__: libc
{fault}
print(confine(NetworkGuard(allows_loopback=False)))
try:
    sys.audit("socket.gethostbyname", "localhost")
except PermissionError:
    print("refused")
"""


@pytest.mark.parametrize(
    ("fault", "says"),
    [
        ("", "None"),
        ("libc.syscall = failing(errno.ENOSYS)", "(seccomp: Function not implemented)"),
        ("libc.prctl = failing(errno.EPERM)", "(prctl: Operation not permitted)"),
        ("os.uname = lambda: types.SimpleNamespace(machine='s390x')", "only for 64-bit x86"),
    ],
)
def test_a_missing_filter_is_reported(fault, says):
    command = [sys.executable, "-c", SCRIPT.format(fault=fault)]
    # Standard input stays open, as a confined process ends when it closes.
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as run:
        warning, hook = run.stdout.read().splitlines()
    assert says in warning
    assert hook == "refused"
