"""A `command` mode, as the engine sees it before the server runs."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import thermogate as tg
from thermogate.builtin.command import files
from thermogate.builtin.command.settings import PORT, SOCKET, Settings
from thermogate.builtin.relay.offer import PREPROCESSING, RelayOffer


class CommandOffer(RelayOffer):
    starts_processes = True
    takes_weights = True

    def __init__(self, model: str, settings: Settings, options: tg.Options) -> None:
        self.name = model
        self.uses_loopback = settings.uses(PORT)
        self.takes_images = settings.images is not False
        self.load_timeout_advice = (
            "its server never listened, or never answered. Check that options.command makes it "
            f"listen on {PORT if self.uses_loopback else SOCKET}"
        )
        self._settings = settings
        self._options = options

    @cached_property
    def runtime_version(self) -> str:  # type: ignore[override]
        program = files.find_program(self._settings, self._options)
        return tg.digest_of(self._digests([program, *files.find_libraries(program)]))[:12]

    def metadata(self) -> tg.LocalProviderMetadata:
        """Only digests of the command go into a record, so no record or export can run it."""
        settings = self._settings
        files.find_program(settings, self._options)
        model = tg.digest_of(self.name, self._digests(self._inputs))
        preprocessing = tg.digest_of(PREPROCESSING, settings.command, settings.env)
        return tg.LocalProviderMetadata("command", model, preprocessing)

    def weight_bytes(self) -> int:
        """Counts only GGUF files. A folder may hold weights twice, or in another precision."""
        return sum(file.stat().st_size for file in self._inputs if self._is_named_gguf(file))

    def load(self) -> tg.Provider:
        from thermogate.builtin.command.provider import CommandProvider
        from thermogate.builtin.command.server import Server

        program = files.find_program(self._settings, self._options)
        server = Server(program, self._settings, self._options.base_dir)
        return CommandProvider(self, server, self._settings.images)

    @cached_property
    def _inputs(self) -> list[Path]:
        return files.find_inputs(self._settings, self._options)

    def _is_named_gguf(self, file: Path) -> bool:
        return file.suffix == ".gguf" and any(file.name in each for each in self._settings.command)

    def _digests(self, paths: Sequence[Path]) -> list[str]:
        try:
            return [tg.digest_file(path) for path in paths]
        except OSError as error:
            name = tg.printable(str(error.filename))
            problem = f"options.command needs {name}, which can't be read: {error.strerror}"
            raise self._options.error(problem) from None
