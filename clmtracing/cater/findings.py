"""What a test of a suspect's replies found."""

from typing import Literal

from pydantic import BaseModel


class Finding(BaseModel):
    verdict: Literal["imitation", "inconclusive", "no-evidence"]
    p_value: float
    """Exact, and multiplied by the number of customers tested."""
    customer: str | None
    """Whose rules the replies follow, if that is significant and they are not the owner's own."""
    binomial_p_value: float
    hits: int
    occurrences: int
    null_rate: float
    replies: int
    curve: list[tuple[int, float, float]]
    """After that many replies, both p-values."""

    @property
    def sentences(self) -> list[str]:
        whose = f"the rules of {self.customer}" if self.customer else "these rules"
        headlines = {
            "imitation": f"Imitation: the replies follow {whose}.",
            "inconclusive": "Inconclusive: there are signs of these rules. More replies may settle it.",
            "no-evidence": "No evidence of these rules."
            if self.occurrences
            else "No evidence either way: the replies hold nothing that a rule applies to.",
        }
        return [
            headlines[self.verdict],
            f"The chance that unrelated replies would follow them this well is at most {self.p_value:.2g}.",
            f"In {self.replies:,} replies, {self.hits:,} of {self.occurrences:,} occurrences follow a rule, where the "
            f"corpus has {self.null_rate:.0%}. The published binomial test gives {self.binomial_p_value:.2g}; it "
            "can accuse a mere difference of style, so the verdict does not use it.",
        ]
