"""The text guard, which finds known identifiers in a model's output, and stores only digests."""

import hmac
import secrets
import unicodedata
from collections.abc import Iterable
from enum import StrEnum
from typing import Literal

from thermogate.contracts.calls import Private
from thermogate.contracts.checks import check_digest
from thermogate.contracts.errors import ContractError, ScreeningError
from thermogate.contracts.runtime import is_local_adapter, vlm_adapter_digest
from thermogate.contracts.screening import Screener
from thermogate.privacy.spans import TextRange, find_identifiers, redact

# A shorter name must match whole words, or "Ann" would be found in "planning".
_MIN_LENGTH_INSIDE_WORDS = 6


class ReleaseEnvelope(StrEnum):
    """What the guard did with a text."""

    CLEAR = "clear"
    REDACTED = "redacted"
    WITHHELD = "withheld"
    PHI_UNCERTAINTY = "phi_uncertainty"


class KnownIdentifiers(Private, frozen=True):
    """Keyed digests of the identifiers that belong to one source. Keep them out of reports."""

    asset_digest: str
    key_check: bytes
    digests: frozenset[bytes]
    lengths: frozenset[int]


class TextGuard:
    """Redacts or withholds output in which the screener, or a known identifier, finds a match."""

    def __init__(
        self,
        screener: Screener,
        *,
        policy: Literal["redact", "withhold"] = "redact",
        key: bytes | None = None,
    ) -> None:
        """Without a `key`, the guard makes a random one, and no other guard can use its digests."""
        if policy not in ("redact", "withhold"):
            raise ContractError("policy must be redact or withhold")
        if key is not None and (not isinstance(key, bytes) or len(key) < 16):
            raise ContractError("key must be at least 16 secret bytes")
        self._digest = vlm_adapter_digest(screener.metadata)
        if not is_local_adapter(screener.metadata, self._digest):
            raise ContractError("screener must not use the network")
        self._screener = screener
        self._policy = policy
        self._key = key or secrets.token_bytes(32)

    def digest_identifiers(self, asset_digest: str, identifiers: Iterable[str]) -> KnownIdentifiers:
        """Digest a source's identifiers, with a key: a plain hash of a name can be guessed."""
        check_digest("asset_digest", asset_digest)
        normalized = {_normalize(each)[0] for each in identifiers}
        if isinstance(identifiers, str) or "" in normalized:
            raise ContractError(
                "identifiers must be a list of strings, each with a letter or digit"
            )
        digests = frozenset(self._sign(asset_digest, each) for each in normalized)
        lengths = frozenset(map(len, normalized))
        return KnownIdentifiers(asset_digest, self._sign(asset_digest, ""), digests, lengths)

    def release(
        self, text: str, asset_digest: str | None, known: KnownIdentifiers | None
    ) -> tuple[str, ReleaseEnvelope]:
        """Return the text that may be shown, and what was done to it. If in doubt, it is empty."""
        uncertain = "", ReleaseEnvelope.PHI_UNCERTAINTY
        if not asset_digest or (known and known.key_check != self._sign(asset_digest, "")):
            return uncertain
        try:
            found = find_identifiers(self._screener, text, self._digest)
        except ScreeningError:
            return uncertain
        if known:
            found += self._find_known(text, known)
        if not found:
            return text, ReleaseEnvelope.CLEAR
        if self._policy == "withhold":
            return "", ReleaseEnvelope.WITHHELD
        return redact(text, found), ReleaseEnvelope.REDACTED

    def _find_known(self, text: str, known: KnownIdentifiers) -> list[TextRange]:
        normalized, offsets = _normalize(text)
        found = []
        for length in known.lengths:
            for first in range(len(normalized) - length + 1):
                piece = normalized[first : first + length]
                if self._sign(known.asset_digest, piece) in known.digests:
                    start = offsets[first]
                    end = offsets[first + length - 1] + 1
                    while end < len(text) and unicodedata.combining(text[end]):
                        end += 1
                    in_a_word = text[start - 1 : start].isalpha() or text[end : end + 1].isalpha()
                    if length >= _MIN_LENGTH_INSIDE_WORDS or not (in_a_word and piece.isalpha()):
                        found.append((start, end))
        return found

    def _sign(self, asset_digest: str, normalized: str) -> bytes:
        return hmac.digest(self._key, f"{asset_digest}:{normalized}".encode(), "sha256")


def _normalize(text: str) -> tuple[str, list[int]]:
    """Keep only letters and digits, without case or accents. Also returns each one's offset."""
    kept = [
        (str(unicodedata.decimal(plain, plain)), offset)
        for offset, character in enumerate(text)
        for plain in unicodedata.normalize(
            "NFKD", unicodedata.normalize("NFKD", character).casefold()
        )
        if plain.isalnum()
    ]
    return "".join(plain for plain, _ in kept), [offset for _, offset in kept]
