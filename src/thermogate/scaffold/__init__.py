"""Generates a new plugin package, which installs and passes its tests without any edits."""

import re
from importlib.resources import files
from string import Template

from thermogate.contracts.errors import ConfigurationError
from thermogate.registry.hooks import Kind

KINDS = ("sensor", "provider", "catalog", "screener")

_NAME = re.compile(r"[a-z][a-z0-9]*([-_][a-z0-9]+)*")
_MAX_NAME_CHARS = 40
_TASK_FILES = {
    "sensor": '[[sensors]]\nname = "$name"\n\n[[sensors]]\nname = "linux"\n',
    "provider": '[[modes]]\nprovider = "$name"\n',
    "screener": '[screener]\nprovider = "$name"\n',
}
_EXAMPLE_COMMANDS = {
    "sensor": "thermogate status --task task.toml",
    "provider": "thermogate run --task task.toml --allow-unmonitored-heat PICTURE",
    "screener": 'echo "Ring 415 555 0134." | thermogate redact --task task.toml',
    "catalog": "thermogate status",
}


def validate_name(name: str) -> str:
    """Validate a plugin's name, and return it without any `thermogate-` prefix."""
    name = re.sub(r"^thermogate[-_]", "", name)
    if len(name) > _MAX_NAME_CHARS or not _NAME.fullmatch(name):
        raise ConfigurationError(
            f"NAME must be at most {_MAX_NAME_CHARS} lower-case letters and digits, "
            "joined by - or _, and start with a letter"
        )
    return name


def package_files(kind: str, name: str) -> dict[str, str]:
    """The files of a new package, as a mapping from relative path to content."""
    module = "thermogate_" + name.replace("-", "_")
    source = "catalog.toml" if kind == "catalog" else "__init__.py"
    templates = {
        "pyproject.toml": _template("pyproject.toml"),
        "README.md": _template("README.md"),
        f"src/{module}/{source}": _template(source if kind == "catalog" else f"{kind}.py"),
        f"tests/test_{module}.py": _template(f"{kind}_test.py"),
    }
    if kind in _TASK_FILES:
        templates["task.toml"] = _TASK_FILES[kind]
    variables = {
        "name": name,
        "kind": kind,
        "module": module,
        "group": Kind(f"{kind}s").group,
        "target": f"{module}:{source}" if kind == "catalog" else module,
        "trial": _EXAMPLE_COMMANDS[kind],
    }
    return {path: Template(text).substitute(variables) for path, text in templates.items()}


def _template(name: str) -> str:
    return files(__name__).joinpath("templates", f"{name}.in").read_text(encoding="utf-8")
