import importlib
import os
import sys
import textwrap

import pytest
from hypothesis import HealthCheck, settings

from helpers import Bench, write_tree

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--no-model", action="store_true", help="only the quick tests, with no model")


def pytest_xdist_auto_num_workers(config):
    """A real model wants every core to itself."""
    has_no_model = config.getoption("--no-model") or config.getoption("-m") == "not model"
    return min(os.cpu_count(), 4) if has_no_model else 0


def pytest_collection_modifyitems(config, items):
    def is_quick(item):
        return not any(map(item.get_closest_marker, ("model", "slow")))

    if config.getoption("--no-model"):
        config.hook.pytest_deselected(items=[item for item in items if not is_quick(item)])
        items[:] = filter(is_quick, items)


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """No test touches the user's own records."""
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("THERMOGATE_HOME", str(folder))
    return folder


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)


@pytest.fixture
def install(tmp_path_factory, monkeypatch):
    """Put a one-module distribution on the path, with a real entry point."""
    site = tmp_path_factory.mktemp("site")
    monkeypatch.syspath_prepend(site)
    packages = []

    def install(package, kind, source, name=None, api="v1", target=None):
        packages.append(package)
        info = f"{package}-1.0.dist-info"
        entry = f"{name or package} = {target or package}"
        files = {
            f"{package}.py": "import thermogate as tg\n" + textwrap.dedent(source),
            f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n",
            f"{info}/entry_points.txt": f"[thermogate.{api}.{kind}]\n{entry}",
        }
        write_tree(site, files)
        importlib.invalidate_caches()

    yield install
    for package in packages:
        sys.modules.pop(package, None)
