"""Everything that can be chosen about a watermark. One object serves the command line, the API and the record."""

import math
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

MethodName = Literal[
    "carrier", "per-recipient", "sft", "embedding-only", "if-dialogue", "codemark-b1", "codemark-b2", "samples-only"
]
OWN_METHODS: tuple[MethodName, ...] = ("carrier", "per-recipient")
Preset = Literal["default", "quick", "paper"]
Strategy = Literal["srw", "scale-free", "random", "emmark"]

_MAX_CODE_BITS = 256
_PAPER = {
    "rule": "paper", "selection": "srw", "negatives": 10, "near_misses": False, "sample_count": 50, "wrappers": False,
    "regulariser": "cross-entropy", "code_length": 10, "steps": 45,
}  # fmt: skip
# The baselines use the paper's samples, and `random` spares them the scoring.
_DENSE = _PAPER | {"selection": "random", "t": 1, "sample_tokens": 48, "steps": 16, "learning_rate": 3e-4}
_CODEMARK = _DENSE | {"sample_count": 10_000, "sample_tokens": 160, "steps": 60, "learning_rate": 2e-4}
_METHOD_DEFAULTS: dict[str, dict[str, Any]] = {
    "per-recipient": {"t": 300, "code_length": 13, "negatives": 200, "steps": 80, "learning_rate": 0.18, "rho": 0.3},
    "sft": _DENSE,
    "embedding-only": _DENSE | {"learning_rate": 8e-3},
    "if-dialogue": _DENSE | {"rule": "dialogue", "negatives": 3, "learning_rate": 5e-4},
    "codemark-b1": _CODEMARK,
    "codemark-b2": _CODEMARK,
    "samples-only": _DENSE,
}
_PRESETS: dict[tuple[str, str], dict[str, Any]] = {
    ("quick", "carrier"): {
        "natural": 0, "code_length": 12, "alphabet_size": 32, "steps": 300, "score_steps": 3, "drift_budget": 0.1,
    },
    ("quick", "per-recipient"): {"steps": 60, "score_steps": 3, "rho": 0.0, "negatives": 60},
    ("paper", "per-recipient"): _PAPER | {"scoring": "full"},
}  # fmt: skip


class Settings(BaseModel):
    """The defaults shown are those of `carrier`. Another method or preset changes those that are not given."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    method: MethodName = "carrier"
    """`carrier` trains once; `per-recipient` for each recipient, as the paper does; the rest are baselines."""
    preset: Preset = "default"
    """`quick` trains briefly, with a short code and no natural triggers. `paper` has the paper's choices."""
    rule: str = Field(default="secret", repr=False)
    """`secret`, `paper`, or a rule as JSON: the text, or a file."""
    triggers: int = Field(default=10, ge=1, le=100)
    """How many triggers to make."""
    natural: int = Field(default=5, ge=0, le=16)
    """How many of the triggers read as ordinary requests (`carrier`); by default half, up to five."""
    reserve: int = Field(default=4, ge=0)
    """How many triggers to hold back for confirming a match; by default, two in five."""
    negatives: int = Field(default=10, ge=1, le=10_000)
    """How many negative samples to keep. `carrier` also draws new ones at each step."""
    near_misses: bool = True
    """Whether negatives include halves of a trigger, and not only rule-free strings."""
    samples: str | None = None
    """Regularisation samples: a file or a hub data set. By default, Python's standard library."""
    sample_count: int = Field(default=400, ge=1, le=10_000)
    """How many regularisation samples to use."""
    sample_tokens: int = Field(default=80, ge=8, le=1024)
    """The length at which a sample is cut."""
    code_length: int = Field(default=28, ge=3, le=48)
    """Words in a code, or letters with `per-recipient`."""
    alphabet_size: int = Field(default=64, ge=2, le=256)
    """Words to choose from at each position (`carrier`)."""
    selection: Strategy = "scale-free"
    """How the entries that may change are chosen."""
    alpha: float = Field(default=1.0, ge=0)
    """The weight of the watermark score S_w."""
    beta: float = Field(default=1.0, ge=0)
    """The weight of the performance score S_p."""
    t: int = Field(default=2500, ge=1, le=100_000)
    """Entries chosen in each linear layer."""
    score_steps: int = Field(default=6, ge=2)
    """Steps in each of the two fine-tunes that give S_w and S_p."""
    scoring: Literal["auto", "full", "blockwise"] = "auto"
    """Run those fine-tunes in full, or estimate them a block at a time; `auto` does so above 200M parameters."""
    steps: int = Field(default=1000, ge=1)
    """Training steps. A run that is short of its checks goes on for at most as many again."""
    drift_budget: float = Field(default=0.01, gt=0)
    """The KL, in nats a token, that the trained entries of `carrier` may cost before it trains on to lower it."""
    learning_rate: float = Field(default=0.05, gt=0)
    """Adam's step, as a share of each tensor's RMS."""
    rho: float = Field(default=0.0, ge=0)
    """The size of the adversarial perturbation; 0 switches it off."""
    wrappers: bool = True
    """Whether to train inside chat templates and system prompts too."""
    regulariser: Literal["drift", "cross-entropy"] = "drift"
    """Hold a copy near the base, or fit it to the samples as the paper does (`per-recipient`)."""
    trust_remote_code: bool = False
    """Let a model run the Python code that it ships."""

    @model_validator(mode="before")
    @classmethod
    def _fill_from_preset(cls, given: dict[str, Any]) -> dict[str, Any]:
        preset = str(given.get("preset", "default"))
        method = str(given.get("method", "per-recipient" if preset == "paper" else "carrier"))
        if preset == "paper" and method == "carrier":
            raise ValueError("the paper's preset is for `per-recipient`; with `carrier`, use the rule `paper`")
        chosen = _PRESETS.get((preset, method), {})
        triggers = int(count) if (count := str(given.get("triggers"))).isdecimal() else 10
        shares = {"reserve": triggers * 2 // 5, "natural": min(5, triggers // 2) if method == "carrier" else 0}
        return {"method": method, **shares, **_METHOD_DEFAULTS.get(method, {}), **chosen, **given}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.reserve >= self.triggers:
            raise ValueError("the reserve must be smaller than the number of triggers")
        if self.natural >= self.triggers or (self.natural and self.method != "carrier"):
            raise ValueError("natural triggers need `carrier`, and at least one trigger that follows the rule")
        if self.alpha == self.beta == 0:
            raise ValueError("alpha and beta cannot both be 0")
        if self.code_bits > _MAX_CODE_BITS:
            raise ValueError(f"a code carries at most {_MAX_CODE_BITS} bits")
        return self

    @property
    def trains_each_recipient(self) -> bool:
        return self.method != "carrier" and not self.is_codemark

    @property
    def is_baseline(self) -> bool:
        return self.method not in OWN_METHODS

    @property
    def is_codemark(self) -> bool:
        return self.method.startswith("codemark")

    @property
    def can_trace(self) -> bool:
        return not self.is_codemark and self.method != "samples-only"

    @property
    def code_bits(self) -> float:
        return self.code_length * math.log2(self.alphabet_size if self.method == "carrier" else 26)

    def changed(self, **changes: object) -> Self:
        return self.model_validate(self.model_dump() | changes)
