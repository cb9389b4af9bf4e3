"""The `command` and `ollama` providers, on the real llama-server and Ollama.

Contexts are short, so that qualification skips its long samples: llama-server may have no AVX.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import ggufs
import thermogate as tg
import tiny_ggufs
from helpers import SECRET, is_gone, toml, wait_until

pytestmark = pytest.mark.model

EXAMPLES = Path(__file__).parents[1] / "examples"
CAPITAL = "What is the capital of France?"
SHORT = {"max_edge": 128, "max_output_tokens": 24}
PATIENT = {"max_latency_ms": 60_000}
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
ISOLATED = "THERMOGATE_TEST_ISOLATED"

needs_llama_server = pytest.mark.skipif(
    not shutil.which("llama-server"), reason="llama-server is not on PATH"
)


def ask(engine, text, **settings):
    return engine.chat(tg.ChatRequest([tg.Message("user", text)], **settings))


def check_text_model(engine, image):
    assert "Paris" in ask(engine, CAPITAL, max_output_tokens=8).text
    assert ask(engine, CAPITAL, stop=[" of"]).text == "The capital"
    assert ask(engine, "Is snow white?", schema={"enum": ["yes", "no"]}).value in ("yes", "no")
    assert ask(engine, "Hello.", logprobs=True, max_output_tokens=2).ready
    drawn = {
        ask(engine, "Name a word.", sampling=tg.Sampling(temperature=2, seed=seed)).text
        for seed in (1, 2)
    }
    assert len(drawn) == 2
    too_long = ask(engine, SECRET + "7q" * 150)
    assert too_long.code == tg.RefusalCode.CONTEXT
    assert SECRET not in too_long.detail
    assert "text model" in engine.run(image).detail
    assert ask(engine, CAPITAL, max_output_tokens=2).finish_reason == "length"


def check_vision_model(engine, image):
    """The tiny projector makes 100 tokens of an image."""
    extra_tokens = engine.run(image, "Hi").input_tokens - ask(engine, "Hi").input_tokens
    assert extra_tokens >= 100


def tiny_vision_model(folder):
    model = tiny_ggufs.write_model(folder / "tiny.gguf")
    return model, tiny_ggufs.write_projector(folder / "projector.gguf")


def copy_example(name, folder, old, new):
    """With one change to its task, short answers, and a budget that a busy host can meet."""
    copy = shutil.copytree(EXAMPLES / name, folder / name)
    task = (copy / "task.toml").read_text()
    assert old in task
    settings = f"limits = {toml(SHORT)}\nbudget = {toml(PATIENT)}\npatience.max_warm_s = 0\n"
    (copy / "task.toml").write_text(settings + task.replace(old, new))
    return copy


def run_example(folder):
    done = subprocess.run([sys.executable, folder / "ask.py", CAPITAL], capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode()


def llama_server(*arguments):
    command = ["llama-server", "--threads", "1", *map(str, arguments)]
    return {"provider": "command", "model": "real", "options": {"command": command}}


@needs_llama_server
class TestLlamaServer:
    def test_the_example_with_a_text_model(self, bench):
        example = copy_example("command", bench.folder, '"4096"', '"128", "--threads", "1"')
        (example / "model.gguf").symlink_to(ggufs.smollm_gguf())
        assert "Paris" in run_example(example)
        with tg.Engine(example / "task.toml") as engine:
            check_text_model(engine, bench.image)
            processes = psutil.Process().children(recursive=True)
        assert all(map(is_gone, processes))

    def test_a_vision_model_on_a_port(self, bench):
        model, projector = tiny_vision_model(bench.folder)
        letters = "root ::= [a-z]+"  # Random weights would write invalid UTF-8.
        mode = llama_server(
            "-m", model, "--mmproj", projector, "-c", 512, "--port", "{port}", "--grammar", letters
        )
        with bench.engine(mode, limits=SHORT, budget=PATIENT) as engine:
            check_vision_model(engine, bench.image)

    def test_a_missing_file_is_named(self, bench):
        with pytest.raises(tg.HeldError, match=r"status 1.*failed to load model.*absent\.gguf"):
            bench.engine(llama_server("-m", "absent.gguf", "--host", "{socket}"))


@pytest.mark.skipif(ISOLATED in os.environ, reason="this is that namespace")
def test_ollama_in_a_network_namespace():
    """Runs `TestOllama` where there is only loopback, so that Ollama can reach nothing."""
    for program in ("ollama", "unshare", "ip"):
        if not shutil.which(program):
            pytest.skip(f"{program} is not on PATH")
    isolate = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && "$@"', "sh"]
    if subprocess.run([*isolate, "true"], capture_output=True).returncode:
        pytest.skip("this user may not make a network namespace")
    ggufs.smollm_gguf()  # It may need the network.
    tests = [sys.executable, "-m", "pytest", "-n0", "--tb=short", f"{__file__}::TestOllama"]
    environment = os.environ | {ISOLATED: "1", "OLLAMA_NO_CLOUD": "1", "OLLAMA_HOST": ""}
    done = subprocess.run([*isolate, *tests], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


class TestOllama:
    __test__ = ISOLATED in os.environ

    @pytest.fixture(scope="class")
    @classmethod
    def ollama(cls, tmp_path_factory):
        folder = tmp_path_factory.mktemp("ollama")
        environment = os.environ | {"HOME": str(folder), "OLLAMA_MODELS": str(folder / "models")}
        models = {"smollm2:135m": [ggufs.smollm_gguf()], "tiny": tiny_vision_model(folder)}
        with psutil.Popen(["ollama", "serve"], env=environment, **QUIET) as server:
            try:
                wait_until(server.net_connections)
                for name, files in models.items():
                    lines = [f"FROM {file}" for file in files]
                    lines += ["PARAMETER num_ctx 256", "PARAMETER num_thread 1"]
                    (folder / "Modelfile").write_text("\n".join(lines))
                    create = ["ollama", "create", name]
                    subprocess.run(create, cwd=folder, env=environment, check=True, **QUIET)
                yield server
            finally:
                server.terminate()

    def test_the_example_with_a_text_model(self, bench, ollama):
        first_mode = '[[modes]]\nprovider = "ollama"\nmodel = "smollm2:360m"\n'
        example = copy_example("ollama", bench.folder, first_mode, "")
        assert "Paris" in run_example(example)
        with tg.Engine(example / "task.toml", observer=bench.events.append) as engine:
            check_text_model(engine, bench.image)
            [runner] = ollama.children()
        wait_until(lambda: is_gone(runner))
        assert "own estimate" not in bench.said

    def test_a_vision_model(self, bench, ollama):
        mode = {"provider": "ollama", "model": "tiny"}
        with bench.engine(mode, limits=SHORT, budget=PATIENT) as engine:
            check_vision_model(engine, bench.image)

    def test_a_missing_model_is_named(self, bench, ollama):
        with pytest.raises(tg.ConfigurationError, match="ollama pull absent"):
            bench.engine({"provider": "ollama", "model": "absent"})
