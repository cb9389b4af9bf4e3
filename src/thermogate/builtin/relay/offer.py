"""What the modes of all chat servers have in common."""

import re
from abc import ABC

import thermogate as tg

PREPROCESSING = "JPEG, quality 100, 4:4:4"
"""Change this with what a server is sent, so that records go stale."""
_ONE_TOKEN = re.compile(rb" ?[A-Za-z]{1,5}|.", re.DOTALL)


class RelayOffer(tg.ProviderOffer, ABC):
    takes = frozenset(tg.ChatFeature)
    takes_text = True
    takes_jpeg = True

    def count_tokens(self, text: str) -> int:
        """An estimate: one for up to five letters of a word, and one for any other byte."""
        return len(_ONE_TOKEN.findall(text.encode()))
