"""What people are told in chat and mail, each thing once.

Nothing is queued. What is due follows from the stored facts and from what a channel has been sent, so a
restart repeats nothing, and a channel that was down gets what is still true.
"""

from dataclasses import dataclass, field, replace
from datetime import timedelta
from itertools import count

from memsheriff.context import ProjectContext
from memsheriff.edges import clock
from memsheriff.model.errors import OutsideError
from memsheriff.model.investigation import Investigation, Triage
from memsheriff.model.lifecycle import Phase
from memsheriff.model.reasons import Reason, Why
from memsheriff.model.standing import Group
from memsheriff.notify.chat import Chat
from memsheriff.notify.messages import count_as_sent, keep, sent_names
from memsheriff.report import notices
from memsheriff.report.cases import Depth, load_cases
from memsheriff.report.digest import Digest, Novelty, digest_of, place_of
from memsheriff.store import lifecycle, listings, standings
from memsheriff.store.red_builds import red_builds
from memsheriff.store.task_failures import LASTING, TaskFailures
from memsheriff.text.document import Document
from memsheriff_bisect import Verdict

_NEWS = timedelta(days=1)  # anything older is left to the pages
_FOLLOWED = timedelta(days=30)  # a retraction is worth sending late
# One job that waits for a scarce GPU must not keep the digest from the morning. The longest take three hours.
_LONGEST_WAIT = timedelta(hours=4)
_MOST_BUILDS = 200


def tell(context: ProjectContext, chat: Chat, site: str | None) -> None:
    """`site` is the dashboard's address. It stops at the first message that the channel does not take."""
    if context.overrides.pause():
        return
    with context.exclusive(f"tell {chat.address}"):
        teller = _Teller(context, chat, site, sent_names(context, chat))
        teller.retractions()
        teller.digests()
        teller.culprits()
        teller.needs()
        teller.denials()


@dataclass
class _Teller:
    context: ProjectContext
    chat: Chat
    site: str | None
    sent: set[str]  # these names are stored
    in_a_coming_digest: set[int] = field(default_factory=set)

    def digests(self) -> None:
        context, now = self.context, clock.now()
        for red in reversed(red_builds(context.database, context.pipeline, _MOST_BUILDS, since=now - _NEWS)):
            name = f"digest {red.number}"
            if name in self.sent or not (build := context.builds.build(red.number)):
                continue
            digest = digest_of(context.database, context.pipeline, build)
            if not digest.is_complete and self._waits_only_for_us(digest):
                digest = replace(digest, unsorted=(), is_complete=True)
            found = [cluster.case.investigation for cluster in digest.clusters]
            if not digest.is_complete and now - red.first_failed_at < _LONGEST_WAIT:
                self.in_a_coming_digest |= {one.id for one in found if _is_worth_sending(digest)}
            elif _is_worth_sending(digest):
                needs = (_need(c.case.investigation) for c in digest.clusters if c.next_step)
                named = (
                    self._named(one, sha)
                    for one in found
                    for sha in one.confirmed
                    if not self._retraction(one, sha)
                )
                self._send(name, notices.digest_message(digest, self.site), *needs, *named)
            else:
                count_as_sent(context, self.chat, name)

    def culprits(self) -> None:
        """Investigations that share a culprit share its draft, and so one message speaks for them all."""
        found = list(filter(_has_its_outcome, self._changed_within(_NEWS)))
        for one in found:
            for sha in one.confirmed:
                name = f"culprit {self._blame(sha)}"
                if name not in self.sent and not self._retraction(one, sha):
                    (case,) = load_cases(self.context.database, [one], Depth.EXPLANATION)
                    message = notices.culprit_message(case, sha, self.site)
                    alike = (o for o in found if sha in o.confirmed and o.state.phase is one.state.phase)
                    self._send(name, message, self._named(one, sha), *map(_need, alike))

    def retractions(self) -> None:
        named = [name.split()[1:] for name in self.sent if name.startswith("named ")]
        recent = lifecycle.changed_since(self.context.database, clock.now() - _FOLLOWED) if named else set()
        for number, sha, turn in named:
            name = f"retraction {sha} {turn}"
            if int(number) not in recent or name in self.sent:
                continue
            one = self.context.investigations.get(int(number))
            if one and (why := self._retraction(one, sha)):
                self._send(name, notices.retraction_message(one, sha, why, self.site))

    def needs(self) -> None:
        """All that are new, in one message."""
        database, project = self.context.database, self.context.pipeline
        waiting = {one.id for one in standings.current(database, [project]) if Group.WAITING in one.groups}
        found = [
            one
            for one in listings.numbered(database, waiting - self.in_a_coming_digest)
            if _need(one) not in self.sent and not one.dry_run and not self._may_pass(one)
        ]
        if found:
            message = notices.waiting_message(project, load_cases(database, found, Depth.HEADLINE), self.site)
            first, *others = map(_need, found)
            self._send(first, message, *others)

    def denials(self) -> None:
        """A token that is turned down fails many tasks, and so only the first is told of."""
        denied = [
            t for t in TaskFailures(self.context.database).failing(self.context.pipeline) if t.is_denied
        ]
        names = [f"denied {task.kind} {task.number} {task.since.isoformat()}" for task in denied]
        if denied and self.sent.isdisjoint(names):
            self._send(names[0], notices.denial_message(denied[0]), *names[1:])

    def _waits_only_for_us(self, digest: Digest) -> bool:
        """A rerun of ours opens a build again, which is no reason to hold its digest back."""
        context, number = self.context, digest.build.number
        if not (ours := context.runs.in_build(number)):
            return False
        try:
            jobs = context.buildkite.build(context.pipeline, number).jobs
        except OutsideError:  # the other messages need no Buildkite
            return False
        explained = {place_of(job) for cluster in digest.clusters for job in cluster.jobs}
        unsettled = (j for j in jobs if j.is_under_way or (j.failed_hard and place_of(j) not in explained))
        return all(any(run.owns(job) for run in ours) for job in unsettled)

    def _send(self, name: str, message: Document, *also_says: str) -> None:
        keep(self.context, self.chat, name, message, also_says=also_says)
        self.sent |= {name, *also_says}

    def _blame(self, sha: str) -> str:
        """A commit that is blamed again after a retraction is news again, and so is its next retraction."""
        return next(f"{sha} {turn}" for turn in count() if f"retraction {sha} {turn}" not in self.sent)

    def _named(self, investigation: Investigation, sha: str) -> str:
        return f"named {investigation.id} {self._blame(sha)}"

    def _changed_within(self, span: timedelta) -> list[Investigation]:
        database = self.context.database
        found = listings.numbered(database, lifecycle.changed_since(database, clock.now() - span))
        return [one for one in found if one.project == self.context.pipeline and not one.dry_run]

    def _retraction(self, investigation: Investigation, sha: str) -> Reason | None:
        blame, state, decision = self.context.blames.get(sha), investigation.state, investigation.decision
        if sha in investigation.cleared:
            return Why.CLEARED_BY_A_PERSON()
        for end in (state, blame and blame.resolved):
            if end and end.resolution and end.resolution.clears_the_commit:
                return end.reason or Why.CLEARED_BY_RUNS()
        is_settled = decision.verdict in (Verdict.CONFIRMED, Verdict.NO_CULPRIT)
        return Why.CLEARED_BY_RUNS() if is_settled and sha not in investigation.confirmed else None

    def _may_pass(self, investigation: Investigation) -> bool:
        """One failed attempt of our own is no reason to call anyone."""
        if not (investigation.error and investigation.is_open):
            return False
        failure = TaskFailures(self.context.database).get(investigation.project, "advance", investigation.id)
        return not failure or failure.failures < LASTING


def _is_worth_sending(digest: Digest) -> bool:
    """A branch has dozens of builds a day, so one that is no nightly must have broken something."""
    is_regression = (
        cluster.novelty is Novelty.NEW and cluster.case.investigation.triage is Triage.REGRESSION
        for cluster in digest.clusters
    )
    is_watched = not all(cluster.case.investigation.dry_run for cluster in digest.clusters)
    return is_watched and digest.build.state != "passed" and (digest.build.is_scheduled or any(is_regression))


def _has_its_outcome(investigation: Investigation) -> bool:
    """The message about a culprit waits for its draft, or for the reason that there is none."""
    state = investigation.state
    is_held = (
        state.phase in (Phase.PROPOSING, Phase.VALIDATING)
        and state.blocker
        and not state.blocker.waits_for_room
    )
    is_a_drop = state.phase is Phase.MONITORING
    return bool(is_held) or is_a_drop or state.phase in (Phase.IN_REVIEW, Phase.HANDED_OVER)


def _need(investigation: Investigation) -> str:
    """It is news again in another phase, or once a new search has stopped too."""
    begun = investigation.begun_at or investigation.opened_at
    attempt = f"{begun.isoformat()} {investigation.extra_runs}"
    return f"need {investigation.id} {investigation.state.phase} {attempt}"
