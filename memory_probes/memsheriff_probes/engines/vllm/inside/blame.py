"""Decides whether an error is the commit's own, or comes from what the simulation lacks."""

import re
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

from memsheriff_probes.engines.vllm.inside.versions import AFTER_FLASHINFER
from memsheriff_probes.probes.inside.function import stack_of
from memsheriff_probes.probes.inside.simulation.verdict import needs_a_card
from memsheriff_probes.probes.places import Frame, Project

_LACKING = re.compile(
    r"UnknownResult|_Blank|trust_remote_code|does not recognize this architecture|not supported for now"
    r"|install|(?:not|be) available|unavailable|ImportError|flashinfer|tokenizer|processor"
    r"|Invalid type for tensors"  # our one graph returns a pipeline stage's own type, and real pieces do not
    r"|on startup is less than",  # of free memory, which rests on our estimate alone
    re.IGNORECASE,
)


def is_the_simulations_fault(
    error: BaseException, project: Project, guessed_at: Iterable[Frame | None]
) -> bool:
    """The commit is blamed only for an error that its own code raises, and that no stand-in explains."""
    if type(error).__name__ == "ValidationError":  # vLLM refuses a setting. The text also quotes all others
        return bool(_LACKING.search(str(error).partition("[type=")[0]))
    raised_at = stack_of(error)[-1]
    return (
        not project.is_own(raised_at.file)
        or (needs_a_card(error) and not isinstance(error, ValueError | AssertionError))
        or bool(_LACKING.search(str(error)))
        # A backend refuses the engine, and would not have been asked if FlashInfer were there.
        or (Path(raised_at.file).stem in AFTER_FLASHINFER and raised_at.function.endswith("__init__"))
        or (isinstance(error, AttributeError) and not _is_vllms(error.obj))
        or any(
            frame and (frame.file, frame.function) == (raised_at.file, raised_at.function)
            for frame in guessed_at
        )
    )


def _is_vllms(thing: object) -> bool:
    module = thing.__name__ if isinstance(thing, ModuleType) else type(thing).__module__
    return thing is None or module.partition(".")[0] == "vllm"
