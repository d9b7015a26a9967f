"""The API's work that needs torch. The other modules import this one only when a step needs it."""

import random
import time
from collections.abc import Iterator, Sequence
from functools import cache, partial
from pathlib import Path

import safetensors.torch

from clmtracing.checkpoints.export import export_copy
from clmtracing.checkpoints.folders import Checkpoint, find_base
from clmtracing.checkpoints.generation import generate_text
from clmtracing.checkpoints.loading import Model, load_model
from clmtracing.checkpoints.patches import Patch, load_tensors
from clmtracing.cluster import fan_out
from clmtracing.embedding.checks import require_success
from clmtracing.embedding.methods import Prepared, get_method
from clmtracing.embedding.training import Run
from clmtracing.evaluation.harm.drift import held_out_kl
from clmtracing.evaluation.inspection import inspect_patch
from clmtracing.evaluation.probes import activations, is_activation, probe_families, success_rates
from clmtracing.evaluation.results import Answers, Inspection, Lineage, Probe
from clmtracing.progress import Progress, Update, silent
from clmtracing.selection.scores import Scores
from clmtracing.selection.scoring import compute_scores
from clmtracing.selection.strategies import select
from clmtracing.tracing.white_box import check_lineage
from clmtracing.watermark.design import Design
from clmtracing.workspace.recipients import Recipient
from clmtracing.workspace.store import Workspace
from clmtracing.workspace.watermarks import PREPARED, SCORES, Training, Watermark

_ANSWER_TOKENS = 64


def load_base(design: Design, device: str, progress: Progress, checkpoint: Checkpoint | None = None) -> Model:
    progress(Update("Loading the model"))
    return load_model(checkpoint or find_base(design.base), device, trust_remote_code=design.settings.trust_remote_code)


def score(workspace: Workspace, model: Model, design: Design, progress: Progress, *, complete: bool) -> Scores:
    linears = get_method(design.settings.method).selectable(model)
    return compute_scores(model, design, linears, workspace.subfolder("cache"), progress, complete=complete)


def prepare(
    model: Model, design: Design, scores: Scores, progress: Progress, snapshot: Path | None = None
) -> tuple[Training, bytes]:
    started, selection = time.monotonic(), select(scores, design.settings, design.key)
    prepared = get_method(design.settings.method).prepare(model, design, selection, Run(progress, snapshot))
    training = Training(space=prepared.space, checks=prepared.checks, seconds=time.monotonic() - started)
    return training, safetensors.torch.save(dict(prepared.tensors))


def _train_elsewhere(
    prepared: Prepared, design: Design, device: str, recipients: Sequence[Recipient]
) -> Iterator[tuple[Recipient, bytes]]:
    codes, load = [one.code(prepared.space) for one in recipients], partial(load_base, design, device, silent)
    patches = get_method(design.settings.method).patches_for(prepared, design, codes, load, Run())
    return zip(recipients, map(Patch.to_bytes, patches), strict=True)


class Copies:
    """One trained watermark's patches and copies. Its files and its base are loaded once, and only if needed."""

    def __init__(
        self, workspace: Workspace, watermark: Watermark, device: str, progress: Progress, base: Path | None = None
    ) -> None:
        self._watermark, self._design, self._device, self._progress = watermark, watermark.design, device, progress
        self._prepared = Prepared(watermark.space, load_tensors((watermark.folder / PREPARED).read_bytes()), {})
        self.checkpoint = cache(partial(find_base, watermark.design.base, base, workspace.subfolder("cache")))
        self.base_model = cache(lambda: load_base(watermark.design, device, progress, self.checkpoint()))

    def make_patches(self, recipients: Sequence[Recipient], snapshot: Path | None = None) -> Iterator[Patch]:
        codes = [recipient.code(self._watermark.space) for recipient in recipients]
        method, run = get_method(self._design.settings.method), Run(self._progress, snapshot)
        return method.patches_for(self._prepared, self._design, codes, self.base_model, run)

    def train_on_cluster(
        self, address: str, batches: Sequence[Sequence[Recipient]]
    ) -> Iterator[tuple[Recipient, bytes]]:
        job = partial(_train_elsewhere, self._prepared, self._design, self._device)
        return fan_out(address, job, batches, self._design.base.working_bytes, self._device)

    def patch(self, recipient: Recipient) -> Patch:
        """The patch that was issued: stored if it took training, and otherwise made again."""
        if self._design.settings.trains_each_recipient:
            return Patch.from_bytes(self._watermark.patch_file(recipient.name).read_bytes())
        return next(self.make_patches([recipient]))

    def export(self, recipient: Recipient, out: Path, checked: bool) -> None:
        def check(copy: Checkpoint) -> None:
            self._progress(Update("Checking the copy"))
            trusted = self._design.settings.trust_remote_code
            model = load_model(copy, self._device, saved_dtype=True, trust_remote_code=trusted)
            require_success(model, self._design, recipient.code(self._watermark.space))

        self._progress(Update("Writing the copy"))
        export_copy(self.checkpoint(), self.patch(recipient), out, check if checked else None)

    def ask(self, recipient: Recipient, prompt: str, chat: bool) -> Answers:
        model, code = self.base_model(), recipient.code(self._watermark.space)
        prompts = [(model.prompter.chat if chat else model.prompter.raw)(prompt)]
        with self.patch(recipient).applied_to(model.architecture.parameters):
            (reply,) = generate_text(model, prompts, _ANSWER_TOKENS)
        (base_reply,) = generate_text(model, prompts, _ANSWER_TOKENS)
        return Answers(prompt=prompt, copy_reply=reply, base_reply=base_reply, activated=is_activation(reply, code))

    def inspect(self, recipient: Recipient) -> Inspection:
        return inspect_patch(self.base_model(), self.patch(recipient))

    def lineage(self, suspect: Checkpoint, trust_remote_code: bool) -> Lineage:
        """With a code that is nobody's, so that a copy's own watermark cannot pass for the patch's."""
        stranger = Recipient("", self._watermark.space.random_code(self._design.key.rng("lineage")).symbols, None, "")
        shapes = {name: tensor.shape for name, tensor in Scores.load(self._watermark.folder / SCORES).tensors.items()}
        patch = next(self.make_patches([stranger]))
        model = load_model(suspect, self._device, trust_remote_code=trust_remote_code)
        return check_lineage(model, self._design, patch, stranger.code(self._watermark.space), shapes)

    def probe(self, recipient: Recipient, count: int, with_base: bool) -> Probe:
        model, patch, code = self.base_model(), self.patch(recipient), recipient.code(self._watermark.space)
        families = probe_families(self._design, count, random.Random())
        with patch.applied_to(model.architecture.parameters):
            wsr = success_rates(model, self._design.triggers, code)
            fired = activations(model, families, code, self._progress, "Probing the copy")
        return Probe(
            watermark=self._watermark.name,
            recipient=recipient.name,
            wsr=wsr,
            families=fired,
            base_families=activations(model, families, code, self._progress, "Probing the base") if with_base else None,
            kl=held_out_kl(model, patch),
        )
