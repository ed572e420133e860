"""The log reader. Bytes flow one way: source, scan, prefixes and framing, then reader and tracker.

`formats` holds each program's messages. The `_lines` modules, `commands`, `endings` and `cards` each
recognise one other kind of line. `tracker` and `sessions` decide which error is whose failure.
"""

from memsheriff_probes.logs.messages import Message
from memsheriff_probes.logs.reader import read_file, read_log
from memsheriff_probes.logs.source import UnreadableLogError

__all__ = ["Message", "UnreadableLogError", "read_file", "read_log"]
