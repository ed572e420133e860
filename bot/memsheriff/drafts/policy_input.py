"""Gathers what the policy needs to know about a culprit, from the store, git and GitHub."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

from memsheriff.context import ProjectContext
from memsheriff.drafts.policy import Change, PolicyInput
from memsheriff.edges import clock
from memsheriff.edges.github.payloads import PullRequest
from memsheriff.model.commits import Commit
from memsheriff.model.investigation import Investigation
from memsheriff.model.proposals import PullState, Remedy
from memsheriff.text.inert import branch_of
from memsheriff_bisect import Outcome


def policy_input_of(context: ProjectContext, investigation: Investigation, sha: str) -> PolicyInput:
    """As far as it is known without the network."""
    repository, now = context.mirror.repository, clock.now()
    (culprit,) = repository.commits([sha])
    landed, _, message = repository.text("log", "-1", "--format=%ct %B", sha, "--").partition(" ")
    blame, pause, request = context.blames.get(sha), context.overrides.pause(), investigation.request
    sharing = map(context.investigations.get, blame.investigations if blame else ())
    return PolicyInput(
        context.project,
        investigation.decision,
        culprit,
        tuple(repository.changed_files(sha)),
        now - datetime.fromtimestamp(int(landed), UTC),
        message,
        culprit.pull_request,
        request=request if request and request.culprit == sha else None,
        is_cleared=any(one and sha in one.cleared for one in (investigation, *sharing)),
        paused_by=pause.by if pause else None,
        drafts_today=other_drafts_today(context, sha),
    )


def other_drafts_today(context: ProjectContext, sha: str) -> int:
    today = context.blames.drafted_since(clock.now() - timedelta(days=1))
    return sum(one.culprit != sha for one in today)


def with_github(context: ProjectContext, investigation: Investigation, given: PolicyInput) -> PolicyInput:
    sha = given.culprit.sha
    ours = {branch_of(remedy, sha) for remedy in Remedy}
    pulls = (pull for pull in context.github.open_pull_requests() if pull.head.ref not in ours)
    others = (*_landed(context, investigation), *(Change(f"#{p.number}", p.title, p.body) for p in pulls))
    given = replace(given, others=others)
    if not (pull := pull_request_of(context, given.culprit)):
        return given
    return replace(
        given,
        pull_request=pull.number,
        labels=tuple(label.name for label in pull.labels),
        description=f"{given.description}\n{pull.body}",
    )


def pull_request_of(context: ProjectContext, commit: Commit) -> PullRequest | None:
    """A subject can name any number. In a fork, or after a cherry-pick, it is another repository's."""
    if pull := context.github.merged_by(commit.sha):
        return pull
    named = context.github.pull_request(commit.pull_request) if commit.pull_request else None
    is_its_own = named and named.state is PullState.MERGED and commit.subject.startswith(named.title)
    return named if is_its_own else None


def _landed(context: ProjectContext, investigation: Investigation) -> list[Change]:
    """The commits since the job last failed. Whatever an earlier one says, it was not the fix."""
    history, store = context.mirror.fetch(), context.investigations
    failed = [s.job.commit for s in store.observations(investigation.id) if s.outcome is Outcome.BAD]
    failed += [
        context.builds.job(job).commit
        for job in {triaged.job for triaged in store.failures(investigation.id)}
    ]
    last = history.shas[max(history.position.get(commit, 0) for commit in failed)]
    log = ("log", "--first-parent", "-z", "--format=%H%n%s%n%b", f"{last}..{history.tip}", "--")
    records = (f"{record}\n".split("\n", 2) for record in context.mirror.repository.paths(*log))
    return [Change(f"Commit `{sha[:10]}`", subject, body) for sha, subject, body in records]
