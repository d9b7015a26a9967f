"""What an owner publishes beforehand. It fixes the base, triggers, words and registry, and reveals none of them."""

from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel

from clmtracing.tracing.evidence import merkle
from clmtracing.tracing.verdict import Roster
from clmtracing.watermark.codes import CodeSpace
from clmtracing.watermark.design import Design
from clmtracing.watermark.keys import Key


class Commitment(BaseModel):
    format: Literal["clmtracing-commitment-1"] = "clmtracing-commitment-1"
    at: str
    base_sha256: str
    space_hash: str
    trigger_root: str
    trigger_count: int
    registry_root: str
    recipient_count: int


def commit_to(design: Design, space: CodeSpace, registry: Sequence[bytes], at: str) -> Commitment:
    return Commitment(
        at=at,
        base_sha256=design.base.sha256,
        space_hash=space_leaf(salt(design.key, "space"), space).hex(),
        trigger_root=merkle.root(trigger_leaves(design)),
        trigger_count=len(design.triggers),
        registry_root=merkle.root(registry),
        recipient_count=len(registry),
    )


def salt(key: Key, kind: str, subject: object = "") -> str:
    """One for each leaf, so that opening one leaf helps nobody to guess another."""
    return key.digest(f"{kind} salt", str(subject))[:16].hex()


def space_leaf(leaf_salt: str, space: CodeSpace) -> bytes:
    return merkle.leaf(leaf_salt, space.kind, space.alphabets, space.pool_count)


def trigger_leaves(design: Design) -> list[bytes]:
    return [merkle.leaf(salt(design.key, "trigger", index), text) for index, text in enumerate(design.triggers)]


def registry_leaves(key: Key, roster: Roster) -> list[bytes]:
    """Sorted by hash, so that a leaf's place says nothing about the other names."""
    pairs = zip(roster.names, roster.codes.tolist(), strict=True)
    return sorted(merkle.leaf(salt(key, "recipient", name), name, symbols) for name, symbols in pairs)
