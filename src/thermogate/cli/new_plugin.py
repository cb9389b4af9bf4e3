import os
from pathlib import Path

import click

from thermogate.cli.common import json_option, print_json
from thermogate.contracts.errors import ConfigurationError
from thermogate.registry.discovery import Registry
from thermogate.registry.hooks import Kind
from thermogate.scaffold import KINDS, package_files, validate_name


@click.command("new-plugin")
@click.argument("kind", type=click.Choice(KINDS))
@click.argument("name")
@json_option
def command(kind: str, name: str, as_json: bool) -> None:
    """Create a small, working plugin package in the new folder NAME."""
    folder = Path(name)
    name = validate_name(name)
    if os.path.lexists(folder):
        raise ConfigurationError(f"{folder} already exists; choose another name")
    package = f"thermogate-{name} ".replace("_", "-")  # In `owner`, a space precedes the version.
    for plugin in Registry().installed:
        is_same_plugin = (plugin.kind, plugin.name) == (Kind(f"{kind}s"), name)
        if is_same_plugin or plugin.owner.replace("_", "-").startswith(package):
            raise ConfigurationError(f"{plugin.owner} already uses that name; choose another")
    files = package_files(kind, name)
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text, encoding="utf-8")
    if as_json:
        print_json({"folder": str(folder), "files": list(files)})
    else:
        click.echo("\n".join(str(folder / path) for path in files))
        click.echo(f'\nNext: pip install -e "./{folder}[test]" && pytest {folder}', err=True)
