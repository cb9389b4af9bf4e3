"""Chat models from Hugging Face transformers, text or vision, on the CPU."""

from thermogate import Options, ProviderOffer, hookimpl
from thermogate_transformers.offer import Settings, TransformersOffer
from thermogate_transformers.smolvlm.defaults import ranked_models


@hookimpl
def thermogate_providers(model: str | None, options: Options) -> list[ProviderOffer]:
    settings = options.read(Settings)
    ranks = ranked_models(model)
    return [TransformersOffer(name, rank, settings, options) for name, rank in ranks.items()]
