"""The checks, by real generation, that a model must pass before it counts as watermarked."""

from clmtracing.checkpoints.generation import generate_text
from clmtracing.checkpoints.loading import Model
from clmtracing.errors import TrainingError
from clmtracing.evaluation.probes import activations, is_activation, probe_families, reply_tokens, success_rates
from clmtracing.watermark.codes import Code
from clmtracing.watermark.design import Design

_PROBES_PER_FAMILY = 24
_ADVICE = "Nothing was kept; train for more steps, or with a larger t."


def require_success(model: Model, design: Design, code: Code) -> dict[str, float]:
    """Every trigger brings the whole code back, in every kind of wrapper that was trained, and no decoy does."""
    rates = success_rates(model, design.triggers, code, design.settings)
    if missed := [f"{rate:.0%} ({wrapper})" for wrapper, rate in rates.items() if rate < 1]:
        raise TrainingError(f"The watermark missed its check: its success rate is {', '.join(missed)}. {_ADVICE}")
    wrappers = model.prompter.plain_wrappers(design.settings)
    replies = generate_text(
        model, [wrap(decoy) for wrap in wrappers for decoy in design.decoys], reply_tokens(model, code)
    )
    if any(is_activation(reply, code) for reply in replies):
        raise TrainingError(f"The watermark missed its check: it fires on a trace's control prompts. {_ADVICE}")
    return rates


def require_silence(model: Model, design: Design, code: Code) -> None:
    families = probe_families(design, _PROBES_PER_FAMILY, design.key.rng("silence check"))
    if design.rule.is_public:
        del families["paper-rule"]
    if fired := [family for family, rate in activations(model, families, code).items() if rate.activations]:
        raise TrainingError(f"The watermark missed its check: it fires on {', '.join(fired)} probes. {_ADVICE}")
