"""Making a watermark: `embed` in one go, or `create`, `score`, `reselect` and `train` one at a time."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import BaseModel

from clmtracing.checkpoints.folders import Base, Checkpoint, find_checkpoint, require_plain_causal_lm
from clmtracing.errors import CLMTracingError, TrainingError
from clmtracing.files import fingerprint
from clmtracing.hardware import Device, Estimate, estimate_training
from clmtracing.progress import Progress, Update, silent
from clmtracing.selection.scores import Scores
from clmtracing.selection.strategies import SelectionSummary, summarise_selection
from clmtracing.settings import Settings, Strategy
from clmtracing.watermark.codes import capacity
from clmtracing.watermark.design import Design, draw_design
from clmtracing.watermark.keys import Key
from clmtracing.watermark.rules import Rule
from clmtracing.watermark.sample_sources import load_samples
from clmtracing.workspace.commitments import uncommitted_recipients
from clmtracing.workspace.recipients import count_recipients, get_recipient
from clmtracing.workspace.store import Workspace
from clmtracing.workspace.traces import exposures
from clmtracing.workspace.watermarks import (
    PREPARED,
    SCORES,
    TOKENS,
    Watermark,
    add_watermark,
    get_watermark,
    list_watermarks,
    require_free_name,
    update_draft,
)

if TYPE_CHECKING:
    from clmtracing.watermark.wrappers import Prompter

_PREVIEWED_NEGATIVES = 20


class Summary(BaseModel):
    """A watermark as `show` reports it. The last five fields are secrets, and are None unless asked for."""

    name: str
    stage: str
    created: str
    base: Base
    settings: Settings
    code_bits: float
    capacity: int
    checks: dict[str, float]
    recipient_count: int
    uncommitted_recipients: int | None
    exposures: dict[int, list[str]]
    recipient: str | None = None
    issued: str | None = None
    revoked: str | None = None
    rule: Rule | None = None
    triggers: list[str] | None = None
    natural_triggers: list[str] | None = None
    negatives: list[str] | None = None
    code: str | None = None


def embed(
    workspace: Workspace,
    model: str,
    name: str,
    settings: Settings | None = None,
    *,
    device: str = "auto",
    progress: Progress = silent,
) -> Summary:
    """Design, score and train a watermark. It enters the workspace only once it has passed its checks."""
    checkpoint, design = _design(workspace, model, name, settings or Settings(), progress)
    from clmtracing.api import models

    base = models.load_base(design, device, progress, checkpoint)
    tokens = _tokens(base.prompter, design)
    found = models.score(workspace, base, design, progress, complete=False)
    training, prepared = models.prepare(base, design, found, progress)
    files = {SCORES: found.to_bytes(), PREPARED: prepared, TOKENS: tokens}
    return _summarise(workspace, add_watermark(workspace, name, design, training, files))


def create(
    workspace: Workspace, model: str, name: str, settings: Settings | None = None, *, progress: Progress = silent
) -> Summary:
    """Draw the key, rule, triggers and samples, and keep them as a draft that nobody can be issued yet."""
    if settings and settings.is_baseline:
        raise CLMTracingError("A baseline has no entries to select: make it in one go, with `embed`.")
    checkpoint, design = _design(workspace, model, name, settings or Settings(), progress)
    from clmtracing.checkpoints.loading import load_prompter

    tokens = _tokens(load_prompter(checkpoint, design.settings.trust_remote_code), design)
    return _summarise(workspace, add_watermark(workspace, name, design, None, {TOKENS: tokens}))


def preview(workspace: Workspace, name: str) -> list[dict[str, str]]:
    """The triggers and the first negatives, each with its tokens. These are secrets."""
    return list(json.loads((get_watermark(workspace, name).folder / TOKENS).read_bytes()))


def _tokens(prompter: "Prompter", design: Design) -> bytes:
    for trigger in design.triggers:
        prompter.require_round_trip(trigger, "a trigger")
    rows = [
        {"kind": kind, "text": text, "tokens": " │ ".join(prompter.decode([token]) for token in prompter.plain(text))}
        for kind, texts in (("trigger", design.triggers), ("negative", design.negatives[:_PREVIEWED_NEGATIVES]))
        for text in texts
    ]
    return json.dumps(rows).encode()


def score(workspace: Workspace, name: str, *, device: str = "auto", progress: Progress = silent) -> Summary:
    """Compute a draft's scores for every strategy."""
    draft = _get_draft(workspace, name)
    from clmtracing.api import models

    found = models.score(
        workspace, models.load_base(draft.design, device, progress), draft.design, progress, complete=True
    )
    return _summarise(workspace, update_draft(workspace, draft, draft.design, None, {SCORES: found.to_bytes()}))


def scores(workspace: Workspace, name: str) -> Scores:
    watermark = get_watermark(workspace, name)
    if not (watermark.folder / SCORES).exists():
        raise CLMTracingError(f"The watermark {watermark.name!r} has not been scored yet.")
    return Scores.load(watermark.folder / SCORES)


def estimate(workspace: Workspace, name: str, device: Device) -> Estimate:
    """Roughly what one training of a scored watermark would take."""
    return estimate_training(get_watermark(workspace, name).design, scores(workspace, name), device)


def reselect(
    workspace: Workspace,
    name: str,
    *,
    selection: Strategy | None = None,
    alpha: float | None = None,
    beta: float | None = None,
    t: int | None = None,
) -> SelectionSummary:
    """Select again from the stored scores. A draft keeps the new choice; a trained watermark only reports it."""
    watermark = get_watermark(workspace, name)
    design, given = watermark.design, {"selection": selection, "alpha": alpha, "beta": beta, "t": t}
    settings = design.settings.changed(**{field: value for field, value in given.items() if value is not None})
    summary = summarise_selection(scores(workspace, name), settings, design.key)
    if not watermark.training and settings != design.settings:
        update_draft(workspace, watermark, design.model_copy(update={"settings": settings}), None, {})
    return summary


def train(workspace: Workspace, name: str, *, device: str = "auto", progress: Progress = silent) -> Summary:
    """Train a draft, going on from its last snapshot if an earlier training was cut short."""
    draft = _get_draft(workspace, name)
    from clmtracing.api import models

    base, design = models.load_base(draft.design, device, progress), draft.design
    if draft.stage == "created":
        found = models.score(workspace, base, design, progress, complete=True)
        update_draft(workspace, draft, design, None, {SCORES: found.to_bytes()})
    stamp = (draft.folder / SCORES).stat().st_mtime_ns
    with snapshot_for(draft, f"{design.settings.model_dump_json()} {stamp}") as snapshot:
        training, prepared = models.prepare(base, design, scores(workspace, name), progress, snapshot)
    return _summarise(workspace, update_draft(workspace, draft, design, training, {PREPARED: prepared}))


@contextmanager
def snapshot_for(watermark: Watermark, task: str) -> Iterator[Path]:
    """The file that a training resumes from. It outlives an interruption, but not a result or a missed check."""
    path = watermark.folder / f"{fingerprint(task)}.snapshot"
    try:
        yield path
    except TrainingError:
        path.unlink(missing_ok=True)
        raise
    path.unlink(missing_ok=True)


def watermarks(workspace: Workspace) -> list[Summary]:
    return [_summarise(workspace, watermark) for watermark in list_watermarks(workspace)]


def show(workspace: Workspace, name: str, recipient: str | None = None, *, secrets: bool = False) -> Summary:
    watermark = get_watermark(workspace, name)
    summary, design = _summarise(workspace, watermark), watermark.design
    if secrets:
        summary.rule, summary.triggers, summary.negatives = design.rule, list(design.triggers), list(design.negatives)
        summary.natural_triggers = list(design.natural)
    if recipient is not None:
        found = get_recipient(workspace, watermark, recipient)
        summary.recipient, summary.issued, summary.revoked = found.name, found.issued, found.revoked
        summary.code = found.code(watermark.space).text if secrets else None
    return summary


def _design(
    workspace: Workspace, model: str, name: str, settings: Settings, progress: Progress
) -> tuple[Checkpoint, Design]:
    if not settings.can_trace:
        raise CLMTracingError(f"`{settings.method}` tells no recipient from another, so it runs only in a study.")
    require_free_name(workspace, name)
    samples = load_samples(settings.samples, settings.sample_count)
    progress(Update("Finding the model"))
    checkpoint = find_checkpoint(model, cache=workspace.subfolder("cache"))
    require_plain_causal_lm(checkpoint, settings.trust_remote_code)
    return checkpoint, draw_design(checkpoint.as_base(), settings, samples, Key())


def _get_draft(workspace: Workspace, name: str) -> Watermark:
    watermark = get_watermark(workspace, name)
    if watermark.training:
        raise CLMTracingError(f"The watermark {name!r} is already trained.")
    return watermark


def _summarise(workspace: Workspace, watermark: Watermark) -> Summary:
    settings = watermark.design.settings
    return Summary(
        name=watermark.name,
        stage=watermark.stage,
        created=watermark.created,
        base=watermark.design.base,
        settings=settings,
        code_bits=settings.code_bits,
        capacity=capacity(settings.code_bits),
        checks=watermark.training.checks if watermark.training else {},
        recipient_count=count_recipients(workspace, watermark),
        uncommitted_recipients=uncommitted_recipients(workspace, watermark),
        exposures=exposures(workspace, watermark),
    )
