"""Checks the Python environments in which built-in probes run on this host."""

from functools import partial

from memsheriff.config import ProbeSettings
from memsheriff.context import Installation, ProjectContext
from memsheriff.doctor.check import Check, Health
from memsheriff.text.inert import quoted
from memsheriff_probes.engines import BUILT_IN
from memsheriff_probes.probes.request import BadProbeError


def environment_checks(installation: Installation) -> list[Check]:
    return [
        _check(context, probe.target, probe)
        for context in installation.contexts.values()
        for probe in context.project.probe
        if probe.target and probe.target in BUILT_IN and probe.on_this_host and not probe.gpu
    ]


def _check(context: ProjectContext, target: str, probe: ProbeSettings) -> Check:
    check = partial(Check, f"Environment of {target}", project=context.pipeline)
    environment, python = BUILT_IN[target].environment, quoted(probe.python)
    advice = f"In a checkout, run `memsheriff probe {target} --set-up FOLDER`, and set `python` as it says."
    listed = context.mirror.file_as_fetched(environment.requirements)
    try:
        if lacking := environment.lacking(probe.python, listed or ""):
            return check(Health.PROBLEM, f"{python} lacks {', '.join(map(quoted, lacking))}.", advice)
    except BadProbeError as error:
        return check(Health.PROBLEM, f"{python} does not run: {quoted(str(error))}.", advice)
    if listed is None:
        unread = f"no {quoted(environment.requirements)} has been fetched to hold it against"
        return check(Health.WARNING, f"{python} can simulate a card, but {unread}.")
    return check(Health.OK, f"{python} has every library that the branch asks for.")
