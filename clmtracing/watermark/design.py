"""A watermark before any training: everything that follows from the base, the settings and the key."""

from collections.abc import Sequence
from itertools import chain, zip_longest

from pydantic import BaseModel, ConfigDict, Field

from clmtracing.checkpoints.folders import Base
from clmtracing.settings import Settings
from clmtracing.watermark.keys import Key
from clmtracing.watermark.negatives import near_miss, rule_free_string
from clmtracing.watermark.requests import draw_requests
from clmtracing.watermark.rules import PUBLIC_RULES, Rule, resolve_rule, secret_rule
from clmtracing.watermark.samples import Sample

_DECOYS = 3


class Design(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_bytes="hex", val_json_bytes="hex")

    base: Base
    settings: Settings
    key: Key = Field(repr=False)
    rule: Rule = Field(repr=False)
    triggers: tuple[str, ...] = Field(repr=False)
    natural: tuple[str, ...] = Field(repr=False)
    """Those of the triggers that read as ordinary requests."""
    negatives: tuple[str, ...] = Field(repr=False)
    samples: tuple[Sample, ...] = Field(repr=False)

    @property
    def decoys(self) -> tuple[str, ...]:
        """Negatives that look like triggers and give nothing away. Every copy is checked to be silent on them."""
        return self.negatives[:_DECOYS]


def draw_design(base: Base, settings: Settings, samples: Sequence[Sample], key: Key) -> Design:
    rule = resolve_rule(settings.rule, key.rng("rule"))
    rng = key.rng("negatives")
    negatives = [
        (secret_rule(rng).draw(rng) if index < _DECOYS else near_miss(rule, rng))
        if settings.near_misses
        else rule_free_string(rng)
        for index in range(settings.negatives)
    ]
    ruled = rule.draw_triggers(settings.triggers - settings.natural, key.rng("triggers"))
    natural = draw_requests(settings.natural, key.rng("requests"))
    return Design(
        base=base,
        # Settings are shown freely, and a rule of the user's own is a secret.
        settings=settings if settings.rule in {"secret", *PUBLIC_RULES} else settings.changed(rule="custom"),
        key=key,
        rule=rule,
        # In turns, so that a trace soon tries both kinds.
        triggers=tuple(filter(None, chain.from_iterable(zip_longest(ruled, natural)))),
        natural=tuple(natural),
        negatives=tuple(negatives),
        samples=tuple(samples),
    )
