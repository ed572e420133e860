"""The mirror against GitHub's git over HTTP."""

import pytest

from memsheriff.edges.git.mirror import BranchMovedError


def test_a_branch_is_made_replaced_and_deleted(repository):
    mirror, branch = repository.mirror, repository.branch
    assert mirror.remote_branch(branch) is None

    for _ in range(2):  # the second commit is no child of the first
        sha = repository.push()
        assert mirror.remote_branch(branch) == sha
    mirror.push("", branch, replacing=sha)

    assert (mirror.remote_branch(branch), mirror.fetch().tip) == (None, repository.tip)


def test_a_branch_that_is_not_as_we_saw_it_is_not_replaced(repository):
    seen, present = repository.push(), repository.push()

    for expected in (seen, None):
        with pytest.raises(BranchMovedError):
            repository.mirror.push(repository.commit(), repository.branch, replacing=expected)

    assert repository.mirror.remote_branch(repository.branch) == present
