"""The secret key. Every secret choice is derived from it, each under a purpose of its own."""

import hmac
import random
import secrets
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Key:
    secret: bytes = field(default_factory=lambda: secrets.token_bytes(32), repr=False)

    def digest(self, purpose: str, subject: str = "") -> bytes:
        return hmac.digest(self.secret, f"{purpose}\0{subject}".encode(), "sha512")

    def rng(self, purpose: str, subject: object = "") -> random.Random:
        return random.Random(self.digest(purpose, str(subject)))

    def seed(self, purpose: str) -> int:
        return self.rng(purpose).getrandbits(63)
