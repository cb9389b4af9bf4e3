"""The examples in `examples/function`, as a user runs them."""

import json
import subprocess
import sys

import pytest

import timm_ladder
from helpers import cli, lines
from serving import CHAT, Server, question
from thermogate.media.samples import draw_sample


def test_the_camera_example_follows_the_spot():
    pytest.importorskip("numpy")
    script = [sys.executable, timm_ladder.EXAMPLE / "camera.py"]
    done = subprocess.run(script, capture_output=True, text=True, check=True)
    assert "{'x': 500.0, 'y': 240.0}" in done.stdout


@pytest.mark.model
@pytest.mark.skipif(not timm_ladder.is_installed(), reason=f"first run: {timm_ladder.INSTALL}")
def test_a_ladder_of_two_timm_classifiers(bench):
    task = timm_ladder.copy_example(bench.folder)
    if (fetched := cli("fetch", "--task", task)).exit_code:
        assert "imported" not in fetched.output
        pytest.skip(f"its weights can't be downloaded: {fetched.output}")
    with task.open("a") as file:
        file.write('[[sensors]]\nname = "synthetic"\noptions.file = "reading.json"\n')
    draw_sample("sign").save(bench.image)

    [large] = lines(cli("run", bench.image, "--task", task, "--json").stdout)
    assert large["mode"] == "resnet50"
    assert "street sign" in [each["label"] for each in large["value"]]

    plans = lines(cli("plan", "--size", "64x48", "--task", task, "--json").stdout)
    needs = [plan["estimate"]["total_bytes"] - plan["engine_bytes"] for plan in plans]
    bench.set(available_mib=sum(needs) // 2 // 2**20)
    with Server(task) as server:
        status, _, answer = server.ask(CHAT, question(bench.image))
    assert (status, answer["model"]) == (200, "resnet18")
    assert len(json.loads(answer["choices"][0]["message"]["content"])) == 3
