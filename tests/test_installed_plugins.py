"""Plugins as their authors meet them: built and installed by pip, outside the checkout."""

import pytest

from helpers import Sandbox, cli, lines

pytestmark = pytest.mark.slow
KINDS = ("sensor", "provider", "catalog", "screener")


def test_each_new_plugin_installs_shows_up_and_passes_its_own_tests(tmp_path):
    box = Sandbox(tmp_path)
    for kind in KINDS:
        box.run(f"thermogate new-plugin {kind} my-{kind}")
    box.run("pip install " + " ".join(f"./my-{kind}" for kind in KINDS))
    listed = {line["plugin"]: line["state"] for line in lines(box.run("thermogate plugins --json"))}
    states = ["unavailable", "on request", "ready", "on request"]
    assert [listed[f"my-{kind}"] for kind in KINDS] == states
    assert "skipped" not in box.run("pytest " + " ".join(f"my-{kind}" for kind in KINDS))
    said = box.run("echo Ring 415 555 0134. | thermogate redact --task my-screener/task.toml")
    assert said == "Ring [REDACTED].\n"
    for kind in ("sensor", "provider"):
        [source] = tmp_path.glob(f"my-{kind}/src/*/__init__.py")
        assert len(source.read_text().splitlines()) < 40


@pytest.mark.parametrize("name", ["../up", "Big", "a b", "9lives", "linux", "x" * 41, "taken"])
def test_a_bad_or_taken_name_writes_nothing(tmp_path, monkeypatch, name):
    (tmp_path / "taken").mkdir()
    monkeypatch.chdir(tmp_path)
    assert cli("new-plugin", "sensor", name).exit_code == 2
    assert [path.name for path in tmp_path.rglob("*")] == ["taken"]


def test_bad_distributions_are_named_with_their_fix_and_stop_nothing_else(bench):
    box = Sandbox(bench.folder)
    faults = {
        "crashes": ("src/*/__init__.py", "import io", "import no_such_runtime"),
        "misspelt": ("src/*/__init__.py", "thermogate_providers", "thermogate_provider"),
        "future": ("pyproject.toml", ".v1.", ".v2."),
        "one": ("pyproject.toml", "\none =", "\nsame ="),
        "two": ("pyproject.toml", "\ntwo =", "\nsame ="),
        "sound": ("src/*/__init__.py", "synthetic = True", "synthetic = False"),
    }
    for name, (pattern, sound, faulty) in faults.items():
        box.run(f"thermogate new-plugin provider {name}")
        [file] = (bench.folder / name).glob(pattern)
        file.write_text(file.read_text().replace(sound, faulty))
    box.run("pip install " + " ".join(f"./{name}" for name in faults))

    why = {line["plugin"]: line["why"] for line in lines(box.run("thermogate plugins --json"))}
    for plugin, words in {
        "crashes": ("thermogate-crashes 0.1.0", "no_such_runtime", "uninstall"),
        "misspelt": ("thermogate-misspelt 0.1.0", "thermogate_providers", "Rename its hook"),
        "future": ("thermogate-future 0.1.0", "thermogate.v2.providers", "for API v1"),
        "same": ("thermogate-one 0.1.0", "thermogate-two 0.1.0", "rename"),
    }.items():
        assert all(word in why[plugin] for word in words), why[plugin]
    bench.task(modes=None, plugins=[*why.keys() & faults.keys(), "same", "synthetic"])
    [result] = lines(box.run("thermogate run --json --task task.toml image.png"))
    assert result["mode"] == "sound"
    assert result["text"] == "dark"
