"""Gives each finding an investigation: one that already explains it, or a new one for its group."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from memsheriff.commits import History
from memsheriff.drift.examine import values_of
from memsheriff.investigation import Investigation, Member, Refusal, Triage
from memsheriff.report.document import plain
from memsheriff.report.drift_words import movement
from memsheriff.store.series import FindingState, Move, SeriesStore, StoredFinding, lead_signature
from memsheriff.store.series_writer import SeriesWriter
from memsheriff.triage.ranges import with_range
from memsheriff.watch import Watch
from memsheriff_bisect import Decision, Verdict, drift
from memsheriff_probes.facts import Cause

log = logging.getLogger(__name__)

RECOVERED = Refusal("recovered", "The reading is back at its old level.")
CREEPS = "It creeps over many commits, so no single one is searched for."
_NEWS = timedelta(days=3)  # a noisy nightly step needs two nights to show a change
_OLD = Refusal(
    "old", f"It was over {_NEWS.days} days old when it was found. `/memsheriff bisect` searches it."
)
_MUCH_LARGER = 1.5
_RECENT_INVESTIGATIONS = 200
_FOLLOWED = timedelta(days=30)


def place_findings(watch: Watch) -> None:
    store = SeriesStore(watch.database)
    if not (moves := store.moves_in_play(watch.pipeline, datetime.now(UTC) - _FOLLOWED)):
        return
    history = watch.mirror.history()
    moves = [move for move in moves if move.finding.changed.sha in history.position]
    homeless = _without_a_home(watch, history, moves)
    settings, members = watch.project.drift, []
    recent = watch.investigations.newest(_RECENT_INVESTIGATIONS, project=watch.pipeline) if homeless else []
    for move in homeless:
        is_worse, finding = _is_worse(move, moves), move.finding
        if home := next((one for one in recent if _may_join(watch, history, one, move, is_worse)), None):
            _join(watch, home, [move])
        elif (settings.drops if is_worse else settings.improvements) and (
            settings.creep or finding.shape is drift.Shape.SHIFT
        ):
            change = drift.Finding(
                finding.shape,
                finding.last_good,
                finding.first_changed,
                finding.before,
                finding.after,
                finding.noise,
                finding.confidence,
            )
            members.append(drift.SeriesFinding(move, change, is_worse))
    for group in drift.group_findings(members):
        _open(watch, history, [member.series for member in group.members], group.is_worse)


def _without_a_home(watch: Watch, history: History, moves: Sequence[Move]) -> list[Move]:
    """Findings join on overlap. Those that the search has since ruled out need another home."""
    by_home: dict[int | None, list[Move]] = defaultdict(list)
    for move in moves:
        by_home[move.finding.investigation].append(move)
    homeless = by_home.pop(None, [])
    for number, own in by_home.items():
        home = watch.investigations.get(number or 0)
        assert home, "none is ever deleted"
        # The lead's range is the one that is searched, so only the search's end can send it away.
        lead = watch.investigations.lead(home.id).signature if home.is_open else None
        homeless += [
            m for m in own if lead != lead_signature(m.series) and not _explains(history, home, m.finding)
        ]
    return homeless


def _explains(history: History, investigation: Investigation, finding: StoredFinding) -> bool:
    if not investigation.triage.is_move:
        is_live = investigation.is_open and not investigation.look_only
        if not (is_live or investigation.decision.verdict is Verdict.CONFIRMED):
            return False
    elif investigation.refusal == RECOVERED and finding.state is FindingState.STANDING:
        return False
    left = investigation.decision.range or [commit.sha for commit in investigation.range]
    return any(finding.last_good < history.position.get(sha, -1) <= finding.first_changed for sha in left)


def _may_join(
    watch: Watch, history: History, investigation: Investigation, move: Move, is_worse: bool
) -> bool:
    if not _explains(history, investigation, move.finding):
        return False
    if investigation.triage.is_move:
        known, own = SeriesStore(watch.database).findings_of(investigation.id), move.finding
        # A much larger move, over more commits, may well hide a second cause.
        is_wider = own.first_changed - own.last_good > len(
            investigation.decision.range or investigation.range
        )
        is_another = is_wider and all(own.share > _MUCH_LARGER * finding.share for finding in known)
        is_alike = is_worse == (investigation.triage is Triage.DRIFT) and own.shape in {
            f.shape for f in known
        }
        return is_alike and not is_another
    is_of_memory = investigation.series or watch.investigations.lead(investigation.id).cause.ran_out_of_memory
    return bool(is_worse and is_of_memory and move.finding.shape is drift.Shape.SHIFT)


def _is_worse(move: Move, moves: Sequence[Move]) -> bool:
    """An engine has one budget. A part that shrank while the KV cache shrank too is no improvement."""
    own = move.finding
    together = (
        other
        for other in moves
        if other.series.engine_start == move.series.engine_start
        and max(own.last_good, other.finding.last_good) < min(own.first_changed, other.finding.first_changed)
    )
    return min(
        together, key=lambda other: (other.series.precedence, not other.finding.is_worse)
    ).finding.is_worse


def _join(watch: Watch, home: Investigation, moves: Sequence[Move]) -> None:
    writer = SeriesWriter(watch.database, watch.pipeline)
    writer.assign([move.finding for move in moves], home.id)
    if home.refusal and home.refusal.rule == "accepted":  # a nightly step shows the same change a day later
        by = next(
            (f.accepted_by for f in SeriesStore(watch.database).findings_of(home.id) if f.accepted_by), ""
        )
        writer.accept(by, {move.series.id: move.finding.first_changed for move in moves})


def _open(watch: Watch, history: History, moves: Sequence[Move], is_worse: bool) -> None:
    def worth(move: Move) -> tuple[object, ...]:
        finding = move.finding
        is_over, width = finding.state is not FindingState.STANDING, finding.first_changed - finding.last_good
        return is_over, finding.is_worse != is_worse, width, move.series.precedence, -finding.share

    lead = min(moves, key=worth)
    finding, values = lead.finding, values_of(watch, history, lead.series)
    before = next((v for v in reversed(values) if v.position <= finding.last_good), None)
    after = next((v for v in values if v.position >= finding.first_changed), None)
    if not (before and after):
        return  # their points have passed the retention time
    triage, now = Triage.DRIFT if is_worse else Triage.IMPROVEMENT, datetime.now(UTC)
    is_old = now - (watch.builds.job(after.job).finished_at or now) > _NEWS
    refusal = RECOVERED if finding.state is not FindingState.STANDING else _OLD if is_old else None
    reason = f"{plain(movement(lead)).replace('`', '')}."
    unsearched = "It was not searched." if refusal else "The search has not begun."
    draft = Investigation(
        0,
        watch.pipeline,
        triage,
        reason,
        now,
        Decision(Verdict.INCONCLUSIVE, CREEPS if finding.shape is drift.Shape.GRADUAL else unsearched),
        watch.web_url,
        is_open=not refusal,
        series=lead.series.in_log,
        last_good=before.job,
        first_bad=after.job,
        refusal=refusal,
    )
    series = lead.series
    member = Member(
        after.job, series.test, Cause.NONE, lead_signature(series), triage, reason, (series.step,), before.job
    )
    draft = with_range(watch, history, draft, finding.last_good, finding.first_changed)
    number = SeriesWriter(watch.database, watch.pipeline).open(
        draft, member, [move.finding for move in moves]
    )
    log.info("Investigation %d, %s: %s", number, series.name, reason)
