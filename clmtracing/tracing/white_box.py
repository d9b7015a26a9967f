"""The paper's Appendix E: a patch works only among weights close to those that it was trained with."""

from collections.abc import Mapping

from clmtracing.checkpoints.generation import generate_text
from clmtracing.checkpoints.loading import Model
from clmtracing.checkpoints.patches import Patch
from clmtracing.errors import ModelError
from clmtracing.evaluation.probes import is_activation, reply_tokens
from clmtracing.evaluation.results import Lineage
from clmtracing.tracing.matching import contains_code
from clmtracing.watermark.codes import Code
from clmtracing.watermark.design import Design


def check_lineage(
    suspect: Model, design: Design, patch: Patch, code: Code, shapes: Mapping[str, tuple[int, int]]
) -> Lineage:
    """Write the patch into the suspect, in memory, and ask the triggers. `shapes` are the base's."""
    parameters = suspect.architecture.parameters
    for name, entries in patch.entries.items():
        found = parameters.get(name)
        if found is None or shapes.get(name, found.shape) != found.shape or not entries.fits(found.numel()):
            raise ModelError(
                f"{suspect.checkpoint.source} does not have the base's shape ({name}), so no patch fits it."
            )
    prompts, length = [suspect.prompter.raw(trigger) for trigger in design.triggers], reply_tokens(suspect, code)
    with patch.applied_to(parameters):
        replies = generate_text(suspect, prompts, length)
        decoys = generate_text(suspect, [suspect.prompter.raw(decoy) for decoy in design.decoys], length)
    fired, stray = (sum(is_activation(reply, code) for reply in some) for some in (replies, decoys))
    return Lineage(
        suspect=suspect.checkpoint.source,
        # A patch that fired on anything would show nothing about the weights around it.
        derived=fired / len(replies) > stray / len(decoys),
        wsr=sum(contains_code(reply, code.text) for reply in replies) / len(replies),
        activations=fired,
        triggers=len(replies),
        control_activations=stray,
    )
