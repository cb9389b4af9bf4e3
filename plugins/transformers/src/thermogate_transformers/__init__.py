"""Image-text-to-text models from Hugging Face transformers, on the processor."""

from thermogate import Options, ProviderOffer, hookimpl
from thermogate_transformers.offer import Settings, TransformersOffer

_DEFAULT_MODELS = {
    "HuggingFaceTB/SmolVLM-500M-Instruct": 10,
    "HuggingFaceTB/SmolVLM-256M-Instruct": 20,
}


@hookimpl
def thermogate_providers(model: str | None, options: Options) -> list[ProviderOffer]:
    settings = options.read(Settings)
    ranks = {model: ProviderOffer.rank} if model else _DEFAULT_MODELS
    return [TransformersOffer(name, rank, settings, options) for name, rank in ranks.items()]
