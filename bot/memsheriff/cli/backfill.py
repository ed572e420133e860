"""`memsheriff backfill`."""

from contextlib import closing
from typing import Annotated

import typer

from memsheriff.cli.common import AsJson, configuration, print_json, show, show_progress
from memsheriff.model.errors import BadInputError


def backfill(
    days: Annotated[int, typer.Option(min=1, max=3650, help="How far back to read.")],
    as_json: AsJson = False,
) -> None:
    """Load the readings of past builds, and show what moved. Run it again to resume."""
    from memsheriff.context import Installation
    from memsheriff.drift import backfill as loading
    from memsheriff.report.cases import load_case
    from memsheriff.report.drift import backfill_blocks
    from memsheriff.report.summary import summarise
    from memsheriff.store.series import Filter, SeriesStore

    show_progress()
    settings, config = configuration()
    for project in config.project:
        if 0 < project.retention_days < days:
            raise BadInputError(
                f"--days {days} is more than {project.pipeline}'s retention_days, {project.retention_days}"
            )
    projects = []
    with closing(Installation(settings, config)) as installation:
        store = SeriesStore(installation.database)
        for name, context in installation.contexts.items():
            loaded, series = loading.backfill(context, days), store.count(Filter(name))
            found = filter(None, map(context.investigations.get, store.investigations(name)))
            cases = [load_case(context.database, one) for one in found]
            if as_json:
                summaries = [summarise(case).model_dump(mode="json") for case in cases]
                projects.append(
                    {"project": name, **vars(loaded), "series": series, "investigations": summaries}
                )
            else:
                show(tuple(backfill_blocks(name, loaded.jobs, series, cases)), full=False)
    if as_json:
        print_json({"projects": projects})
