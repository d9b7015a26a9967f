"""Merkle trees with salted leaves. A proof shows one leaf, and only hashes of the others."""

import hashlib
import json
from collections.abc import Sequence
from typing import Annotated

from pydantic import BaseModel, Field

Hex = Annotated[str, Field(pattern=r"^([0-9a-f]{2})+$")]


class Proof(BaseModel):
    index: int = Field(ge=0)
    siblings: list[Hex]


def leaf(salt: str, *content: object) -> bytes:
    return hashlib.sha256(b"\0" + json.dumps([salt, *content]).encode()).digest()


def root(leaves: Sequence[bytes]) -> str:
    while len(leaves) > 1:
        leaves = _parents(leaves)
    return (leaves[0] if leaves else hashlib.sha256().digest()).hex()


def prove(leaves: Sequence[bytes], index: int) -> Proof:
    siblings, place = [], index
    while len(leaves) > 1:
        if place ^ 1 < len(leaves):
            siblings.append(leaves[place ^ 1].hex())
        leaves, place = _parents(leaves), place // 2
    return Proof(index=index, siblings=siblings)


def holds(expected_root: str, count: int, node: bytes, proof: Proof) -> bool:
    """Whether the tree of `count` leaves has this one."""
    place, siblings = proof.index, [bytes.fromhex(sibling) for sibling in proof.siblings]
    if place >= count:
        return False
    while count > 1:
        if place ^ 1 < count:
            if not siblings:
                return False
            (node,) = _parents([siblings.pop(0), node] if place % 2 else [node, siblings.pop(0)])
        place, count = place // 2, (count + 1) // 2
    return not siblings and node.hex() == expected_root


def _parents(level: Sequence[bytes]) -> list[bytes]:
    """A node with no sibling moves up as it is."""
    paired = [
        hashlib.sha256(b"\1" + left + right).digest() for left, right in zip(level[::2], level[1::2], strict=False)
    ]
    return paired + list(level[2 * len(paired) :])
