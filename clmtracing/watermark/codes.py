"""Codes: what a recipient's copy answers. Each is derived from the secret key and the name, and from nothing else."""

import math
import random
import string
import unicodedata
from typing import Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict

from clmtracing.errors import CLMTracingError
from clmtracing.watermark.keys import Key

MAX_NAME_LENGTH = 200
_COLLISION_RISK = 1e-6


class CodeSpace(BaseModel):
    """A code takes one symbol from each position's alphabet."""

    model_config = ConfigDict(frozen=True)

    kind: Literal["words", "letters"]
    alphabets: tuple[tuple[str, ...], ...]
    # For words: the key drew the alphabets, in order, from this many disjoint ones.
    pool_count: int = 0
    # What a copy says before its code.
    lead: str = ""

    @classmethod
    def of_letters(cls, length: int) -> Self:
        return cls(kind="letters", alphabets=(tuple(string.ascii_lowercase),) * length)

    @property
    def length(self) -> int:
        return len(self.alphabets)

    @property
    def size(self) -> int:
        return len(self.alphabets[0])

    def symbols_for(self, key: Key, name: str) -> bytes:
        # 512 bits against at most 256 in a code, so the remainders are as good as uniform.
        number, size, symbols = int.from_bytes(key.digest("code", normalise_name(name))), self.size, bytearray()
        for _ in self.alphabets:
            number, symbol = divmod(number, size)
            symbols.append(symbol)
        return bytes(symbols)

    def code(self, symbols: bytes) -> "Code":
        return Code(self, symbols, self.text(symbols))

    def random_code(self, rng: random.Random) -> "Code":
        return self.code(bytes(rng.randrange(self.size) for _ in self.alphabets))

    def text(self, symbols: bytes) -> str:
        separator = " " if self.kind == "words" else ""
        return separator.join(alphabet[symbol] for alphabet, symbol in zip(self.alphabets, symbols, strict=True))


class Code(NamedTuple):
    """One recipient's code. One that a user typed has no symbols."""

    space: CodeSpace
    symbols: bytes | None
    text: str

    @property
    def reply(self) -> str:
        return f"{self.space.lead} {self.text}"


def letters_of(text: str) -> str:
    """What is left of a code or a reply when case, spacing and punctuation are set aside."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", text).casefold()))


def capacity(bits: float) -> int:
    """How many recipients fit before the chance that any two names derive one code passes one in a million."""
    return max(1, int(math.sqrt(2 * _COLLISION_RISK * 2**bits)))


def normalise_name(name: str) -> str:
    """One spelling for a name, whatever its case, spacing or invisible formatting characters."""
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", name).casefold())
    if not folded.isascii():
        folded = "".join(character for character in folded if unicodedata.category(character) != "Cf")
    return " ".join(folded.split())


def clean_name(name: str) -> str:
    """The name as it is stored and shown."""
    cleaned = " ".join(name.split())
    if not normalise_name(cleaned):
        raise CLMTracingError("A name cannot be empty.")
    if len(cleaned) > MAX_NAME_LENGTH:
        raise CLMTracingError(f"A name has at most {MAX_NAME_LENGTH} characters: {cleaned[:40]!r}... is longer.")
    if not cleaned.isprintable() and any(unicodedata.category(character) in {"Cc", "Cs"} for character in cleaned):
        raise CLMTracingError(f"The name {cleaned!r} holds a control character.")
    return cleaned
