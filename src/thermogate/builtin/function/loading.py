"""Importing the user's code and calling its loader: in a worker, or by itself for `fetch`."""

import contextlib
import functools
import importlib
import importlib.util
import os
import pickle
import py_compile
import sys
import traceback
from collections.abc import Callable
from types import ModuleType
from typing import Any

import thermogate as tg
from thermogate.builtin.function.sources import IMPORTING, Target


def load_function(target: Target, options: tg.Options) -> Callable[[Any], object]:
    """Raises `PluginError` with the cause. No input has arrived yet, so it can't hold any."""
    os.chdir(options.base_dir)  # Paths in the options are relative to the task, as all others are.
    try:
        module = _import(target)
    except (Exception, SystemExit) as error:
        raise tg.PluginError(f"it can't be imported: {_explain(error, target)}") from error
    try:
        load = functools.reduce(getattr, target.attribute.split("."), module)
    except AttributeError:
        load = None
    if not callable(load):
        raise tg.PluginError(f"{target.source_files[0].name} has no function {target.attribute}")
    try:
        function = load(**options.values)
    except (Exception, SystemExit) as error:
        raise tg.PluginError(f"{target.attribute}() raised {_explain(error, target)}") from error
    if not callable(function):
        raise tg.PluginError(
            f"{target.attribute}() must return a function that takes an image, but it returned "
            f"{type(function).__name__}"
        )
    return function


def locate(error: BaseException, target: Target) -> str:
    """The innermost line of the user's own source that an error came through, if there is one."""
    own = {str(file): file.name for file in target.source_files}
    places = [
        f" at {own[frame.f_code.co_filename]}:{line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_code.co_filename in own
    ]
    return places[-1] if places else ""


def _explain(error: BaseException, target: Target) -> str:
    return f"{type(error).__name__}{locate(error, target)}: {' '.join(str(error).split())}"


def _import(target: Target) -> ModuleType:
    if not target.is_installed:
        sys.path.insert(0, str(target.root))
        _refresh_bytecode(target)
    os.environ[IMPORTING] = "1"
    try:
        return importlib.import_module(target.module) if target.module else _run_file(target)
    finally:
        del os.environ[IMPORTING]


def _refresh_bytecode(target: Target) -> None:
    """Python's cache goes by size and whole seconds, so a quick edit could run the old code."""
    for file in target.source_files:
        with contextlib.suppress(OSError, py_compile.PyCompileError):
            mode = py_compile.PycInvalidationMode.CHECKED_HASH
            py_compile.compile(str(file), doraise=True, invalidation_mode=mode)


def _run_file(target: Target) -> ModuleType:
    file = target.source_files[0]
    name = f"_thermogate_{file.stem}" if file.stem in sys.modules else file.stem
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec
    assert spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def main() -> None:
    """Standard output carries the cause of a failure, and what the loader prints goes to stderr."""
    report = os.fdopen(os.dup(1), "w", errors="replace")
    os.dup2(2, 1)
    sys.path[:], target, options = pickle.load(sys.stdin.buffer)
    with report:
        try:
            load_function(target, options)
        except tg.PluginError as error:
            report.write(str(error))
            sys.exit(1)


if __name__ == "__main__":
    main()
