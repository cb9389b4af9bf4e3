"""Ask the task's model a question: python ask.py "What is the capital of France?" """

import sys
from pathlib import Path

import thermogate as tg

question = tg.Message("user", " ".join(sys.argv[1:]) or "Hello.")
with tg.Engine(Path(__file__).with_name("task.toml"), observer=tg.print_event) as engine:
    result = engine.chat(tg.ChatRequest([question], max_output_tokens=64))
if not result.ready:
    sys.exit(f"{result.reason}: {result.detail}")
print(result.text)
