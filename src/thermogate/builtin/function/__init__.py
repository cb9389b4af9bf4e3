"""The `python` provider: the user's own function, from an image to a JSON value."""

import os
import pickle
import subprocess
import sys
from functools import cached_property
from pathlib import Path

import thermogate as tg
from thermogate.builtin.function.sources import IMPORTING, Target, find_target


class FunctionOffer(tg.ProviderOffer):
    is_function = True
    takes_weights = True
    starts_processes = True

    def __init__(self, target: Target, options: tg.Options) -> None:
        self.name = target.name
        self._target = target
        self._options = options

    @cached_property
    def runtime_version(self) -> str:  # type: ignore[override]
        return ", ".join(self._target.package_versions())

    def metadata(self) -> tg.LocalProviderMetadata:
        target = self._target
        sources = [tg.digest_file(file) for file in target.source_files]
        weights = [self._digest_weights(index) for index in range(len(self._options.weights))]
        model = tg.digest_of(target.attribute, sources, self._options.values, weights)
        return tg.LocalProviderMetadata("python", model, tg.digest_of("upright RGB"))

    def load(self) -> tg.Provider:
        from thermogate.builtin.function.loading import load_function
        from thermogate.builtin.function.provider import FunctionProvider

        metadata = self.metadata()
        function = load_function(self._target, self._options)
        return FunctionProvider(function, metadata, self._target)

    def fetch(self) -> None:
        """Load it once with the network, so that whatever it downloads is in its own cache."""
        command = [sys.executable, "-P", "-m", "thermogate.builtin.function.loading"]
        job = pickle.dumps((sys.path, self._target, self._options))
        done = subprocess.run(command, input=job, stdout=subprocess.PIPE, check=False)
        if done.returncode:
            cause = done.stdout.decode(errors="replace")
            raise tg.PluginError(cause or f"loading it ended with status {done.returncode}")

    def _digest_weights(self, index: int) -> list[tuple[str, str]]:
        path = self._options.path(self._options.weights[index])
        files = sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]
        try:
            if not path.is_dir() and not path.is_file():
                path.stat()
                raise self._options.error(f"weights[{index}] must be a file or a folder")
            return [(ascii(str(each.relative_to(path))), tg.digest_file(each)) for each in files]
        except OSError as error:
            problem = f"weights[{index}] can't be read: {error.strerror}: {error.filename}"
            raise self._options.error(problem) from None


@tg.hookimpl
def thermogate_providers(model: str | None, options: tg.Options) -> list[tg.ProviderOffer]:
    if model is None:
        if options.key == "options":  # No task named this provider.
            return []
        raise options.error('model is missing; name the function that loads it: "detect.py:load"')
    if IMPORTING in os.environ:  # Or each worker would start another.
        raise tg.ConfigurationError(
            "the worker imports this file, so put the code that makes an Engine under "
            'if __name__ == "__main__":'
        )
    try:
        tg.digest_of(options.values)
    except (TypeError, ValueError, OverflowError, RecursionError):
        raise options.error("options must hold only text, numbers, lists and tables") from None
    return [FunctionOffer(find_target(model, options), options)]
