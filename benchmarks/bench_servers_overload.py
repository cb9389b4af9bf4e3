"""llama-server under ten times the requests that it can answer, bare and behind `serve`.

Requests arrive at a steady rate, and each is different. An answer is on time if it comes within
the task's `max_output_age_ms`. Clients wait until the end, and share the cores with the server.
"""

import itertools
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ggufs
import llama_servers
from helpers import Bench
from llama_servers import REAL_SENSORS, bare_server, chat_body, post
from serving import Server
from support import medians, row

SECONDS = 20
TOKENS = 32
OVERLOAD = 10
CALLS_IN_THE_AGE_LIMIT = 6
_numbers = itertools.count()


def ask(port: int, timeout_s: float = 60) -> tuple[int | None, float]:
    """The status, or `None` for no answer, and the seconds that it took."""
    body = chat_body(f"{next(_numbers)}. Tell a long story about a lighthouse.", TOKENS)
    started = time.monotonic()
    try:
        status = post(port, body, timeout_s)
    except OSError:
        status = None
    return status, time.monotonic() - started


def overload(name: str, port: int, call_s: float, age_s: float) -> None:
    count = round(SECONDS * OVERLOAD / call_s)
    started = time.monotonic()
    ends_at = started + SECONDS + age_s
    asked = []
    with ThreadPoolExecutor(count) as clients:
        for number in range(count):
            time.sleep(max(0, started + number * SECONDS / count - time.monotonic()))
            asked.append(clients.submit(ask, port, max(age_s, ends_at - time.monotonic())))
    outcomes = [each.result() for each in asked]
    ages = [seconds for status, seconds in outcomes if status == 200]
    refusals = [seconds for status, seconds in outcomes if status not in (200, None)]
    on_time = sum(age <= age_s for age in ages)
    refused = f"{len(refusals)}, in {statistics.median(refusals) * 1000:.0f} ms" if refusals else 0
    unanswered = count - len(ages) - len(refusals)
    oldest = f"{max(ages, default=0):.1f} s"
    row(name, count, on_time, len(ages) - on_time, refused, unanswered, oldest)


def main() -> None:
    if not llama_servers.PROGRAM:
        print(llama_servers.SKIPPED)
        return
    arguments = "-m", ggufs.smollm_gguf(), "-c", 1024
    with bare_server(*arguments) as (_, port):
        [call_s] = medians({"alone": lambda: ask(port)}, 5)
        age_s = CALLS_IN_THE_AGE_LIMIT * call_s
        print(f"One request alone takes {call_s:.2f} s. On time is within {age_s:.1f} s.\n")
        row("Server", "Sent", "On time", "Late", "Refused", "No answer", "Oldest answer")
        overload("bare", port, call_s, age_s)
    with tempfile.TemporaryDirectory() as scratch:
        task = Bench(Path(scratch)).task(
            llama_servers.mode("smollm", *arguments),
            budget={"max_output_age_ms": age_s * 1000},
            limits={"max_output_tokens": TOKENS},
            **REAL_SENSORS,
        )
        with Server(task) as server:
            overload("thermogate serve", server.port, call_s, age_s)
