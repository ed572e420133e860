"""The proposals that could be made for a culprit, best first. Each is a signed-off commit in the mirror."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from memsheriff.edges.git.repository import GitError
from memsheriff.investigation import Investigation, Proposal, Remedy
from memsheriff.remedy.revert import make_revert
from memsheriff.remedy.workbench import commit_staged, workbench
from memsheriff.watch import Watch
from memsheriff.wording import branch_of, fix_message, inert, revert_title

# Given the culprit, and the commit to build on.
Source = Callable[[Watch, Investigation, str, str], Iterable[Proposal]]


def _the_revert(watch: Watch, _investigation: Investigation, culprit: str, onto: str) -> Iterator[Proposal]:
    heads: list[str] = []
    mirror = watch.mirror
    revert = make_revert(
        mirror.repository, culprit, onto, watch.project.author, lambda made: heads.append(mirror.adopt(made))
    )
    yield Proposal(
        "revert",
        culprit,
        onto,
        branch_of(Remedy.REVERT, culprit),
        revert.applies,
        revert.files,
        revert.conflicts,
        revert.dependents,
        revert.same_files,
        title=revert_title(revert.commit),
        head=next(iter(heads), None),
    )


# The revert is the fallback, and stays last.
SOURCES: list[tuple[Remedy, Source]] = [(Remedy.REVERT, _the_revert)]


def candidates(
    watch: Watch, investigation: Investigation, culprit: str, only: Remedy | None
) -> Iterator[Proposal]:
    """Each is made only when it is asked for."""
    onto = watch.mirror.fetch().shas[-1]
    for remedy, source in SOURCES:
        if only in (None, remedy):
            yield from source(watch, investigation, culprit, onto)


def from_patch(
    watch: Watch, culprit: str, onto: str, *, strategy: str, title: str, reason: str, patch: str
) -> Proposal:
    """Turns a fix-forward strategy's patch into a candidate."""
    branch, author = branch_of(Remedy.FIX, culprit), watch.project.author
    proposal = Proposal(
        strategy, culprit, onto, branch, False, (), (), (), (), title=inert(title), reason=reason
    )
    text = patch.encode(errors="surrogateescape")
    with workbench(watch.mirror.repository, onto, author) as scratch:
        counts = scratch.text("apply", "--numstat", "-z", stdin=text).split("\0")
        files = tuple(line.split("\t", 2)[-1] for line in counts if line)
        try:
            scratch.run("apply", "--cached", stdin=text)
        except GitError:
            return replace(proposal, files=files, conflicts=files)
        if not commit_staged(scratch, fix_message(title, culprit, author)):
            return proposal
        return replace(proposal, applies=True, files=files, head=watch.mirror.adopt(scratch))
