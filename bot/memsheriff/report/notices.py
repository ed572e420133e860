"""The words of each message for chat and mail. Addresses stand in full, since these are plain text."""

from collections.abc import Iterator, Sequence

from memsheriff.model.ci import Job
from memsheriff.model.investigation import Investigation
from memsheriff.model.lifecycle import Phase
from memsheriff.model.reasons import Reason
from memsheriff.model.tasks import TaskFailure
from memsheriff.report.case import Case
from memsheriff.report.digest import Cluster, Digest
from memsheriff.report.next_step import next_step
from memsheriff.report.verdict import commit_name, explanation, headline
from memsheriff.text.document import (
    Block,
    Bullets,
    Code,
    Document,
    Heading,
    Link,
    Paragraph,
    Text,
    joined,
    phrase,
    say,
    with_code,
)
from memsheriff.text.figures import count

TEST_MESSAGE: Document = (
    Heading("memsheriff: a test message"),
    Paragraph("Digests of red nightlies, confirmed culprits and requests for a person will arrive here."),
)
_MOST_JOBS = 3


def build_path(project: str, number: int) -> str:
    return f"/builds/{project}/{number}"


def digest_message(digest: Digest, site: str | None) -> Document:
    build, waiting = digest.build, sum(cluster.next_step is not None for cluster in digest.clusters)
    blocks: list[Block] = [
        Heading(f"{digest.project}, {digest.name.lower()}: {digest.headline}"),
        *_address(build.url),
        *_address(site and site + build_path(digest.project, build.number)),
        *([Paragraph("The build is still running.")] if not build.is_over else []),
        *(
            [Paragraph(f"For a person: {waiting} of {count(len(digest.clusters), 'cause')}.")]
            if waiting
            else []
        ),
    ]
    for title, clusters in digest.sections.items():
        blocks += [Heading(title), Bullets([_line(cluster) for cluster in clusters])]
    if digest.unsorted:
        blocks += [Heading("Not sorted yet"), Bullets([_jobs(digest.unsorted)])]
    return tuple(blocks)


def culprit_message(case: Case, sha: str, site: str | None) -> Document:
    investigation = case.investigation
    proposal, web = investigation.proposal, investigation.web_url
    outcome: Sequence[Block] = []
    if investigation.state.phase is Phase.IN_REVIEW and proposal:
        proof = "validated" if proposal.is_validated else "not validated"
        number = str(proposal.pull_request)
        draft = say("Draft {} #{}, {}: {}", proposal.remedy.value, number, proof, Code(proposal.title))
        outcome = [draft, *_address(proposal.url)]
    elif not investigation.triage.is_shift:
        outcome = [say("No draft is open. {}", next_step(case))]
    return (
        Heading(f"{investigation.project}: culprit confirmed, {sha[:10]}"),
        Paragraph(headline(case)),
        *(_address(f"{web}/commit/{sha}") if web else [Paragraph(sha)]),
        *outcome,
        Paragraph(explanation(case)),
        *_address(_page(investigation, site)),
    )


def retraction_message(investigation: Investigation, sha: str, why: Reason, site: str | None) -> Document:
    name = commit_name(investigation, investigation.commit(sha))
    return (
        Heading(f"{investigation.project}: blame withdrawn, {sha[:10]}"),
        say("memsheriff no longer blames {}. {}", name, with_code(str(why))),
        *_address(_page(investigation, site)),
    )


def waiting_message(project: str, cases: Sequence[Case], site: str | None) -> Document:
    def line(case: Case) -> Text:
        return joined([headline(case), next_step(case), _page(case.investigation, site) or ""], " ")

    verb = "needs" if len(cases) == 1 else "need"
    title = f"{project}: {count(len(cases), 'investigation')} {verb} a person"
    return Heading(title), Bullets([line(case) for case in cases])


def denial_message(task: TaskFailure) -> Document:
    return (
        Heading(f"{task.project}: memsheriff needs a person"),
        say("A token was turned down: {} `memsheriff doctor` says more.", Code(task.error)),
    )


def _line(cluster: Cluster) -> Text:
    novelty = f" ({cluster.novelty})" if cluster.section == "Memory" else ""
    ask = phrase("→ {}", cluster.next_step) if cluster.next_step else ""
    return joined(
        filter(None, [(_jobs(cluster.jobs), novelty, ":"), cluster.what, cluster.progress, ask]), " "
    )


def _jobs(jobs: Sequence[Job]) -> Text:
    names = list(dict.fromkeys(job.name for job in jobs))
    more = f" and {len(names) - _MOST_JOBS} more" if len(names) > _MOST_JOBS else ""
    return joined(map(Code, names[:_MOST_JOBS])), more


def _page(investigation: Investigation, site: str | None) -> str | None:
    return site and f"{site}/investigations/{investigation.id}"


def _address(address: str | None) -> Iterator[Block]:
    if url := Link("", address).url:
        yield Paragraph(url)
