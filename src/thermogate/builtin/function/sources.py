"""Finding the function that a task names, and the source that it depends on. Nothing is run."""

import ast
import importlib.util
import re
import sys
from collections.abc import Iterator
from importlib.machinery import PathFinder
from pathlib import Path

import importlib_metadata
from msgspec import Struct

import thermogate as tg

IMPORTING = "THERMOGATE_IMPORTING_FUNCTION"
"""Set in a worker's environment while it imports the user's code."""

_DOTTED_NAME = r"(?!\d)\w+(?:\.(?!\d)\w+)*"
_MODEL = re.compile(rf"(?:(?P<file>.+\.py)|(?P<module>{_DOTTED_NAME})):(?P<name>{_DOTTED_NAME})")
_INSTALLED_FOLDERS = {"site-packages", "dist-packages"}


class Target(Struct, frozen=True):
    """The function that loads a model."""

    name: str
    """What its mode is called by default. It holds no path, since records are exported."""
    module: str | None
    """`None` if the task names a file."""
    attribute: str
    root: Path
    """The folder that its imports start from."""
    is_installed: bool
    """Whether a package manager put it there, so that its version covers what it imports."""
    source_files: list[Path]
    """Its own file, then those beside it that it imports, directly or not."""
    packages: list[str]
    """The other top-level modules that these import."""

    def package_versions(self) -> list[str]:
        """Each installed distribution that it imports, with its version."""
        if not self.packages:
            return []
        owners = importlib_metadata.packages_distributions()
        names = {name for package in self.packages for name in owners.get(package, ())}
        return [f"{name} {importlib_metadata.version(name)}" for name in sorted(names)]


def find_target(model: str, options: tg.Options) -> Target:
    """Raises `ConfigurationError` if its source is missing or isn't valid Python."""
    match = _MODEL.fullmatch(model.strip())
    if match is None or "\0" in model:
        raise options.error('model must be like "detect.py:load" or "package.module:load"')
    module, attribute = match["module"], match["name"]
    if module:
        file, root = _find_module(module, options)
        name = module
    else:
        file = options.path(match["file"]).resolve()
        root = file.parent
        has_folder = len(Path(match["file"]).parts) > 1
        name = f"{root.name}.{file.stem}" if has_folder else file.stem
        if not file.is_file():
            raise options.error(f"model names a file that isn't there: {file}")
    is_installed = bool(module) and root.name in _INSTALLED_FOLDERS
    if is_installed:
        files, packages = [file], {module.partition(".")[0]}
    else:
        files, packages = _follow_imports([file, *_files_of(module or "", root)], root, options)
    packages -= {*sys.stdlib_module_names, "thermogate"}
    name = f"{name}.{attribute}"
    return Target(name, module, attribute, root, is_installed, files, sorted(packages))


def _find_module(module: str, options: tg.Options) -> tuple[Path, Path]:
    """Its file, and the folder that holds its top-level package. The task's folder comes first."""
    top, *rest = module.split(".")
    spec = PathFinder.find_spec(top, [options.base_dir])
    if spec is None or (spec.origin is None and not _files_of(module, Path(options.base_dir))):
        spec = None if top == "__main__" else importlib.util.find_spec(top)
    for part in rest:
        folders = spec and spec.submodule_search_locations
        spec = PathFinder.find_spec(part, list(folders)) if folders else None
    if spec is None or not spec.origin or not spec.has_location:
        raise options.error(
            f"model names the module {module}, which is neither beside the task nor installed"
        )
    file = Path(spec.origin)
    depth = len(rest) + (1 if spec.submodule_search_locations else 0)
    return file, file.parents[depth]


def _follow_imports(
    first: list[Path], root: Path, options: tg.Options
) -> tuple[list[Path], set[str]]:
    """The files under `root` that are imported, and the top-level names that lie elsewhere."""
    files, packages = list(dict.fromkeys(first)), set()
    for file in files:  # The list grows as imports are found.
        for module, level in _read_imports(file, options, is_required=file == first[0]):
            start = file.parents[min(level, len(file.parents)) - 1] if level else root
            found = _files_of(module, start)
            files += [each for each in found if each not in files]
            if not found and not level:
                packages.add(module.partition(".")[0])
    return files, packages


def _files_of(module: str, folder: Path) -> list[Path]:
    """The source files that importing this module from this folder would run."""
    candidates = []
    for part in filter(None, module.split(".")):
        candidates += [folder / f"{part}.py", folder / part / "__init__.py"]
        folder /= part
    return [file for file in candidates if file.is_file()]


def _read_imports(
    file: Path, options: tg.Options, *, is_required: bool
) -> Iterator[tuple[str, int]]:
    """Each module that a file may import, even within a function, with its count of dots."""
    if file.suffix != ".py":
        return
    try:
        tree = ast.parse(file.read_bytes())
    except OSError as error:
        raise options.error(f"model can't be read: {error.strerror}: {file}") from None
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        if not is_required:  # It may never be imported, and loading says so if it is.
            return
        cause = f"{error.msg}, at line {error.lineno}" if isinstance(error, SyntaxError) else error
        raise options.error(f"model: {file.name} is not valid Python: {cause}") from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((alias.name, 0) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ((f"{node.module or ''}.{alias.name}", node.level) for alias in node.names)
