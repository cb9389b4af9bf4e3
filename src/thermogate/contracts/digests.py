"""SHA-256 digests, which identify models, settings and requests."""

import hashlib

import msgspec


def digest_of(*values: object) -> str:
    """SHA-256 of the values' canonical JSON, as 64 lower-case hex characters."""
    return hashlib.sha256(msgspec.json.encode(values, order="sorted")).hexdigest()
