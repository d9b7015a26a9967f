"""What can be chosen about a measurement. Nothing here needs torch."""

from pydantic import BaseModel, ConfigDict, Field


class Options(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Sampling(Options):
    problem_count: int | None = Field(default=None, ge=1)
    """Use this many problems, at even intervals; by default, all."""
    completions: int = Field(default=1, ge=1, le=1000)
    """Completions for each problem. One is greedy; pass@k needs at least k."""
    temperature: float = Field(default=0.2, gt=0)
    """For more than one completion."""
    max_tokens: int = Field(default=256, ge=1, le=4096)
    """The length at which a completion is cut."""
