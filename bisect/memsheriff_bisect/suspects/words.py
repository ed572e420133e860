"""Splits prose, paths and code into terms, so that `CUDA graph` meets `CudaGraph` and `cudagraph_mode`."""

import re
from collections import Counter
from functools import lru_cache
from itertools import pairwise

Phrase = tuple[str, ...]

_WORD = re.compile(r"[A-Za-z][A-Za-z0-9_]{1,79}")
_PART = re.compile(r"[A-Z]+(?![a-z])\d*|[A-Z]?[a-z]+\d*")
_COMPOUND = re.compile(r"[a-zA-Z0-9]_[a-zA-Z0-9]|[a-z][A-Z]")
_ENDING = re.compile(r"(?<=[a-z]{4})(?:ization|ation|ized|ing|ed|er|e)?s?$")
# English, and what every failure says.
_EMPTY = (
    "a an and are as assert assertion at be but by call can cannot def error exception failed false file "
    "for from got has have if in is it last line most no none not object of on or out py recent runtime self "
    "basic correctness example model unit "
    "test than that the this to too traceback true type value was which with"
)


def _stem(term: str) -> str:
    return _ENDING.sub("", term.lower(), count=1)


_STOP = frozenset(map(_stem, _EMPTY.split()))


@lru_cache(maxsize=1 << 15)
def _terms_of(word: str) -> frozenset[str]:
    parts = _PART.findall(word)
    pairs = [a + b for a, b in pairwise(parts) if _stem(a) not in _STOP and _stem(b) not in _STOP]
    found = (*parts, *pairs, *word.split("_"))
    return frozenset(_stem(term) for term in found if len(term) > 1 and not term[0].isdigit()) - _STOP


def count_terms(text: str) -> Counter[str]:
    counts: Counter[str] = Counter()
    for word, times in Counter(_WORD.findall(text)).items():
        for term in _terms_of(word):
            counts[term] += times
    return counts


def spellings(phrase: str) -> dict[str, str]:
    """Each term, with the word that it came from. Neighbouring words also count as one."""
    words = _WORD.findall(phrase)
    joined = {term: f"{a} {b}" for a, b in pairwise(words) for term in _terms_of(f"{a}_{b}")}
    return joined | {term: word for word in words for term in _terms_of(word)}


def identifiers(text: str) -> set[str]:
    """Names of several parts, which seldom meet by chance."""
    return {word for word in set(_WORD.findall(text)) if _COMPOUND.search(word)}


def phrases(text: str) -> set[Phrase]:
    """Runs of five words. Figures drop out, so a message still matches the source that formats it."""
    words = _WORD.findall(text)
    return {tuple(words[start : start + 5]) for start in range(len(words) - 4)}
