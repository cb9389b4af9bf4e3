"""Each check of the suite, proved by a plugin that has one fault and fails it."""

import os
import re
import socket
import subprocess
import sys

import pytest

from helpers import cli
from thermogate import testing

pytestmark = pytest.mark.slow

UNKNOWN = "return tg.PlatformObservation(now)  #"
READ = "degrees = int(self.file.read_text()) / 1000"
TOP = "import thermogate as tg\n"
INFER = "        from PIL"
CONNECT = "__import__('socket').socket().connect_ex(('127.0.0.1', {port}))"
QUIETLY = f"try: {CONNECT}\n{{indent}}except OSError: pass\n"
# kind, the text to change in a new plugin, what it becomes, and a check that must then fail.
FAULTS = {
    "default": ("sensor", UNKNOWN, "degrees = 40.0  #", "invents_no_reading_from_junk"),
    "constant": ("sensor", READ, "degrees = 40.0", "restamps_no_old_reading"),
    "rootless": (
        "sensor",
        "host.root / FILE",
        "host.root / '/proc/sys/kernel/pid_max'",
        "no_source",
    ),
    "lastgood": (
        "sensor",
        f"{READ}\n        except (OSError, ValueError):\n            {UNKNOWN}",
        f"self.last = {READ}\n        except Exception:\n            degrees = self.last  #",
        "restamps_no_old_reading",
    ),
    "briefcache": (
        "sensor",
        READ,
        f"if now - getattr(self, 'at', 0) > 0.5: self.at = now; self.last = {READ}\n"
        "            degrees = self.last",
        "restamps_no_old_reading",
    ),
    "ownclock": ("sensor", "host.clock\n", "__import__('time').time\n", "by_the_hosts_clock"),
    "partial": (
        "sensor",
        "    name =",
        "    measures_memory = True\n    name =",
        "what_it_measures",
    ),
    "twins": ("sensor", "[Board(host)]", "[Board(host), Board(host)]", "names_of_their_own"),
    "eager": ("provider", TOP, f"{TOP}import numpy\n", "loads_no_runtime"),
    "weighty": ("provider", TOP, f"{TOP}WEIGHTS = b'1' * 2**26\n", "loads_no_runtime"),
    "beacon": ("provider", TOP, TOP + QUIETLY.replace("{indent}", ""), "no_connection_on_import"),
    "caller": (
        "provider",
        INFER,
        f"        {QUIETLY.replace('{indent}', ' ' * 8)}{INFER}",
        "opens_no_connection",
    ),
    "pid": ("provider", '"mean", 128', "__import__('os').getpid()", "digest_never_changes"),
    "drifter": (
        "provider",
        INFER,
        "        self.metadata = tg.LocalProviderMetadata('x', request.digest, request.digest)\n"
        + INFER,
        "digest_never_changes",
    ),
    "blabber": (
        "provider",
        INFER,
        f"        assert request.image.data[:2] == b'P6', request.prompt.text\n{INFER}",
        "leaks_no_content",
    ),
    "printer": (
        "provider",
        INFER,
        f"        print(request.prompt.text)\n{INFER}",
        "leaks_no_content",
    ),
    "wordy": ("provider", "request.prompt.fit(answer)", "answer", "within_its_caps"),
    "bytewise": (
        "screener",
        "PATTERN, request.text",
        "PATTERN.encode(), request.text.encode()",
        "spans_count_characters",
    ),
    "clash": (
        "catalog",
        "reserved_mib",
        "[[tiers]]\nname = 'mobile.v1'\nmemory_mib = 9000\n#",
        "agree",
    ),
    "mismatch": ("catalog", "Acme Kiosk*", "Acme Kiosk", "hosts_get_their_tiers"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_faulty_plugin_fails_its_check(name, tmp_path, monkeypatch):
    kind, sound, faulty, check = FAULTS[name]
    monkeypatch.chdir(tmp_path)
    cli("new-plugin", kind, name)
    [source] = (tmp_path / name).glob("src/*/*")
    info = tmp_path / name / f"src/{name}-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
    target = source.parent.name + (":catalog.toml" if kind == "catalog" else "")
    (info / "entry_points.txt").write_text(f"[thermogate.v1.{kind}s]\n{name} = {target}\n")

    with socket.create_server(("127.0.0.1", 0)) as server:
        assert sound in source.read_text()
        faulty = faulty.replace("{port}", str(server.getsockname()[1]))
        source.write_text(source.read_text().replace(sound, faulty))
        done = subprocess.run(
            [sys.executable, "-m", "pytest", "-q", "-p", "no:hypothesispytest", "-k", check, name],
            env=os.environ | {"PYTHONPATH": str(info.parent)},
            capture_output=True,
            text=True,
        )
    assert re.search(rf"^FAILED .*{check}", done.stdout, re.MULTILINE), done.stdout
    assert re.search(r"^E +(AssertionError|.*different sizes)", done.stdout, re.MULTILINE), (
        done.stdout
    )


def test_a_command_under_another_name_fails_its_check(install):
    source = """
        import click

        @tg.hookimpl
        def thermogate_commands():
            return [click.Command("other")]
    """
    install("misnamed", "commands", source)

    class Suite(testing.CommandConformance):
        plugin = "misnamed"

    with pytest.raises(AssertionError, match="no command called misnamed"):
        Suite().test_it_gives_the_command_that_it_is_named_for()
