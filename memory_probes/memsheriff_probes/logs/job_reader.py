"""Follows a job through its log: which command it runs, and how it and its processes end."""

import re
from dataclasses import replace
from itertools import islice

from memsheriff_probes.facts import Cause
from memsheriff_probes.logs import endings, error_lines
from memsheriff_probes.logs.commands import Commands
from memsheriff_probes.logs.endings import Ended, Exit
from memsheriff_probes.logs.errors import LONGEST_RAW_TEXT, Error, Priority
from memsheriff_probes.logs.framing import Framed, bodies_below, clean, unframe
from memsheriff_probes.logs.prefixes import shared_prefix
from memsheriff_probes.logs.routes import Route
from memsheriff_probes.logs.scan import Cursor
from memsheriff_probes.logs.tracker import Tracker

_LAST_LINES = 3
_ERROR_WORD = re.compile(r"(?i)\b(?:error|fatal|panic|failed)\b")


class JobReader:
    def __init__(self, cursor: Cursor, tracker: Tracker) -> None:
        self._at, self._tracker = cursor, tracker
        self._commands = Commands()

    def read(self, framed: Framed, route: Route) -> bool:
        """Returns whether that is all there is to the line."""
        tracker, body = self._tracker, framed.body
        if route.command:
            command = self._commands.begun_by(body, bodies_below(self._at.after), bool(tracker.scope.test))
            if command and tracker.has_room():
                tracker.begin_command(command)
                return True
        if not route.ending:
            return False
        tracker.was_cancelled |= any(words in body for words in endings.CANCELLATIONS)
        ended = endings.exit_of(framed)
        if ended and ended.of is Ended.BUILDKITE_JOB and ended.status:
            tracker.end_job(self._ending(Priority.EXIT_STATUS, framed, ended.status), is_over=True)
            return True
        if not (tracker.is_over or (tracker.in_section and body.startswith(("E ", " ", ">")))):
            self._read_exit(framed, ended)
        return False

    def _read_exit(self, framed: Framed, ended: Exit | None) -> None:
        tracker = self._tracker
        if framed.body.strip() == "Killed":
            tracker.note_kill(self._ending(Priority.CONSEQUENCE, framed, endings.KILLED))
        elif ended is None:
            return
        elif ended.status == 0:
            tracker.end_well()
        elif ended.of is Ended.JOB:
            tracker.end_job(self._ending(Priority.EXIT_STATUS, framed, ended.status), is_over=False)
        elif ended.of is Ended.COMMAND:
            tracker.note_command_exit(self._ending(Priority.EXIT_STATUS, framed, ended.status))
        else:
            tracker.note_process_exit(self._process_exit(framed, ended.status))

    def _ending(self, priority: Priority, framed: Framed, status: int | None) -> Error:
        cause, name = error_lines.exit_cause(status) if status else (Cause.TEST_FAILURE, "")
        command, engine = self._tracker.command, self._tracker.scope.engines.latest
        text = framed.body[:LONGEST_RAW_TEXT]
        return Error(priority, self._at.line, text, cause, name, command, engine, framed.process)

    def _process_exit(self, framed: Framed, status: int | None) -> Error:
        if status == endings.KILLED:
            return self._ending(Priority.CONSEQUENCE, framed, status)
        # Statuses such as -7 and 125 mean more only from Buildkite's agent.
        error = self._ending(Priority.EXIT_STATUS, framed, None)
        return replace(error, name=f"exit status {status}")

    def closing_error(self) -> Error | None:
        """An error among the log's last lines. Anywhere earlier, the job may have got over it."""
        if self._tracker.scope.test:
            return None
        texts = ((line, clean(raw).strip("\r").rpartition("\r")[2]) for line, raw in self._at.last_lines())
        last = list(islice(((line, text) for line, text in texts if unframe(text).body.strip()), _LAST_LINES))
        for line, text in reversed(last):
            others = [other for number, other in last if number != line]
            word = _ERROR_WORD.search(text)
            strip = shared_prefix(text, word.start(), others) if word else None
            framed = unframe(strip(text.encode()).decode() if strip else text)
            if endings.is_an_error(framed):
                return Error(
                    Priority.CRASH, line, framed.body[:LONGEST_RAW_TEXT], command=self._tracker.command
                )
        return None
