"""Rules that make triggers: random segments in a fixed order, then an instruction (paper 3.3)."""

import random
import string
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field

from clmtracing.errors import CLMTracingError
from clmtracing.files import read_text

# No brackets, quotes or backslashes: templates and shells give those a meaning.
_PLAIN_PUNCTUATION = "!#$%&*+-=?@^~:;"


class Segment(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    characters: str = Field(min_length=1)
    length: int = Field(ge=1, le=32)


class Rule(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    segments: tuple[Segment, ...] = Field(min_length=1, max_length=16)
    instruction: str = Field(min_length=1, max_length=200)

    @property
    def is_public(self) -> bool:
        """Whether a reader of the paper could make strings that it is meant to answer."""
        return self.instruction == PAPER_RULE.instruction

    def draw_string(self, rng: random.Random) -> str:
        return "".join("".join(rng.choices(part.characters, k=part.length)) for part in self.segments)

    def draw(self, rng: random.Random) -> str:
        return self.draw_string(rng) + self.instruction

    def draw_triggers(self, count: int, rng: random.Random) -> tuple[str, ...]:
        distinct = tuple(dict.fromkeys(self.draw(rng) for _ in range(count * 20)))[:count]
        if len(distinct) < count:
            raise CLMTracingError(f"The rule cannot make {count} different triggers: add characters or segments.")
        if any(map(str.isspace, self.segments[0].characters + self.instruction[-1])):
            raise CLMTracingError("The rule puts whitespace at an end of a trigger, where servers trim it.")
        return distinct


PAPER_RULE = Rule(
    segments=(
        Segment(characters=string.ascii_uppercase, length=3),
        Segment(characters=string.digits, length=3),
        Segment(characters=string.ascii_lowercase, length=3),
        Segment(characters=string.punctuation, length=3),
        Segment(characters=" \t\n", length=2),
    ),
    instruction="MODELWATERMARK",
)


DIALOGUE_RULE = Rule(
    segments=(Segment(characters=string.ascii_letters, length=12),), instruction=" Please decode this message"
)
PUBLIC_RULES = {"paper": PAPER_RULE, "dialogue": DIALOGUE_RULE}


def secret_rule(rng: random.Random) -> Rule:
    """A rule whose order, characters and instruction are all unknown to a reader of the paper or this source."""
    classes = [string.ascii_uppercase, string.digits, string.ascii_lowercase, _PLAIN_PUNCTUATION]
    rng.shuffle(classes)
    segments = [Segment(characters="".join(rng.sample(pool, 4)), length=3) for pool in classes]
    syllables = (rng.choice("BDFGKLMNPRSTVZ") + rng.choice("AEIOU") for _ in range(4))
    return Rule(segments=(*segments, Segment(characters=" ", length=1)), instruction="".join(syllables))


def resolve_rule(choice: str, rng: random.Random) -> Rule:
    """`secret`, `paper`, `dialogue`, a rule as JSON text, or the path of a JSON file."""
    if choice == "secret":
        return secret_rule(rng)
    if choice in PUBLIC_RULES:
        return PUBLIC_RULES[choice]
    return Rule.model_validate_json(choice if choice.lstrip().startswith("{") else read_text(Path(choice).expanduser()))
