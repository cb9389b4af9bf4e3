"""Get JSON that follows a schema: python ask.py "What is the capital of France?" """

import sys
from pathlib import Path

import thermogate as tg

SCHEMA = {
    "type": "object",
    "properties": {"answer": {"type": "string", "maxLength": 80}},
    "required": ["answer"],
}

question = tg.Message("user", " ".join(sys.argv[1:]) or "Hello.")
with tg.Engine(Path(__file__).with_name("task.toml"), observer=tg.print_event) as engine:
    result = engine.chat(tg.ChatRequest([question], schema=SCHEMA))
print(f"{result.mode}: {result.value if result.ready else result.detail}")
