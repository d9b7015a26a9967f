"""Whether replies follow the rules: the published binomial test, and an exact one.

The key drew each set's variant uniformly from a list. Replies that owe nothing to that draw fit the drawn variants no
better than they would fit a new draw, whatever their style. So the chance that a new draw scores as well is a p-value
for any text. The score is a sum over the sets, so that chance is a convolution, and needs no sampling.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np
from scipy.special import gammaln, logsumexp, softmax
from scipy.stats import binomtest

from clmtracing.cater.findings import Finding
from clmtracing.cater.rules import Rules, RuleSet
from clmtracing.cater.sites import Site
from clmtracing.tracing.verdict import ACCUSE_BELOW, SIGNS_BELOW

# These shape the score. They decide the test's power, and have no say in whether it holds.
_LEARNT = np.array([0, 0.15, 0.3, 0.5, 0.7, 0.9])  # How far an imitator may have moved towards a rule.
_CONCENTRATION, _MISLED, _STEPS_PER_NAT = 5.0, 0.05, 50
_CURVE_POINTS = 12


class RedrawTest:
    """For one body of replies, and any draw."""

    def __init__(self, rules: Rules, replies: Sequence[Sequence[Site]]) -> None:
        self._sets, self._counts = rules.sets, rules.count(site for sites in replies for site in sites)
        # A model that has made a choice repeats it for the rest of that reply, which is no new evidence.
        self._scores = list(map(_scores, rules.sets, rules.count(site for sites in replies for site in set(sites))))
        chances = reduce(np.convolve, (np.bincount(scores) / len(scores) for scores in self._scores))
        self._tail = np.cumsum(chances[::-1])[::-1]

    def p_value(self, drawn: Sequence[int]) -> float:
        return min(1.0, float(self._tail[sum(scores[at] for scores, at in zip(self._scores, drawn, strict=True))]))

    def binomial(self, drawn: Sequence[int]) -> tuple[float, int, int, float]:
        """Two-tailed, with the null rate of the paper's Appendix D: the p-value, hits, occurrences and that rate."""

        def hits_in(counts: Sequence[np.ndarray]) -> tuple[int, int]:
            chosen = (one.variants[at] for one, at in zip(self._sets, drawn, strict=True))
            hits = sum(some[np.arange(len(some)), forms].sum() for some, forms in zip(counts, chosen, strict=True))
            return int(hits), int(sum(some.sum() for some in counts))

        (hits, occurrences), (usual, total) = hits_in(self._counts), hits_in([one.counts for one in self._sets])
        rate = usual / total
        return float(binomtest(hits, occurrences, rate).pvalue) if occurrences else 1.0, hits, occurrences, rate


def judge(rules: Rules, replies: Sequence[Sequence[Site]], customers: Sequence[str] = ("",)) -> Finding:
    """`replies` are each one's sites. The owner's own rules are those of the customer with no name."""

    def corrected(test: RedrawTest) -> float:
        return min(1.0, len(customers) * test.p_value(drawn))

    whole = RedrawTest(rules, replies)
    customer = min(customers, key=lambda name: whole.p_value(rules.drawn(name)))
    drawn = rules.drawn(customer)
    p_value, (binomial, hits, occurrences, rate) = corrected(whole), whole.binomial(drawn)
    counts = np.unique(np.geomspace(1, max(1, len(replies)), _CURVE_POINTS).round().astype(int)).tolist()
    tests = [*(RedrawTest(rules, replies[:count]) for count in counts[:-1]), whole]
    return Finding(
        verdict="imitation" if p_value < ACCUSE_BELOW else "inconclusive" if p_value < SIGNS_BELOW else "no-evidence",
        p_value=p_value,
        customer=customer if customer and p_value < ACCUSE_BELOW else None,
        binomial_p_value=binomial,
        hits=hits,
        occurrences=occurrences,
        null_rate=rate,
        replies=len(replies),
        curve=[(count, corrected(test), test.binomial(drawn)[0]) for count, test in zip(counts, tests, strict=True)],
    )


def _scores(rules: RuleSet, counts: np.ndarray) -> np.ndarray:
    """For each variant, how likely it is to be the one that was learnt, in whole steps from the least likely."""
    forms = counts.shape[1]
    own = (counts.sum(0) + 0.5) / (counts.sum() + forms / 2)
    usual = (rules.counts + own) / (rules.counts.sum(1, keepdims=True) + 1)
    learnt = _LEARNT[:, None, None, None]
    # (learnt, condition, the rule's form, form). A condition's shares vary about these, as a Dirichlet's do.
    shares = _CONCENTRATION * ((1 - learnt) * (usual + own)[:, None] / 2 + learnt * np.eye(forms))
    fits = (gammaln(shares + counts[:, None]) - gammaln(shares)).sum(3)
    likelihoods = logsumexp(fits[:, np.arange(len(counts)), np.array(rules.variants)].sum(2), axis=0)
    scores = np.log(softmax(likelihoods) + _MISLED / len(likelihoods))
    steps: np.ndarray = np.round(_STEPS_PER_NAT * (scores - scores.min())).astype(int)
    return steps
