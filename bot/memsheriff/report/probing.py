"""What an investigation's probe showed."""

from collections.abc import Iterator

from memsheriff.report.case import Case
from memsheriff.report.probes import comparison_blocks, site_blocks
from memsheriff.report.verdict import commit_link
from memsheriff.text.document import Block, Bullets, Code, Fold, Heading, Link, Paragraph, Text, with_code
from memsheriff.text.figures import count
from memsheriff_probes.probes import wording
from memsheriff_probes.probes.result import Place


def probe_blocks(case: Case) -> Iterator[Block]:
    investigation = case.investigation
    if not (probing := investigation.probing):
        return
    yield Heading("Probe")
    name = Code(probing.call.name)
    if probing.set_aside:
        yield Paragraph(
            (name, " was set aside, and the job itself is rerun. ", with_code(str(probing.set_aside)))
        )
        return
    before, after = (case.probe_run(sha) for sha in (probing.before, probing.after))
    if not (before and before.result and after and after.result):
        yield Paragraph((name, f" is narrowing the range, after {count(case.probes, 'run')}."))
        return

    def last_touched(place: Place) -> Text | None:
        commit = probing.last_touched.get(f"{place.file}:{place.line}")
        return (commit_link(investigation, commit.sha), " ", Code(commit.subject)) if commit else None

    yield Paragraph(
        (
            name,
            f", {wording.SOURCES[after.result.source]}, narrowed the range in {count(case.probes, 'run')}. ",
            "Only the job's own runs confirm. Here is ",
            Link(("its run on ", Code(before.commit[:10])), before.url),
            " against ",
            Link(("the one on ", Code(after.commit[:10])), after.url),
            ".",
        )
    )
    _heading, *changes = comparison_blocks(before.result, after.result, last_touched)
    yield from changes
    yield from site_blocks(after.result.measurement.sites, last_touched)
    for when, result in (("before", before.result), ("after", after.result)):
        if findings := tuple(map(with_code, wording.findings(result))):
            yield Fold(f"What its sweeps found {when} the change", (Bullets(findings),))
