"""Separates a message from what Buildkite, loggers, Ray and progress bars put around it."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

_ESCAPES = re.compile(rb"\x1b(?:\[[0-9;?]*[@-~]|[_\]][^\x07\x1b]*(?:\x07|\x1b\\)|\(B)")
_LEVELS = "DEBUG|INFO|WARN(?:ING)?|ERROR|CRITICAL|FATAL"
_PREFIX = re.compile(
    rf"""(?:\ {{0,8}}(?:
        (?P<process>(?:\([\w.:]{{0,60}}\ ?(?:rank=\d+\ )?pid=\d+[^)]{{0,40}}\)\ ?)+
          | \[(?:rank|default)\d+\]: | \[RANK\ \d+\])
      | (?P<level>
            (?:{_LEVELS})(?:\ \d\d-\d\d\ [\d:.]{{8,15}}\ \[?[\w./-]{{1,100}}:\d+\] | :[\w.]{{0,100}}: | :\ +)
          | \[(?:{_LEVELS}|[DIWEF])\ *\]
          | \[?[IWEF]\d{{3,4}}\ [\d:.]{{8,20}}\ +(?:\d+\ )?\S{{1,200}}:\d+\]    # glog, in PyTorch and XLA
          | [IWEF]\ [\w./-]{{1,200}}:\d+\] | \[[IWEF]:onnxruntime:[^\]]{{0,200}}\]  # TensorFlow, ONNX Runtime
          | (?:-\ )?(?:(?!(?:{_LEVELS})\ )[\w.:-]{{1,80}}+\ )?(?:-\ )?           # the logging cookbook's
            (?:{_LEVELS})\ -(?:\ [\w.]{{1,80}}\ -)?(?=\ )
          | \|\ (?:{_LEVELS})\ *\|(?:\ \S{{1,200}}\ -(?=\ ))? )                 # loguru
      | \[?\d{{4}}-\d\d-\d\d[T\ ][\d:.,]{{8,20}}(?:Z|\ UTC|[+-]\d\d:?\d\d)?
            (?P<sglang>(?:\ [A-Z]{{2}}\d+)+)?\]?
      | \[?\d\d/\d\d/\d{{4}}[\ -][\d:]{{8}}\]?
      | \[(?:TensorRT-LLM | TRT-LLM)\]
      | _bk;t=\d{{13}}                      # a paste that lost the control characters
      | (?:[a-z][\w.-]{{0,60}}\ +)?\|(?=\s)  # the web page's margin, or a compose service
      | \d{{0,7}}\t                         # the same margin, as some browsers copy it
    )(?:(?<!\t)\ )?)*""",
    re.VERBOSE,
)
_LEVEL = re.compile(rf"\b(?:{_LEVELS}|[DIWEF](?=[\]\d :]))")
_LEVEL_NAMES = {"D": "DEBUG", "I": "INFO", "W": "WARNING"}
QUIET_LEVELS = frozenset(_LEVEL_NAMES.values())
_BAR_END = re.compile(r"\[\d\d:[\d:]{2,5}[<,][^\]/]{0,40}/[^\]]{0,200}\]")
_LONGEST_COUNTER = 250  # a bar without a total, such as "0it [00:00, ?it/s]", with its prefix
_NEXT_RECORD = re.compile(r"\([\w.:]{0,60} ?(?:rank=\d+ )?pid=\d|\[rank\d+\]:|(?:ERROR|CRITICAL) \d\d-\d\d ")
_AXIS = re.compile(r"[_ ](DP|PP|TP)(\d{1,6})")
_PLAIN_RANK = re.compile(r"(?:rank=?|RANK |default|EngineCore_)(\d{1,6})")
_RAY_REPEAT = re.compile(r" \[repeated \d+x across cluster\].*")
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


class Framed(NamedTuple):
    body: str
    process: str  # the prefix that tells one process's lines from another's
    level: str | None

    @property
    def with_its_level(self) -> str:
        """For the programs whose own lines begin with what looks like a logger's `ERROR: `."""
        return f"ERROR: {self.body}" if self.level == "ERROR" and not self.process else self.body


def clean(raw: bytes | bytearray) -> str:
    return _ESCAPES.sub(b"", raw).decode(errors="replace")


def unframe(text: str) -> Framed:
    # A progress bar ends without a newline, so another process's line can follow it directly.
    if ("|" in text and "%|" in text) or _BAR_END.search(text, 0, _LONGEST_COUNTER):
        text = _after_bars(text)
    prefix = _PREFIX.match(text)
    assert prefix, "the pattern matches the empty string"
    process, level, sglang = prefix.groups()
    if level:
        word = _LEVEL.search(level)
        level = _LEVEL_NAMES.get(word[0][0], "ERROR") if word else None
    return Framed(text[prefix.end() :], process or sglang or "", level)


def _after_bars(text: str) -> str:
    """A bar can also be drawn behind an error, which must stay."""
    error = text.find("Error")
    end = max((bar.end() for bar in _BAR_END.finditer(text, 0, error if error > 0 else len(text))), default=0)
    if not end and (bar := text.rfind("%|", 0, error if error > 0 else len(text))) >= 0:
        end = text.find("]", bar) + 1
    return text[end:]


def bodies_below(after: Callable[[], bytes]) -> Iterator[str]:
    """The next few lines that are not blank. `after` is called only if they are asked for."""
    for raw in after().split(b"\n", 8)[1:8]:
        if body := unframe(clean(raw).rstrip("\r")).body.strip():
            yield body


def next_record(body: str) -> Framed | None:
    """Another process's line, written before this one had its newline."""
    found = _NEXT_RECORD.search(body, 1)
    return unframe(body[found.start() :]) if found else None


def process_of(text: str, message_start: int) -> str:
    """The innermost `(Name pid=N`, if there is one. It is enough to tell the rank."""
    pid = text.rfind(" pid=", 0, message_start)
    return text[text.rfind("(", 0, pid) : text.find(")", pid)] if pid > 0 else ""


def are_siblings(one: str, other: str) -> bool:
    """Two processes of one name, such as workers that do not know their ranks yet."""
    (name, pid), (other_name, other_pid) = (
        p.rpartition("(")[2].rstrip(") ").partition(" pid=")[::2] for p in (one, other)
    )
    return name == other_name and pid != other_pid


def printable(text: str) -> str:
    """One line that cannot steer a terminal, without Ray's note of repeats."""
    return " ".join(_CONTROLS.sub("", _RAY_REPEAT.sub("", text)).split())


@lru_cache(maxsize=1024)
def rank_of(process: str, world: tuple[int, int]) -> int | None:
    """The global rank, as vLLM numbers it: tensor ranks vary fastest, data ranks slowest."""
    tensor_parallel, pipeline_parallel = world
    innermost = process.rpartition("(")[2]
    if axes := {axis: int(index) for axis, index in _AXIS.findall(innermost)}:
        return (axes.get("DP", 0) * pipeline_parallel + axes.get("PP", 0)) * tensor_parallel + axes.get(
            "TP", 0
        )
    plain = _PLAIN_RANK.search(innermost)
    return int(plain[1]) if plain else None
