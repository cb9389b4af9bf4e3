"""Blocks a plugin's system calls with Python's audit hooks. Native code is not covered."""

import contextlib
import errno
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

_Rule = Callable[[str, tuple[Any, ...]], bool]
_active: list[tuple[_Rule, list[str]]] = []


@contextlib.contextmanager
def refusing(rule: _Rule) -> Iterator[list[str]]:
    """Fail each audit event that the rule picks. Lists them too, as a plugin may hide the error."""
    _install()
    attempts: list[str] = []
    _active.append((rule, attempts))
    try:
        yield attempts
    finally:
        _active.pop()


def reads_the_system(event: str, arguments: tuple[Any, ...]) -> bool:
    """Opening any file but a module's, or running a program."""
    if event == "open":
        return not str(arguments[0]).endswith((".py", ".pyc"))
    return event in ("subprocess.Popen", "os.system")


@functools.cache
def _install() -> None:
    """Install the hook only once, since an audit hook can never be removed."""
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    for rule, attempts in _active:
        if rule(event, arguments):
            attempts.append(event)
            raise OSError(errno.EIO, "refused by the conformance suite")
