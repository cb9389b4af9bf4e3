"""The processes in which Ollama runs a model. They are only ever read, never signalled."""

import re

import psutil

from thermogate.builtin.ollama.api import Details


def find_runners(details: Details) -> list[int]:
    """A runner's command line names the model's file, and any user may read that."""
    blobs = re.findall(r"(?m)^FROM .*(sha256-[0-9a-f]{64})", details.modelfile)
    runners = []
    for process in psutil.process_iter(["cmdline"]):
        arguments = process.info["cmdline"] or []
        if "runner" in arguments and any(blob in " ".join(arguments) for blob in blobs):
            runners.append(process.pid)
    return runners
