"""Memory failures go first, for Buildkite's requests and for GPUs."""

from memsheriff.investigation import Investigation
from memsheriff.watch import Watch
from memsheriff_probes.facts import Cause

MEMORY_CAUSES = [cause for cause in Cause if cause.ran_out_of_memory]
_GOES_ON_BY_ITSELF = ("runs_at_once", "gpu_minutes")


def ahead_of(watch: Watch, investigation: int | None) -> list[Investigation]:
    """The investigations of memory failures that are at work, unless this is one of memory too."""
    found = watch.investigations.open_for(watch.pipeline, MEMORY_CAUSES)
    if any(one.id == investigation for one in found):
        return []
    return [one for one in found if not one.refusal or one.refusal.rule in _GOES_ON_BY_ITSELF]


def has_yet_to_begin(watch: Watch, investigation: Investigation) -> bool:
    return not (
        investigation.refusal or investigation.error or watch.investigations.sightings(investigation.id)
    )


def must_give_way(watch: Watch, investigation: int | None = None) -> bool:
    """Other work lets a memory failure's search begin, and then leaves it half of the rate limit."""
    ahead = ahead_of(watch, investigation)
    return bool(ahead) and (
        not watch.buildkite.has_spare or any(has_yet_to_begin(watch, one) for one in ahead)
    )
