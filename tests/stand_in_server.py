"""A chat server with no model, which speaks OpenAI's API and Ollama's.

    python stand_in_server.py ADDRESS [QUIRK ...]

The address is a socket's path, a port, or a host and port. The answer to a request is the request
itself, as JSON, so that a test can see what was passed on. A prompt that holds a word such as
`!hang` or `!crash` makes the server misbehave.
"""

import base64
import contextlib
import json
import os
import re
import socketserver
import sys
import time
from http.server import BaseHTTPRequestHandler

MODELFILE = f'FROM /models/blobs/sha256-{"ab" * 32}\nPARAMETER stop "<end>"\n'


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.paths.append(self.path)
        models = self.server.models
        answers = {
            "/api/version": {"version": "0.24.0"},
            "/api/tags": {"models": list(models.values())},
            "/api/ps": {"models": [models[name] for name in self.server.loaded]},
        }
        self.send(200, answers[self.path])

    def do_POST(self):
        self.server.paths.append(self.path)
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if "html" in self.server.quirks:
            self.send(200, b"<html>Welcome</html>")
        elif "other-json" in self.server.quirks:
            self.send(200, {"choices": "none"})
        elif "not-http" in self.server.quirks:
            self.wfile.write(b"SSH-2.0-OpenSSH\r\n")
        elif "loading" in self.server.quirks:
            self.send(503, {"error": "Loading model"})
        elif self.path == "/api/show":
            vision = [] if "text-only" in self.server.quirks else ["vision"]
            self.send(200, {"capabilities": ["completion", *vision], "modelfile": MODELFILE})
        elif self.path == "/api/generate":
            self.keep_loaded(body)
            self.send(200, {})
        elif self.path in ("/api/chat", "/v1/chat/completions"):
            self.chat(body)
        else:
            self.send(404, {})

    def chat(self, body):
        asked = json.dumps(body)
        print(asked, flush=True)  # As a verbose server does.
        if self.path == "/api/chat":
            self.keep_loaded(body)
        if "!hang" in asked:
            time.sleep(600)
        elif "!crash" in asked:
            os.abort()
        elif "!fail" in asked:
            self.send(500, {"error": f"could not answer {asked}"})
        elif "!overflow" in asked:
            self.send(400, {"error": f"{asked} exceeds the available context size"})
        elif "!bytes" in asked:
            self.send(500, {"error": f"Failed to parse input at pos 0: {asked}"})
        elif "!garble" in asked:
            self.send(200, asked.encode()[:-1])
        elif "text-only" in self.server.quirks and "image_url" in asked:
            self.send(500, {"error": "image input is not supported"})
        elif "no-comments" in self.server.quirks and has_commented_image(asked):
            self.send(500, {"error": "could not decode the image"})
        elif "strict" in self.server.quirks and "ignore_eos" in body:
            self.send(422, {"error": "unknown field"})
        elif body.get("logprobs"):
            self.answer(body, "Yes", logprob=-3 if "What is the blurred" in asked else -0.1)
        else:
            self.answer(body, asked if len(asked) < 10_000 else "That was long.")

    def answer(self, body, text, logprob=None):
        gives_logprobs = logprob is not None and "no-logprobs" not in self.server.quirks
        logprobs = [{"token": text, "logprob": logprob}] if gives_logprobs else None
        message = {"role": "assistant", "content": text}
        if self.path == "/api/chat":
            counts = {"prompt_eval_count": 7, "eval_count": 2}
            self.send(200, {"message": message, "logprobs": logprobs, **counts})
        else:
            choice = {"message": message, "logprobs": {"content": logprobs}}
            usage = {"prompt_tokens": 7, "completion_tokens": 2}
            self.send(200, {"choices": [choice], "usage": usage})

    def keep_loaded(self, body):
        name = body["model"] if ":" in body["model"] else f"{body['model']}:latest"
        if body["keep_alive"]:
            self.server.loaded.add(name)
        else:
            self.server.loaded.discard(name)

    def send(self, status, body):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        head = f"HTTP/1.0 {status} -\r\nContent-Length: {len(data)}\r\n\r\n"
        with contextlib.suppress(ConnectionError):
            self.wfile.write(head.encode() + data)


def has_commented_image(asked):
    files = map(base64.b64decode, re.findall(r'base64,([^"]+)', asked))
    return any(b"A comment" in file for file in files)


def make_server(address, quirks=(), handler=Handler):
    if address.endswith(".sock"):
        server = socketserver.ThreadingUnixStreamServer(address, handler)
    else:
        host, _, port = address.rpartition(":")
        server = socketserver.ThreadingTCPServer((host or "127.0.0.1", int(port)), handler)
    server.daemon_threads = True
    server.quirks = set(quirks)
    server.paths = []
    server.loaded = set()
    server.models = {
        name: {"name": name, "digest": name, "size": 2**20}
        for name in ("large:latest", "small:latest")
    }
    return server


if __name__ == "__main__":
    make_server(sys.argv[1], sys.argv[2:]).serve_forever()
