"""A seeded fault campaign against the real command, engine, workers and files.

Two lanes run at once and share one state folder: `batches` of `thermogate run --resume`, and a
`marathon` through one `thermogate serve`. Each fault is tied to an input, and is brought about by
the worker in the middle of that input's call. The answer then says of itself whether it may be
released, so the verdict never rests on timing or on the engine's own account.

Three more lanes repeat the marathon in front of a function, a command and an Ollama.

Every worker imports this package, so this file imports nothing. Start from `runner`.
"""
