"""The `ollama` provider, on a stand-in. `test_real_servers.py` runs Ollama itself."""

import json
import socket
import subprocess
import sys
import threading

import pytest

import thermogate as tg
from helpers import SECRET, cli, synthetic, wait_until, workers
from stand_in_server import MODELFILE, make_server
from thermogate.builtin.ollama import thermogate_providers
from thermogate.builtin.ollama.address import parse_address


@pytest.fixture
def ollama(monkeypatch):
    with make_server("0") as server:
        monkeypatch.setenv("OLLAMA_HOST", f"127.0.0.1:{server.server_address[1]}")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()
    assert "/api/pull" not in server.paths


def model(name="large", **options):
    return {"provider": "ollama", "model": name, "options": options}


def refusal_of(bench, mode):
    done = cli("run", bench.image, "--task", bench.task(mode))
    assert done.exit_code == 2
    assert workers() == []
    return " ".join(done.stderr.split())


def test_a_request_reaches_ollama_whole_and_the_model_is_unloaded_after(bench, ollama):
    sampling = tg.Sampling(temperature=0.5, top_p=0.9, seed=7, presence_penalty=1)
    asked = tg.Message("user", [tg.ChatImage(bench.image), "What?"])
    request = tg.ChatRequest([asked], 20, sampling, ["§"], {"type": "object"})
    with bench.engine(model(parameters={"num_ctx": 2048})) as engine:
        sent = engine.chat(request).value
        read = engine.run(bench.image, tg.Fields(["total", "blurred"]))
        assert ollama.loaded == {"large:latest"}
    assert ollama.loaded == set()
    assert read.fields == {"total": "Yes", "blurred": None}
    assert sent["options"] == {
        "num_ctx": 2048,
        "num_predict": 20,
        "temperature": 0.5,
        "top_p": 0.9,
        "seed": 7,
        "frequency_penalty": 0,
        "presence_penalty": 1,
        "stop": ["§", "<end>"],
    }
    assert sent["format"] == {"type": "object"}
    assert sent["truncate"] is False
    [message] = sent["messages"]
    assert message["content"] == "What?"
    assert len(message["images"]) == 1
    assert "Ollama's own estimate" in bench.said


def test_a_hung_model_is_unloaded_and_its_runner_is_measured_but_never_signalled(
    bench, ollama, home
):
    ollama.quirks.add("text-only")
    hold = "x = b'1' * 200 * 2**20; print(flush=True); input()"
    command = [sys.executable, "-Sc", hold, "runner", "--model", MODELFILE.split()[1]]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as runner:
        runner.stdout.readline()
        with bench.engine(model(), model("small"), budget={"max_latency_ms": 1000}) as engine:
            assert "text model" in engine.run(bench.image).detail
            assert engine.chat(tg.ChatRequest([tg.Message("user", "!hang")])).reason == "latency"
            assert engine.chat(tg.ChatRequest([tg.Message("user", "Hello")])).mode == "small"
            wait_until(lambda: ollama.loaded == {"small:latest"})
        runner.communicate(b"\n")
    assert runner.returncode == 0
    records = [json.loads(file.read_text()) for file in home.glob("qualifications/*/*.json")]
    assert min(record["resident_bytes"] for record in records) > 200 * 2**20


def test_a_name_that_is_moved_to_a_cloud_gets_no_more_content(bench, ollama):
    with bench.engine(model(), synthetic("spare")) as engine:
        assert engine.run(bench.image).mode == "large"
        ollama.models["large:latest"]["remote_host"] = "https://cloud.invalid"
        ollama.paths.clear()
        assert "to a cloud" in engine.run(bench.image, SECRET).detail
        assert engine.run(bench.image).mode == "spare"
    assert set(ollama.paths) == {"/api/tags"}


RENEWING = """
import time
import thermogate as tg
from thermogate.builtin.ollama import provider, thermogate_providers

provider._RENEW_EVERY_S = 0.01
[offer] = thermogate_providers("large", tg.Options())
offer.load().warm_up()
time.sleep(60)
"""


def test_an_idle_worker_keeps_the_model_loaded_and_exits_if_it_has_gone(ollama):
    with subprocess.Popen([sys.executable, "-c", RENEWING]) as worker:
        wait_until(lambda: "/api/generate" in ollama.paths)
        assert worker.poll() is None
        wait_until(lambda: ollama.loaded.clear() or worker.poll())
    assert worker.returncode == 1


def test_a_cloud_model_is_refused(bench, ollama):
    assert "to a cloud" in refusal_of(bench, model("gpt-oss:120b-cloud"))
    assert ollama.paths == []
    ollama.models["large:latest"]["remote_model"] = "gpt-oss:120b"
    assert "to a cloud" in refusal_of(bench, model())
    assert set(ollama.paths) == {"/api/tags"}


def test_a_missing_model_is_named_and_not_pulled(bench, ollama):
    assert "get it with: ollama pull gemma3:4b" in refusal_of(bench, model("gemma3:4b"))


def test_a_stopped_ollama_is_named(bench):
    with socket.socket() as closed:  # Bound, so that nothing else can listen there.
        closed.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{closed.getsockname()[1]}"
        refusal = refusal_of(bench, model(host=host))
    assert f"Ollama at {host} can't be reached (Connection refused)" in refusal
    assert "ollama serve" in refusal


def test_a_host_that_is_not_on_loopback_is_refused_before_any_connection(bench, monkeypatch):
    monkeypatch.delattr(socket, "create_connection")
    assert "options.host must be on loopback" in refusal_of(bench, model(host="other.invalid"))
    monkeypatch.setenv("OLLAMA_HOST", "other.invalid")
    assert "OLLAMA_HOST" in refusal_of(bench, model())


@pytest.mark.parametrize(
    ("typed", "address"),
    [
        ("", ("127.0.0.1", 11434)),
        (" http://localhost:8080/ ", ("127.0.0.1", 8080)),
        ("0.0.0.0", ("127.0.0.1", 11434)),
        (":9000", ("127.0.0.1", 9000)),
        ("[::1]:9000", ("::1", 9000)),
        ("http://127.0.0.1:11434/v1", ("127.0.0.1", 11434)),
        ("192.0.2.1", None),
        ("localhost.invalid", None),
        ("http://127.0.0.1@other.invalid", None),
        ("127.0.0.1:port", None),
    ],
)
def test_a_host_is_read_as_people_write_it(typed, address):
    assert parse_address(typed) == address


def test_plain_english_is_not_priced_as_a_token_for_each_byte(ollama):
    [offer] = thermogate_providers("large", tg.Options())
    assert offer.count_tokens("What is the capital of France?") == 9
    assert offer.count_tokens("7q7q é") == 7
