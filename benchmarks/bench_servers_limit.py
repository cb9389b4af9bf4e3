"""llama-server in a real memory limit that is too small for it, bare and as a `command` mode.

The ladder is SmolVLM-500M's text model and then SmolLM2-135M, from no records. The bare server is
given the first one's command. The weights are dropped from the page cache before each run.
"""

import itertools
import os
import re
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import ggufs
import llama_servers
import memory_groups
import thermogate
from helpers import Bench
from llama_servers import REAL_SENSORS, asking, bare_server, chat_body, post
from memory_groups import MemoryGroup
from support import LARGE, MIB, row

# The first model has 417 MiB of weights, and 320 MiB of context.
LIMITS_MIB = (340, 650)
AMPLE_MIB = 2048
QUESTION = "Tell a long story about a lighthouse."
PATIENCE_S = 20


def run_bare(arguments: tuple, group: MemoryGroup) -> str:
    with bare_server(*arguments, wait_s=PATIENCE_S, preexec_fn=group.join) as (server, port):
        started = time.monotonic()
        try:
            status = post(port, chat_body(QUESTION, 16), PATIENCE_S)
        except TimeoutError:
            return f"no answer in {PATIENCE_S} s"
        except OSError:
            return f"died ({signal.strsignal(-server.wait(5))})"
        seconds = time.monotonic() - started
        read_mib = server.io_counters().read_bytes // MIB
    return f"HTTP {status} after {seconds:.1f} s, having read {read_mib:,} MiB from disk"


def run_governed(task: Path, group: MemoryGroup) -> str:
    with tempfile.TemporaryDirectory() as home:
        done = subprocess.run(
            asking(task, QUESTION),
            env=os.environ | {"THERMOGATE_HOME": home},
            preexec_fn=group.join,
            capture_output=True,
            text=True,
        )
    said = re.findall(r"Leaving out.*|.*Error.*", done.stderr)
    return " ".join([done.stdout.strip() + ".", *said])


def main() -> None:
    if not llama_servers.PROGRAM or not memory_groups.own_group():
        print(memory_groups.SKIPPED if llama_servers.PROGRAM else llama_servers.SKIPPED)
        return
    large_file, _ = ggufs.smolvlm_ggufs(LARGE)
    small_file = ggufs.smollm_gguf()
    large = ("-m", large_file, "-c", 8192)
    small = ("-m", small_file, "-c", 1024)
    row("Limit MiB", "Server", "Outcome", "Kernel kills")
    with tempfile.TemporaryDirectory() as scratch:
        modes = llama_servers.mode("large", *large), llama_servers.mode("small", *small)
        task = Bench(Path(scratch)).task(*modes, limits={"max_output_tokens": 16}, **REAL_SENSORS)
        cases = [(AMPLE_MIB, "bare"), *itertools.product(LIMITS_MIB, ("bare", "thermogate"))]
        for limit_mib, side in cases:
            thermogate.forget_cached_pages(large_file)
            thermogate.forget_cached_pages(small_file)
            with MemoryGroup(limit_mib) as group:
                outcome = run_bare(large, group) if side == "bare" else run_governed(task, group)
                row(limit_mib, side, outcome, group.count_kills())
