"""Ed25519 keys and signed documents. Needs the `fleet` extra."""

import base64
import hashlib
import os
from pathlib import Path
from typing import Any, Literal

import msgspec
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from msgspec import Struct

from thermogate.contracts.errors import ConfigurationError, RefusedError
from thermogate.modes.records import trusted_key_file
from thermogate.storage import replacing

_MAX_FILE_BYTES = 16 * 2**20
# Domain separation: nothing else signed with the same key can pass for an export.
_PURPOSE = b"thermogate records, version 1\n"


class _Envelope(Struct, frozen=True, forbid_unknown_fields=True):
    version: Literal[1]
    signed_by: str
    signature: str
    body: Any


def make_keys(private_file: Path, public_file: Path) -> str:
    """Write a new key pair, without overwriting any file. Returns its fingerprint."""
    for file in (private_file, public_file):
        if os.path.lexists(file):
            raise ConfigurationError(f"a key is never overwritten; choose another name ({file})")
    key = Ed25519PrivateKey.generate()
    with open(private_file, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as out:
        out.write(key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption()))
    public_file.write_bytes(_as_pem(key.public_key()))
    return _fingerprint(key.public_key())


def trust(public_file: Path) -> str:
    key = _read_public(public_file)
    with replacing(trusted_key_file(_fingerprint(key))) as draft:
        draft.write(_as_pem(key))
    return _fingerprint(key)


def distrust(public_file: Path) -> str:
    fingerprint = _fingerprint(_read_public(public_file))
    trusted_key_file(fingerprint).unlink(missing_ok=True)
    return fingerprint


def sign(body: Struct, private_file: Path) -> bytes:
    try:
        key = pem.load_pem_private_key(_read(private_file), password=None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        raise ConfigurationError(
            "the signing key must be a private Ed25519 key in PEM form, with no passphrase; "
            f"thermogate records keygen makes one ({private_file})"
        )
    plain = msgspec.json.decode(msgspec.json.encode(body))
    signature = base64.b64encode(key.sign(_signed_bytes(plain))).decode()
    envelope = _Envelope(1, _fingerprint(key.public_key()), signature, plain)
    return msgspec.json.format(msgspec.json.encode(envelope)) + b"\n"


def verify(file: Path) -> tuple[Any, str]:
    """A signed file's body, and the fingerprint of the trusted key that signed it."""
    try:
        envelope = msgspec.json.decode(_read(file).decode("utf-8-sig"), type=_Envelope)
        key_file = trusted_key_file(bytes.fromhex(envelope.signed_by)[:32].hex())
        signature = base64.b64decode(envelope.signature, validate=True)
    except (ValueError, RecursionError):
        raise RefusedError(
            "it is damaged, or is not what thermogate records export writes"
        ) from None
    if not key_file.is_file():
        raise RefusedError(
            f"it is signed by the key {key_file.stem}, which this device doesn't trust. If that "
            "is your fleet's, run: thermogate records trust PUBLIC_KEY_FILE"
        )
    try:
        _read_public(key_file).verify(signature, _signed_bytes(envelope.body))
    except (InvalidSignature, RecursionError):
        raise RefusedError("its signature doesn't match: it was changed after signing") from None
    return envelope.body, key_file.stem


def _signed_bytes(body: Any) -> bytes:
    """Canonical JSON, so that changed line endings or indentation don't break the signature."""
    return _PURPOSE + msgspec.json.encode(body, order="sorted")


def _read(file: Path) -> bytes:
    with open(file, "rb") as stream:
        data = stream.read(_MAX_FILE_BYTES + 1)
    if len(data) > _MAX_FILE_BYTES:
        raise ConfigurationError(f"a key or an export must be at most 16 MiB ({file})")
    return data


def _read_public(file: Path) -> Ed25519PublicKey:
    try:
        key = pem.load_pem_public_key(_read(file))
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PublicKey):
        raise ConfigurationError(
            "this must be a public Ed25519 key in PEM form. The private one never belongs on a "
            f"device ({file})"
        )
    return key


def _as_pem(key: Ed25519PublicKey) -> bytes:
    return key.public_bytes(pem.Encoding.PEM, pem.PublicFormat.SubjectPublicKeyInfo)


def _fingerprint(key: Ed25519PublicKey) -> str:
    return hashlib.sha256(key.public_bytes_raw()).hexdigest()[:32]
