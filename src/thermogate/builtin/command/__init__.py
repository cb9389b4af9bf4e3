"""The `command` provider: it starts a server that speaks OpenAI's chat API, and owns it."""

import thermogate as tg
from thermogate.builtin.command.offer import CommandOffer
from thermogate.builtin.command.settings import Settings


@tg.hookimpl
def thermogate_providers(model: str | None, options: tg.Options) -> list[tg.ProviderOffer]:
    if options.key == "options" and model is None:  # No task named this provider.
        return []
    if model is None:
        raise options.error("model is missing; give the name that the server knows its model by")
    return [CommandOffer(model, options.read(Settings), options)]
