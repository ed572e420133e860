"""Knows a secret by its name, its shape or its place, and removes it from text that is stored or shown.

The probes' bundle holds this file, so it must run on Python 3.10 with nothing installed.
"""

import re
from enum import IntEnum
from functools import cache, lru_cache
from importlib import import_module

MASK = "[REDACTED]"

# A name is split into words at punctuation, digits and capitals. Some words are also written together
# with others, as in PGPASSWORD, SSHPASS and AUTHTOKEN.
_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_PASSWORD_WORD = re.compile(r"\w*(?:passw(?:or)?ds?|passphrase|secrets?)|(?:ssh|db|pg|user|admin|smtp)pass")
_KEYS = "(?:api|access|secret|private|license|account)keys?"
_TOKEN_WORD = re.compile(rf"\w*(?:token|credentials?|webhook|{_KEYS})")
# In capitals these name a secret. In a program's own words they are ordinary: cache_key, fusion_pass.
_COMMON_WORD = re.compile(r"key|pass|pwd|auth|pat|creds|dsn|cookies?|jwt|signature|sig")

# Every repeat is bounded or anchored at a word's start, so that no input makes these slow.
# These are the shapes that detect-secrets lacks or matches only in part, and those that a probe meets.
_TOKENS = re.compile(
    r"""(?:\b|(?<=\\n))(?:
        gh[pousr]_[\w.-]{20,} | github_pat_\w{20,}    # installation tokens hold a JWT, dots and all
      | bk[a-z]{2,4}_[\w.-]{20,}
      | (?:hf|npm|gsk)_[A-Za-z0-9]{20,} | (?:sk-|nvapi-|wandb_v1_|dckr_pat_)[\w-]{20,}
      | xox[a-z]-[\w-]{10,} | glpat-[\w-]{16,} | pypi-[\w-]{32,}
      | (?:AKIA|ASIA)[A-Z0-9]{16} | AIza[\w-]{30,}
      | eyJ[\w-]{8,2000}\.[\w-]{8,4000}\.[\w-]*
    ) | -----BEGIN[A-Z ]{0,20}PRIVATE\ KEY-----.*""",
    re.VERBOSE,
)
# Its other plugins guess by entropy or by a nearby word, which would mask commits and tensors' names.
_LIBRARY_SHAPES = {
    "aws": "AWSKeyDetector",
    "azure_storage_key": "AzureStorageKeyDetector",
    "discord": "DiscordBotTokenDetector",
    "github_token": "GitHubTokenDetector",
    "gitlab_token": "GitLabTokenDetector",
    "mailchimp": "MailchimpDetector",
    "pypi_token": "PypiTokenDetector",
    "sendgrid": "SendGridDetector",
    "square_oauth": "SquareOAuthDetector",
    "stripe": "StripeDetector",
    "telegram_token": "TelegramBotTokenDetector",
    "twilio": "TwilioKeyDetector",
}
# Loading the library takes as long as reading 50 MB, so it waits for text that could hold a token.
_MAY_HOLD_A_TOKEN = re.compile(r"[A-Za-z0-9]{20}|\b(?:gl[a-z]{2,5}-|SG\.|sq0csp-|AccountKey=|pypi-)|\d{8}:")

_QUOTE = r"""(?:\\{0,15}['"`]|\\{1,15}u002[27]|&quot;|&\#(?:39|x27);|%22)"""
_OPENING = rf"[bfru]?{_QUOTE}"
# What follows these is secret by its place, whatever it looks like.
_PLACED = re.compile(
    rf"""( \bEnvironment\ variables:\ ? | \bCookie{_QUOTE}?:\ ) (?:.+)
      | ( \b(?:Bearer|Basic)\ (?=[\w+/=.~-]{{12}})
        | \bAuthorization{_QUOTE}?:\ ?{_QUOTE}?(?:
            (?:token|Bearer|Basic)\ (?=\w) | (?:[a-z-]{{1,20}}\ )?(?=[\w+/=.~-]{{12}}) )
        | \bcurl\ (?:\S{{1,300}}\ ){{0,20}}?(?:-u|--user)\ [^\s:]{{1,100}}:
        | \b(?:sshpass|login)\ (?:\S{{1,300}}\ ){{0,4}}?-p\ ['"]?
        | hooks\.slack\.com/\w{{1,20}}/ | discord(?:app)?\.com/api/webhooks/ ) [^\s'"]+
      | ( :// ) [^\s/]{{8,600}}(?=@)
      | ( ://[^\s/:@]{{0,100}}: ) [^\s/]{{1,500}}(?=@)""",
    re.VERBOSE | re.IGNORECASE,
)
_LABEL = re.compile(
    rf"""\({_QUOTE} (?P<paired>[\w.-]+) {_QUOTE},\ ?(?={_OPENING})             # ('NAME', 'value')
    | (?<![\w.-]) (?:
        (?P<flag>-[\w.-]+) (?: {_QUOTE},?\ {{0,8}}(?={_OPENING}) | ,?\s{{1,8}}(?!\ {{0,40}}[=:]) )
            (?!{_QUOTE}?-(?:-|\w\b))
      | (?P<name>[\w.-]+) (?:
            (?:{_QUOTE}\]?|:\ str(?:\ \|\ None)?)? \ {{0,40}}(?:=>|:?=(?!=))\ {{0,4}} | %3[Dd]
          | {_QUOTE},\ ?{_QUOTE}value{_QUOTE}:\ ?                                 # a pod's environment
          | {_QUOTE}\ ?:\ {{0,4}} | (?P<prose>:(?![:/.])\s{{0,40}}) )
    )""",
    re.VERBOSE,
)
_VALUE = re.compile(
    rf"""(?P<opening>(?:(?P<list>\[)|[\w.]{{1,40}}\()?[bfru$]?(?P<quote>"{{3}}|'{{3}}|{_QUOTE}))?
        (?P<value>(?(quote)(?:(?!(?<!\\)(?P=quote)).)+|[^\s'"&]+))""",
    re.VERBOSE,
)
_NEXT_IN_A_LIST = re.compile(rf"{_QUOTE}, ?(?={_QUOTE})")
_NO_SECRET = re.compile(r"(?:None|True|False|null|true|false)\b|\[REDACTED|<|[\[{(][\]})]")
_COUNT = re.compile(r"\[?-?\d{1,6}\b(?![-.]?[A-Za-z]|-\d)")
_RANDOM = re.compile(r"(?<![A-Za-z0-9])(?=[A-Za-z]{0,60}\d)(?=\d{0,60}[A-Za-z])[A-Za-z0-9]{12}|^\d{8}|%2[BF]")
_LONGEST_HARMLESS = 200
_SHORTEST_IN_PROSE = 8  # "unexpected token: else"


class _Secrecy(IntEnum):
    """What a name says of its value."""

    NONE = 0
    POSSIBLE = 1  # a secret if the value looks random
    TOKEN = 2  # a secret unless the value is a small number or a short word of a sentence
    PASSWORD = 3


def is_secret_name(name: str) -> bool:
    """Whether an environment variable of this name may hold a secret."""
    return name != "PWD" and _secrecy(name) is not _Secrecy.NONE


def redact(text: str) -> str:
    text = _PLACED.sub(lambda found: found[found.lastindex or 0] + MASK, _TOKENS.sub(MASK, text))
    text = _without_labelled(text)
    for shape in _library_shapes() if _MAY_HOLD_A_TOKEN.search(text) else ():
        text = shape.sub(MASK, text)
    return text


@cache
def _library_shapes() -> list[re.Pattern[str]]:
    try:
        plugins = [
            getattr(import_module(f"detect_secrets.plugins.{module}"), name)
            for module, name in _LIBRARY_SHAPES.items()
        ]
    except ImportError:
        return []  # in the probes' bundle
    # A token may be longer today than the library knows.
    return [re.compile(rf"(?:{p.pattern})[\w-]*", p.flags) for plugin in plugins for p in plugin.denylist]


@lru_cache(maxsize=4096)
def _secrecy(name: str) -> _Secrecy:
    words = _WORDS.findall(name[-200:])
    pairs = zip(["", *words], words, strict=False)
    kinds = [_secrecy_of_word(word, before) for before, word in pairs]
    if not kinds or kinds[-1] or name.isupper():
        return max(kinds, default=_Secrecy.NONE)
    # It describes a secret or qualifies one: token_type, but also api_key_backup.
    return min(max(kinds), _Secrecy.POSSIBLE)


def _secrecy_of_word(word: str, before: str) -> _Secrecy:
    alone, joined = word.lower(), f"{before}{word}".lower()
    if _PASSWORD_WORD.fullmatch(alone) or (alone == "pass" and _PASSWORD_WORD.fullmatch(joined)):
        return _Secrecy.PASSWORD
    if _TOKEN_WORD.fullmatch(alone) or (alone in ("key", "keys") and _TOKEN_WORD.fullmatch(joined)):
        return _Secrecy.TOKEN
    if not _COMMON_WORD.fullmatch(alone):
        return _Secrecy.NONE
    if alone in ("signature", "sig"):
        return _Secrecy.POSSIBLE  # of a URL, or of a function
    if before and (word.isupper() or alone == "pwd"):
        return _Secrecy.PASSWORD if alone in ("pass", "pwd") else _Secrecy.TOKEN
    return _Secrecy.POSSIBLE


def _without_labelled(text: str) -> str:
    kept, done, at = [], 0, 0
    while label := _LABEL.search(text, at):
        at = label.end()
        name = label["flag"] or label["paired"] or label["name"]
        if not (secrecy := _secrecy(name)) or name.endswith(("Error", "Exception")):
            continue
        value, in_list = _VALUE.match(text, at), False
        while value and _is_secret(value, secrecy, bool(label["prose"])):
            kept += [text[done : value.start("value")], MASK]
            done = at = value.end()
            in_list |= bool(value["list"])
            following = _NEXT_IN_A_LIST.match(text, at) if in_list else None
            value = following and _VALUE.match(text, following.end())
    return "".join(kept) + text[done:]


def _is_secret(found: re.Match[str], secrecy: _Secrecy, in_prose: bool) -> bool:
    value = found["value"]
    if len(value) > _LONGEST_HARMLESS:
        return True
    if _NO_SECRET.match(value):
        return False
    if secrecy is _Secrecy.POSSIBLE:
        return _RANDOM.search(value) is not None
    is_a_word = in_prose and not found["quote"] and len(value) < _SHORTEST_IN_PROSE
    return secrecy is _Secrecy.PASSWORD or not (is_a_word or _COUNT.match(value))
