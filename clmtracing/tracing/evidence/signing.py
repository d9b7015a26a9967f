"""Signed JSON documents (Ed25519)."""

import json

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat, load_pem_public_key
from pydantic import BaseModel, ValidationError

from clmtracing.errors import EvidenceError, explain
from clmtracing.watermark.keys import Key


def sign(document: BaseModel, key: Key) -> str:
    content = document.model_dump(mode="json")
    return _canonical({"content": content, "signature": _private_key(key).sign(_canonical(content).encode()).hex()})


def public_key_pem(key: Key) -> str:
    return _private_key(key).public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()


def open_signed[Document: BaseModel](text: str, kind: type[Document], pem: str, *, exact: bool = False) -> Document:
    """With `exact`, even a change that leaves the meaning alone is refused."""
    what, public_key = kind.__name__.lower(), _public_key(pem)
    try:
        envelope = json.loads(text)
        content, signature = envelope["content"], bytes.fromhex(envelope["signature"])
        public_key.verify(signature, _canonical(content).encode())
    except InvalidSignature:
        raise EvidenceError(f"The {what} was changed, or was not signed with this public key.") from None
    except (ValueError, TypeError, KeyError, RecursionError):
        raise EvidenceError(f"The {what} was changed, or is not a signed CLMTracing {what}.") from None
    if exact and text.strip() != _canonical({"content": content, "signature": signature.hex()}):
        raise EvidenceError(f"The {what} was changed or reformatted: ask for the original file.")
    try:
        return kind.model_validate(content)
    except ValidationError as error:
        raise EvidenceError(f"The file given as the {what} is not one ({explain(error)[:120]}).") from None


def _canonical(value: object) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"))


def _private_key(key: Key) -> Ed25519PrivateKey:
    """Derived, so that any backup of the watermark signs with the same key."""
    return Ed25519PrivateKey.from_private_bytes(key.digest("signing")[:32])


def _public_key(pem: str) -> Ed25519PublicKey:
    try:
        if isinstance(public_key := load_pem_public_key(pem.encode()), Ed25519PublicKey):
            return public_key
    except (ValueError, UnsupportedAlgorithm):
        pass
    raise EvidenceError("The public key is not an Ed25519 key in PEM form.")
