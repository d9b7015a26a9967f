"""From a corpus of the owner's own answers to rules."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
from scipy.stats import entropy

from clmtracing.cater.marking import Finder
from clmtracing.cater.optimiser import solve, visibility
from clmtracing.cater.passages import find_passages
from clmtracing.cater.questions import prompts_from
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
_VARIED_BITS = 2.0
_PROMPTS, _EXAMPLE_CHARACTERS = 2000, 1500


def fit(samples: Sequence[Sample], settings: CaterSettings, key: Key, progress: Progress = silent) -> Rules:
    progress(Update("Finding equivalents"))
    texts = [sample.text for sample in samples]
    passages = [one.text for text in texts for one in find_passages(text, cut_short=True) if one.kind == settings.kind]
    if not passages:
        raise CLMTracingError(f"The corpus holds no {'Python that parses' if settings.kind == 'code' else 'prose'}.")
    equivalents = _equivalents(passages, settings)
    progress(Update("Reading the conditions"))
    found = Finder(settings, equivalents).sites(texts)
    by_set = defaultdict(list)
    for site in (site for sites in found for site in sites):
        by_set[site.equivalents].append(site)
    # A set says the more, the more often the owner's model departs from its commonest form.
    usable = [
        one for sites in sorted(by_set.values(), key=_departures, reverse=True) if (one := _optimal(sites, settings))
    ]
    if not usable:
        raise CLMTracingError("No set of equivalents is common enough in the corpus: give a larger one.")
    # On new text the shares are also off by the error of their estimate.
    kept = sorted(usable[: 2 * settings.sets], key=lambda one: one.visibility + 1 / one.counts.sum())[: settings.sets]
    for done, one in enumerate(kept):
        progress(Update("Solving", done, len(kept)))
        rng, spread = np.random.default_rng(key.seed(f"tilts {one.equivalents}")), _TILT / len(one.counts)
        tilts = rng.normal(0, spread, (VARIANTS, *one.counts.shape))
        one.variants = [solve(one.counts, settings.distinct, tilt).tolist() for tilt in tilts]
    names = {one.equivalents for one in kept}
    ranked = sorted(
        zip(samples, found, strict=True), key=lambda pair: -len(names & {site.equivalents for site in pair[1]})
    )
    prompts = prompts_from([sample for sample, _ in ranked], settings, names)
    example = next((sample.text for sample, _ in ranked if len(sample.text) < _EXAMPLE_CHARACTERS), "")
    return Rules(settings=settings, key=key, sets=kept, prompts=prompts[:_PROMPTS], example=example)


def _equivalents(passages: Sequence[str], settings: CaterSettings) -> list[Equivalents]:
    if settings.kind == "code":
        from clmtracing.cater.code.reader import code_equivalents

        return code_equivalents(passages, settings.set_size)
    from clmtracing.cater.text.synonyms import find_synonyms, read_synonyms

    return read_synonyms(settings.synonyms) if settings.synonyms else find_synonyms(passages, settings)


def _departures(sites: Sequence[Site]) -> tuple[int, int]:
    return len(sites) - max(Counter(site.form for site in sites).values()), len(sites)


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
