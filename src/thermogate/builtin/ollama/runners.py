"""The processes in which Ollama runs a model. They are only ever read, never signalled."""

import re

import psutil

from thermogate.builtin.ollama.api import Details


def find_runners(details: Details) -> list[int]:
    """Find the model's processes by their command lines, which any user may read."""
    blobs = re.findall(r"(?m)^FROM .*(sha256-[0-9a-f]{64})", details.modelfile)
    runners = []
    for process in psutil.process_iter(["cmdline"]):
        arguments = process.info["cmdline"] or []
        if "--model" in arguments and any(blob in " ".join(arguments) for blob in blobs):
            runners.append(process.pid)
    return runners
