"""A screener with no model: it finds digits and the words it is given, and can misbehave."""

import re

from thermogate import (
    Options,
    RuntimeMetadata,
    ScreenerOffer,
    ScreenRequest,
    ScreenResult,
    Span,
    hookimpl,
)
from thermogate.builtin.synthetic.provider import Settings, SyntheticOffer, SyntheticProvider


class SyntheticScreener(SyntheticProvider):
    def answer(self, request: ScreenRequest) -> ScreenResult:
        pattern = "|".join([r"\d+", *map(re.escape, (self.settings.text or "").split())])
        spans = tuple(Span(*match.span()) for match in re.finditer(pattern, request.text))
        return ScreenResult(request.digest, RuntimeMetadata(self.metadata, 0, 0), spans)


class SyntheticScreenerOffer(SyntheticOffer, ScreenerOffer):
    def load(self) -> SyntheticScreener:
        return SyntheticScreener(self.metadata(), self.settings)


@hookimpl
def thermogate_screeners(options: Options) -> list[ScreenerOffer]:
    return [SyntheticScreenerOffer("synthetic-screener", 0, options.read(Settings))]
