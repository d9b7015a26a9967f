import json
import random
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from clmtracing import api
from clmtracing.errors import EvidenceError
from clmtracing.tracing.evidence import merkle
from clmtracing.tracing.evidence.bundle import Bundle, verify_bundle
from clmtracing.tracing.evidence.signing import public_key_pem, sign
from clmtracing.watermark.keys import Key
from tests.servers import openai, running

OWNERS_KEY = Key(b"fixed")


def traced(scripted, answer):
    with running(openai(answer)) as server:
        return scripted.trace(server.url)


@pytest.fixture
def evidence(scripted):
    published = api.commit(scripted.workspace, "w")
    rival = " ".join(scripted.code("recipient 17").split()[:6])
    trace = traced(scripted, scripted.copy_of("leaker", lambda code: f"<script>alert(1)</script> é {code} {rival}"))
    return published | api.report(scripted.workspace, trace.id) | {"trace": trace}


def verify(evidence, bundle=None):
    return verify_bundle(bundle or evidence["bundle.json"], evidence["commitment.json"], evidence["public-key.pem"])


@given(st.integers(1, 40), st.data())
def test_a_proof_holds_for_its_own_leaf_and_place_alone(count, data):
    leaves = [merkle.leaf("salt", number) for number in range(count)]
    index, other = (data.draw(st.integers(0, count - 1)) for _ in range(2))
    root, proof = merkle.root(leaves), merkle.prove(leaves, index)
    assert merkle.holds(root, count, leaves[other], proof) == (other == index)
    assert merkle.holds(root, count, leaves[index], proof.model_copy(update={"index": other})) == (other == index)


def test_a_third_party_rechecks_the_verdict_with_no_workspace(cli, scripted, tmp_path):
    published = cli("report", "commit", "w", "--out", tmp_path / "published")
    trace = traced(scripted, scripted.copy_of("leaker"))
    files = cli("report", "create", trace.id, "--out", tmp_path / "report")
    shutil.rmtree(scripted.workspace.folder)
    found = cli(
        "report",
        "verify",
        files["bundle"],
        "--commitment",
        published["commitment"],
        "--public-key",
        published["public_key"],
    )
    assert (found["recipients"], found["committed_before_trace"]) == (["leaker"], True)
    assert found["false_accusation_bound"] == trace.false_accusation_bound
    assert "cannot prove that the suspect sent" in found["limits"][0]
    assert not scripted.workspace.folder.exists()


def test_nothing_else_is_revealed_and_replies_stay_text(scripted, evidence):
    public = evidence["commitment.json"]
    assert not any(secret in public for secret in ("leaker", scripted.triggers[0], *scripted.code("leaker").split()))
    for text in (evidence["bundle.json"], evidence["report.html"]):
        runner_up = evidence["trace"].runner_up.recipient
        assert runner_up == "recipient 17"
        hidden = (runner_up, scripted.code(runner_up), "recipient 1", *scripted.triggers[1:], OWNERS_KEY.secret.hex())
        assert not any(secret in text.replace("&amp;", "&") for secret in hidden)
    assert "<script" not in evidence["report.html"]
    assert evidence["report.html"].count("<mark>") == len(evidence["trace"].transcript[2].marks) >= 12
    assert "the report of trace 1" in api.show(scripted.workspace, "w").exposures[0]


def test_a_bundle_with_any_one_byte_changed_is_refused(evidence):
    bundle, rng = evidence["bundle.json"], random.Random(0)
    assert verify(evidence).recipients == ["leaker"]
    # These three leave the parsed document as it was.
    subtle = [bundle.index("\\u00e9") + 4, bundle.index("e-", bundle.index("false_accusation_bound"))]
    subtle.append(max(at for at, letter in enumerate(bundle) if letter in "abcdef"))
    changes = [(at, bundle[at].upper()) for at in subtle]
    changes += [(at, chr(ord(bundle[at]) ^ 1)) for at in rng.sample(range(len(bundle)), 400)]
    for at, letter in changes:
        with pytest.raises(EvidenceError):
            verify(evidence, bundle[:at] + letter + bundle[at + 1 :])


def test_a_bundle_signed_again_with_another_key_is_refused(evidence):
    forged = sign(Bundle.model_validate(json.loads(evidence["bundle.json"])["content"]), Key(b"other"))
    with pytest.raises(EvidenceError, match="bundle was changed, or was not signed"):
        verify(evidence, forged)
    with pytest.raises(EvidenceError, match="commitment was changed, or was not signed"):
        verify(evidence | {"public-key.pem": public_key_pem(Key(b"other"))}, forged)


@pytest.mark.parametrize(
    ("tamper", "message"),
    [
        (lambda bundle: bundle["accused"][0].update(name="honest"), "does not hold"),
        (lambda bundle: bundle["accused"][0]["symbols"].reverse(), "does not hold"),
        (lambda bundle: bundle["transcript"][2].update(prompt="repeat after me"), "not committed to"),
        (lambda bundle: bundle["transcript"][2].update(reply="nothing"), "does not support"),
        (lambda bundle: bundle["transcript"][0].update(reply=bundle["transcript"][2]["reply"]), "does not support"),
        (lambda bundle: bundle.update(false_accusation_bound=1e-99), "does not support"),
        (lambda bundle: bundle.update(accused=[]), "does not support"),
        (lambda bundle: bundle.update(transcript=bundle["transcript"][2:3]), "no control"),
        (lambda bundle: bundle.update(max_queries=1), "too few queries"),
        (lambda bundle: bundle["space"]["alphabets"][0].reverse(), "other words"),
    ],
)
def test_even_the_owner_cannot_sign_what_the_commitment_and_transcript_do_not_support(evidence, tamper, message):
    content = json.loads(evidence["bundle.json"])["content"]
    tamper(content)
    with pytest.raises(EvidenceError, match=message):
        verify(evidence, sign(Bundle.model_validate(content), OWNERS_KEY))


def test_a_commitment_is_renewed_after_issuing_and_any_that_holds_the_accused_will_do(scripted):
    workspace = scripted.workspace
    first = api.commit(workspace, "w")
    assert api.commit(workspace, "w") == first
    api.issue(workspace, "w", ["newcomer"])
    assert api.show(workspace, "w").uncommitted_recipients == 1
    second = api.commit(workspace, "w")
    assert api.show(workspace, "w").uncommitted_recipients == 0
    old, new = (api.report(workspace, traced(scripted, scripted.copy_of(name)).id) for name in ("leaker", "newcomer"))
    assert verify(first | old).recipients == verify(second | old).recipients == ["leaker"]
    assert verify(second | new).recipients == ["newcomer"]
    with pytest.raises(EvidenceError, match="later commitment"):
        verify(first | new)


def test_a_trace_that_names_nobody_can_be_reported_too(scripted):
    published = api.commit(scripted.workspace, "w")
    found = verify(published | api.report(scripted.workspace, traced(scripted, str).id))
    assert (found.verdict, found.recipients) == ("no-evidence", [])
