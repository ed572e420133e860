"""Gathers what the policy needs to know about a culprit, from the store, git and GitHub."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

from memsheriff.commits import Commit
from memsheriff.edges.github.payloads import PullRequest
from memsheriff.investigation import Investigation, PullState, Remedy
from memsheriff.remedy.policy import Change, Situation
from memsheriff.watch import Watch
from memsheriff.wording import branch_of
from memsheriff_bisect import Outcome


def situation_of(watch: Watch, investigation: Investigation, sha: str) -> Situation:
    """As far as it is known without the network."""
    repository, now = watch.mirror.repository, datetime.now(UTC)
    (culprit,) = repository.commits([sha])
    landed, _, message = repository.text("log", "-1", "--format=%ct %B", sha, "--").partition(" ")
    follow_up, pause, wish = watch.follow_ups.get(sha), watch.oversight.pause(), investigation.wish
    sharing = map(watch.investigations.get, follow_up.investigations if follow_up else ())
    return Situation(
        watch.project,
        investigation.decision,
        culprit,
        tuple(repository.changed_files(sha)),
        now - datetime.fromtimestamp(int(landed), UTC),
        message,
        culprit.pull_request,
        wish=wish if wish and wish.culprit == sha else None,
        is_cleared=any(one and sha in one.cleared for one in (investigation, *sharing)),
        paused_by=pause.by if pause else None,
        drafts_today=other_drafts_today(watch, sha),
    )


def other_drafts_today(watch: Watch, sha: str) -> int:
    today = watch.follow_ups.drafted_since(datetime.now(UTC) - timedelta(days=1))
    return sum(one.culprit != sha for one in today)


def with_github(watch: Watch, investigation: Investigation, situation: Situation) -> Situation:
    sha = situation.culprit.sha
    ours = {branch_of(remedy, sha) for remedy in Remedy}
    pulls = (pull for pull in watch.github.open_pull_requests() if pull.head.ref not in ours)
    others = (*_landed(watch, investigation), *(Change(f"#{p.number}", p.title, p.body) for p in pulls))
    situation = replace(situation, others=others)
    if not (pull := pull_request_of(watch, situation.culprit)):
        return situation
    return replace(
        situation,
        pull_request=pull.number,
        labels=tuple(label.name for label in pull.labels),
        description=f"{situation.description}\n{pull.body}",
    )


def pull_request_of(watch: Watch, commit: Commit) -> PullRequest | None:
    """A subject can name any number. In a fork, or after a cherry-pick, it is another repository's."""
    if pull := watch.github.merged_by(commit.sha):
        return pull
    named = watch.github.pull_request(commit.pull_request) if commit.pull_request else None
    is_its_own = named and named.state is PullState.MERGED and commit.subject.startswith(named.title)
    return named if is_its_own else None


def _landed(watch: Watch, investigation: Investigation) -> list[Change]:
    """The commits since the job last failed. Whatever an earlier one says, it was not the fix."""
    history, store = watch.mirror.fetch(), watch.investigations
    failed = [s.job.commit for s in store.sightings(investigation.id) if s.outcome is Outcome.BAD]
    failed += [
        watch.builds.job(job).commit for job in {member.job for member in store.members(investigation.id)}
    ]
    last = history.shas[max(history.position.get(commit, 0) for commit in failed)]
    log = ("log", "--first-parent", "-z", "--format=%H%n%s%n%b", f"{last}..{history.tip}", "--")
    records = (f"{record}\n".split("\n", 2) for record in watch.mirror.repository.paths(*log))
    return [Change(f"Commit `{sha[:10]}`", subject, body) for sha, subject, body in records]
