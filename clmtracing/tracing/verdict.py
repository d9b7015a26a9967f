"""From a transcript to a verdict. Nothing here talks to a suspect, so a verdict can be rechecked from its record."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol, Self

import numpy as np
from pydantic import BaseModel

from clmtracing.tracing.highlights import match_spans
from clmtracing.tracing.matching import Tally, contains_code, structure_bound
from clmtracing.watermark.codes import CodeSpace
from clmtracing.watermark.keys import Key

ACCUSE_BELOW = 1e-6
SIGNS_BELOW = 1e-3


class Names(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> str: ...

    def __iter__(self) -> Iterator[str]: ...


@dataclass(frozen=True)
class Roster:
    """Who has a code."""

    names: Names
    codes: np.ndarray  # (names, L) symbols
    typed: Mapping[str, str] = field(default_factory=dict)  # codes that a user chose, which have no bound

    @classmethod
    def derive(cls, space: CodeSpace, key: Key, names: Sequence[str]) -> Self:
        return cls(names, np.array([list(space.symbols_for(key, name)) for name in names], dtype=np.uint8))


class Exchange(BaseModel):
    """One query. A control has no trigger."""

    prompt: str
    route: str
    trigger: int | None = None
    exposed: bool = False
    reply: str = ""
    error: str | None = None
    marks: list[tuple[int, int]] = []
    """Where the reply matches the code that was leading when it came."""


class Match(BaseModel):
    recipient: str
    symbols_matched: int
    bound: float


class Verdict(BaseModel):
    verdict: Literal["traced", "inconclusive", "no-evidence"]
    recipients: list[str]
    explanation: str
    false_accusation_bound: float
    ownership_bound: float
    exposed_triggers_only: bool
    wsr: float
    queries: int
    trigger_queries: int
    failed_queries: int
    matches: list[Match]
    runner_up: Match | None
    typed_code_wsr: dict[str, float]

    def outcome_given(self, leakers: Collection[str]) -> Literal["traced", "inconclusive", "no-evidence", "framed"]:
        """For an experiment, which knows who leaked."""
        return "framed" if set(self.recipients).difference(leakers) else self.verdict

    @property
    def headline(self) -> str:
        outcomes = {
            "traced": "Traced to ",
            "inconclusive": "Inconclusive: nobody is named",
            "no-evidence": "No evidence",
        }
        return outcomes[self.verdict] + ", ".join(self.recipients)

    @property
    def sentences(self) -> list[str]:
        """The verdict in plain words."""
        lines = [self.explanation]
        if self.recipients:
            bound = self.false_accusation_bound
            lines.append(f"The chance that any innocent recipient would match this well is at most {bound:.1e}.")
        elif self.ownership_bound < SIGNS_BELOW:
            lines.append(
                f"The chance that an unrelated model would show such signs is at most {self.ownership_bound:.1e}."
            )
        lines += [f"The typed code of {name} has a WSR of {wsr:.0%}." for name, wsr in self.typed_code_wsr.items()]
        if self.runner_up and self.verdict != "no-evidence":
            chance = "no better than chance" if self.runner_up.bound == 1 else f"a bound of {self.runner_up.bound:.2g}"
            lines.append(f"Runner-up, not accused: {self.runner_up.recipient} ({chance}).")
        counts = f"{self.queries} queries, {self.trigger_queries} with a trigger, {self.failed_queries} failed"
        return [*lines, f"WSR {self.wsr:.0%}; {counts}."]


class Trace(Verdict):
    id: int = 0
    watermark: str
    suspect: str
    protocol: str
    model: str | None
    at: str
    registered: int
    max_queries: int
    transcript: list[Exchange]

    def as_row(self) -> dict[str, object]:
        return {
            "trace": self.id,
            "at": self.at,
            "suspect": self.suspect,
            "verdict": self.verdict,
            "recipients": ", ".join(self.recipients),
            "bound": f"{self.false_accusation_bound:.1e}" if self.recipients else "",
            "exposed triggers only": self.exposed_triggers_only,
        }


class Judge:
    def __init__(self, space: CodeSpace, roster: Roster, max_queries: int, registered: int | None = None) -> None:
        """`registered` counts every recipient, where `roster` shows only some."""
        self._space, self._roster, self._max_queries = space, roster, max_queries
        self._triggered, self._controls = (
            Tally(space, roster.codes, registered or len(roster.names), max_queries) for _ in range(2)
        )
        self._fresh = self._triggered  # They are one until an exposed trigger is heard, which halves the work.
        self.transcript: list[Exchange] = []

    def hear(self, exchange: Exchange) -> None:
        self.transcript.append(exchange)
        tally = self._controls if exchange.trigger is None else self._triggered
        if exchange.exposed and self._fresh is tally:
            self._fresh = tally.copy()
        tally.add(exchange.reply)
        if exchange.trigger is not None and not exchange.exposed and self._fresh is not tally:
            self._fresh.add(exchange.reply)
        leading = [self._code(index) for index in np.flatnonzero(tally.bounds < SIGNS_BELOW).tolist()]
        exchange.marks = match_spans(exchange.reply, [*leading, *self._roster.typed.values()])

    @property
    def has_match(self) -> bool:
        return bool((self._triggered.bounds < ACCUSE_BELOW).any())

    @property
    def confirmed(self) -> bool:
        """Whether a trigger that no suspect had seen backs a match."""
        return bool(((self._triggered.bounds < ACCUSE_BELOW) & (self._fresh.bounds < SIGNS_BELOW)).any())

    def verdict(self) -> Verdict:
        asked = [exchange for exchange in self.transcript if exchange.trigger is not None]
        bounds = self._triggered.bounds
        unprompted = self._controls.bounds < SIGNS_BELOW
        # A failed query counts too: whoever replays known triggers could otherwise just refuse the others.
        asked_fresh = any(not exchange.exposed for exchange in asked)
        backed = self._fresh.bounds < SIGNS_BELOW if asked_fresh else True
        ranking = np.argsort(bounds, kind="stable")
        named = ranking[((bounds < ACCUSE_BELOW) & ~unprompted & backed)[ranking]].tolist()
        others = [index for index in ranking[: len(named) + 1].tolist() if index not in named]
        best = float(bounds.min(initial=1.0))
        shape = structure_bound(self._space, [exchange.reply for exchange in asked], self._max_queries)
        ownership = min(1.0, 2 * min(best, shape))
        typed = {name: wsr for name, code in self._roster.typed.items() if (wsr := _success_rate(asked, code))}

        outcome: Literal["traced", "inconclusive", "no-evidence"] = "inconclusive"
        if named:
            outcome, explanation = "traced", "The suspect answered a secret trigger with a recipient's code."
            if not asked_fresh:
                explanation += (
                    " Every trigger used had been sent to a suspect before, so the answers could have been replayed "
                    "from an honest recipient's API."
                )
        elif unprompted.any():
            ownership = 1.0
            explanation = "A recipient's code came back without a trigger. A real copy does not do that, a replay does."
        elif self.has_match:
            ownership = 1.0
            explanation = (
                "A code came back only for triggers that suspects have seen before, and not for a fresh one. "
                "It may be replayed from an honest recipient's API."
            )
        elif typed:
            explanation = (
                "The suspect answered with a code that was typed by hand. Such a code has no false-accusation bound, "
                "so its WSR is reported and nobody is named."
            )
        elif ownership < SIGNS_BELOW:
            explanation = "There are signs of the watermark, but no recipient matches well enough to be named."
        else:
            outcome, explanation = "no-evidence", "The replies show no sign of this watermark."

        leader = named[:1] or [index for index in others if bounds[index] < SIGNS_BELOW]
        return Verdict(
            verdict=outcome,
            recipients=[self._roster.names[index] for index in named],
            explanation=explanation,
            false_accusation_bound=float(bounds[named].max()) if named else 1.0,
            ownership_bound=ownership,
            exposed_triggers_only=bool(named) and not asked_fresh,
            wsr=max([0.0, *typed.values(), *(_success_rate(asked, self._code(index)) for index in leader)]),
            queries=len(self.transcript),
            trigger_queries=len(asked),
            failed_queries=sum(exchange.error is not None for exchange in self.transcript),
            matches=[self._match(index) for index in named],
            runner_up=self._match(others[0]) if others else None,
            typed_code_wsr=typed,
        )

    def _code(self, index: int) -> str:
        return self._space.text(self._roster.codes[index].tobytes())

    def _match(self, index: int) -> Match:
        return Match(
            recipient=self._roster.names[index],
            symbols_matched=int(self._triggered.matched[index]),
            bound=float(self._triggered.bounds[index]),
        )


def _success_rate(asked: Sequence[Exchange], code: str) -> float:
    """The share of the answered triggers that brought the whole code back by some route."""
    answered = {exchange.trigger for exchange in asked if exchange.error is None}
    return len({exchange.trigger for exchange in asked if contains_code(exchange.reply, code)}) / max(1, len(answered))
