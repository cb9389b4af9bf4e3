"""Digests pin what was declared. They prove nothing about a model's quality."""

import hashlib

import msgspec


def digest_of(*values: object) -> str:
    """SHA-256 of the values' canonical JSON, as 64 lower-case hex characters."""
    return hashlib.sha256(msgspec.json.encode(values, order="sorted")).hexdigest()
