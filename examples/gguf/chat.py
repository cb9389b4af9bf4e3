"""Ask a GGUF model each question on the command line, as one conversation. See task.toml."""

import sys
from pathlib import Path

import thermogate as tg

TASK = Path(__file__).with_name("task.toml")

messages = []
with tg.Engine(TASK, observer=tg.print_event) as engine:
    for question in sys.argv[1:] or ["What is the capital of France?"]:
        messages.append(tg.Message("user", question))
        result = engine.chat(tg.ChatRequest(messages))
        if result.text is None:
            sys.exit(f"No answer ({result.reason}): {result.detail}")
        print(result.text)
        messages.append(tg.Message("assistant", result.text))
