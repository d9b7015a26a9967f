"""Everything that can be chosen about a set of CATER's rules, and about a study of them."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

Kind = Literal["text", "code"]
Ablation = Literal["set-size", "order", "distinct"]


class CaterSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    kind: Kind
    """`text` chooses among synonyms in English prose; `code` among forms of Python."""
    order: int = Field(default=1, ge=1, le=3)
    """How many features of the context make a condition."""
    conditions: Literal["pos", "dependency"] = "pos"
    """For text: the neighbours' parts of speech, or the labels on the way up the parse tree."""
    set_size: int = Field(default=2, ge=2, le=4)
    """The most words, or names of a local variable, in a set."""
    sets: int = Field(default=10, ge=1, le=100)
    """How many sets to keep: the least visible of those that leave the key a choice."""
    distinct: float = Field(default=0.01, ge=0, le=10)
    """The weight of the distinct term, which is divided by the number of conditions."""
    synonyms: str | None = None
    """For text: a file with one set of your own on each line, in place of WordNet's."""
    wordnet: str = "/usr/share/wordnet"
    """The folder with WordNet's index files."""
    tagger: str = "en_core_web_sm"
    """For text: a spaCy model's name or folder."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.kind == "code" and (self.synonyms or self.conditions != "pos"):
            raise ValueError("synonyms and dependency conditions are for text")
        return self

    @property
    def reply_tokens(self) -> int:
        """How much of a suspect's reply is asked for by default."""
        return 64 if self.kind == "text" else 128


class Experiment(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    ablations: tuple[Ablation, ...] = ("set-size", "order", "distinct")
    """Which settings to vary."""
    queries: int = Field(default=1000, ge=1)
    """The most replies to test."""
    imitator: str | None = None
    """A model to fine-tune on the marked outputs, and on the clean. With none, the outputs themselves are tested."""
    steps: int = Field(default=200, ge=1)
    batch: int = Field(default=16, ge=1)
    learning_rate: float = Field(default=3e-4, gt=0)
    tokens: int = Field(default=128, ge=8)
    """The length at which an output is cut for training."""
    reply_tokens: int | None = Field(default=None, ge=1)
    seed: int = 0
