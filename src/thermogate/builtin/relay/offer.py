"""A mode that a server answers for."""

from abc import ABC

import thermogate as tg

PREPROCESSING = "JPEG, quality 100, 4:4:4"
"""Change this with what a server is sent, so that records go stale."""


class RelayOffer(tg.ProviderOffer, ABC):
    takes = frozenset(tg.ChatFeature)
    takes_text = True

    def least_bytes(self) -> int:
        return 0 if self.on_accelerator else self.weight_bytes()
