"""What `advance` needs from a kind of subject: a failure or a drift."""

from collections.abc import Callable
from dataclasses import dataclass

from memsheriff.context import ProjectContext
from memsheriff.model.commits import History
from memsheriff.model.investigation import Investigation
from memsheriff.model.lifecycle import Event, Resolved
from memsheriff.search.plan import SearchPlan


@dataclass(frozen=True)
class Evidence:
    """What is known now."""

    investigation: Investigation  # with the verdict that this gives
    plan: SearchPlan | None = None  # none if there is nothing to search for
    resolved: Resolved | None = None  # it is over, whatever the search says
    is_gradual: bool = False  # a drift over many commits, none of which is searched for


@dataclass(frozen=True)
class Action:
    """What to do, once the search has started the runs that it can and has none to wait for."""

    event: Event | None = None  # without one, the search goes on
    propose_for: str | None = None  # the culprit. With an event too, that comes in a proposal's place


@dataclass(frozen=True)
class SubjectKind:
    load: Callable[[ProjectContext, History, Investigation], Evidence]
    conclude: Callable[[Evidence], Action]  # pure: what follows a search that wants no more runs
    notify: Callable[[ProjectContext, Investigation], None]
