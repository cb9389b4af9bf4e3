"""The `thermogate` command. Each subcommand has a module, which only parses and prints."""

import gc
import importlib
import signal
import sys
from typing import TYPE_CHECKING, Any, NoReturn

import click

from thermogate.cli.common import ExitStatus
from thermogate.contracts.errors import (
    ConfigurationError,
    ContractError,
    HeldError,
    ThermogateError,
)
from thermogate.contracts.printing import printable

if TYPE_CHECKING:
    from thermogate.registry.discovery import Plugin

# The summaries are here so that `--help` doesn't have to import any command or plugin.
_COMMANDS = {
    "run": "Run images through the best model that fits this host.",
    "transcribe": "Transcribe speech, with identifiers redacted.",
    "redact": "Redact identifiers in text.",
    "status": "Show current sensor readings, and whether work would be admitted.",
    "plugins": "List installed plugins, and whether each works on this host.",
    "fetch": "Download a task's models. The only command that uses the network.",
    "qualify": "Measure each mode's speed and memory use on this host.",
    "plan": "Show which modes fit which device tiers, and with how much to spare.",
    "records": "Share one device's qualification records with identical devices.",
    "simulate": "Simulate a task running for an hour on a hot board.",
    "heat-test": "Compare a plain loop with thermogate on this board, and fit a thermal model.",
    "report": "Chart the evidence log of a run or a simulation.",
    "new-plugin": "Create a working plugin package to start from.",
}


def _plugin_commands() -> dict[str, "Plugin"]:
    """Plugins' commands by name, not yet imported. A plugin can't replace a built-in command."""
    from thermogate.registry.discovery import Registry
    from thermogate.registry.hooks import Kind

    plugins = Registry().of_kind(Kind.COMMANDS)
    return {plugin.name: plugin for plugin in plugins if plugin.name not in _COMMANDS}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*_COMMANDS, *_plugin_commands()]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in _COMMANDS:
            module = importlib.import_module(f"thermogate.cli.{cmd_name.replace('-', '_')}")
            built_in: click.Command = module.command
            return built_in
        if plugin := _plugin_commands().get(cmd_name):
            offered: list[click.Command] = plugin.offers()
            for command in offered:
                if command.name == cmd_name:
                    return command
            raise plugin.broken(f"its hook gives no command called {cmd_name}")
        return None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        added = {name: printable(plugin.summary) for name, plugin in _plugin_commands().items()}
        with formatter.section("Commands"):
            formatter.write_dl(list((_COMMANDS | added).items()))

    def invoke(self, ctx: click.Context) -> Any:
        # Turn SIGTERM into an exception, so that cleanup ends the worker and finishes writes.
        previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        ctx.call_on_close(lambda: signal.signal(signal.SIGTERM, previous))
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            _fail("interrupted", 128 + signal.SIGINT)
        except HeldError as error:
            _fail(str(error), ExitStatus.HELD)
        except (ConfigurationError, ContractError) as error:
            _fail(str(error), ExitStatus.USAGE)
        except BrokenPipeError:
            raise  # click ends quietly, as `| head` expects.
        except (ThermogateError, OSError) as error:
            _fail(str(error), ExitStatus.FAILURE)


def _fail(message: str, status: int) -> NoReturn:
    click.echo(f"thermogate: {printable(message)}", err=True)
    sys.exit(status)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="thermogate")
def main() -> None:
    """Keep a local model inside its device's heat, memory and time limits.

    Exit status: 0 all released, 1 failure, 2 bad usage or configuration, 3 some input was held or
    refused.
    """
    if not gc.isenabled():  # `__main__` disabled it to speed up imports.
        gc.freeze()
        gc.enable()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
