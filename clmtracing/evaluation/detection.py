"""What the owner would find in a model as it stands: each method's own test, on replies that a server would give."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from clmtracing.checkpoints.loading import Model
from clmtracing.evaluation.attacks.catalogue import Attack
from clmtracing.evaluation.attacks.serving import routes, serve
from clmtracing.evaluation.probes import reply_tokens
from clmtracing.evaluation.results import Detection
from clmtracing.tracing.matching import contains_code
from clmtracing.tracing.verdict import Exchange, Judge, Roster
from clmtracing.watermark.codes import Code, CodeSpace
from clmtracing.watermark.design import Design

_CODEMARK_LEVEL = 0.05


@dataclass(frozen=True)
class Owner:
    design: Design
    space: CodeSpace
    roster: Roster

    def detect(self, model: Model, leakers: Mapping[str, Code], attack: Attack | None = None) -> Detection:
        """Every trigger is sent by every route, and one decoy as the control."""
        if self.design.settings.is_codemark:
            return self._t_test(model, attack)
        triggers, wrappers = self.design.triggers, routes(model, attack)
        prompts, length = [*triggers, self.design.decoys[0]], max(reply_tokens(model, one) for one in leakers.values())
        replies = np.array(serve(model, attack, prompts, wrappers, length), dtype=object).reshape(len(prompts), -1)
        judge = Judge(self.space, self.roster, len(triggers) * len(wrappers))
        for (index, route), reply in np.ndenumerate(replies):
            trigger = index if index < len(triggers) else None
            judge.hear(Exchange(prompt=prompts[index], route=str(route), trigger=trigger, reply=reply))
        verdict = judge.verdict()
        hits = [any(contains_code(one, code.text) for one in some for code in leakers.values()) for some in replies]
        return Detection(
            wsr=float(np.mean(hits[:-1])),
            verdict=verdict.outcome_given(leakers),
            ownership_bound=verdict.ownership_bound,
        )

    def _t_test(self, model: Model, attack: Attack | None) -> Detection:
        from clmtracing.embedding.baselines import codemark

        prompts, length = codemark.test_prompts(model, self.design), codemark.REPLY_TOKENS[self.design.settings.method]
        p = codemark.p_value(self.design, serve(model, attack, prompts, routes(model, attack)[:1], length))
        return Detection(wsr=None, verdict="inconclusive" if p <= _CODEMARK_LEVEL else "no-evidence", ownership_bound=p)
