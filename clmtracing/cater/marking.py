"""Finding the sites in replies, and rewriting them by the rules."""

from collections.abc import Sequence
from itertools import islice

from clmtracing.cater.passages import find_passages, passages_of, replace_passages
from clmtracing.cater.rules import Rules
from clmtracing.cater.settings import CaterSettings
from clmtracing.cater.sites import Equivalents, Reader, Site
from clmtracing.errors import CLMTracingError


class Finder:
    """The sites of some sets of one kind."""

    def __init__(self, settings: CaterSettings, sets: Sequence[Equivalents]) -> None:
        self._kind = settings.kind
        self.reader: Reader
        if settings.kind == "code":
            from clmtracing.cater.code.reader import CodeReader

            self.reader = CodeReader(sets)
        else:
            from clmtracing.cater.text.reader import TextReader

            self.reader = TextReader(sets, settings)

    def sites(self, replies: Sequence[str]) -> list[list[Site]]:
        """Each reply's."""
        return self.sites_in(passages_of(replies, self._kind))

    def sites_in(self, passages: Sequence[Sequence[str]]) -> list[list[Site]]:
        readings = self.reader.read([text for some in passages for text in some])
        return [[site for reading in islice(readings, len(some)) for site in reading.sites] for some in passages]


def finder_for(rules: Rules) -> Finder:
    return Finder(rules.settings, [one.equivalents for one in rules.sets])


class Marker:
    """Rules for text, rules for code, or both."""

    def __init__(self, *rules: Rules) -> None:
        if len({one.settings.kind for one in rules}) != len(rules):
            raise CLMTracingError("Give at most one name for text, and one for code.")
        self._kinds = [(one, finder_for(one).reader) for one in rules]

    def mark(self, reply: str, customer: str = "") -> str:
        found, changes = find_passages(reply), []
        for rules, reader in self._kinds:
            passages, drawn = [one for one in found if one.kind == rules.settings.kind], rules.drawn(customer)
            for passage, (sites, write) in zip(passages, reader.read([one.text for one in passages]), strict=True):
                if (forms := [rules.choose(site, drawn) for site in sites]) != [site.form for site in sites]:
                    changes.append((passage, write(forms)))
        return replace_passages(reply, changes)
