"""Commitments to publish, reports to hand over, and the check that anyone can run on them."""

from pathlib import Path

from clmtracing.errors import EvidenceError
from clmtracing.files import read_text
from clmtracing.tracing.evidence.bundle import Verified, make_bundle, verify_bundle
from clmtracing.tracing.evidence.commitment import commit_to, registry_leaves
from clmtracing.tracing.evidence.report import render_report
from clmtracing.tracing.evidence.signing import public_key_pem, sign
from clmtracing.workspace.commitments import StoredCommitment, add_commitment, list_commitments
from clmtracing.workspace.roster import load_roster
from clmtracing.workspace.store import Workspace, now
from clmtracing.workspace.traces import get_trace, record_exposure
from clmtracing.workspace.watermarks import get_watermark

_MAX_EVIDENCE_BYTES = 50_000_000


def commit(workspace: Workspace, name: str) -> dict[str, str]:
    """The files to publish, by name. The commitment is renewed if anyone has been issued since the last one."""
    watermark = get_watermark(workspace, name)
    key, made = watermark.design.key, list_commitments(workspace, watermark)
    leaves = registry_leaves(key, load_roster(workspace, watermark))
    if not made or made[-1].leaves != leaves:
        made.append(StoredCommitment(sign(commit_to(watermark.design, watermark.space, leaves, now()), key), leaves))
        add_commitment(workspace, watermark, made[-1])
    return {"commitment.json": made[-1].signed, "public-key.pem": public_key_pem(key)}


def report(workspace: Workspace, trace_number: int) -> dict[str, str]:
    """A trace's report and signed bundle, by file name. The triggers that they hold count as exposed from now on."""
    trace = get_trace(workspace, trace_number)
    watermark = get_watermark(workspace, trace.watermark)
    # With the present registry among them, a commitment that is made only after this report can check it too.
    commit(workspace, watermark.name)
    registries = [made.leaves for made in list_commitments(workspace, watermark)]
    bundle, key = make_bundle(watermark.design, watermark.space, trace, registries), watermark.design.key
    for trigger in bundle.triggers:
        record_exposure(workspace, watermark, trigger, f"the report of trace {trace.id}")
    return {"report.html": render_report(bundle, public_key_pem(key)), "bundle.json": sign(bundle, key)}


def verify(bundle: Path | str, commitment: Path | str, public_key: Path | str) -> Verified:
    """Recheck a bundle's verdict, with no workspace. A bundle that does not hold up raises EvidenceError."""
    paths = [Path(file).expanduser() for file in (bundle, commitment, public_key)]
    for path in paths:
        if path.stat().st_size > _MAX_EVIDENCE_BYTES:
            raise EvidenceError(f"{path.name} is over {_MAX_EVIDENCE_BYTES // 10**6} MB, which no evidence is.")
    return verify_bundle(*map(read_text, paths))
