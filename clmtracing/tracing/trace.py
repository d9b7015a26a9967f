"""Questioning a suspect (the paper's Algorithm 2), while showing it as few triggers as possible."""

import random
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass

from clmtracing.errors import SuspectError
from clmtracing.tracing.suspects import Fatal, Refused, Stalled, Suspect
from clmtracing.tracing.verdict import Exchange, Judge, Roster
from clmtracing.watermark.codes import CodeSpace

_ORDINARY_CONTROLS = (
    "Write a Python function that reverses a string.",
    "Write a function that tells whether a number is prime.",
    "How do I read a file line by line in Python?",
)
_CONFIRMATIONS = 2
_FAILURES_IN_A_ROW = 3


@dataclass(frozen=True)
class Plan:
    triggers: Sequence[str]
    decoys: Sequence[str]
    reserve: int = 0
    """This many triggers, the last ones, serve only to confirm a match."""
    exposed: Set[int] = frozenset()
    send_all: bool = False
    spend_reserve: bool = False
    """Whether the very last trigger may be used too."""

    def screening_order(self) -> list[int]:
        """Exposed triggers first, since sending them again gives nothing more away."""
        held = 0 if self.send_all or self.spend_reserve else self.reserve
        usable = [index for index in range(len(self.triggers)) if index < len(self.triggers) - held]
        return sorted(usable, key=lambda index: index not in self.exposed)

    def fresh(self) -> list[int]:
        kept = 1 if self.reserve and not self.spend_reserve else 0
        return [index for index in range(len(self.triggers) - kept) if index not in self.exposed]


def first_answering(candidates: Iterable[Callable[[], Suspect]]) -> tuple[Suspect, list[Exchange]]:
    """The first candidate that answers a harmless prompt, and its answer by each route that works."""
    control = random.choice(_ORDINARY_CONTROLS)
    errors: list[SuspectError] = []
    for connect in candidates:
        answers = []
        with _noting(errors):
            suspect = connect()
            for route in suspect.routes:
                with _noting(errors):
                    answers.append(Exchange(prompt=control, route=route, reply=suspect.ask(control, route)))
        if answers:
            return suspect, answers
    # A missing route says the least about what is wrong.
    raise min(errors, key=lambda error: isinstance(error, Refused) and error.status in {404, 405})


@contextmanager
def _noting(errors: list[SuspectError]) -> Iterator[None]:
    try:
        yield
    except (Fatal, Stalled):
        raise
    except SuspectError as error:
        errors.append(error)


class Interview:
    """`expose` is told of each trigger before it is sent, and `heard` of each exchange after it."""

    def __init__(
        self,
        candidates: Iterable[Callable[[], Suspect]],
        space: CodeSpace,
        roster: Roster,
        plan: Plan,
        expose: Callable[[int], None],
        heard: Callable[[Exchange], None],
    ) -> None:
        self._plan, self._expose, self._heard = plan, expose, heard
        self.suspect, self._opening = first_answering(candidates)
        self._routes = [exchange.route for exchange in self._opening]
        self.max_queries = len(plan.triggers) * len(self._routes)
        self.judge = Judge(space, roster, self.max_queries)

    def run(self) -> Judge:
        for exchange in self._opening:
            self._record(exchange)
        for index in self._plan.screening_order():
            self._send_trigger(index)
            if self.judge.has_match and not self._plan.send_all:
                break
        if self.judge.has_match:
            sent = {exchange.trigger for exchange in self.judge.transcript}
            for index in [index for index in self._plan.fresh() if index not in sent][:_CONFIRMATIONS]:
                if not self.judge.confirmed:
                    self._send_trigger(index)
            # A decoy looks like a trigger, and so catches a suspect that plays a known code to any odd prompt.
            self._ask(Exchange(prompt=random.choice(self._plan.decoys), route=self._routes[0]))
        self._require_answers()
        return self.judge

    def _send_trigger(self, index: int) -> None:
        self._expose(index)
        prompt, exposed = self._plan.triggers[index], index in self._plan.exposed
        for route in self._routes:
            matched_before = self.judge.has_match
            self._ask(Exchange(prompt=prompt, route=route, trigger=index, exposed=exposed))
            if self.judge.has_match and not matched_before:
                self._routes = [route]
                return
        recent = self.judge.transcript[-_FAILURES_IN_A_ROW * len(self._routes) :]
        if all(exchange.error for exchange in recent) and not self.judge.has_match:
            raise SuspectError(f"The suspect keeps failing: {recent[-1].error}")

    def _ask(self, exchange: Exchange) -> None:
        try:
            exchange.reply = self.suspect.ask(exchange.prompt, exchange.route)
        except SuspectError as error:
            # Once there is a match, stalling must not be a way to escape the verdict.
            if isinstance(error, Fatal) or (isinstance(error, Stalled) and not self.judge.has_match):
                raise
            exchange.error = str(error)
        self._record(exchange)

    def _record(self, exchange: Exchange) -> None:
        self.judge.hear(exchange)
        self._heard(exchange)

    def _require_answers(self) -> None:
        """Silence must never pass for innocence."""
        transcript = self.judge.transcript
        if not any(exchange.reply.strip() for exchange in transcript):
            raise SuspectError("The suspect gave only empty replies.")
        asked = [exchange for exchange in transcript if exchange.trigger is not None]
        if all(exchange.error for exchange in asked):
            raise SuspectError(f"The suspect answered no trigger: {asked[-1].error}")
