"""Knows a secret by its name, its shape or its place, and removes it from text that is stored or shown.

The probes' bundle holds this file, so it must run on Python 3.10 with nothing installed.
"""

import re
from collections.abc import Iterable, Iterator
from enum import IntEnum
from functools import cache, lru_cache
from importlib import import_module

MASK = "[REDACTED]"

# A name is split into words at punctuation, digits and capitals. Some words are also written together
# with others, as in PGPASSWORD, SSHPASS and AUTHTOKEN.
_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_PASSWORD_WORD = re.compile(
    r"\w*(?:passw(?:or)?ds?|passphrase|secrets?)|(?:ssh|db|pg|user|admin|smtp|store|key)pass"
)
_ITS_FORM = re.compile(r"(?i)[_.-]?(?:value|string|b(?:ase)?64)$")  # secret_value is the secret itself
_SHORT_FOR_PASSWORD = ("pass", "pwd", "pw")
_KEYS = "(?:api|access|secret|private|license|account)keys?"
_TOKEN_WORD = re.compile(rf"\w*(?:token|credentials?|webhook|sonarlogin|{_KEYS})")
# In capitals these name a secret. In a program's own words they are ordinary: cache_key, fusion_pass.
_COMMON_WORD = re.compile(r"key|pass|pwd?|auth|pat|creds|dsn|cookies?|jwt|signature|sig")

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
    ) | -----BEGIN[A-Z ]{0,20}PRIVATE\ KEY(?:\ BLOCK)?-----(?s:.*?)(?:-----END[A-Z ]{0,40}-----|\Z)""",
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

_CURLY = "\u2018\u2019\u201c\u201d\u201e\u00ab\u00bb"
_ENTITY = r"&(?:quot|apos|\#0?3[49]|\#x2[27]);"
_CURLY_QUOTE = rf"(?:[{_CURLY}]|\\{{1,15}}u(?:201[89cde]|00[ab]b)|&[lr][sd]quo;)"
_QUOTE = rf"""(?:\\{{0,15}}['"`]|\\{{1,15}}(?:u00|x)2[27]|{_ENTITY}|%2[27]|{_CURLY_QUOTE})"""
_OPENING = rf"[bfru]?{_QUOTE}"
_LT, _GT = r"(?:<|&lt;|\\{1,15}u003[cC])", r"(?:>|&gt;|\\{1,15}u003[eE])"
_SLASHES = r":(?:\\{0,15}/){2}"
# What follows these is secret by its place, whatever it looks like.
_PLACED = re.compile(
    rf"""( \bEnvironment\ variables:\ ? | \bCookie{_QUOTE}?:\ ) (?:.+)
      | ( \b(?:Bearer|Basic)\ (?=[\w+/=.~-]{{12}})
        | \bAuthorization{_QUOTE}?(?::\ ?{_QUOTE}?|\]?\ ?=\ ?{_QUOTE})(?:
            (?:token|Bearer|Basic)\ (?=\w) | (?:[a-z-]{{1,20}}\ )?(?=[\w+/=.~-]{{12}}) )
        | \blogin\ (?!and\ |or\ )\S{{1,100}}\ password\                          # .netrc
        | (?:\b(?-i:IDENTIFIED)|['"]\ identified)\ (?:WITH\ \w{{1,40}}\ )?BY\ {_QUOTE}
        | ::add-mask:: | \bissecret=true;?\] | \bConvertTo-SecureString\ {_QUOTE}
        | \b(?:password|passphrase)\ for\ (?:user\ |key\ )?\S{{1,200}}:\ (?=\S{{0,100}}\d)
        | hooks\.slack\.com/\w{{1,20}}/ | discord(?:app)?\.com/api/webhooks/ ) [^\s'"]+
      # A password runs to the last @, whatever it holds. A port or an image's tag is none.
      | ( {_SLASHES} ) (?: (?!git@)[^\s/:\["']{{0,100}}:(?!\d{{1,5}}[/?\\"',])[^\s"]{{1,500}}
                         | [^\s/]{{8,600}} ) (?=@(?!sha256:))
      | ( (?<=\w): ) [^\s:]{{1,100}}(?=@(?:tcp|unix)\()                          # Go's data sources""",
    re.VERBOSE | re.IGNORECASE,
)

# Between two words of a command, as a shell or a list of arguments shows it.
_GAP = rf"(?:{_QUOTE},?\ {{0,8}}(?={_OPENING})|,?\s{{1,8}})"
_USER = rf"(?:=|{_GAP})?{_QUOTE}?(?!\d+:\d+\b)[^\s:%]{{0,100}}"
_SHORT = rf"(?:=|{_GAP})?"
# By program, what comes before its secret. A flag of one letter means something else to every other program.
_ARGUMENTS = {
    r"mysql\w{0,10}|mariadb[\w-]{0,10}|7z[ar]?|(?:un)?rar": "-p",  # with a space, a database's name follows
    r"sshpass|login|twine|mongo\w{0,10}|mosquitto_[ps]ub|cqlsh": f"-p{_SHORT}",
    r"sqlcmd|bcp|(?:un)?zip|ipmitool|mosquitto_[ps]ub": f"-P{_SHORT}",
    r"(?:redis|valkey)-cli": f"(?:-a|--pass){_GAP}",
    r"nuget": f"-k{_SHORT}",
    r"ldap[a-z]{3,8}": f"-w{_SHORT}",
    r"curl|https?|lftp": f"(?:-[a-zA-Z]{{0,6}}[ua]|--user){_USER}:",
    r"curl": f"(?:-U|--proxy-user){_USER}:",
    r"smbclient": f"(?:-U|--user){_USER}%",
    r"openssl": f"(?:-k{_GAP}|pass:)",
    r"secret set": f"(?:-b|--body){_SHORT}",
    r"wandb|vault": r"login (?:--\S{1,100} ){0,4}(?![^\s=]{1,40}=)(?=[\w.-]{0,60}\d)",
}
_PROGRAM = re.compile(rf"(?<![\w.-])(?:{'|'.join(_ARGUMENTS)})(?={_GAP})")
_COMMAND_END = re.compile(r"\s(?:\|\|?|&&)\s|;\s|(?<!\\)\n")
_PIPED = re.compile(
    r"""(\b(?:echo|printf)\ (?:-n\ |['"]?%s['"]?\ )?) (?!"?\$|-n\ )(?:(?!\ &&\ |;\ )[^|\n]){1,300}?
        (?=\ ?\|[^|\n]{0,300}?(?:--password-stdin|--with-token|sudo\ -S|chpasswd))""",
    re.VERBOSE,
)

_NAME = re.compile(r"[\w.-]+")
_VALUE_FIELD = r"(?:Parameter|\w{1,20}:)?(?:[Vv]alue|string)"
# What parts a name from its value, in any language.
_SEPARATOR = re.compile(
    rf"""{_QUOTE}?[,;]?\s{{0,40}}{_QUOTE}?{_VALUE_FIELD}{_QUOTE}?\ ?[:=]\ ?        # name=NAME value=...
      | (?:{_QUOTE}?\]|{_QUOTE}|:\ str(?:\ \|\ None)?)? [ \t]{{0,40}}(?:=>|[:?+]?=(?!=))[ \t]{{0,40}}
      | {_QUOTE}?%3[DdAa] | {_QUOTE}\ ?:\ {{0,4}} | (?P<prose>:(?![:/.])\s{{0,40}})
      | (?P<call>)(?=\({_OPENING})
      | (?P<spaced>\]?[ \t]{{1,40}}(?:(?:is|to|->|[|:\u2502])[ \t]{{1,40}})?)""",
    re.VERBOSE,
)
_AFTER_A_FLAG = re.compile(rf"{_GAP}(?! {{0,40}}[=:])(?!{_QUOTE}?-(?:-|\w\b))")
_OPENS_A_PAIR = re.compile(rf"\({_OPENING}\Z")  # ('NAME', 'value')
_ELEMENT = re.compile(
    rf"""(?:{_LT}/[\w:]{{1,20}}{_GT}\s{{0,40}}{_LT}{_VALUE_FIELD})?                # <name>NAME</name><value>
        {_QUOTE}?(?:\ [\w:]{{1,40}}={_QUOTE}[^<>\s]{{0,200}}?{_QUOTE}){{0,4}}
        {_GT}\s{{0,40}}(?!\s)(?:<!\[CDATA\[)?
        (?P<value>[^<]{{1,1000}}?)(?:\]\]>|{_LT}\\{{0,15}}/)""",
    re.VERBOSE,
)
_VALUE = re.compile(
    rf"""(?:(?P<list>[\[(])\ ?|[\w.]{{1,40}}(?P<arguments>\())?[bfru$]?
        (?P<quote>(?P<curly>{_CURLY_QUOTE})|"{{3}}|\'{{3}}|{_QUOTE})
        (?P<value>(?:(?!(?(curly){_CURLY_QUOTE}(?!\w)|(?<!\\)(?P=quote))).)+)""",
    re.VERBOSE,
)
# An & ends it only before a query's next field, and a quote only at a word's end.
_BARE_VALUE = re.compile(r"""(?P<value>(?:[^\s'"&]|(?<=\w)['"](?=\w)|&(?![\w.-]{1,40}[=;]|[&\s]))+)""")
_NEXT_IN_A_LIST = re.compile(rf"{_QUOTE}, ?(?={_OPENING})")
_SETS_A_VARIABLE = re.compile(r"\b(?:ENV|ARG|setenv|setx|set(?: -[a-zA-Z]{1,3})?) (?://\S{1,100}:)?\Z")
_TAKES_A_SECRET = re.compile(
    r"(?:^|\.)(?:set|with)|(?:^|\.)[A-Z]\w{0,40}\Z"
)  # a setter or a class, and no getter
_ASSIGNS = re.compile(r"[\w.-]{1,80}=[^=]")
_NO_SECRET = re.compile(r"(?:None|True|False|null|true|false)\b|\[REDACTED|<|[\[{(][\]})]")
_COUNT = re.compile(r"\[?-?\d{1,6}\b(?![-.]?[A-Za-z]|-\d)")
_RANDOM = re.compile(r"(?<![A-Za-z0-9])(?=[A-Za-z]{0,60}\d)(?=\d{0,60}[A-Za-z])[A-Za-z0-9]{12}|^\d{8}|%2[BF]")
_NO_WORD = re.compile(r"(?![/~.(\[])(?=[^\d/=]*\d)(?=[^A-Za-z]*[A-Za-z])[^/=]{6}")  # as passwords are made
_USER_AND_PASSWORD = re.compile(r"[\w.@-]+:[^\s:/]")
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
    text = _PIPED.sub(rf"\1{MASK}", text)
    text = _masked(text, sorted(_secret_arguments(text)))
    text = _masked(text, _labelled_secrets(text))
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
    words = _WORDS.findall(_ITS_FORM.sub("", name[-200:]))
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
    if _TOKEN_WORD.fullmatch(alone) or (alone in ("key", "keys", "login") and _TOKEN_WORD.fullmatch(joined)):
        return _Secrecy.TOKEN
    if not _COMMON_WORD.fullmatch(alone):
        return _Secrecy.NONE
    if alone in ("signature", "sig"):
        return _Secrecy.POSSIBLE  # of a URL, or of a function
    if before and (word.isupper() or alone == "pwd"):
        return _Secrecy.PASSWORD if alone in _SHORT_FOR_PASSWORD else _Secrecy.TOKEN
    return _Secrecy.POSSIBLE


def _masked(text: str, spans: Iterable[tuple[int, int]]) -> str:
    kept, done = [], 0
    for start, end in spans:
        if start >= done:
            kept += [text[done:start], MASK]
        done = max(done, end)
    return "".join(kept) + text[done:]


def _value_at(text: str, at: int) -> re.Match[str] | None:
    """Only its start, if it is long. A harmless value is read again for each name in it."""
    limit = at + 2 * _LONGEST_HARMLESS
    return _VALUE.match(text, at, limit) or _BARE_VALUE.match(text, at, limit)


def _whole(value: re.Match[str]) -> re.Match[str]:
    return value.re.match(value.string, value.start()) or value


def _secret_arguments(text: str) -> Iterator[tuple[int, int]]:
    """Each program's first such argument, since a later one may be for a command that it runs."""
    programs = list(_PROGRAM.finditer(text))
    for names, before in _ARGUMENTS.items() if programs else ():
        own = [program for program in programs if re.fullmatch(names, program[0])]
        # No port mapping, and no flag in a value's place.
        flag = rf"(?<![\w-]){before}(?!{_QUOTE}?(?:[-,\s]|\d+:\d+\b))"
        done = 0
        for program, following in zip(own, [*own[1:], None], strict=False):
            limit = following.start() if following else len(text)
            end = _COMMAND_END.search(text, program.end(), limit)
            found = re.compile(flag).search(text, max(done, program.end()), end.start() if end else limit)
            if found and (value := _value_at(text, found.end())):
                start, done = _whole(value).span("value")
                yield start, done


def _labelled_secrets(text: str) -> Iterator[tuple[int, int]]:
    at = 0
    while name := _NAME.search(text, at):
        at = name.end()
        if (_secrecy(name[0]) or _takes_a_user(name[0])) and not name[0].endswith(("Error", "Exception")):
            for secret in _secrets_after(name):
                yield secret.span("value")
                at = secret.end("value")


def _secrets_after(label: re.Match[str]) -> Iterator[re.Match[str]]:
    text, name, secrecy = label.string, label[0], _secrecy(label[0])
    if (element := _ELEMENT.match(text, label.end())) and _is_secret(element["value"], name, secrecy):
        yield element
        return
    gap = _separator(label)
    if not gap or not (found := _value_at(text, gap.end())):
        return
    is_quoted, kind = found.re is _VALUE, gap.lastgroup
    if kind == "spaced" and not _follows(_SETS_A_VARIABLE, label):
        if _is_secret_in_a_sentence(found["value"], secrecy, is_quoted):
            yield _whole(found)
        return
    if kind == "call" and not (_takes_a_user(name) or _TAKES_A_SECRET.search(name)):
        return
    in_list = is_quoted and bool(found["list"] or found["arguments"])
    if in_list and _takes_a_user(name) and (password := _next_in_list(found)):
        found, secrecy = password, _Secrecy.PASSWORD
    while found and _is_secret(found["value"], name, secrecy, kind == "prose" and not is_quoted):
        found = _whole(found)
        yield found
        found = _next_in_list(found) if in_list else None


def _separator(name: re.Match[str]) -> re.Match[str] | None:
    text, at = name.string, name.end()
    if name[0].startswith("-") and (gap := _AFTER_A_FLAG.match(text, at)):
        return gap
    gap = _SEPARATOR.match(text, at)
    return gap or (_NEXT_IN_A_LIST.match(text, at) if _follows(_OPENS_A_PAIR, name) else None)


def _follows(lead: re.Pattern[str], name: re.Match[str]) -> bool:
    return lead.search(name.string, max(0, name.start() - 120), name.start()) is not None


def _takes_a_user(name: str) -> bool:
    """Whether its value may be a user and a password together."""
    return name[-12:].lower().endswith(("auth", "creds", "credentials", "login", "userpwd", "authenticate"))


def _next_in_list(value: re.Match[str]) -> re.Match[str] | None:
    gap = _NEXT_IN_A_LIST.match(value.string, value.end())
    return gap and _value_at(value.string, gap.end())


def _is_secret_in_a_sentence(value: str, secrecy: _Secrecy, is_quoted: bool) -> bool:
    """Only a space parts it from the name, as in "password is wrong", so it must look the part."""
    if secrecy < _Secrecy.TOKEN or _NO_SECRET.match(value) or (not is_quoted and _ASSIGNS.match(value)):
        return False
    is_password = secrecy is _Secrecy.PASSWORD and (is_quoted or _NO_WORD.match(value))
    return bool(is_password or _RANDOM.match(value) or (_RANDOM.search(value) and "/" not in value))


def _is_secret(value: str, name: str, secrecy: _Secrecy, may_be_prose: bool = False) -> bool:
    if secrecy and len(value) > _LONGEST_HARMLESS:
        return True
    if _NO_SECRET.match(value):
        return False
    if _takes_a_user(name) and _USER_AND_PASSWORD.match(value):
        return True
    if secrecy is _Secrecy.POSSIBLE:
        # A compiler's pass is named in snake case, as in fusion_pass=fp8_quant.
        is_short = name.lower().endswith(_SHORT_FOR_PASSWORD) and not (value.islower() and "_" in value)
        is_a_password = is_short and not may_be_prose and _NO_WORD.match(value)
        return bool(is_a_password or _RANDOM.search(value))
    is_a_word = may_be_prose and len(value) < _SHORTEST_IN_PROSE
    return secrecy is _Secrecy.PASSWORD or (
        secrecy is _Secrecy.TOKEN and not (is_a_word or _COUNT.match(value))
    )
