"""Compares two results' sites. They are matched by function and statement, since lines move."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace

from memsheriff_probes.probes.result import KV_CACHE_PART, Place, ProbeResult, Site
from memsheriff_probes.probes.wording import listed, quoted, size

_SAME_EXPONENT = 0.25
# From the surest match to the loosest. An empty key matches nothing.
_KEYS: tuple[Callable[[Place], Hashable], ...] = (
    lambda place: place.statement and (place.file, place.function, place.statement),
    lambda place: place.name and (place.file, place.function, place.name),  # the statement was edited
    lambda place: place.statement and (place.function, place.statement),  # the file was renamed
    lambda place: place.statement and (place.file, place.statement),  # it moved to another function
    lambda place: place.name and (place.file, place.function, place.statement.partition(" = ")[2]),
    lambda place: "" if place.statement else (place.file, place.function, place.line),
    lambda place: "" if place.name else (place.file, place.function, place.statement.partition("(")[0]),
)


@dataclass(frozen=True)
class SiteChange:
    place: Place  # the later one, unless the site is gone
    before: Site | None
    after: Site | None

    @property
    def delta(self) -> int:
        """In the most that the site held, so that a peak that comes at another moment is no change."""
        return (self.after.most if self.after else 0) - (self.before.most if self.before else 0)

    @property
    def rescaled(self) -> tuple[str, ...]:
        """The knobs, swept both times, with which it scales in another way."""
        old, new = (site.scales_with if site else {} for site in (self.before, self.after))
        return tuple(knob for knob in new if knob in old and abs(new[knob] - old[knob]) > _SAME_EXPONENT)

    @property
    def sentence(self) -> str:
        """Quotes code in backticks."""
        before, after = self.before, self.after
        label = quoted(self.place.label) + (
            f" in {self.place.part.replace('_', ' ')}" if self.place.part else ""
        )
        if not (before and after):
            return f"{label} is {'new, and takes' if after else 'gone; it took'} {size(abs(self.delta))}"
        if not self.rescaled:
            verb = "grew" if self.delta > 0 else "shrank"
            return f"{label} {verb} from {size(before.most)} to {size(after.most)}"
        old, new = (_growth(site, self.rescaled) for site in (before, after))
        if old and new:
            return f"{label} now grows with {new}; it grew with {old}"
        if old or new:
            return f"{label} {'now grows' if new else 'no longer grows'} with {new or old}"
        return f"{label} scales in another way with {listed(self.rescaled)}"


def compare_sites(before: ProbeResult, after: ProbeResult) -> tuple[SiteChange, ...]:
    """The sites that changed in size or in scaling, the largest change first.

    The KV cache is left out: it only mirrors the others.
    """
    old, new = (
        sorted(
            (s for s in result.measurement.sites if s.place.part != KV_CACHE_PART), key=lambda s: s.place.line
        )
        for result in (before, after)
    )
    changes = []
    for key in _KEYS:
        waiting: dict[Hashable, list[Site]] = {}
        for site in old:
            waiting.setdefault((site.place.part, key(site.place)), []).append(site)
        for site in list(new):
            if key(site.place) and (matches := waiting.get((site.place.part, key(site.place)))):
                changes.append(SiteChange(site.place, matches[0], site))
                old.remove(matches.pop(0))
                new.remove(site)
    # A run that stopped early never came to some sites, which does not make them new or gone.
    changes += [SiteChange(site.place, site, None) for site in old if after.measurement.ran_to_end]
    changes += [SiteChange(site.place, None, site) for site in new if before.measurement.ran_to_end]
    by_line: dict[Place, SiteChange] = {}  # an engine runs many lines in several parts
    for change in sorted(changes, key=lambda c: (-abs(c.delta), c.place.part)):
        if change.delta or change.rescaled:
            by_line.setdefault(replace(change.place, part=""), change)
    return tuple(by_line.values())


def _growth(site: Site, knobs: tuple[str, ...]) -> str:
    exponents = {knob: site.scales_with[knob] for knob in knobs if site.scales_with[knob] > _SAME_EXPONENT}
    return listed([knob if power == 1 else f"{knob}^{power:g}" for knob, power in exponents.items()])
