"""Tells the lines of a diff that can change behaviour from those that cannot."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

_COMMENT = re.compile(r"#(?!\s?(?:define|include|if|else|pragma))|//|/\*|\*(?: |/|$)")
_TRAILING = re.compile(r"  # .*")
# A diff without context does not show where a docstring starts, but code seldom has four bare words in a row.
_SENTENCE = re.compile(r"""[^"']*?(?<![^ ])[A-Za-z]+,? (?:[a-z]+,? ){2}[a-z]+""")
_STATEMENT = re.compile(
    r"(?:if|elif|while|for|return|yield|assert|raise|from|import|with|and|or|not|def|del) "
    r"|.*(?:=| else | for \w+(?:, \w+)? in | is not None|,$)"
)
_ROUTINE = re.compile(r"""(?:from [\w.]+ )?import |log(?:ger|ging)?\.\w+\(|f?"[^"]* [^"]*"[,)]*$|[()]+$""")


def effective(path: str, lines: Sequence[str], others: Sequence[str]) -> tuple[str, ...]:
    """One side of a file's diff, without comments, documentation and what was only moved or indented."""
    return tuple(Counter(_code(path, lines)) - Counter(_code(path, others)))


def is_routine(line: str) -> bool:
    """An import, a call of the logger, or a message's text."""
    return bool(_ROUTINE.match(line))


def _code(path: str, lines: Sequence[str]) -> Iterator[str]:
    is_remark = _is_python_remark if path.endswith(".py") else _COMMENT.match
    return (_TRAILING.sub("", line) for line in map(str.strip, lines) if line and not is_remark(line))


def _is_python_remark(line: str) -> bool:
    if line.startswith(("#", '"""')):
        return True
    return bool(line.endswith('"""') or _SENTENCE.match(line)) and not _STATEMENT.match(line)
