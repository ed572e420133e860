"""Why memsheriff did something, or did not. A reason is stored as a code and facts, and worded when read.

So code compares codes and never sentences, and a wording can change freely. The name of a code is part of
the stored format. What a wording quotes from outside stands in backticks, and is shown as code.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, unique
from string import Formatter

from pydantic_core import CoreSchema, core_schema


class _Wording(Formatter):
    """`{runs:+rerun}` gives "1 rerun" or "2 reruns"."""

    def format_field(self, value: float, format_spec: str) -> str:
        if noun := format_spec.partition("+")[2]:
            return f"{value:,g} {noun}{'' if value == 1 else 's'}"
        return format(value, format_spec)


class ReasonCode(Enum):
    """Its value is its wording. Calling it with the facts that the wording names gives a `Reason`."""

    def __call__(self, **facts: str | int | float) -> "Reason":
        reason = Reason(self, facts)
        str(reason)  # a missing fact fails here, and not on some page later
        return reason

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> CoreSchema:
        codes = {code.name: code for kind in ReasonCode.__subclasses__() for code in kind}
        return core_schema.no_info_plain_validator_function(
            lambda stored: codes.get(stored, stored),
            serialization=core_schema.plain_serializer_function_ser_schema(lambda code: code.name),
        )


@unique
class Rule(ReasonCode):
    """What blocks or stops an investigation. The part of a name before `__` is the rule's public name."""

    # Runs
    MODE__RUNS = "Mode `report` allows no reruns."
    PAUSED = "`{by}` paused memsheriff. `/memsheriff resume` lets it go on."
    STEPS = "Its step is not among `steps`. `/memsheriff bisect` searches it all the same."
    CAUSES = "`{cause}` is not among `causes`. `/memsheriff bisect` searches it all the same."
    BUDGET = "The budget of {runs:+rerun} is spent. `/memsheriff retry` or a higher `max_runs` resumes it."
    RUNS_AT_ONCE = "It waits for its turn: `runs_at_once` is {limit}."
    RUNS_AT_ONCE__MEMORY = "It waits for its turn: `runs_at_once` is {limit}, and memory failures go first."
    GPU_MINUTES = (
        "The next run takes about {minutes:,.0f} GPU minutes, and {spent:,.0f} of the day's {limit:,g} "
        "are spent. It goes on when there is room."
    )
    GPU_MINUTES__MEMORY = "A memory failure is waiting for the day's GPU minutes, and goes first."
    GPU_MINUTES__TOO_FEW = (
        "One run takes about {minutes:,.0f} GPU minutes, and a whole day has {limit:,g}. "
        "A higher `gpu_minutes_per_day` resumes it."
    )
    NO_AGENT = "Its earlier runs have timed out, and their jobs are still queued or running."
    NEVER_RUN = "`{job}` holds the word `{word}`, so it is never rerun."
    NOTHING_TO_RUN = (
        "No useful build can still start it, by `{key}` or the picker, and no job can be retried."
    )
    NOTHING_TO_RUN__NO_KEY = "The step has no key, and no job is left to retry."
    WRONG_END = "The runs of `{commit}` contradict the given range. Name other ends: `bisect GOOD..BAD`."
    # The policy
    CLEARED = "A maintainer said that this commit is not the culprit."
    NOT_CONFIRMED = "The blame is not proved."
    ALREADY_REVERTED = "The branch no longer holds this change."
    CONFLICT = "The {remedy} conflicts, and memsheriff resolves no conflicts."
    SEVERAL_CULPRITS = "{number} commits share the blame, and a person must choose among them."
    DEPENDENTS = "Later commits build on the lines that it changed."
    OPTED_OUT = "Its description says `No-Auto-Revert: true`."
    OPTED_OUT__LABEL = "Its pull request has the label `{label}`."
    DEPENDENCY_BUMP = "It moves a dependency to another version, which other work may need."
    IS_A_REVERT = "It is itself a revert, so undoing it brings back what that removed."
    OLD_COMMIT = "It landed more than {days:+day} ago, and people may rely on it by now."
    EXISTING_REVERT = "{change} already reverts it."
    EXISTING_FIX = "{change} names it, and looks like a fix."
    MODE__DRAFTS = "Mode `{mode}` allows no pull requests."
    DAILY_CAP = "The limit on drafts in 24 hours, {limit}, is reached. This one waits."
    # Drafts
    NO_FIX = "None of memsheriff's strategies gives a fix for this failure."
    VALIDATION_FAILED = "{job} still fails with it, in build {build}."
    VALIDATION_FAILED__OTHERWISE = "{job} fails in another way with it, in build {build}."
    VALIDATION_FAILED__SWEEP = "The sweep found what it breaks. {finding}"
    BRANCH_TAKEN = "`{branch}` exists, and holds someone else's work."
    WORKFLOWS_PERMISSION = (
        "The push changes `.github/workflows`, and memsheriff lacks the Workflows permission."
    )
    PUSH_REFUSED = "The push was refused: {error}"
    GITHUB_REFUSED = "GitHub refused: `{error}`"
    NO_COMMENT = "The comment was refused: `{error}`"
    CLOSED_BEFORE = "The draft #{pull} was closed, and only a person may open it again."
    CLOSE_REFUSED = "GitHub refused to close it: `{error}`"
    FIX_FAILED = "Our draft #{pull} was merged, and the job still fails."
    TAKEN_OVER = "A person has pushed to the branch."
    TAKEN_OVER__READY = "A person has marked it ready for review."
    CONFLICT__REFRESH = "It conflicts with `{onto}` in {files}."
    ALREADY_REVERTED__REFRESH = "`{onto}` already holds the same change."
    DEPENDENTS__REFRESH = "Later commits build on what it reverts: {commits}."
    # Ends
    RECOVERED = "It passes again on a later commit, in build {build}."
    RECOVERED__READING = "The reading is back at its old level."
    ACCEPTED = "`{by}` accepted the new level as the baseline."
    ACCEPTED__BY_SERIES = "`{by}` accepted the last of its shifts, on a series' page."
    DISMISSED = "`{by}` dismissed it."
    DISMISSED__FLAKE = "`{by}` called the failure a flake."
    DISMISSED__FIXED = "`{by}` named #{pull} as the fix."
    EXPIRED = "It was open for {days} days."
    HISTORY_REWRITTEN = "The branch was force-pushed, and no longer holds these commits."
    OLD = "It was over {days} days old when it was found. `/memsheriff bisect` searches it."
    IMPROVEMENT = "No GPU run is spent to find an improvement. Map a probe, or ask with `/memsheriff bisect`."
    TEST_SETTINGS = "The commit changes only tests, CI files or docs, so users see no change."

    @property
    def public_name(self) -> str:
        return self.name.partition("__")[0].lower()


# These lift with time, and the next ones at a person's word. Either way the work then goes on.
_LIFT_BY_THEMSELVES = frozenset({"runs_at_once", "gpu_minutes", "daily_cap"})
_TEMPORARY = _LIFT_BY_THEMSELVES | {"mode", "paused", "causes", "steps"}
NEED_NOBODY = _LIFT_BY_THEMSELVES | {"already_reverted", "causes", "steps"}


@unique
class Why(ReasonCode):
    """Every other explanation."""

    # Triage
    PASSED_BEFORE = "It passed in build {build}, and has not failed between that build and this one."
    PASSES_SOMETIMES = "It passes on this commit only sometimes, since a shift in its memory readings."
    MACHINE_FAILED = "The machine or a service failed, not the code."
    CARD_HELD = "Something else held the card's memory, and no earlier test in the job had used it."
    LEFT_BY_A_TEST = "The card was still in use after an earlier test, `{test}`."
    LOG_UNREADABLE = "The log could not be read: {error}."
    PASSED_ON_RETRY = "The same test passed on the same commit, in build {build}."
    COMES_AND_GOES = "It comes and goes: the same failure is in build {builds}, with passes since."
    DIPPED_BEFORE = "Its memory comes and goes: it fell as far in build {build}, and then recovered."
    FAILING_SINCE = "It has failed in the same way since build {build}."
    RAN_ELSEWHERE = "It has no baseline on `{hardware}`: build {build} ran it on `{was}`."
    TEST_IS_NEW = "It has no baseline: build {build} did not run this test."
    STEP_IS_NEW = "It has no baseline: no earlier build has this step."
    NEVER_PASSED = "None of the earlier builds that were read ran this test and passed it."
    BEYOND_LOOKBACK = (
        "It has no baseline in the {commits:+commit} before it, and `lookback_commits` ends there."
    )
    ROSE = "{metric} rose from {before} to {after}."
    FELL = "{metric} fell from {before} to {after}."
    ROSE_GRADUALLY = "{metric} rose gradually from {before} to {after}."
    FELL_GRADUALLY = "{metric} fell gradually from {before} to {after}."
    # The search
    ASKED_FOR = "`{by}` asked for a search."
    GRADUAL = "It drifts gradually over many commits, so no single one is searched for."
    PROBE_SEES_NOTHING = "It does not reproduce the shift between green and red."
    PROBE_CANNOT_TEST = "It cannot test an end of the range: {error}."
    PROBE_IS_UNSURE = "It found no one commit. {explanation}"
    PROBE_TOO_LATE = "It points to `{commit}`, but the job is bad before that, in build {build}."
    PROBE_TOO_EARLY = "It points to `{commit}`, but the job is good with that, in build {build}."
    # Proposals
    ANOTHERS_TURN = "Another investigation of the same commit is trying its fix first."
    PROBING = "Waiting for a probe."
    PROBING_HUNKS = "Probing with {undone} of the commit's {hunks} hunks undone."
    MEASURING = "Probing the commit {what}."
    SWEEPING = "Sweeping the configurations around the failing one, with `{title}`."
    RUNNING_JOBS = "Running the failing jobs on `{title}`."
    NO_ONE_STEP = "`one_step` is not configured, so there is no way to run just these jobs."
    NO_STEP_TO_RUN = "No failing job is a step with a key that may be run."
    NO_RESULT = "{job} gave no result: {note}."
    OTHER_FAILURES = "The failing test passes, but {job} has other failures that it did not have before."
    ALL_PASS = "Every test that failed in {jobs} passes with it."
    MOVED_SINCE = "The branch has moved onto a later commit since `{commit}` passed in build {build}."
    SWEEP_NOT_HERE = "No sweep: unmerged code never runs on memsheriff's host."
    SWEEP_CANNOT_TEST = "No sweep: the probe could not test it."
    SWEEP_PASSED = "A sweep of {number:+nearby configuration} found no new failure."
    # A blame's end
    DRAFT_MERGED = "The draft #{pull} was merged."
    DRAFT_CLOSED = "The draft was closed."
    CLEARED_BY_A_PERSON = "A maintainer said that it is not the culprit."
    CLEARED_BY_RUNS = "Further runs have cleared it."
    # Fixes
    FIX_LANDED = "`{by}` named #{pull} as the fix, and it is merged."
    FIX_ABANDONED = "#{pull} was named as the fix, and has been closed unmerged."
    FAILS_AFTER_FIX = "It fails again after #{pull}, in build {build}."
    FIX_HELD = "It passes with #{pull}, in build {build}. What fails after that has another cause."
    # The timeline
    JOB_FAILED = "{job} failed in build {build}."
    RERUN_GOOD = "Rerun on `{commit}`: good."
    RERUN_BAD = "Rerun on `{commit}`: bad."
    RERUN_ENDED = "Rerun on `{commit}`: {state}, with no result."
    PROBE_ENDED = "Probe on `{commit}`: {state}."
    VALIDATION_GREEN = "Validation on `{commit}`: its jobs pass."
    VALIDATION_RED = "Validation on `{commit}`: a job fails."
    VALIDATION_ENDED = "Validation on `{commit}`: {state}."
    BLAMED = "Blamed `{commit}`."
    DRAFTED = "Opened the draft {remedy} #{pull}."
    AS_RECORDED = "{text}"  # whatever an upgrade found stored in words that no code has


@dataclass(frozen=True)
class Refusal:
    """A rule and its wording, as the API gives them. Commands answer with rules of their own."""

    rule: str
    detail: str


@dataclass(frozen=True)
class Reason:
    code: ReasonCode
    facts: Mapping[str, str | int | float]

    def __str__(self) -> str:
        return _Wording().format(self.code.value, **self.facts)

    @property
    def rule(self) -> str | None:
        return self.code.public_name if isinstance(self.code, Rule) else None

    @property
    def hold(self) -> str | None:
        """What it waits on. That is its rule, but for a run that no day's GPU minutes could pay for."""
        return "setting" if self.code is Rule.GPU_MINUTES__TOO_FEW else self.rule

    @property
    def is_temporary(self) -> bool:
        return self.hold in _TEMPORARY

    @property
    def waits_for_room(self) -> bool:
        return self.code in (Rule.RUNS_AT_ONCE, Rule.RUNS_AT_ONCE__MEMORY)
