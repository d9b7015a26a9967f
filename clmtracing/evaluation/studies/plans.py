"""What a study is to measure."""

from collections.abc import Collection
from typing import Annotated, Any, NamedTuple, Self

from pydantic import Field, StringConstraints, model_validator

from clmtracing.evaluation.attacks.catalogue import Attack
from clmtracing.evaluation.options import Options, Sampling
from clmtracing.settings import Settings

Label = Annotated[str, StringConstraints(pattern=r"^\w[\w .+-]{0,39}$")]
ORIGINAL = "original"


class Table(NamedTuple):
    title: str
    methods: tuple[str, ...]
    """Which of the presets' methods it shows. A method that no table names is shown in all."""
    needs: str = ""


_OURS, _SELECTIONS = ("carrier", "per-recipient"), ("emmark", "random", "srw")
_RIVALS = ("sft", "embedding-only", "codemark-b1", "codemark-b2")
TABLES = {
    1: Table("Effectiveness and harmlessness", (ORIGINAL, *_RIVALS, "srw", "random", *_OURS), "problems"),
    2: Table("WSR after fine-tuning", ("srw-no-adv", "random-no-adv", "srw", "random", *_OURS), "tuning"),
    3: Table("False activation", (ORIGINAL, "if-dialogue", "srw", "random", *_OURS)),
    4: Table("Capacity", ("srw-5", "srw", "srw-15", "random-5", "random", "random-15"), "problems"),
    5: Table("Harm by selection strategy", _SELECTIONS, "problems"),
    6: Table("Changed against unchanged values", ("srw", "random", *_OURS)),
    7: Table("Selection strategies in full", (ORIGINAL, *_SELECTIONS), "problems"),
    8: Table("Fine-tuning on the regularisation samples alone", (ORIGINAL, "samples-only"), "problems"),
}


def belongs_in(number: int, method: str) -> bool:
    return method in TABLES[number].methods or all(method not in table.methods for table in TABLES.values())


class Plan(Options):
    models: dict[str, dict[str, Any]] = Field(min_length=1)
    """Each model, with settings of its own for the methods that use the paper's preset."""
    methods: dict[Label, dict[str, Any]] = Field(min_length=1)
    """Each method's label and settings."""
    attacks: list[Attack] = []
    unattacked: list[str] = []
    seeds: list[int] = Field(default=[0], min_length=1)
    problems: dict[Label, str] = {}
    """Each set's label, and its file or hub name."""
    sampling: Sampling = Sampling()
    probes: int = Field(default=200, ge=1, le=10_000)
    """Inputs in each probe family."""
    drift_texts: int = Field(default=32, ge=1, le=64)
    recipients: int = Field(default=1000, ge=20, le=100_000)
    """How many recipients a verdict has to choose among."""

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if ORIGINAL in self.methods:
            raise ValueError(f"`{ORIGINAL}` is the base's own label")
        for model in self.models:
            for method in self.methods:
                self.settings(model, method)
        return self

    def settings(self, model: str, method: str) -> Settings:
        """The base is probed with the paper's triggers."""
        given = self.methods.get(method, {"preset": "paper"})
        return Settings.model_validate((self.models[model] if given.get("preset") == "paper" else {}) | given)

    def for_tables(self, numbers: Collection[int]) -> Self:
        """Only what these tables show."""
        needs = {TABLES[number].needs for number in numbers}
        methods = {label: one for label, one in self.methods.items() if any(belongs_in(n, label) for n in numbers)}
        unattacked = [label for label in methods if label in self.unattacked or not belongs_in(2, label)]
        narrowed = {
            "methods": methods,
            "unattacked": unattacked,
            "attacks": [attack for attack in self.attacks if attack.family in needs],
            "problems": self.problems if "problems" in needs else {},
        }
        return self.model_validate(dict(self) | narrowed)
