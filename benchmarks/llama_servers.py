"""A real llama-server for the benchmarks, bare or as a `command` mode.

THERMOGATE_LLAMA_SERVER names the program. Use a build for this processor: conda-forge's has no AVX.
"""

import contextlib
import http.client
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from serving import CHAT

PROGRAM = os.environ.get("THERMOGATE_LLAMA_SERVER")
SKIPPED = "Skipped: set THERMOGATE_LLAMA_SERVER to a llama-server that was built for this host."
# What thermogate sets for it, so that a comparison of times is of like with like.
SAME_AS_GOVERNED = ("--cache-ram", 0, "--ctx-checkpoints", 0, "--parallel", 1)
REAL_SENSORS = {"sensors": None, "allow_unmonitored_heat": True}
_ASK = """
import sys, thermogate as tg
with tg.Engine(sys.argv[1], observer=tg.print_event) as engine:
    result = engine.chat(tg.ChatRequest([tg.Message("user", sys.argv[2])]))
print(result.reason, "on", result.mode)
"""


def asking(task: Path, prompt: str) -> list[str]:
    """A command that sends one text request, and prints its reason and mode."""
    return [sys.executable, "-c", _ASK, str(task), prompt]


def mode(name: str, *arguments: object) -> dict:
    command = [PROGRAM, *map(str, arguments), "--host", "{socket}"]
    return {"provider": "command", "model": name, "options": {"command": command}}


def chat_body(content: object, max_tokens: int) -> bytes:
    messages = [{"role": "user", "content": content}]
    body = {"model": "any", "messages": messages, "max_tokens": max_tokens, "temperature": 0}
    return json.dumps(body).encode()


def post(port: int, body: bytes, timeout_s: float = 60) -> int:
    """The answer's HTTP status. Raises `OSError` if there is none."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=timeout_s)
    with contextlib.closing(connection):
        connection.request("POST", CHAT, body, {"content-type": "application/json"})
        response = connection.getresponse()
        json.load(response)
    return response.status


@contextlib.contextmanager
def bare_server(
    *arguments: object, wait_s: float = 60, **options: object
) -> Iterator[tuple[psutil.Popen, int]]:
    """Its process and port, once it has answered a request, has died, or `wait_s` is over."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [PROGRAM, *map(str, arguments), "--port", str(port)]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with psutil.Popen(command, **quiet, **options) as process:
        try:
            deadline = time.monotonic() + wait_s
            while process.poll() is None and time.monotonic() < deadline and not _answers(port):
                time.sleep(0.05)
            yield process, port
        finally:
            if process.poll() is None:
                process.kill()


def _answers(port: int) -> bool:
    try:
        return post(port, chat_body("Hello.", 1), timeout_s=5) == 200
    except OSError:
        return False
