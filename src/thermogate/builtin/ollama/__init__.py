"""The `ollama` provider."""

import thermogate as tg


@tg.hookimpl
def thermogate_providers(model: str | None, options: tg.Options) -> list[tg.ProviderOffer]:
    return []
