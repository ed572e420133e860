"""Tells from the lines below a failed allocation whether the program got over it."""

import re
from enum import Enum, auto
from itertools import islice

from memsheriff_probes.logs.framing import Framed, clean, unframe

# What a program says that it is doing, as opposed to what it advises: "try reducing the batch size".
_RECOVERING = re.compile(
    r"""(?<!try\ )(?<!consider\ )(?<!by\ )(?<!or\ )(?<!not\ )(?<!after\ )(?<!before\ )(?<!without\ )\b(?:
        (?:attempting|trying)\ to\ recover | recover(?:ed|ing) | retrying
      | trying\ (?:with\ )?(?:a\ smaller\ )?batch[\ _]size | ignoring\ this\ choice
      | will\ retry | trying\ again | falling\ back
      | skipp(?:ing|ed)\ (?:\w+\ ){0,2}(?:batch|update|step|sample|iteration|config)
      | (?:reducing|halving|decreasing|lowering)\ (?:the\ )?batch[\ _]size\ (?:from|to)\ \d )""",
    re.VERBOSE | re.IGNORECASE,
)
_GIVING_UP = re.compile(
    r"(?i)\b(?:(?:giving|gave) up|not be recovered|stopped retrying|(?:recovering|retrying) failed)\b"
)
_PROGRESS = re.compile(r"""(?i)\bloss['"]?[=: ] ?\d|\b(?:epoch|step|iter(?:ation)?)[ :=\[]{1,3}\d""")
_NEXT_LINES = 3  # in which a handler says what it does
_MOST_LINES = 60
# A step or two can still be printed by a rank that does not know yet, or come out of a buffer.
_STEPS_AFTER_A_TRACEBACK = 3


class Recovery(Enum):
    NONE = auto()
    LIKELY = auto()  # it counts only if the job fails and nothing else explains that
    SEEN = auto()


def recovery(error: Framed, raised: bool, after: bytes) -> Recovery:
    framed = (unframe(clean(raw).rstrip("\r")) for raw in after.split(b"\n", 2 * _MOST_LINES)[1:-1])
    own = (line.body for line in framed if line.process == error.process and line.body.strip())
    # A traceback quotes source, and a progress bar is drawn once more as its program dies.
    below = [body for body in islice(own, _MOST_LINES) if not body.startswith("  ") and "%|" not in body]
    says_so = any(
        map(_RECOVERING.search, below[:_NEXT_LINES] if raised else [error.body, *below[:_NEXT_LINES]])
    )
    steps = sum(1 for body in below if _PROGRESS.search(body) and not _RECOVERING.search(body))
    if not steps and any(map(_GIVING_UP.search, [error.body, *below[:_NEXT_LINES]])):
        return Recovery.NONE
    if steps >= (1 if says_so else _STEPS_AFTER_A_TRACEBACK) and (says_so or not raised):
        return Recovery.SEEN
    return Recovery.LIKELY if says_so or steps >= _STEPS_AFTER_A_TRACEBACK else Recovery.NONE
