"""What an investigation's probe showed."""

from collections.abc import Iterator

from memsheriff.report.case import Case
from memsheriff.report.probes import comparison_blocks, site_blocks
from memsheriff.report.verdict import commit_line
from memsheriff.text.document import Block, Code, Fold, Heading, Link, Text, phrase, say, sentences, with_code
from memsheriff.text.figures import count
from memsheriff_probes.probes import wording
from memsheriff_probes.probes.result import Place


def probe_blocks(case: Case) -> Iterator[Block]:
    investigation = case.investigation
    if not (probing := investigation.probing):
        return
    yield Heading("Probe")
    name, runs = Code(probing.call.name), count(case.probes, "run")
    if probing.set_aside:
        why = with_code(str(probing.set_aside))
        yield say("{} was set aside, and the job itself is rerun. {}", name, why)
        return
    before, after = (case.probe_run(sha) for sha in (probing.before, probing.after))
    if not (before and before.result and after and after.result):
        yield say("{} has had {}.", name, runs)
        return

    def last_touched(place: Place) -> Text | None:
        commit = probing.last_touched.get(f"{place.file}:{place.line}")
        return commit_line(investigation, commit) if commit else None

    summary = phrase("{}, {}, narrowed the range in {}.", name, wording.SOURCES[after.result.source], runs)
    old = Link(("its run on ", Code(before.commit[:10])), before.url)
    new = Link(("the one on ", Code(after.commit[:10])), after.url)
    yield say("{} Only the job's own runs confirm. Here is {} against {}.", summary, old, new)
    _heading, *changes = comparison_blocks(before.result, after.result, last_touched)
    yield from changes
    yield from site_blocks(after.result.measurement.sites, last_touched)
    for when, result in (("before", before.result), ("after", after.result)):
        if findings := sentences(wording.findings(result)):
            yield Fold(f"What its sweeps found {when} the change", findings)
