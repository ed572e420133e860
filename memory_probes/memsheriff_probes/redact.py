"""Removes secrets from text that will be stored or shown."""

import re

MASK = "[REDACTED]"

# Every repeat is bounded or anchored at a word's start, so that no input makes these slow.
_TOKENS = re.compile(
    r"""\b(?:
        gh[pousr]_[\w.-]{20,} | github_pat_\w{20,}    # installation tokens hold a JWT, dots and all
      | bk[a-z]{2,4}_[\w.-]{20,}
      | hf_[A-Za-z0-9]{20,} | sk-[\w-]{20,} | xox[a-z]-[\w-]{10,} | glpat-[\w-]{16,} | pypi-[\w-]{32,}
      | (?:AKIA|ASIA)[A-Z0-9]{16} | AIza[\w-]{30,}
      | eyJ[\w-]{8,2000}\.[\w-]{8,4000}\.[\w-]*
    ) | -----BEGIN[A-Z ]{0,20}PRIVATE\ KEY-----.*""",
    re.VERBOSE,
)
_SECRET_NAME = r"(?:token|secret|passw(?:or)?d|credentials?|signature|(?:api|access|secret|private)[_-]?key)"
_LABELLED = re.compile(
    rf"""(
        \b(?:Bearer|Basic)\ (?=[\w+/=.~-]{{12}})
      | \bAuthorization['"]?:\ ['"]?token\ (?=\w)
      | ://[^\s/:@]{{0,100}}:(?=[^\s/@]{{1,500}}@)
      | {_SECRET_NAME}(?:=['"]?|['"]:\ ?\[?['"])
      | (?:[_-]token|secret|password|api[_-]?key):\ (?=\S{{8}})
      | --[\w-]{{0,30}}{_SECRET_NAME}\ ['"]?(?!-)
    )(?!(?:None|True|False|\d{{1,6}})\b|\[REDACTED|<)[^\s'"&@]+""",
    re.VERBOSE | re.IGNORECASE,
)


def redact(text: str) -> str:
    return _LABELLED.sub(rf"\1{MASK}", _TOKENS.sub(MASK, text))
