"""Ready plans: the paper's three models with its settings, and a small one for a CPU."""

from typing import Any, Literal

from pydantic import Field

from clmtracing.errors import CLMTracingError
from clmtracing.evaluation.attacks.catalogue import KINDS, AttackKind, Tuning, ladder
from clmtracing.evaluation.options import Options, Sampling
from clmtracing.evaluation.studies.plans import TABLES, Plan

StudyPreset = Literal["small", "phi-1", "starcoder2", "codellama", "paper"]

_SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# The paper's section 4.1.1 and Appendix D.4.
_PAPER_MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "phi-1": ("microsoft/phi-1", {"t": 300, "beta": 1, "negatives": 10}),
    "starcoder2": ("bigcode/starcoder2-7b", {"t": 300, "beta": 1e-5, "negatives": 25}),
    "codellama": ("codellama/CodeLlama-7b-hf", {"t": 450, "beta": 1e-3, "negatives": 10}),
}
_EVOL_INSTRUCT, _SHAREGPT = "nickrosh/Evol-Instruct-Code-80k-v1", "ajibawa-2023/Python-Code-23k-ShareGPT"
_CODE_ALPACA, _CODE_SEARCH_NET = "sahil2801/CodeAlpaca-20k", "Nan-Do/code-search-net-python"
_SMALL_ATTACKS: dict[AttackKind, list[float]] = {
    "quantisation": [8, 4], "magnitude-pruning": [0.3], "activation-pruning": [0.3], "noise": [0.1, 0.2],
    "merging": [0.25, 0.5], "reset-entries": [1e-4], "reset-rows": [1e-3], "reset-columns": [1e-3], "averaging": [2],
    "zero-differences": [2], "system-prompt": [4], "sampling": [0.8], "repetition-penalty": [1.2],
    "output-filter": [0.01], "lora": [1e-3], "fine-tuning": [2e-4],
}  # fmt: skip


class Choices(Options):
    preset: StudyPreset = "small"
    """`paper` is all three of the paper's models."""
    model: str | None = None
    """A folder or a hub name, in place of the preset's."""
    tables: list[int] = []
    """Measure only what these tables need; by default, everything."""
    seeds: list[int] = Field(default=[0], min_length=1)
    humaneval: str = "humaneval"
    """A file or a hub name."""
    mbpp: str = "mbpp"
    """A file or a hub name."""
    tuning_data: str | None = None
    """What the attacks fine-tune on, in place of the preset's data sets."""
    corpus: str = _CODE_SEARCH_NET
    """The Python functions that CodeMark rewrites."""

    @property
    def title(self) -> str:
        """A study's default name."""
        return self.preset + "".join(f"-table-{number}" for number in self.tables)


def make_plan(choices: Choices) -> Plan:
    if unknown := set(choices.tables) - TABLES.keys():
        raise CLMTracingError(f"There is no table {min(unknown)}: choose from 1 to {len(TABLES)}.")
    fields = _small(choices) if choices.preset == "small" else _paper(choices)
    if choices.model:
        fields["models"] = {choices.model: next(iter(fields["models"].values()))}
    plan = Plan(
        **fields,
        seeds=choices.seeds,
        problems={"HumanEval": choices.humaneval, "MBPP": choices.mbpp},
        unattacked=["samples-only", "srw-5", "srw-15", "random-5", "random-15"],
    )
    return plan.for_tables(choices.tables) if choices.tables else plan


def _methods(corpus: str, common: dict[str, Any], paper: dict[str, Any]) -> dict[str, dict[str, Any]]:
    sparse: dict[str, dict[str, Any]] = {"emmark": {"selection": "emmark"}}
    for selection in ("srw", "random"):
        variants = {"": {}, "-no-adv": {"rho": 0}, "-5": {"code_length": 5}, "-15": {"code_length": 15}}
        sparse |= {f"{selection}{suffix}": {"selection": selection, **own} for suffix, own in variants.items()}
    return {
        **{method: {"method": method, **common} for method in ("carrier", "per-recipient")},
        **{label: {"preset": "paper", **common, **paper, **own} for label, own in sparse.items()},
        **{method: {"method": method, **common} for method in ("sft", "embedding-only", "if-dialogue", "samples-only")},
        **{method: {"method": method, "samples": corpus} for method in ("codemark-b1", "codemark-b2")},
    }


def _paper(choices: Choices) -> dict[str, Any]:
    sets = [choices.tuning_data] if choices.tuning_data else [_EVOL_INSTRUCT, _SHAREGPT]
    # The paper gives no settings for fine-tuning or sampling, so these are common ones.
    tunings = [Tuning(data=data, steps=2000, batch=8, tokens=512) for data in sets]
    attacks = [attack for kind in KINDS if KINDS[kind].family != "tuning" for attack in ladder(kind)]
    attacks += [
        one for tuning in tunings for one in ladder("fine-tuning", [2e-5], tuning) + ladder("lora", [2e-4], tuning)
    ]
    return {
        "models": dict(entry for name, entry in _PAPER_MODELS.items() if choices.preset in {name, "paper"}),
        "methods": _methods(choices.corpus, {"samples": _EVOL_INSTRUCT, "sample_tokens": 256}, {}),
        "attacks": attacks,
        "sampling": Sampling(completions=50, max_tokens=384),
    }


def _small(choices: Choices) -> dict[str, Any]:
    methods = _methods(choices.corpus, {"triggers": 5}, {"negatives": 8, "sample_tokens": 48, "steps": 24})
    methods["per-recipient"] |= {"sample_tokens": 48, "steps": 50}
    tuning = Tuning(data=choices.tuning_data or _CODE_ALPACA, steps=16, batch=3, tokens=96)
    return {
        "models": {_SMALL_MODEL: {}},
        "methods": {label: one for label, one in methods.items() if not label.startswith("random-")},
        "attacks": [one for kind, strengths in _SMALL_ATTACKS.items() for one in ladder(kind, strengths, tuning)],
        "sampling": Sampling(problem_count=16, max_tokens=64),
        "probes": 20,
        "drift_texts": 6,
    }
