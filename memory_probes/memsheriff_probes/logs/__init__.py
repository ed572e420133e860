"""The log reader. Bytes flow one way: source, scan, framing, then reader and its trackers."""

from memsheriff_probes.logs.messages import Message
from memsheriff_probes.logs.reader import read_file, read_log
from memsheriff_probes.logs.source import UnreadableLogError

__all__ = ["Message", "UnreadableLogError", "read_file", "read_log"]
