"""The marathon again, with `serve` in front of each kind of the user's own model."""

import os
import socket
import subprocess
import sys

import psutil

from campaign.marathon import Marathon
from helpers import wait_until

SERVER = [sys.executable, "-m", "campaign.own_models"]


class FunctionMarathon(Marathon):
    def chat_mode(self, name):
        model = "campaign.own_models:load"
        return {"provider": "python", "model": model, "name": name, "options": {"size": name}}


class CommandMarathon(Marathon):
    def chat_mode(self, name):
        return {"provider": "command", "model": name, "options": {"command": [*SERVER, "{socket}"]}}


class OllamaMarathon(Marathon):
    def __init__(self, *arguments):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.host = f"127.0.0.1:{free.getsockname()[1]}"
        super().__init__(*arguments)

    def chat_mode(self, name):
        return {"provider": "ollama", "model": name, "options": {"host": self.host}}

    def run(self, operations, faults):
        command = [*SERVER, self.host, "ollama"]
        environment = os.environ | self.environment
        with psutil.Popen(command, env=environment, stdout=subprocess.DEVNULL) as self.ollama:
            try:
                wait_until(self.ollama.net_connections)
                super().run(operations, faults)
                self.require(self.ollama.poll() is None, "Ollama was ended")
            finally:
                self.ollama.kill()

    def processes(self):
        return [each for each in super().processes() if each.pid != self.ollama.pid]
