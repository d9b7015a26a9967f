"""From a corpus of the owner's own answers to rules."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
from scipy.stats import entropy

from clmtracing.cater.marking import Finder
from clmtracing.cater.optimiser import solve, visibility
from clmtracing.cater.passages import passages_of
from clmtracing.cater.questions import prompts_from, telling_first
from clmtracing.cater.rules import Rules, RuleSet, condition_of
from clmtracing.cater.settings import CaterSettings
from clmtracing.cater.sites import Equivalents, Site
from clmtracing.errors import CLMTracingError
from clmtracing.progress import Progress, Update, silent
from clmtracing.watermark.keys import Key
from clmtracing.watermark.samples import Sample

VARIANTS = 64
# The spread of the key's random costs, in the units of `distinct`.
_TILT = 0.03
_MOST_CONDITIONS, _FEWEST_OCCURRENCES, _FEWEST_CONDITIONS = 40, 2, 3
_VARIED_BITS, _COMMON, _USEFUL = 2.0, 20, 0.4
_PROMPTS, _EXAMPLE_CHARACTERS = 2000, 1500


def fit(samples: Sequence[Sample], settings: CaterSettings, key: Key, progress: Progress = silent) -> Rules:
    progress(Update("Finding equivalents"))
    by_sample = passages_of([sample.text for sample in samples], settings.kind)
    passages = [text for some in by_sample for text in some]
    if not passages:
        raise CLMTracingError(f"The corpus holds no {'Python that parses' if settings.kind == 'code' else 'prose'}.")
    equivalents = _equivalents(passages, settings)
    progress(Update("Reading the conditions"))
    found = Finder(settings, equivalents).sites_in(by_sample)
    by_set = defaultdict(list)
    for site in (site for sites in found for site in sites):
        by_set[site.equivalents].append(site)
    usable = sorted(filter(None, (_optimal(sites, settings) for sites in by_set.values())), key=_freedom, reverse=True)
    if not usable:
        raise CLMTracingError("No set of equivalents is common enough in the corpus: give a larger one.")
    # A set that leaves the key little choice is invisible, and useless.
    useful = sum(_freedom(one)[0] > _USEFUL * _freedom(usable[0])[0] for one in usable)
    kept = sorted(usable[: max(useful, settings.sets)], key=lambda one: one.visibility)[: settings.sets]
    for done, one in enumerate(kept):
        progress(Update("Solving", done, len(kept)))
        rng, spread = np.random.default_rng(key.seed(f"tilts {one.equivalents}")), _TILT / len(one.counts)
        tilts = rng.normal(0, spread, (VARIANTS, *one.counts.shape))
        one.variants = [solve(one.counts, settings.distinct, tilt).tolist() for tilt in tilts]
    rules = Rules(settings=settings, key=key, sets=kept, prompts=[], example="")
    ranked = telling_first(rules, samples, found)
    rules.prompts = prompts_from(ranked, rules)[:_PROMPTS]
    rules.example = next((sample.text for sample in ranked if len(sample.text) < _EXAMPLE_CHARACTERS), "")
    return rules


def _equivalents(passages: Sequence[str], settings: CaterSettings) -> list[Equivalents]:
    if settings.kind == "code":
        from clmtracing.cater.code.reader import code_equivalents

        return code_equivalents(passages, settings.set_size)
    from clmtracing.cater.text.synonyms import find_synonyms, read_synonyms

    return read_synonyms(settings.synonyms) if settings.synonyms else find_synonyms(passages, settings)


def _freedom(rules: RuleSet) -> tuple[float, int]:
    """About how many common conditions the key can decide. One that outnumbers the rarer forms cannot take them."""
    totals, rarer = rules.counts.sum(1), rules.counts.sum() - rules.counts.sum(0).max()
    return float((totals / (totals + _COMMON))[totals < rarer].sum()), int(totals.sum())


def _optimal(sites: Sequence[Site], settings: CaterSettings) -> RuleSet | None:
    """With the optimum as its one variant."""
    values = [Counter(feature) for feature in zip(*(site.context for site in sites), strict=True)]
    features = list(range(len(values)))
    if settings.kind == "code":  # A call of `range` nearly always has the same parent, so that would say nothing.
        features.sort(key=lambda feature: -min(_VARIED_BITS, entropy(list(values[feature].values()), base=2)))
    features, equivalents = features[: settings.order], sites[0].equivalents
    seen: dict[str, list[int]] = defaultdict(lambda: [0] * len(equivalents.forms))
    for site in sites:
        seen[condition_of(site, features)][site.form] += 1
    seen = dict(sorted(seen.items(), key=lambda pair: -sum(pair[1])))
    counts = np.array([row for row in seen.values() if sum(row) >= _FEWEST_OCCURRENCES][:_MOST_CONDITIONS])
    if len(counts) < _FEWEST_CONDITIONS:
        return None
    choice = solve(counts, settings.distinct)
    return RuleSet(
        equivalents=equivalents,
        features=tuple(features),
        possible_conditions=math.prod(len(values[feature]) for feature in features),
        seen=seen,
        variants=[choice.tolist()],
        visibility=visibility(counts, choice),
    )
