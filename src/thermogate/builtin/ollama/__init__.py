"""The `ollama` provider: it uses an Ollama that is already running on this host."""

import thermogate as tg


@tg.hookimpl
def thermogate_providers(model: str | None, options: tg.Options) -> list[tg.ProviderOffer]:
    if options.key == "options" and model is None:  # No task named this provider.
        return []
    if model is None:
        raise options.error("model is missing; give a name that `ollama list` shows")
    from thermogate.builtin.ollama.offer import OllamaOffer

    return [OllamaOffer(model, options)]
