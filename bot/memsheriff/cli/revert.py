"""`memsheriff revert`."""

from pathlib import Path
from typing import Annotated

import typer

from memsheriff.cli.common import AsJson, Repo, print_json, show


def revert(
    sha: Annotated[str, typer.Argument(metavar="SHA", help="The commit to revert.")],
    repo: Repo = Path(),
    onto: Annotated[str, typer.Option(help="Where to revert it.")] = "HEAD",
    patch: Annotated[bool, typer.Option("--patch", help="Print only the patch, for git apply.")] = False,
    as_json: AsJson = False,
) -> None:
    """Try a revert, as a dry run: whether it applies, and what depends on the commit."""
    from memsheriff.config import DEFAULT_AUTHOR
    from memsheriff.edges.git.repository import Repository
    from memsheriff.model.errors import BadInputError
    from memsheriff.patches.revert import make_revert
    from memsheriff.report.commands import revert_report

    repository = Repository.open(repo)
    result = make_revert(repository, repository.resolve(sha), repository.resolve(onto), DEFAULT_AUTHOR)
    if as_json:
        print_json(
            {
                "applies": result.applies,
                "conflicts": result.conflicts,
                "dependents": [commit.sha for commit in result.dependents],
                "same_files": [commit.sha for commit in result.same_files],
                "files": result.files,
                "tree": result.tree,
                "patch": result.patch,
            }
        )
    elif not patch:
        show(revert_report(result))
    elif result.patch:
        typer.echo(result.patch.encode(errors="surrogateescape"), nl=False)
    else:
        raise BadInputError(
            f"there is no patch, since the revert of {sha} does not apply; run without --patch"
        )
