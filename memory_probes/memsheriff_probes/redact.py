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
# What follows these is secret by its place, whatever it looks like.
_PLACED = re.compile(
    r"""( \bEnvironment\ variables:\ ? | \bCookie['"]?:\ ) (?:.+)
      | ( \b(?:Bearer|Basic)\ (?=[\w+/=.~-]{12}) | \bAuthorization['"]?:\ ['"]?token\ (?=\w)
        | hooks\.slack\.com/\w{1,20}/ | discord(?:app)?\.com/api/webhooks/ ) [^\s'"]+
      | ( :// ) [^\s/@]{8,600}(?=@)
      | ( ://[^\s/:@]{0,100}: ) [^\s/@]{1,500}(?=@)""",
    re.VERBOSE | re.IGNORECASE,
)
_PASSWORD = r"passw(?:or)?d|passphrase|(?-i:_PASS|_PWD)|(?:db|user|admin|smtp)[_-]pass|secret"
_KEY = r"token|credentials?|(?:api|access|secret|private|license)[_-]?key|(?-i:_KEY|_AUTH|_PAT)"
_SIGNATURE = r"signature|(?<![a-z])sig"
_LABELLED = re.compile(
    rf"""(?P<label>
        (?: (?P<password>{_PASSWORD}) | {_KEY} )
        (?: \ {{0,4}}=(?!=)\ {{0,4}} | ['"]:\ ? | (?P<prose>:\ {{1,4}}) )
      | (?:{_SIGNATURE}) (?: = | ['"]:\ ?(?=['"]) )
      | --[\w-]{{0,30}}(?: (?P<option>{_PASSWORD}) | {_KEY} )\ (?!-)
    ) (?P<opening>\[?b?(?P<quote>['"]))?
    (?P<value>(?(quote)(?:\\.|(?!(?P=quote)).){{1,2000}}|[^\s'"&]+))""",
    re.VERBOSE | re.IGNORECASE,
)
_NO_SECRET = re.compile(r"(?:None|True|False|null)\b|\[REDACTED|<")
_COUNT = re.compile(r"\d{1,6}\b")
_LONGEST_HARMLESS = 200
_SHORTEST_IN_PROSE = 8  # "unexpected token: else"


def redact(text: str) -> str:
    text = _PLACED.sub(lambda found: found[found.lastindex or 0] + MASK, _TOKENS.sub(MASK, text))
    return _LABELLED.sub(_masked, text)


def _masked(found: re.Match[str]) -> str:
    value, is_password = found["value"], found["password"] or found["option"]
    is_a_word = found["prose"] and not found["quote"] and len(value) < _SHORTEST_IN_PROSE
    is_harmless = _NO_SECRET.match(value) or (not is_password and (is_a_word or _COUNT.match(value)))
    if is_harmless and len(value) <= _LONGEST_HARMLESS:
        # It may run on into another name and its value, as in "max_token=5,password=x".
        return found["label"] + (found["opening"] or "") + _LABELLED.sub(_masked, value)
    return found["label"] + (found["opening"] or "") + MASK
