"""Give each investigation a phase and a timeline, and turn stored sentences into codes and facts

Columns are added, renamed and dropped in place: SQLite cannot rebuild a table that others refer to.
"""

import re
from collections.abc import Iterator
from string import Formatter
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

Json = dict[str, Any]

# What was stored, and the code that it becomes. The first that matches counts.
_SENTENCES = """
MODE__RUNS Mode `report` allows no reruns.
PAUSED `{by}` paused memsheriff. `/memsheriff resume` lets it go on.
BUDGET The budget of {runs:d} reruns is spent. `/memsheriff retry` or a higher `max_runs` resumes it.
RUNS_AT_ONCE It waits for its turn: `runs_at_once` is {limit:d}.
GPU_MINUTES The next run takes about {minutes:f} GPU minutes, and {spent:f} of the day's {limit:f} are {_}
NO_AGENT Its earlier runs have timed out, and their jobs are still queued or running.
NEVER_RUN `{job}` holds the word `{word}`, so it is never rerun.
NOTHING_TO_RUN No build that would tell more has a closed `{key}` gate, and no job is left to retry.
NOTHING_TO_RUN__NO_KEY The step has no key, and no job is left to retry.
CLEARED A maintainer said that this commit is not the culprit.
NOT_CONFIRMED The blame is not proved.
ALREADY_REVERTED The branch no longer holds this change.
CONFLICT The {remedy} conflicts, and memsheriff resolves no conflicts.
SEVERAL_CULPRITS {number:d} commits share the blame, and a person must choose among them.
DEPENDENTS Later commits build on the lines that it changed.
OPTED_OUT Its description says `No-Auto-Revert: true`.
OPTED_OUT__LABEL Its pull request has the label `{label}`.
DEPENDENCY_BUMP It moves a dependency to another version, which other work may need.
IS_A_REVERT It is itself a revert, so undoing it brings back what that removed.
OLD_COMMIT It landed more than {days:f} days ago, and people may rely on it by now.
EXISTING_REVERT {change} already reverts it.
EXISTING_FIX {change} names it, and looks like a fix.
MODE__DRAFTS Mode `{mode}` allows no pull requests.
DAILY_CAP The limit on drafts in 24 hours, {limit:d}, is reached. This one waits.
NO_FIX None of memsheriff's strategies gives a fix for this failure.
VALIDATION_FAILED {job} still fails with it, in build {build:d}.
VALIDATION_FAILED__OTHERWISE {job} fails in another way with it, in build {build:d}.
VALIDATION_FAILED__SWEEP The sweep found what it breaks. {finding}
BRANCH_TAKEN `{branch}` exists, and holds someone else's work.
WORKFLOWS_PERMISSION The push changes `.github/workflows`, and memsheriff lacks the Workflows permission.
CLOSED_BEFORE The draft #{pull:d} was closed, and only a person may open it again.
TAKEN_OVER A person has pushed to the branch.
TAKEN_OVER__READY A person has marked it ready for review.
CONFLICT__REFRESH It conflicts with `{onto}` in {files}.
ALREADY_REVERTED__REFRESH `{onto}` already holds the same change.
DEPENDENTS__REFRESH Later commits build on what it reverts: {commits}.
RECOVERED It passes again on a later commit, in build {build:d}.
RECOVERED__READING The reading is back at its old level.
ACCEPTED `{by}` accepted the new level as the baseline.
DISMISSED `{by}` dismissed it.
DISMISSED__FLAKE `{by}` called the failure a flake.
DISMISSED__FIXED `{by}` named #{pull:d} as the fix.
EXPIRED It was open for {days:d} days.
HISTORY_REWRITTEN The branch was force-pushed, and no longer holds {_}
OLD It was over {days:d} days old when it was found. `/memsheriff bisect` searches it.
IMPROVEMENT No GPU run is spent to find an improvement. Map a probe, or ask with `/memsheriff bisect`.
TEST_SETTINGS The commit changes only tests, CI files or docs, so users see no change.
PASSED_BEFORE It passed in build {build:d}, and has not failed between that build and this one.
PASSES_SOMETIMES It passes on this commit only sometimes, since a step in its memory readings.
MACHINE_FAILED The machine or a service failed, not the code.
CARD_HELD Something else held the card's memory, and no earlier test in the job had used it.
LEFT_BY_A_TEST The card was still in use after an earlier test, `{test}`.
LOG_UNREADABLE The log could not be read: {error}.
PASSED_ON_RETRY The same test passed on the same commit, in build {build:d}.
COMES_AND_GOES It comes and goes: the same failure is in build {builds}, with passes since.
DIPPED_BEFORE Its memory comes and goes: it fell as far in build {build:d}, and then recovered.
FAILING_SINCE It has failed in the same way since build {build:d}.
RAN_ELSEWHERE It has no baseline on `{hardware}`: build {build:d} ran it on `{was}`.
TEST_IS_NEW It has no baseline: build {build:d} did not run this test.
STEP_IS_NEW It has no baseline: no earlier build has this step.
NEVER_PASSED No earlier build ran this test and passed it, so there is no baseline.
ASKED_FOR `{by}` asked for a search.
PROBE_SEES_NOTHING It does not reproduce the move between green and red.
PROBE_CANNOT_TEST It cannot test an end of the range: {error}.
PROBE_IS_UNSURE It found no one commit. {explanation}
PROBE_TOO_LATE It points to `{commit}`, but the job {_} before that, in build {build:d}.
PROBE_TOO_EARLY It points to `{commit}`, but the job {_} with that, in build {build:d}.
ANOTHERS_TURN Another investigation of the same commit is trying its fix first.
PROBING Waiting for a probe.
PROBING_HUNKS Probing with {undone:d} of the commit's {hunks:d} hunks undone.
SWEEPING Sweeping the configurations around the failing one, with `{title}`.
RUNNING_JOBS Running the failing jobs on `{title}`.
NO_ONE_STEP `one_step` is not configured, so there is no way to run just these jobs.
NO_STEP_TO_RUN No failing job is a step with a key that may be run.
NO_RESULT {job} gave no result: {note}.
OTHER_FAILURES The failing test passes, but {job} has other failures that it did not have before.
ALL_PASS Every test that failed in {jobs} passes with it.
SWEEP_NOT_HERE No sweep: unmerged code never runs on memsheriff's host.
SWEEP_CANNOT_TEST No sweep: the probe could not test it.
SWEEP_PASSED A sweep of {number:d} nearby configurations found no new failure.
DRAFT_MERGED The draft #{pull:d} was merged.
DRAFT_CLOSED The draft was closed.
CLEARED_BY_A_PERSON A maintainer said that it is not the culprit.
CLEARED_BY_RUNS Further runs have cleared it.
ROSE {metric} rose from {before} to {after}.
FELL {metric} fell from {before} to {after}.
ROSE_GRADUALLY {metric} crept up from {before} to {after}.
FELL_GRADUALLY {metric} crept down from {before} to {after}.
"""
_NOTES = {
    "the test did not run": "ABSENT",
    "its log shows no test that ran": "NOTHING_RAN",
    "it ran on other hardware": "OTHER_HARDWARE",
    "the test asked for other settings": "OTHER_SETTINGS",
    "it failed in another way": "OTHER_FAILURE",
    "it failed softly": "SOFT_FAILURE",
    "infrastructure failed": "INFRASTRUCTURE",
    "its log could not be read": "NO_LOG",
}
_ENDING_RULES = {
    **{rule: rule for rule in ("recovered", "accepted", "dismissed", "expired", "history_rewritten")},
    "old": "not_searched",
    "improvement": "not_searched",
    "test_settings": "explained",
}
_GROUNDS = {"flake": "flake", "fixed": "fixed", "other": "dismissed"}
_JSON = sa.JSON(none_as_null=True)


def upgrade() -> None:
    _add_and_rename()
    database = _Database()
    for row in database.rows("triaged_failures"):
        database.update("triaged_failures", row, reason=_reason(row["old_reason"]))
    for text, code in _NOTES.items():
        op.execute(
            sa.text("update observations set note = :code where old_note = :text").bindparams(
                code=code, text=text
            )
        )
    op.execute("update task_failures set killed_its_worker = (error = 'Its worker died while it ran.')")
    # A count that only grows, as the runs granted did. Tags of validations that are under way hold it.
    op.execute("update overrides set searches_asked = extra_runs, is_range_given = (extra_runs > 0)")
    for row in database.rows("overrides"):
        if dismissal := row["dismissal"]:
            dismissal["resolution"] = _GROUNDS[dismissal.pop("ground")]
            database.update("overrides", row, dismissal=dismissal)
    for row in database.rows("pull_checks"):
        if row["has_comment"]:
            database.message(row["project"], f"comment {row['pull']} check:{row['project']}")
    for row in database.rows("blames"):
        _convert_blame(database, row)
    for row in database.rows("investigations"):
        _convert_investigation(database, row)
    _drop_the_old()


def _add_and_rename() -> None:
    def required(table: str, name: str, kind: Any, default: Any) -> None:
        op.add_column(table, sa.Column(name, kind, nullable=False, server_default=default))

    for column in ("investigation", "job"):
        op.drop_index(f"ix_members_{column}", "members")
    renamed = {"members": "triaged_failures", "directions": "overrides"}
    for old, new in (renamed | {"follow_ups": "blames", "setbacks": "task_failures"}).items():
        op.rename_table(old, new)
    for column in ("investigation", "job"):
        op.create_index(f"ix_triaged_failures_{column}", "triaged_failures", [column])
    for table, old, new in (
        ("investigations", "look_only", "dry_run"),
        ("investigations", "reason", "old_reason"),
        ("triaged_failures", "reason", "old_reason"),
        ("observations", "note", "old_note"),
        ("overrides", "wish", "request"),
        ("blames", "ending", "resolved"),
    ):
        op.alter_column(table, old, new_column_name=new)
    for name in ("state", "reason", "named"):
        required("investigations", name, sa.JSON(), "[]")
    required("investigations", "phase", sa.Text(), "")
    required("investigations", "is_notified", sa.Boolean(), sa.true())
    for name in ("resolution", "blocker"):
        op.add_column("investigations", sa.Column(name, sa.Text()))
    for name in ("phase", "resolution", "blocker"):
        op.create_index(f"ix_investigations_{name}", "investigations", [name])
    required("triaged_failures", "reason", sa.JSON(), "[]")
    op.add_column("observations", sa.Column("note", sa.Text()))
    required("overrides", "searches_asked", sa.Integer(), "0")
    required("overrides", "is_range_given", sa.Boolean(), sa.false())
    required("blames", "notifies_author", sa.Boolean(), sa.false())
    required("task_failures", "killed_its_worker", sa.Boolean(), sa.false())
    op.create_table(
        "messages",
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("project", "key", "digest")),
        sa.PrimaryKeyConstraint("project", "key", name=op.f("pk_messages")),
    )
    op.create_table(
        "timeline",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("investigation", sa.Integer(), nullable=False),
        sa.Column("at", sa.DateTime(), nullable=False),
        sa.Column("reason", _JSON),
        *(sa.Column(name, sa.Text()) for name in ("url", "phase", "resolution", "key")),
        sa.ForeignKeyConstraint(
            ["investigation"], ["investigations.id"], name=op.f("fk_timeline_investigation")
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_timeline")),
    )
    op.create_index("ix_timeline_investigation", "timeline", ["investigation"])


def _drop_the_old() -> None:
    op.drop_index("ix_investigations_is_open", "investigations")
    for table, names in {
        "investigations": ("is_open", "old_reason", "refusal", "awaiting", "annotated", "told"),
        "triaged_failures": ("old_reason",),
        "observations": ("old_note",),
        "blames": ("comment",),
        "pull_checks": ("has_comment",),
    }.items():
        for name in names:
            op.drop_column(table, name)


class _Database:
    def __init__(self) -> None:
        self._connection, self._metadata = op.get_bind(), sa.MetaData()

    def rows(self, name: str, **equal: object) -> list[Json]:
        table = self._table(name)
        query = table.select().filter_by(**equal).order_by(*table.primary_key)
        return [dict(row) for row in self._connection.execute(query).mappings()]

    def update(self, name: str, row: Json, **values: object) -> None:
        table = self._table(name)
        own = (column == row[column.name] for column in table.primary_key)
        self._connection.execute(table.update().where(*own).values(_with_nulls(values)))

    def insert(self, name: str, **values: object) -> None:
        self._connection.execute(self._table(name).insert().values(_with_nulls(values)))

    def message(self, project: str, key: str, digest: str = "") -> None:
        if not self.rows("messages", project=project, key=key):
            self.insert("messages", project=project, key=key, digest=digest)

    def _table(self, name: str) -> sa.Table:
        return sa.Table(name, self._metadata, autoload_with=self._connection)


def _with_nulls(values: Json) -> Json:
    """A JSON column would otherwise store the text `null`."""
    return {name: sa.null() if value is None else value for name, value in values.items()}


def _convert_blame(database: _Database, row: Json) -> None:
    resolved = None
    if (ending := row["resolved"]) and (reason := _reason(ending["reason"]))["code"] != "DRAFT_CLOSED":
        closed = "history_rewritten" if reason["code"] == "HISTORY_REWRITTEN" else "dismissed"
        resolution = {"fixed_otherwise": "fixed", "closed": closed}.get(ending["fate"], ending["fate"])
        resolved = {"resolution": resolution, "reason": reason}
    if row["comment"] and row["culprit_pull"]:
        database.message(row["project"], f"comment {row['culprit_pull']} {row['culprit']}", row["comment"])
    database.update(
        "blames",
        row,
        resolved=resolved,
        notifies_author=row["comment"] is not None,
        stale=_refusal(row["stale"]),
        opening=_proposal(row["opening"]),
        proposal=_proposal(row["proposal"]),
    )


def _convert_investigation(database: _Database, row: Json) -> None:
    project, decision = row["project"], row["decision"]
    culprits = [one["sha"] for one in decision["culprits"] if decision["verdict"] == "confirmed"]
    culprit = row["proposal"]["culprit"] if row["proposal"] else next(iter(culprits), None)
    blames = database.rows("blames", project=project, culprit=culprit)
    blame = next((one for one in blames if row["id"] in one["investigations"]), None)
    is_dismissed = any(one["dismissal"] for one in database.rows("overrides", investigation=row["id"]))
    is_open = (
        row["is_open"] and not is_dismissed
    )  # a dismissal kept it open until its comments were corrected
    phase, reason, resolution = _open_state(row, culprit) if is_open else _closed_state(row, culprit, blame)
    refusal = row["refusal"] if reason == _refusal(row["refusal"]) and not resolution else None
    if probing := row["probing"]:
        given_up = probing.pop("given_up")
        probing["set_aside"] = given_up and _reason(given_up)
    database.update(
        "investigations",
        row,
        state={"phase": phase, "reason": reason, "resolution": resolution},
        phase=phase,
        resolution=resolution,
        blocker=refusal and refusal["rule"],
        is_notified=not row["is_open"],
        reason=_reason(row["old_reason"]),
        named=list(row["told"]),
        probing=probing,
        proposal=_proposal(row["proposal"]),
    )
    failures = database.rows("triaged_failures", investigation=row["id"])
    jobs = [database.rows("jobs", id=job)[0] for job in dict.fromkeys(one["job"] for one in failures)]
    if row["annotated"]:
        database.message(project, f"annotation {jobs[0]['build']} memsheriff-{row['id']}", row["annotated"])
    for sha in row["told"]:
        database.message(project, f"comment {sha} {row['triage']}:{sha}")
    entries = sorted(_past(database, row, jobs, blame), key=lambda entry: entry["at"])
    if row["refusal"] and reason != _refusal(row["refusal"]):
        entries.append({"at": entries[-1]["at"], "reason": _refusal(row["refusal"])})
    entries.append({"at": entries[-1]["at"], "reason": reason, "phase": phase, "resolution": resolution})
    for entry in entries:
        database.insert("timeline", investigation=row["id"], **entry)


def _open_state(row: Json, culprit: str | None) -> tuple[str, Json | None, None]:
    refusal = _refusal(row["refusal"])
    if row["triage"] in ("drift", "improvement"):
        stands = row["triage"] == "drift" and (culprit or row["decision"]["reason"].startswith("It creeps"))
        return ("monitoring", None, None) if stands else ("searching", refusal, None)
    if row["awaiting"] and not refusal:
        awaited = _reason(row["awaiting"])
        return "validating" if awaited["code"] in ("SWEEPING", "RUNNING_JOBS") else "proposing", awaited, None
    return "proposing" if culprit else "searching", refusal, None


def _closed_state(row: Json, culprit: str | None, blame: Json | None) -> tuple[str, Json | None, str | None]:
    refusal, triage = _refusal(row["refusal"]), row["triage"]
    if blame and blame["resolved"]:
        return "closed", blame["resolved"]["reason"], blame["resolved"]["resolution"]
    if triage == "flake":
        return "closed", refusal or _reason(row["old_reason"]), "flake"
    if row["refusal"] and row["refusal"]["rule"] in _ENDING_RULES:
        return "closed", refusal, _ENDING_RULES[row["refusal"]["rule"]]
    if triage == "regression" and culprit:
        if blame and blame["is_done"]:  # it was followed for as long as any is
            return "closed", _code("EXPIRED", days=30), "expired"
        state = blame and blame["pull_state"]
        if state == "open" and (row["proposal"] or {}).get("pull_request"):
            return "in_review", refusal, None
        return "handed_over", refusal or (_code("DRAFT_CLOSED") if state == "closed" else None), None
    if triage in ("regression", "drift", "improvement") and row["decision"]["verdict"] == "no_culprit":
        return "closed", None, "no_culprit"
    return "closed", None, "explained" if culprit else "not_searched"


def _past(database: _Database, row: Json, jobs: list[Json], blame: Json | None) -> Iterator[Json]:
    """As much of the timeline as the stored times give."""
    opened = row["opened_at"]
    for job in jobs if row["triage"] not in ("drift", "improvement") else ():
        failed = _code("JOB_FAILED", job=f"`{job['name'].replace('`', chr(39))}`", build=job["build"])
        yield {"at": job["finished_at"] or opened, "reason": failed, "url": job["url"], "key": job["id"]}
    yield {"at": opened, "reason": _reason(row["old_reason"])}
    seen = database.rows("observations", investigation=row["id"])
    results = [(database.rows("jobs", id=one["job"])[0], one["outcome"]) for one in seen if one["fresh"]]
    for run in database.rows("runs", investigation=row["id"]):
        if run["state"] in ("intended", "queued", "running"):
            continue
        code = "PROBE_ENDED" if run["probe"] else "VALIDATION_ENDED" if run["branch"] else "RERUN_ENDED"
        url = run["url"]
        for job, outcome in results if code == "RERUN_ENDED" and run["state"] == "finished" else ():
            if (
                job["build"] == run["build"]
                and job["id"] not in run["earlier_jobs"]
                and outcome in ("good", "bad")
            ):
                code, url = f"RERUN_{outcome.upper()}", job["url"]
                break
        if code == "VALIDATION_ENDED" and run["state"] == "finished":
            code = _validation_code(database.rows("jobs", project=row["project"], build=run["build"]))
        reason = _code(code, commit=run["commit"][:10], state=run["state"].replace("_", " "))
        yield {"at": run["requested_at"], "reason": reason, "url": url, "key": run["target"]}
    if blame:
        yield {"at": blame["blamed_at"], "reason": _code("BLAMED", commit=blame["culprit"][:10])}
        if (draft := blame["proposal"]) and blame["drafted_at"]:
            remedy = "revert" if draft["strategy"] == "revert" else "fix"
            drafted = _code("DRAFTED", remedy=remedy, pull=draft["pull_request"])
            yield {"at": blame["drafted_at"], "reason": drafted, "url": draft["url"]}
        if blame["stale"]:
            yield {"at": blame["tried_at"] or blame["blamed_at"], "reason": blame["stale"]}
    for rejected in row["proposal"]["passed_over"] if row["proposal"] else ():
        at = blame and (blame["drafted_at"] or blame["blamed_at"])
        yield {"at": at or opened, "reason": _refusal(rejected["refusal"])}


def _validation_code(jobs: list[Json]) -> str:
    last_tries = [job for job in jobs if job["kind"] == "script" and not job["retried"]]
    states = {job["state"] for job in last_tries} & {"passed", "failed", "timed_out"}
    return "VALIDATION_GREEN" if states == {"passed"} else "VALIDATION_RED" if states else "VALIDATION_ENDED"


def _proposal(old: Json | None) -> Json | None:
    if not old:
        return None
    new = {name: value for name, value in old.items() if name != "passed_over"}
    new["overruled"] = [_refusal(one) for one in old["overruled"]]
    new["rejected"] = [
        {"strategy": one["strategy"], "title": one["title"], "reason": _refusal(one["refusal"]), "change": ""}
        for one in old["passed_over"]
    ]
    if tried := old["validation"]:
        new["validation"] = {name: tried[name] for name in ("url", "build", "jobs", "investigation")} | {
            "result": tried["trial"],
            "reasons": [_reason(tried["detail"])] if tried["detail"] else [],
            "sweep": tried["sweep"] and _reason(tried["sweep"]),
        }
    return new


def _refusal(old: Json | None) -> Json | None:
    if not old:
        return None
    if old["rule"] == "push_refused":
        return _code("PUSH_REFUSED", error=old["detail"])
    if old["rule"] in ("github_refused", "no_comment"):
        return _code(old["rule"].upper(), error=old["detail"][1:-1])
    return _reason(old["detail"])


def _reason(sentence: str) -> Json:
    for code, _, template in (line.partition(" ") for line in _SENTENCES.strip().splitlines()):
        parts = list(Formatter().parse(template))
        pattern = "".join(re.escape(text) + _slot(name, kind) for text, name, kind, _ in parts)
        if found := re.fullmatch(pattern, sentence, re.DOTALL):
            facts = ((name, kind, found[name]) for _, name, kind, _ in parts if name and name != "_")
            return _code(code, **{name: _typed(kind, value) for name, kind, value in facts})
    return _code("AS_RECORDED", text=sentence)


def _slot(name: str | None, kind: str | None) -> str:
    return f"(?P<{name}>{'[0-9][0-9,.e+-]*' if kind else '.*'})" if name else ""


def _typed(kind: str | None, value: str) -> str | float:
    return int(value) if kind == "d" else float(value.replace(",", "")) if kind else value


def _code(code: str, **facts: object) -> Json:
    return {"code": code, "facts": facts}
