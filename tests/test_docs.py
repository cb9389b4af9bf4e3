"""Every example in the manual runs, on stand-ins for the models and for a heat sensor.

A fence's info line may say `file=PATH`, to save it; `after=PAGE`, to go on from that page's first
example; `output`, for what the block before prints; or `interactive` or `excerpt`, to be left out.
"""

import importlib
import inspect
import re
import shlex
import time
import wave
from enum import EnumType
from operator import attrgetter
from pathlib import Path

import pytest

import thermogate as tg
from documents import make_pdf, make_video
from helpers import Sandbox, cli, write_tree
from serving import Server
from thermogate import adapters, testing
from thermogate.media.samples import SAMPLES, draw_form, draw_sample

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EVERY_PAGE = [*PAGES, *sorted(ROOT.glob("plugins/*/README.md"))]
# These are what made the environment that the tests run in.
INSTALLING = re.compile(r"^(make |pip (wheel|install (?!-e))).*\n", re.MULTILINE)
STAND_INS = """
import thermogate as tg
from thermogate.builtin.synthetic import provider, screener, sensor

def as_real(offers):
    for offer in offers:
        offer.synthetic = False
    return offers

class Models:
    @staticmethod
    @tg.hookimpl
    def thermogate_providers():
        kinds = {
            "eyes": (provider.SyntheticChatOffer, provider.Settings()),
            "ears": (provider.SyntheticOffer, provider.Settings(speech=True)),
        }
        return as_real([offer(name, 0, settings) for name, (offer, settings) in kinds.items()])

class Screeners:
    @staticmethod
    @tg.hookimpl
    def thermogate_screeners():
        return as_real(screener.thermogate_screeners(tg.Options()))

class Sensors:
    @staticmethod
    @tg.hookimpl
    def thermogate_sensors(host):
        return as_real(sensor.thermogate_sensors(host, tg.Options()))
"""
# A distribution that comes first on the path hides an installed one of the same name.
HIDDEN = {
    "onnx": "[thermogate.v1.providers]\nonnx = stand_ins:Models",
    "phi": "[thermogate.v1.screeners]\nphi = stand_ins:Screeners",
    "nvidia": "[thermogate.v1.sensors]\nstand-in = stand_ins:Sensors",
    **dict.fromkeys(("llamacpp", "transformers", "whisper"), ""),
}


def blocks(page):
    found = re.findall(r"(?ms)^```(\w+) ?([^\n]*)\n(.*?)^```", page.read_text())
    return [block for block in found if block[1] not in ("interactive", "excerpt")]


def name_of(page):
    return str(page.relative_to(ROOT))


@pytest.fixture
def box(tmp_path):
    files = {"stand_ins.py": STAND_INS}
    # A device that never warms is not worth waiting on.
    files["sitecustomize.py"] = "import thermogate.modes.trial as t; t._SETTLED_S = 0"
    for name, entry_points in HIDDEN.items():
        files[f"thermogate_{name}-1.dist-info/METADATA"] = f"Name: thermogate-{name}\nVersion: 1"
        files[f"thermogate_{name}-1.dist-info/entry_points.txt"] = entry_points
    box = Sandbox(tmp_path)
    box.env["PYTHONPATH"] = str(write_tree(tmp_path / ".stand-ins", files))
    texts = {"notes.txt": "Ring 555.", "records.jsonl": '{"text": "Ring 555."}', "empty.toml": ""}
    write_tree(tmp_path, texts)
    for folder in ("samples", "photos"):
        (tmp_path / folder).mkdir()
        for name in SAMPLES:
            draw_sample(name).save(tmp_path / folder / f"{name}.png")
    (tmp_path / "invoices.pdf").write_bytes(make_pdf(2))
    (tmp_path / "door.mp4").write_bytes(make_video(10, container="mp4"))
    (tmp_path / "door.mkv").write_bytes(make_video(10))
    (tmp_path / "forms").mkdir(exist_ok=True)
    draw_form().save(tmp_path / "forms/invoice.png")
    with wave.open(str(tmp_path / "visit.wav"), "wb") as out:
        out.setparams((1, 2, 16_000, 0, "NONE", ""))
        out.writeframes(b"\1\2" * 16_000)
    return box


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=name_of)
def test_a_pages_examples_run(page, box):
    printed = ""
    for language, info, text in blocks(page):
        kind, _, target = info.partition("=")
        if kind == "file":
            write_tree(box.folder, {target: text})
        elif kind == "output":
            assert printed == text
        elif language == "sh":
            printed = box.run(INSTALLING.sub("", text))
        elif ":8000" in text:
            with Server(box.folder / "empty.toml", PYTHONPATH=box.env["PYTHONPATH"]) as server:
                box.run(f"python -c {shlex.quote(text.replace(':8000', f':{server.port}'))}")
        elif language == "python":
            before = blocks(page.with_name(target))[0][2] if kind == "after" else ""
            box.run(f"python -c {shlex.quote(before + text)}")


@pytest.mark.parametrize("page", EVERY_PAGE, ids=name_of)
def test_a_pages_tasks_load_and_its_links_lead_somewhere(page, tmp_path):
    for language, info, text in blocks(page):
        if language == "toml" and not info:
            task = write_tree(tmp_path, {"task.toml": text}) / "task.toml"
            assert isinstance(tg.Task.load(task), tg.Task)
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", file.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


def test_the_manual_lists_every_command():
    commands = re.findall(r"(?m)^  ([a-z-]+)  ", cli("--help").stdout.partition("Commands:")[2])
    manual = (ROOT / "docs/getting-started.md").read_text()
    assert len(commands) >= 13
    assert [name for name in commands if not re.search(rf"`{name}\b", manual)] == []


def api_entries():
    """The module, name, parameters (or `None`) and table row of each entry in the API reference."""
    reference = (ROOT / "docs/api.md").read_text()
    for module, section in re.findall(r"(?ms)^## `([\w.]+)`$(.*?)(?=^## |\Z)", reference):
        for row in re.findall(r"(?m)^\| `.*", section):
            first_cell = row.split("|")[1]
            for entry in re.finditer(r"`([\w.]+)(?:\((.*?)\))?`", first_cell):
                yield importlib.import_module(module), entry[1], entry[2], row


def assert_parameters_match(name, shown, function):
    """Names, order, kinds and defaults must agree. A final `...` stands for optional parameters."""
    listed = shown.removesuffix("...")
    names = {"time": time, "ThermalState": tg.ThermalState, "MemoryPressure": tg.MemoryPressure}
    documented = inspect.signature(eval(f"lambda {listed}: None", names)).parameters
    real = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    assert list(documented.values()) == real[: len(documented)], name
    omitted = real[len(documented) :]
    assert bool(omitted) == shown.endswith("..."), f"{name} omits {omitted}"
    assert all(parameter.default is not parameter.empty for parameter in omitted), name


@pytest.mark.parametrize("module", [tg, adapters, testing], ids=lambda module: module.__name__)
def test_the_api_reference_lists_exactly_the_exported_names(module):
    listed = [name for owner, name, _, _ in api_entries() if owner is module and "." not in name]
    assert sorted(listed) == sorted(module.__all__)


def test_the_api_reference_shows_real_signatures():
    entries = [entry for entry in api_entries() if entry[2] is not None]
    assert entries
    for module, name, parameters, _ in entries:
        assert_parameters_match(name, parameters, attrgetter(name)(module))


def test_the_api_reference_lists_every_member_of_an_enum():
    for module, name, _, row in api_entries():
        if isinstance(members := attrgetter(name)(module), EnumType):
            for member in members:
                assert f"`{member.name}`" in row or f"`{member.value}`" in row, repr(member)
