"""Reads the settings that an engine prints when it starts.

The text mixes keyword arguments, Python reprs and JSON, and is none of them, so it is tokenised.
"""

import re
from collections.abc import Mapping
from functools import lru_cache

from memsheriff_probes.logs.framing import printable
from memsheriff_probes.redact import redact

_TOKEN = re.compile(
    r"""(?<!\w)['"]?(?P<name>\w{1,80})(?:=|['"]:\ ?)
        (?: (?P<opens>\w{0,60}[({])
          | <(?P<member>[\w.]{1,80}):[^>]{0,80}>
          | (?P<value>'[^']{0,300}'|"[^"]{0,300}"|\[[^\]]{0,4000}\]|[^\s,(){}]{1,300}) )
      | (?P<bracket>[(){}])""",
    re.VERBOSE,
)
# These differ between any two runs, or are nobody's business.
_VOLATILE = re.compile(
    r"(?:^|_)(?:port|host|dir|(?<!model_)path|seed|id|ip|address|endpoint|token|key|capture_sizes)$"
)
_LONGEST_VALUE = 120


@lru_cache(maxsize=256)  # a job starts the same engine over and over
def parse_settings(text: str) -> Mapping[str, str]:
    """Nested settings get dotted names, such as `compilation_config.cudagraph_mode`."""
    settings: dict[str, str] = {}
    path: list[str] = []
    for token in _TOKEN.finditer(text):
        name = token["name"]
        if token["opens"] or token["bracket"] in ("(", "{"):
            path.append(name or "")
        elif token["bracket"]:
            del path[-1:]
        elif not _VOLATILE.search(name):
            value = token["member"] or token["value"].strip("'\"")
            if len(value) <= _LONGEST_VALUE:
                key = ".".join(filter(None, [*path[:4], name]))
                settings[key] = redact(f"{name}={printable(value)}").partition("=")[2]
    return settings
