"""What a maintainer can do, whether by a comment or a button. The caller vouches for who asks.

Each action changes stored facts only, in one transaction with its audit entry, which it returns. The
reconciler does the rest, within the mode. A request whose `key` is on record does nothing again.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from memsheriff.commits import History
from memsheriff.errors import BadInputError
from memsheriff.ingest.builds import list_back_to
from memsheriff.investigation import (
    Dismissal,
    Ground,
    Investigation,
    PullState,
    Refusal,
    Remedy,
    Triage,
    Wish,
)
from memsheriff.remedy.ending import dismissed
from memsheriff.remedy.follow import holding
from memsheriff.store.oversight import AuditEntry
from memsheriff.triage.ranges import first_control, with_range
from memsheriff.watch import Watch
from memsheriff.wording import quoted
from memsheriff_bisect import Decision, Verdict

_SHORTEST_SHA = 7


@dataclass(frozen=True)
class Asker:
    name: str
    via: str  # such as `github` or `dashboard`
    key: str | None = None


class _RefusedError(Exception):
    def __init__(self, rule: str, detail: str) -> None:
        self.refusal = Refusal(rule, detail)


_Change = Callable[[Investigation], tuple[Investigation, str]]


def retry(watch: Watch, asker: Asker, investigation: int) -> AuditEntry:
    """Lets the search go on with a fresh budget, and has the policy look again."""
    return _act(watch, asker, "retry", investigation, lambda found: _search_on(watch, asker, found))


def bisect(watch: Watch, asker: Asker, investigation: int, ends: tuple[str, str] | None = None) -> AuditEntry:
    """`ends` are a good and a bad commit of the watched branch, in full or abbreviated."""

    def change(found: Investigation) -> tuple[Investigation, str]:
        if not ends:
            return _search_on(watch, asker, found)
        _may_rerun(watch)
        found, detail = _search_on(watch, asker, _with_range(watch, found, *ends))
        return found, f"The range is now `{ends[0][:10]}..{ends[1][:10]}`. {detail}"

    return _act(watch, asker, "bisect", investigation, change)


def ask_for(
    watch: Watch, asker: Asker, investigation: int, remedy: Remedy, commit: str | None = None
) -> AuditEntry:
    """Lifts only the rules of the policy that a person may overrule."""

    def change(found: Investigation) -> tuple[Investigation, str]:
        _needs_a_failure(found)
        if not watch.project.mode.may_propose:
            raise _RefusedError("mode", f"Mode `{watch.project.mode}` allows no pull requests.")
        sha = _chosen([culprit.sha for culprit in found.decision.culprits], commit, "blamed")
        wished = replace(found, wish=Wish(remedy, sha, asker.name), dismissal=None)
        return _reopened(wished), f"A {remedy} is asked for, for `{sha[:10]}`."

    return _act(watch, asker, remedy.value, investigation, change)


def wrong(watch: Watch, asker: Asker, investigation: int, commit: str | None = None) -> AuditEntry:
    """Clears a commit, which is the blamed one unless another of the range is named."""

    def change(found: Investigation) -> tuple[Investigation, str]:
        blamed = [culprit.sha for culprit in found.decision.culprits]
        shas = list(dict.fromkeys([*(one.sha for one in found.range), *_followed(watch, found)]))
        sha = _chosen(shas, commit, "under suspicion") if commit else _chosen(blamed, None, "blamed")
        found = replace(found, cleared=tuple(dict.fromkeys((*found.cleared, sha))))
        if found.proposal and found.proposal.culprit == sha:
            found = replace(found, proposal=None)
        if found.wish and found.wish.culprit == sha:
            found = replace(found, wish=None)
        if sha in blamed:
            found = _reopened(_undecided(found, f"`{asker.name}` cleared `{sha[:10]}`."))
        return found, f"`{sha[:10]}` is cleared, and no draft will be opened for it."

    entry = _act(watch, asker, "wrong", investigation, change)
    # Other jobs can have been traced to the same commit, and their searches have to hear of it too.
    found = watch.investigations.get(investigation)
    for sha in found.cleared if found and not entry.rule else ():
        follow_up = watch.follow_ups.get(sha)
        for other in map(watch.investigations.get, follow_up.investigations if follow_up else ()):
            if other and sha not in other.cleared:
                wrong(watch, replace(asker, key=asker.key and f"{asker.key}:{other.id}"), other.id, sha)
    return entry


def dismiss(
    watch: Watch, asker: Asker, investigation: int, ground: Ground = Ground.OTHER, fix: int | None = None
) -> AuditEntry:
    """Ends the search until someone asks again. `Ground.FIXED` needs `fix`, a pull request's number."""
    if (ground is Ground.FIXED) != (fix is not None):
        raise BadInputError("a pull request's number goes with the ground `fixed`, and with no other")

    def change(found: Investigation) -> tuple[Investigation, str]:
        if ground is Ground.FLAKE:
            _needs_a_failure(found)
        when = _check_fix(watch, found, fix) if fix is not None else ""
        found = dismissed(replace(found, dismissal=Dismissal(ground, asker.name, fix), wish=None))
        found = replace(found, is_open=bool(found.told))  # for one more step, which corrects its comment
        return found, f"The search is stopped, and any draft of ours is closed{when}."

    names = {Ground.FLAKE: "flake", Ground.FIXED: "fixed-by", Ground.OTHER: "dismiss"}
    return _act(watch, asker, names[ground], investigation, change)


def pause(watch: Watch, asker: Asker) -> AuditEntry:
    detail = f"Nothing is rerun, pushed, opened or closed for `{watch.pipeline}` until `/memsheriff resume`."
    return _switch(watch, asker, "pause", detail)


def resume(watch: Watch, asker: Asker) -> AuditEntry:
    return _switch(watch, asker, "resume", f"Work on `{watch.pipeline}` goes on.")


def note(watch: Watch, asker: Asker, action: str, refusal: Refusal | None = None) -> AuditEntry:
    """Records a request that changes nothing: a question, or one that was turned away at the door."""
    if known := watch.oversight.recorded(asker.key):
        return known
    detail, rule = (refusal.detail, refusal.rule) if refusal else ("", None)
    watch.oversight.record(entry := replace(entry_of(watch, asker, action, detail), rule=rule))
    return entry


def _switch(watch: Watch, asker: Asker, action: str, detail: str) -> AuditEntry:
    with watch.exclusive("pause"):
        if known := watch.oversight.recorded(asker.key):
            return known
        watch.oversight.switch(entry := entry_of(watch, asker, action, detail), paused=action == "pause")
        return entry


def _act(watch: Watch, asker: Asker, action: str, number: int, change: _Change) -> AuditEntry:
    with watch.exclusive(str(number)):
        if known := watch.oversight.recorded(asker.key):
            return known
        found = watch.investigations.get(number)
        if not found or found.project != watch.pipeline:
            return note(
                watch, asker, action, Refusal("no_investigation", f"There is no investigation {number}.")
            )
        entry = replace(entry_of(watch, asker, action, ""), investigation=number)
        try:
            changed, detail = change(found)
        except _RefusedError as error:
            watch.oversight.record(
                entry := replace(entry, detail=error.refusal.detail, rule=error.refusal.rule)
            )
            return entry
        with holding(watch, followed := _followed(watch, found)):
            entry = replace(entry, detail=detail)
            watch.oversight.direct(entry, replace(changed, look_only=False), followed)
        return entry


def entry_of(watch: Watch, asker: Asker, action: str, detail: str) -> AuditEntry:
    return AuditEntry(watch.pipeline, datetime.now(UTC), asker.name, asker.via, action, detail, key=asker.key)


def _followed(watch: Watch, investigation: Investigation) -> list[str]:
    return [follow_up.culprit for follow_up in watch.follow_ups.of_investigation(investigation.id)]


def _needs_a_failure(found: Investigation) -> None:
    if found.triage.is_move:
        raise _RefusedError(
            "no_failure", "No job failed: a reading moved. `/memsheriff accept` makes it the baseline."
        )


def _may_rerun(watch: Watch) -> None:
    if not watch.project.mode.may_rerun:
        raise _RefusedError("mode", f"Mode `{watch.project.mode}` allows no reruns.")


def _search_on(watch: Watch, asker: Asker, found: Investigation) -> tuple[Investigation, str]:
    _may_rerun(watch)
    if not found.good:
        raise _RefusedError("no_range", "It has no known good commit. Name both ends: `bisect GOOD..BAD`.")
    reason, granted = f"`{asker.name}` asked for a search.", watch.project.max_runs
    if found.triage is not Triage.REGRESSION and not found.triage.is_move:
        found = replace(found, triage=Triage.REGRESSION, reason=reason)
    if found.decision.verdict is Verdict.NO_CULPRIT:
        found = _undecided(found, reason)
    found = replace(found, extra_runs=found.extra_runs + granted, dismissal=None)
    return _reopened(found), f"The search may use up to {granted} more reruns."


def _with_range(watch: Watch, found: Investigation, good: str, bad: str) -> Investigation:
    history, longest = watch.mirror.fetch(), watch.project.lookback_commits
    start, end = (_position(watch, history, name) for name in (good, bad))
    if start >= end:
        raise _RefusedError("bad_range", "The good commit must be older than the bad one.")
    if end - start > longest:
        raise _RefusedError(
            "bad_range", f"It holds {end - start} commits, and `lookback_commits` is {longest}."
        )
    list_back_to(watch, history, first_control(start))
    return _undecided(
        with_range(watch, history, found, start, end), "The search of the new range has not begun."
    )


def _position(watch: Watch, history: History, name: str) -> int:
    """Only the branch's own commits are ever run: git also knows those of pull requests, from anyone."""
    if len(matches := _starting_with(list(history.shas), name)) != 1:
        raise _RefusedError(
            "not_on_branch", f"{quoted(name[:10])} is not one commit of `{watch.project.branch}`."
        )
    return history.position[matches[0]]


def _chosen(shas: list[str], name: str | None, role: str) -> str:
    matches = _starting_with(shas, name) if name else shas
    if len(matches) > 1:
        listed = ", ".join(f"`{sha[:10]}`" for sha in matches[:10])
        raise _RefusedError("which_commit", f"Add one of these to the command: {listed}.")
    if not matches:
        raise _RefusedError(
            "not_blamed", f"{quoted(name[:10])} is not {role}." if name else "No commit is blamed."
        )
    return matches[0]


def _starting_with(shas: list[str], name: str) -> list[str]:
    return [sha for sha in shas if len(name) >= _SHORTEST_SHA and sha.startswith(name.lower())]


def _check_fix(watch: Watch, found: Investigation, number: int) -> str:
    """Gives the words for when it takes effect."""
    followed = watch.follow_ups.of_investigation(found.id)
    if any(number in (follow_up.pull_request, follow_up.culprit_pull) for follow_up in followed):
        raise _RefusedError("not_a_fix", f"#{number} is the blamed change, or our own draft.")
    pull = watch.github.pull_request(number)
    if not pull or pull.state is PullState.CLOSED:
        raise _RefusedError("not_a_fix", f"#{number} is neither an open nor a merged pull request.")
    return f" once #{number} is merged" if pull.state is PullState.OPEN else ""


def _undecided(found: Investigation, reason: str) -> Investigation:
    suspects = tuple(commit.sha for commit in found.range if commit.sha not in found.cleared)
    return replace(found, decision=Decision(Verdict.INCONCLUSIVE, reason, suspects), culprit_files=())


def _reopened(found: Investigation) -> Investigation:
    return replace(found, is_open=True, refusal=None, error=None)
