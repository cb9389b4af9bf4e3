"""The `command` provider, on a stand-in server. `test_real_servers.py` runs llama-server."""

import base64
import io
import json
import os
import shlex
import signal
import sys
from pathlib import Path

import psutil
import pytest
from PIL import ExifTags, Image

import stand_in_server
import thermogate as tg
from helpers import SECRET, cli, is_gone, spawn, synthetic, wait_until, workers
from serving import CHAT, Server, question

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it takes seccomp and a subreaper")

STAND_IN = [sys.executable, "-S", stand_in_server.__file__]


def command(*words, **options):
    return {"provider": "command", "model": "mine", "options": {"command": list(words), **options}}


def stand_in(*quirks, **options):
    return command(*STAND_IN, "{socket}", *quirks, **options)


def in_shell(script, **options):
    """`SERVER` in the script starts the stand-in."""
    server = shlex.join([*STAND_IN, "{socket}"])
    return command("sh", "-c", script.replace("SERVER", server), **options)


def saying(text, **settings):
    return tg.ChatRequest([tg.Message("user", text)], **settings)


def image_file(part):
    return base64.b64decode(part["image_url"]["url"].removeprefix("data:image/jpeg;base64,"))


def started():
    return [each for each in psutil.Process().children(recursive=True) if not is_gone(each)]


def find_server(processes):
    [server] = [each for each in processes if each.cmdline()[:3] == STAND_IN]
    return server


@pytest.fixture(autouse=True)
def leaves_no_process(monkeypatch, tmp_path):
    monkeypatch.setenv("COMMAND_TEST", str(tmp_path))
    yield
    processes = psutil.process_iter(["environ"])
    ours = [p for p in processes if (p.info["environ"] or {}).get("COMMAND_TEST") == str(tmp_path)]
    assert [each for each in ours if not is_gone(each)] == []


@pytest.mark.parametrize("address", ["{socket}", "{port}"])
def test_a_request_reaches_the_server_whole(bench, address):
    sampling = tg.Sampling(temperature=0.5, top_p=0.9, seed=7, presence_penalty=1)
    schema = {"type": "object"}
    asked = tg.Message("user", [tg.ChatImage(bench.image), "What?"])
    request = tg.ChatRequest(
        [tg.Message("system", "Be brief."), asked], 20, sampling, ["§"], schema
    )
    with bench.engine(command(*STAND_IN, address)) as engine:
        result = engine.chat(request)
    sent = result.value
    system, user = sent.pop("messages")
    assert sent == {
        "model": "mine",
        "max_tokens": 20,
        "stream": False,
        "temperature": 0.5,
        "top_p": 0.9,
        "seed": 7,
        "frequency_penalty": 0,
        "presence_penalty": 1,
        "stop": ["§"],
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "answer", "schema": schema},
        },
    }
    assert system == {"role": "system", "content": "Be brief."}
    image, text = user["content"]
    assert text == {"type": "text", "text": "What?"}
    picture = Image.open(io.BytesIO(image_file(image)))
    assert picture.size == (64, 48)
    assert picture.getpixel((9, 9)) == pytest.approx((255, 0, 0), abs=2)
    assert result.input_tokens == 7
    assert result.output_tokens == 2


def jpeg(size=(64, 48), mode="RGB", **options):
    Image.new(mode, size).save(file := io.BytesIO(), "JPEG", **options)
    return file.getvalue()


def test_a_jpeg_goes_unchanged_only_if_it_needs_no_preparing(bench):
    sideways = Image.Exif()
    sideways[ExifTags.Base.Orientation] = 6
    prepared_sizes = {
        jpeg(exif=sideways): (48, 64),
        jpeg((256, 192)): (128, 96),
        jpeg(progressive=True): (64, 48),
        jpeg(mode="CMYK"): (64, 48),
        jpeg()[:-2]: (64, 48),
        jpeg(comment="A comment"): (64, 48),
    }
    with bench.engine(stand_in("no-comments")) as engine:

        def sent_for(file):
            result = engine.run(file)
            assert result.ready, result
            [message] = json.loads(result.text)["messages"]
            return image_file(message["content"][0])

        assert sent_for(jpeg()) == jpeg()
        for file, size in prepared_sizes.items():
            sent = sent_for(file)
            assert sent != file
            assert Image.open(io.BytesIO(sent)).size == size
        assert engine.run(jpeg()[:200] + b"\xff\xd9").reason == "invalid_input"


def test_fields_are_checked_by_the_servers_probabilities(bench):
    fields = tg.Fields(["total", "blurred"])
    with bench.engine(stand_in()) as engine:
        assert engine.run(bench.image, fields).fields == {"total": "Yes", "blurred": None}


def test_a_text_model_is_found_out_and_remembered(bench):
    for _ in ("qualified now", "from its record"):
        with bench.engine(stand_in("text-only", "strict")) as engine:
            assert "text model" in engine.run(bench.image).detail
            assert engine.chat(saying("Hello")).ready
    assert bench.said.count("Qualifying mine, as") == 1


FAILURES_TO_START = {
    "exits": (in_shell("echo no such model >&2; exit 3 # {socket}"), "status 3.*no such model"),
    "never listens": (
        in_shell("echo thinking; setsid sleep 600 # {socket}", listen_timeout_s=0.3),
        r"not listening on \{socket\} after 0.3 s.*thinking",
    ),
    "a web page": (stand_in("html"), "answered /v1/chat/completions with what is not JSON"),
    "other JSON": (stand_in("other-json"), r"doesn't follow the API.*choices"),
    "not HTTP": (stand_in("not-http"), "what is not HTTP"),
    "no projector": (stand_in("text-only", images=True), "image input is not supported"),
    "an IP socket": (
        command(*STAND_IN, "0", "{socket}"),
        "may have tried the network.*Permission denied",
    ),
    "every address": (command(*STAND_IN, "0.0.0.0:{port}"), "listens on every address"),
}


@pytest.mark.parametrize(("mode", "cause"), FAILURES_TO_START.values(), ids=FAILURES_TO_START)
def test_a_failure_to_start_shows_its_cause(bench, mode, cause):
    with pytest.raises(tg.HeldError, match=cause):
        bench.engine(mode)


def test_a_server_that_never_finishes_loading_is_given_up(bench):
    with pytest.raises(tg.HeldError, match=r"max_load_s.*never listened, or never answered"):
        bench.engine(stand_in("loading"), patience={"max_load_s": 1})


@pytest.mark.parametrize(
    ("mode", "cause"),
    [
        (command("no-such-server", "{port}"), "no-such-server, which is not on PATH"),
        (command("./task.toml", "{port}"), "is not a file that can be run"),
        (command("llama-server --port {port}"), "each argument as an item of its own"),
        (command("sh"), "must hold either {socket} or {port}"),
        (command("sh", "{socket}", "{port}"), "must hold either {socket} or {port}"),
        (command("sh", "{port}") | {"options": {"command": "sh {port}"}}, "must be a list"),
        ({"provider": "command", "model": "mine"}, "options.command is missing"),
        ({"provider": "command"}, "model is missing"),
    ],
)
def test_a_mistake_in_the_task_is_named(bench, mode, cause):
    done = cli("run", bench.image, "--task", bench.task(mode))
    assert done.exit_code == 2
    assert cause in " ".join(done.stderr.split())


@pytest.mark.parametrize(
    ("order", "reason", "cause"),
    [
        ("!hang", "latency", "deadline"),
        ("!crash", "provider_rejected", "its server died (Aborted)"),
        ("!fail", "provider_rejected", "HTTP status 500"),
        ("!garble", "provider_rejected", "what is not JSON"),
    ],
)
def test_a_failed_call_ends_the_whole_tree_and_the_next_mode_runs(bench, order, reason, cause):
    mode = in_shell("(setsid sleep 600 &); exec SERVER")
    with bench.engine(mode, synthetic("spare"), budget={"max_latency_ms": 1000}) as engine:
        engine.prepare()
        processes = started()
        failed = engine.run(bench.image, f"{SECRET} {order}")
        assert not any(each.is_running() for each in processes)
        assert engine.run(bench.image).mode == "spare"
    assert failed.reason == reason
    assert cause in failed.detail
    assert SECRET not in failed.detail + bench.said


def test_a_refused_request_and_an_idle_death_cost_no_mode(bench):
    with bench.engine(stand_in("no-logprobs")) as engine:
        assert "probabilities" in engine.run(bench.image, tg.Fields(["total"])).detail
        assert "could not parse" in engine.chat(saying("!bytes")).detail
        too_long = engine.chat(saying(f"{SECRET} !overflow"))
        assert too_long.code == tg.RefusalCode.CONTEXT
        assert SECRET not in too_long.detail
        bad_schema = engine.chat(saying("!fail", schema={"type": "object"}))
        assert "HTTP status 500 to a request with a JSON schema" in bad_schema.detail

        [keeper] = workers()
        find_server(started()).kill()
        os.waitid(os.P_PID, keeper.pid, os.WEXITED | os.WNOWAIT)
        assert engine.chat(saying("Hello")).ready


def test_a_launcher_may_leave_a_daemon_whose_memory_counts(bench, home):
    hold = shlex.join([sys.executable, "-Sc", "x = b'1' * 200 * 2**20; print(flush=True); input()"])
    script = f"(sleep 600 | setsid {hold} &) | head -1; setsid SERVER &"
    with bench.engine(in_shell(script)) as engine:
        assert engine.run(bench.image).ready
    [record] = home.glob("qualifications/*/*.json")
    assert json.loads(record.read_text())["resident_bytes"] > 200 * 2**20


@pytest.mark.parametrize("everything_at_once", [False, True])
def test_it_dies_with_a_killed_thermogate(bench, everything_at_once):
    task = bench.task(stand_in(), budget={"max_latency_ms": 60_000})
    with spawn("run", bench.image, "--prompt", "!hang", "--task", task) as run:
        assert any("Running" in line for line in run.stderr)
        processes = run.children(recursive=True)
        server = find_server(processes)
        socket = Path(server.cmdline()[3])
        if everything_at_once:  # So that none of thermogate's own can clean up.
            own = [run, *(each for each in processes if each != server)]
            for number in (signal.SIGSTOP, signal.SIGKILL):
                for process in reversed(own):
                    process.send_signal(number)
        else:
            run.kill()
    wait_until(lambda: all(map(is_gone, processes)))
    if everything_at_once:
        socket.unlink()
        socket.parent.rmdir()
    assert not socket.parent.exists()


def test_the_record_follows_the_weights_and_holds_no_command(bench, home):
    weights = bench.folder / "model-00002-of-00002.gguf"
    weights.write_text("first")
    (bench.folder / "model-00001-of-00002.gguf").touch()
    mode = in_shell("date >> server.log; exec SERVER -m model-00001-of-00002.gguf")
    bench.engine(mode).close()
    bench.engine(mode).close()
    assert bench.said.count("Qualifying mine, as") == 1
    weights.write_text("second")
    bench.engine(mode).close()
    assert "the weights have changed" in bench.said
    stored = "".join(file.read_text() for file in home.glob("qualifications/*/*.json"))
    assert "stand_in_server" not in stored
    assert "server.log" not in stored


def test_no_http_request_can_name_a_command_and_no_output_is_shown(bench):
    proof = bench.folder / "ran"
    named = command("sh", "-c", f"touch {proof} # {{socket}}")
    with Server(bench.task(stand_in()), PYTHONPATH=os.pathsep.join(sys.path)) as server:
        assert server.ask(CHAT, question(**named))[0] == 400
        status, _, answer = server.ask(CHAT, question(text=SECRET, model=f"touch {proof}"))
    assert status == 200
    assert json.loads(answer["choices"][0]["message"]["content"])["model"] == "mine"
    assert not proof.exists()
    assert SECRET not in "".join(server.log) + server.process.stdout.read()
