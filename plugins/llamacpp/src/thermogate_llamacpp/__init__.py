"""Any GGUF chat model, text or vision, on llama.cpp, on the CPU."""

from thermogate import Options, ProviderOffer, hookimpl
from thermogate_llamacpp.offer import LlamaOffer
from thermogate_llamacpp.smolvlm.defaults import ranked_models

_RANK_HANDICAP = 2


@hookimpl
def thermogate_providers(model: str | None, options: Options) -> list[ProviderOffer]:
    ranks = ranked_models(model)
    return [LlamaOffer(name, rank + _RANK_HANDICAP, options) for name, rank in ranks.items()]
