"""The `python` provider: the user's own function as a mode."""

import json
import os
import subprocess
import sys
import textwrap

import psutil
import pytest
from PIL import Image

import thermogate as tg
from helpers import SECRET, cli, is_gone, lines, synthetic, write_tree

DESCRIBE = """
def load(label="plain"):
    print("loading")

    def describe(image):
        print("chatter")
        return {"label": label, "size": image.size, "corner": image.getpixel((0, 0))}

    return describe
"""
# The width of a square image chooses what it does, and the samples' shape does no harm.
MISBEHAVE = f"""
import socket, subprocess, sys, time
import numpy as np
import thermogate as tg

def refuse():
    raise tg.RequestRefusedError("it is too dark")

def hang():
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"])
    open("child.pid", "w").write(str(child.pid))
    time.sleep(60)

loop = []
loop.append(loop)
DEEDS = [
    lambda: {{np.int64(7): (np.float32(0.5), np.bool_(True), np.arange(4).reshape(2, 2))}},
    lambda: None,
    lambda: np.zeros((4000, 4000), np.uint8),
    lambda: "x" * 2**20,
    refuse,
    lambda: {{"{SECRET}"}},
    lambda: [np.float32("nan")],
    lambda: loop,
    lambda: {{(1, 2): 3}},
    lambda: {{}}["{SECRET}"],
    lambda: sys.exit("{SECRET}"),
    hang,
]

def load():
    return lambda image: DEEDS[image.width - 1]() if image.width == image.height else "fine"
"""


def function(bench, source=DESCRIBE, **entry):
    write_tree(bench.folder, {"mine.py": textwrap.dedent(source)})
    return {"provider": "python", "model": "mine.py:load", **entry}


def square(width):
    return Image.new("RGB", (width, width))


def test_it_gets_upright_full_size_pixels_and_its_value_comes_back(bench):
    photo, exif = Image.new("RGB", (4000, 3000), "blue"), Image.Exif()
    exif[274] = 6
    photo.save(bench.folder / "photo.jpg", exif=exif)
    task = bench.task(function(bench, options={"label": "big"}), limits=None, detail="low")
    done = cli("run", bench.folder / "photo.jpg", bench.image, "--task", task, "--json")
    photo, small = lines(done.stdout)
    assert photo["value"]["size"] == [3000, 4000]
    assert small["value"] == {"label": "big", "size": [64, 48], "corner": [255, 0, 0]}
    assert json.loads(small["text"]) == small["value"]
    assert '"label": "big"' in cli("run", bench.image, "--task", task).stdout

    [plan] = lines(cli("plan", "--size", "4000x3000", "--task", task, "--json").stdout)
    assert plan["estimate"]["total_bytes"] > plan["engine_bytes"] + 7 * 4000 * 3000
    assert cli("status", "--task", task).exit_code == 0


def test_a_stated_max_edge_shrinks_the_image_and_says_so(bench):
    with bench.engine(function(bench)) as engine:
        result = engine.run(square(256))
    assert result.value["size"] == [128, 128]
    assert result.detail == "the image was shrunk to 128x128 (limits.max_edge)"


def test_odd_values_and_refusals_cost_no_mode(bench):
    with bench.engine(function(bench, MISBEHAVE)) as engine:
        numbers, nothing, mask, text, refused, again = engine.run_batch(
            map(square, [1, 2, 3, 4, 5, 1])
        )
    assert numbers.value == again.value == {"7": [0.5, True, [[0, 1], [2, 3]]]}
    assert (nothing.reason, nothing.value, nothing.text) == ("ready", None, "null")
    for result in (mask, text):
        assert result.reason == "invalid_output"
        assert "it returned too much: over 1,048,576 bytes" in result.detail
    assert (refused.reason, refused.detail) == ("invalid_input", "it is too dark")


@pytest.mark.parametrize(
    ("width", "cause"),
    [
        (6, "it returned a value of type set, which JSON can't hold"),
        (7, "it returned NaN or infinity"),
        (8, "holds itself"),
        (9, "a key of type tuple"),
        (10, "it raised KeyError at mine.py:26"),
        (11, "it raised SystemExit"),
    ],
)
def test_a_fault_names_its_cause_and_no_content(bench, width, cause):
    with bench.engine(function(bench, MISBEHAVE)) as engine:
        result = engine.run(square(width))
    assert result.reason == "provider_rejected"
    assert cause in result.detail
    assert SECRET not in result.detail + bench.said


def test_a_hung_function_is_ended_with_its_children_and_the_next_mode_runs(bench):
    modes = function(bench, MISBEHAVE), synthetic("next")
    with bench.engine(*modes, budget={"max_latency_ms": 1000}) as engine:
        assert engine.run(square(12)).reason == "latency"
        child = int((bench.folder / "child.pid").read_text())
        assert not psutil.pid_exists(child) or is_gone(psutil.Process(child))
        result = engine.run(bench.image)
    assert (result.mode, result.value) == ("next", None)


def test_a_step_down_to_a_function_opens_the_image_again_at_full_size(bench):
    with bench.engine(synthetic("large"), function(bench), limits=None) as engine:
        engine.ladders[engine.jobs[0]].modes[0].options.values["size"] = "no longer loads"
        assert engine.run(square(2100)).value["size"] == [2100, 2100]


@pytest.mark.parametrize(
    ("source", "entry", "cause"),
    [
        (DESCRIBE, {"model": "absent.py:load"}, "modes[0].model names a file that isn't there"),
        (DESCRIBE, {"model": "mine.py"}, 'must be like "detect.py:load"'),
        (DESCRIBE, {"model": "absent.module:load"}, "neither beside the task nor installed"),
        (DESCRIBE, {"weights": ["absent.pt"]}, "weights[0] can't be read: No such file"),
        ("def load(:", {}, "mine.py is not valid Python"),
        ("import absent", {}, "ModuleNotFoundError at mine.py:1: No module named 'absent'"),
        (DESCRIBE, {"model": "mine:lod"}, "mine.py has no function lod"),
        (DESCRIBE, {"options": {"lable": 1}}, "unexpected keyword argument 'lable'"),
        ("def load(): pass", {}, "must return a function that takes an image"),
        ("def load(): return lambda image: 'x' * 2**21", {}, "it returned too much"),
    ],
)
def test_a_function_that_cannot_run_is_refused_with_the_cause(bench, source, entry, cause):
    done = cli("run", bench.image, "--task", bench.task(function(bench, source, **entry)))
    assert done.exit_code
    assert cause in " ".join(done.output.split())
    assert not psutil.Process().children()


def test_the_record_goes_stale_with_its_source_imports_options_and_weights(bench):
    source = "def load(**_):\n    from parts import labels\n    return lambda image: labels.BEST"
    files = {"parts/labels.py": "from .more import BEST", "parts/more.py": "BEST = 1"}
    write_tree(bench.folder, files | {"weights/a.bin": "1"})
    entry = function(bench, source, weights=["weights"])

    def run(**changes):
        bench.events.clear()
        with bench.engine(entry | changes) as engine:
            return engine.run(bench.image).value, "Qualifying mine.load, as" in bench.said

    assert run() == (1, True)
    write_tree(bench.folder, {"unrelated.py": ""})
    assert run() == (1, False)
    edited = bench.folder / "parts/more.py"
    before = edited.stat()
    edited.write_text("BEST = 2")
    os.utime(edited, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert run() == (2, True)
    write_tree(bench.folder, {"weights/a.bin": "2"})
    assert run() == (2, True)
    assert run(options={"size": "small"}) == (2, True)


def test_it_is_qualified_on_the_tasks_own_samples(bench):
    source = """
        def load():
            def read(image):
                assert image.size == (64, 48)
                return "red"
            return read
    """
    entry = function(bench, source)
    with bench.engine(entry, checks=[{"image": "image.png", "expect": ["red"]}]) as engine:
        assert engine.run(bench.image).value == "red"
    with pytest.raises(tg.HeldError, match="lacks an expected word"):
        bench.engine(entry, checks=[{"image": "image.png", "expect": ["blue"]}])


def test_its_value_is_screened_and_checked_against_a_schema(bench):
    entry = function(bench, "def load(): return lambda image: {'id': 'no. 5551234', 'seen': True}")
    with bench.engine(entry, screen=True, screener={"provider": "synthetic"}) as engine:
        result = engine.run(bench.image)
        wanted = tg.ChatRequest([tg.Message("user", "?")], schema={"type": "array"})
        refused = engine.run(bench.image, wanted)
    assert result.screened
    assert result.value["seen"] is True
    assert "5551234" not in json.dumps([result.value, result.text])
    assert (refused.reason, refused.value) == ("invalid_output", None)


def test_planned_memory_covers_what_a_call_takes_at_sizes_that_were_not_measured(bench):
    source = """
        import re

        def load():
            def grow(image):
                held = bytes([1]) * (20 * image.width * image.height)
                return int(re.search(r"VmRSS:\\s*(\\d+)", open("/proc/self/status").read())[1])
            return grow
    """
    task = bench.task(function(bench, source), limits=None)
    with tg.Engine(task) as engine:
        for width in (1700, 3700):
            measured = 1024 * engine.run(square(width)).value
            size = f"{width}x{width}"
            [plan] = lines(cli("plan", "--size", size, "--task", task, "--json").stdout)
            planned = plan["estimate"]["total_bytes"] - plan["engine_bytes"]
            assert measured <= planned <= 1.15 * measured + 16 * 2**20  # That is for its keeper.


SCRIPT = """
import thermogate as tg
from PIL import Image

def load(offset):
    return lambda image: image.width + offset

def main():
    modes = [{{"provider": "python", "model": load, "options": {{"offset": 1}}}}]
    settings = dict(modes=modes, sensors=[dict(name="synthetic")], limits=dict(max_edge=64))
    with tg.Engine(tg.Task.from_dict(settings)) as engine:
        print(engine.run(Image.new("L", (41, 9))).value)

{start}
"""


@pytest.mark.parametrize(
    ("start", "said"),
    [("if __name__ == '__main__': main()", "42\n"), ("main()", "makes an Engine under if __name")],
)
def test_a_script_can_give_its_own_function(tmp_path, start, said):
    write_tree(tmp_path, {"script.py": SCRIPT.format(start=start)})
    done = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True)
    assert said in done.stdout + done.stderr


def test_a_function_that_no_worker_could_import_is_refused():
    with pytest.raises(tg.ConfigurationError, match=r"modes\[0\].model must be a function at the"):
        tg.Task.from_dict({"modes": [{"provider": "python", "model": lambda: None}]})
