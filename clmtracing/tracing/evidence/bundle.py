"""A trace's evidence: the transcript, and just enough of the secrets to judge it again."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import BaseModel

from clmtracing.errors import EvidenceError
from clmtracing.tracing.evidence import LIMITS, merkle
from clmtracing.tracing.evidence.commitment import Commitment, salt, space_leaf, trigger_leaves
from clmtracing.tracing.evidence.signing import open_signed
from clmtracing.tracing.verdict import Exchange, Judge, Roster, Trace, Verdict
from clmtracing.watermark.codes import CodeSpace
from clmtracing.watermark.design import Design


class OpenedTrigger(BaseModel):
    salt: str
    proof: merkle.Proof


class Accused(BaseModel):
    name: str
    symbols: list[int]
    salt: str
    proofs: dict[str, merkle.Proof]
    """By registry root: one for each commitment that holds this recipient, so that any published one will do."""

    @property
    def leaf(self) -> bytes:
        return merkle.leaf(self.salt, self.name, self.symbols)


class Bundle(BaseModel):
    format: Literal["clmtracing-bundle-1"] = "clmtracing-bundle-1"
    suspect: str
    protocol: str
    model: str | None
    at: str
    base_sha256: str
    verdict: Literal["traced", "inconclusive", "no-evidence"]
    explanation: str
    false_accusation_bound: float
    registered: int
    max_queries: int
    space: CodeSpace
    space_salt: str
    triggers: dict[int, OpenedTrigger]
    accused: list[Accused]
    transcript: list[Exchange]
    limits: tuple[str, ...] = LIMITS

    def judge(self) -> Judge:
        codes = np.array([one.symbols for one in self.accused], dtype=np.uint8).reshape(-1, self.space.length)
        judge = Judge(self.space, Roster([one.name for one in self.accused], codes), self.max_queries, self.registered)
        for exchange in self.transcript:
            judge.hear(exchange.model_copy())
        return judge

    def recheck(self) -> Verdict:
        """A verdict that names nobody may rest on recipients whom the bundle hides, so it stands as it was given."""
        verdict = self.judge().verdict()
        return (
            verdict
            if self.accused
            else verdict.model_copy(update={"verdict": self.verdict, "explanation": self.explanation})
        )


class Verified(Verdict):
    valid: bool = True
    suspect: str
    traced_at: str
    committed_at: str
    committed_before_trace: bool
    limits: tuple[str, ...] = LIMITS


def make_bundle(design: Design, space: CodeSpace, trace: Trace, registries: Sequence[Sequence[bytes]]) -> Bundle:
    """`registries` are the leaves of each commitment."""
    key, leaves = design.key, trigger_leaves(design)
    accused = [
        Accused(name=name, symbols=list(space.symbols_for(key, name)), salt=salt(key, "recipient", name), proofs={})
        for name in trace.recipients
    ]
    for one in accused:
        held_by = [registry for registry in registries if one.leaf in registry]
        one.proofs = {merkle.root(registry): merkle.prove(registry, registry.index(one.leaf)) for registry in held_by}
    used = sorted({exchange.trigger for exchange in trace.transcript if exchange.trigger is not None})
    return Bundle(
        **trace.model_dump(include=set(Bundle.model_fields) - {"transcript"}),
        base_sha256=design.base.sha256,
        space=space,
        space_salt=salt(key, "space"),
        triggers={
            index: OpenedTrigger(salt=salt(key, "trigger", index), proof=merkle.prove(leaves, index)) for index in used
        },
        accused=accused,
        # The marks can point at a runner-up's words.
        transcript=[exchange.model_copy(update={"marks": []}) for exchange in trace.transcript],
    )


def verify_bundle(bundle_text: str, commitment_text: str, public_key: str) -> Verified:
    commitment = open_signed(commitment_text, Commitment, public_key)
    bundle = open_signed(bundle_text, Bundle, public_key, exact=True)
    _require(bundle.base_sha256 == commitment.base_sha256, "is about another base")
    _require(space_leaf(bundle.space_salt, bundle.space).hex() == commitment.space_hash, "uses other words")
    asked = [exchange for exchange in bundle.transcript if exchange.trigger is not None]
    for exchange in asked:
        opened = bundle.triggers.get(exchange.trigger or 0)
        _require(
            opened is not None
            and merkle.holds(
                commitment.trigger_root,
                commitment.trigger_count,
                merkle.leaf(opened.salt, exchange.prompt),
                opened.proof,
            ),
            "uses a trigger that was not committed to",
        )
    for one in bundle.accused:
        proof = one.proofs.get(commitment.registry_root)
        _require(
            proof is not None and merkle.holds(commitment.registry_root, commitment.recipient_count, one.leaf, proof),
            "names a recipient or a code that this commitment does not hold (is there a later commitment?)",
        )
    _require(bundle.max_queries >= max(len(asked), commitment.trigger_count), "counts too few queries in its bound")
    _require(len(asked) < len(bundle.transcript), "has no control prompt")
    claimed = bundle.recheck()
    _require(
        (claimed.verdict, sorted(claimed.recipients)) == (bundle.verdict, sorted(one.name for one in bundle.accused))
        and (claimed.verdict == "traced") == bool(bundle.accused)
        and math.isclose(claimed.false_accusation_bound, bundle.false_accusation_bound, rel_tol=1e-6),
        "gives a verdict that its transcript does not support",
    )
    # The owner's count of recipients is believed only as far as the commitment bears it out.
    bundle.registered = max(bundle.registered, commitment.recipient_count)
    verdict = bundle.recheck()
    _require(verdict.recipients == claimed.recipients, "does not reach the threshold for this many recipients")
    return Verified(
        **dict(verdict),
        suspect=bundle.suspect,
        traced_at=bundle.at,
        committed_at=commitment.at,
        committed_before_trace=commitment.at <= bundle.at,
    )


def _require(holds: bool, fault: str) -> None:
    if not holds:
        raise EvidenceError(f"The bundle is refused: it {fault}.")
